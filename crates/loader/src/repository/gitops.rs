//! What Flux and Argo CD make of the objects of a folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use policy::{Name, names::is_dns_label};

use super::transform::Transform;
use crate::yaml::{Documents, Tree};

const FLUX: &str = "kustomize.toolkit.fluxcd.io/";
const ARGO_CD: &str = "argoproj.io/";

pub(super) struct Source<'a> {
    /// It is canonical.
    pub folder: PathBuf,
    /// Whether the subfolders count, where the folder has no kustomization.
    pub is_recursive: bool,
    pub transform: Transform,
    /// The part that has a kustomization's fields.
    pub kustomize: &'a Tree<'a>,
}

pub(super) fn documents<'a>(file: &'a Path, text: &'a str) -> Vec<Tree<'a>> {
    if !text.contains(FLUX) && !text.contains(ARGO_CD) {
        return Vec::new();
    }
    Documents::new(file, text).map_while(Result::ok).collect()
}

/// The folders that exist of a Flux Kustomization, or of an Argo CD Application or ApplicationSet.
pub(super) fn sources<'a>(file: &Path, object: &'a Tree<'a>) -> Vec<Source<'a>> {
    let (spec, version) = (&object["spec"], object["apiVersion"].text().unwrap_or_default());
    match object["kind"].text() {
        Some("Kustomization") if version.starts_with(FLUX) => Vec::from_iter(of_flux(file, spec)),
        Some("Application") if version.starts_with(ARGO_CD) => of_argo_cd(file, spec),
        Some("ApplicationSet") if version.starts_with(ARGO_CD) => of_argo_cd(file, &spec["template"]["spec"]),
        _ => Vec::new(),
    }
}

fn of_flux<'a>(file: &Path, spec: &'a Tree<'a>) -> Option<Source<'a>> {
    let mut transform = Transform::default();
    transform.namespace = literal(&spec["targetNamespace"], &mut transform);
    transform.leave_out(&spec["components"], "components");
    Some(Source { folder: folder(file, &spec["path"])?, is_recursive: true, transform, kustomize: spec })
}

fn of_argo_cd<'a>(file: &Path, spec: &'a Tree<'a>) -> Vec<Source<'a>> {
    let source = |source: &'a Tree<'a>| {
        let (kustomize, directory) = (&source["kustomize"], &source["directory"]);
        let mut transform = Transform::of(kustomize);
        transform.namespace = literal(&kustomize["namespace"], &mut transform);
        transform.default_namespace = literal(&spec["destination"]["namespace"], &mut transform);
        transform.leave_out(&kustomize["components"], "components");
        transform.leave_out(&directory["include"], "directory.include");
        transform.leave_out(&directory["exclude"], "directory.exclude");
        let is_recursive = directory["recurse"].is_true();
        Some(Source { folder: folder(file, &source["path"])?, is_recursive, transform, kustomize })
    };
    spec["sources"].items().iter().chain([&spec["source"]]).filter_map(source).collect()
}

fn literal(namespace: &Tree<'_>, transform: &mut Transform) -> Option<Name> {
    let name = namespace.name().filter(|name| is_dns_label(name));
    if name.is_none() {
        transform.leave_out(namespace, "a namespace with a variable");
    }
    name
}

/// A path starts at the root of a repository. The root itself could be any repository's.
fn folder(file: &Path, path: &Tree<'_>) -> Option<PathBuf> {
    let path = path.text().map(|path| path.trim_start_matches("./").trim_start_matches('/'));
    let path = path.filter(|path| !["", "."].contains(path))?;
    let found =
        fs::canonicalize(file).ok()?.ancestors().map(|root| root.join(path)).find(|each| each.is_dir())?;
    fs::canonicalize(found).ok()
}
