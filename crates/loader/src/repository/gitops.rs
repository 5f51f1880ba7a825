//! The namespace that Flux or Argo CD gives to the objects of a folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use policy::names::is_dns_label;

use super::transform::Transform;
use crate::yaml::{Documents, Tree};

const FLUX: &str = "kustomize.toolkit.fluxcd.io/";
const ARGO_CD: &str = "argoproj.io/";

pub(super) struct Source {
    /// It is canonical.
    pub folder: PathBuf,
    /// Whether the subfolders count, where the folder has no kustomization.
    pub is_recursive: bool,
    pub transform: Transform,
}

/// Those of a file's Flux Kustomizations and Argo CD Applications that name a namespace and a folder that exists.
pub(super) fn sources(file: &Path, text: &str) -> Vec<Source> {
    if !text.contains(FLUX) && !text.contains(ARGO_CD) {
        return Vec::new();
    }
    Documents::new(file, text).map_while(Result::ok).filter_map(|tree| source(file, &tree)).collect()
}

fn source(file: &Path, tree: &Tree<'_>) -> Option<Source> {
    let (spec, version, mut transform) = (&tree["spec"], tree["apiVersion"].text()?, Transform::default());
    let namespace = |tree: &Tree<'_>| tree.name().filter(|name| is_dns_label(name));
    let (path, is_recursive) = match tree["kind"].text()? {
        "Kustomization" if version.starts_with(FLUX) => {
            transform.namespace = Some(namespace(&spec["targetNamespace"])?);
            (&spec["path"], true)
        }
        "Application" if version.starts_with(ARGO_CD) => {
            transform.default_namespace = Some(namespace(&spec["destination"]["namespace"])?);
            (&spec["source"]["path"], spec["source"]["directory"]["recurse"].is_true())
        }
        _ => return None,
    };
    // It starts at the root of a repository. The root itself could be any repository's.
    let path = path.text().map(|path| path.trim_start_matches(['.', '/'])).filter(|path| !path.is_empty())?;
    let folder =
        fs::canonicalize(file).ok()?.ancestors().map(|root| root.join(path)).find(|each| each.is_dir())?;
    Some(Source { folder: fs::canonicalize(folder).ok()?, is_recursive, transform })
}
