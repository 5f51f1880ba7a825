//! Objects that are not read, and whose absence may make an answer wrong.

use crate::yaml::Tree;

use crate::files::{Error, Found};
use k8s::fault::Fault;

/// It moves and patches the files beside it.
pub(super) fn kustomization(found: &Found<'_>) -> Option<Error> {
    let is_one = found.version.starts_with("kustomize.config.k8s.io/")
        || found.kind.is_empty() && found.file.file_stem().is_some_and(|stem| stem == "kustomization");
    is_one
        .then(|| found.error(&Fault::new("a kustomization is not applied: pipe `kustomize build` to `-f -`")))
}

/// An error where a policy may be lost, and a warning where pods may be.
pub(super) fn check(found: &Found<'_>) -> Result<Option<Error>, Error> {
    let Found { tree, kind, version, .. } = *found;
    let say = |message: String| found.error(&Fault::new(message));
    let is_built_in = !version.contains('.') || version.contains("networking.k8s.io");
    let meant = ["NetworkPolicy", "ClusterNetworkPolicy"]
        .into_iter()
        .find(|meant| strsim::levenshtein(kind, meant) <= 3);
    let mut inner = ["items", "objects"].into_iter().flat_map(|key| tree[key].items());
    match meant {
        Some(meant) if is_built_in => {
            Err(say(format!("{kind:?} of {version:?} is not a kind: is {meant} meant?")))
        }
        _ if inner.any(|item| item["kind"].text().is_some_and(|kind| kind.ends_with("NetworkPolicy"))) => {
            Err(say(format!(
                "the policies in a {kind} are not read: give them in a List, or render it first"
            )))
        }
        _ if kind == "Status" && tree["status"].text() == Some("Failure") => Err(say(format!(
            "this is an API server's refusal: {}",
            tree["message"].text().unwrap_or_default()
        ))),
        _ if has_containers(tree) => {
            Ok(Some(say(format!("the pods of a {kind} of {version:?} are not known, and are left out"))))
        }
        _ => Ok(found.foreign_policy()),
    }
}

fn has_containers(tree: &Tree<'_>) -> bool {
    tree["containers"].items().iter().any(|container| container.get("image").is_some())
        || tree.children().any(has_containers)
}
