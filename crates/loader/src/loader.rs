//! The one path from a file to the objects in it.

use std::{
    io::Read,
    path::{Path, PathBuf},
    slice,
};

use k8s::objects::{ClusterNetworkPolicy, NetworkPolicy};
use policy::Name;

use crate::{
    error::Error,
    files::{self, Input},
    kinds,
    manifest::Manifest,
    object::Object,
    validation,
    yaml::{Documents, Shape, Tree},
};

/// What the objects are read for. Two checks are an error for one purpose and a warning for the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A document with no kind is an error, since it may be a policy that was cut short.
    Enforce,
    /// A policy that an API server would refuse is an error, since it could never be applied.
    Analyze,
}

/// Collects the objects of manifest files. An implementation says only what becomes of each object.
pub trait Loader {
    const PURPOSE: Purpose;

    /// The namespace of objects that name none.
    fn namespace(&self) -> Name;

    fn warnings(&mut self) -> &mut Vec<Error>;

    fn add(&mut self, object: &Object<'_>) -> Result<(), Error>;

    /// Is told of each object of a kind that is not read.
    fn pass_over(&mut self, _manifest: &Manifest<'_>) {}

    /// Reads files, folders or standard input, and returns how many objects of any kind each path had.
    fn read_paths(&mut self, paths: &[PathBuf], progress: &dyn Fn(&Path)) -> Result<Vec<usize>, Error> {
        let mut read = |input: Input| {
            let (name, reader) = input.open()?;
            progress(&name);
            self.read(&name, reader)
        };
        files::measure(paths)?.into_iter().map(|inputs| inputs.into_iter().map(&mut read).sum()).collect()
    }

    /// The same for one stream. `file` is its name in errors.
    fn read(&mut self, file: &Path, reader: impl Read) -> Result<usize, Error> {
        let text = files::read_text(file, reader)?;
        Documents::new(file, &text).map(|document| self.read_document(file, &document?)).sum()
    }

    /// The same for one object, a `List`, or a bare sequence of those.
    fn read_document(&mut self, file: &Path, document: &Tree<'_>) -> Result<usize, Error> {
        manifests(file, document)?.into_iter().map(|manifest| self.read_manifest(manifest)).sum()
    }

    /// The same for one object.
    fn read_manifest(&mut self, manifest: Manifest<'_>) -> Result<usize, Error> {
        if !is_object(&manifest, Self::PURPOSE, self.warnings()) {
            return Ok(0);
        }
        if let Some(object) = object(manifest, &self.namespace(), Self::PURPOSE, self.warnings())? {
            self.add(&object)?;
            self.warnings().extend(object.check_audit_annotation());
        } else {
            self.pass_over(&manifest);
        }
        Ok(1)
    }
}

/// The objects of one document.
pub(crate) fn manifests<'a>(file: &'a Path, document: &'a Tree<'a>) -> Result<Vec<Manifest<'a>>, Error> {
    let token = &document["metadata"]["continue"];
    if token.name().is_some() {
        return Err(Error::new(file, token.line, "this is only one page of a list"));
    }
    let trees = if let Shape::List(items) = &document.shape { items } else { slice::from_ref(document) };
    let mut manifests = Vec::new();
    trees.iter().try_for_each(|tree| Manifest::new(file, tree).flatten(&mut manifests))?;
    Ok(manifests)
}

/// Warns of the files that lie beside manifests: a kustomization, or a chart's values.
fn is_object(manifest: &Manifest<'_>, purpose: Purpose, warnings: &mut Vec<Error>) -> bool {
    let Manifest { file, tree, api_version, kind } = *manifest;
    if purpose == Purpose::Enforce && kind.is_empty() {
        // `kinds::recognise` refuses it.
        return true;
    }
    if api_version.starts_with("kustomize.config.k8s.io/")
        || kind.is_empty() && file.file_stem().is_some_and(|stem| stem == "kustomization")
    {
        warnings.push(manifest.error("a kustomization is not applied: pipe `kustomize build` to `-f -`"));
        return false;
    }
    let is_data = kind.is_empty() && ["metadata", "spec", "items"].iter().all(|key| tree.get(key).is_none());
    // One warning for a file is enough.
    if is_data && warnings.last().is_none_or(|last| last.position.file != file) {
        warnings.push(manifest.error("skipped, since it has no kind"));
    }
    !is_data
}

/// Recognises the object, and converts and validates it if it is a policy.
fn object<'a>(
    manifest: Manifest<'a>,
    namespace: &Name,
    purpose: Purpose,
    warnings: &mut Vec<Error>,
) -> Result<Option<Object<'a>>, Error> {
    let Some((kind, namespaced)) = kinds::recognise(&manifest)? else {
        warnings.extend(kinds::check_skipped(&manifest)?);
        return Ok(None);
    };
    let mut object = Object::new(manifest, kind, namespaced.then_some(namespace));
    let (_, policy) = match kind {
        "NetworkPolicy" => manifest.convert::<NetworkPolicy>(namespace)?,
        "ClusterNetworkPolicy" => manifest.convert::<ClusterNetworkPolicy>(namespace)?,
        _ => return Ok(Some(object)),
    };
    for violation in validation::violations(&manifest) {
        match purpose {
            Purpose::Enforce => warnings.push(violation),
            Purpose::Analyze => return Err(violation),
        }
    }
    object.policy = Some(policy.ok_or_else(|| manifest.error(format!("{} is not understood", object.id)))?);
    Ok(Some(object))
}
