//! Reads folders in which manifests lie among templates, patches and other files.
//!
//! Only the workbench reads so. It can say that an answer is unknown, and enforcement cannot.

mod gitops;
mod kustomize;
mod overlays;
mod skipped;
mod source;
mod transform;
mod unknown;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use kustomize::Kustomizations;
pub use kustomize::Patch;
use overlays::Resource;
use policy::{Id, Name};
use skipped::{Reason, Skipped};
pub use unknown::{State, Unknown};

use crate::{
    error::Error,
    exclude::Exclude,
    files::{self, Input},
    loader::{Loader, manifests},
    manifest::Manifest,
    yaml::{Documents, Tree},
};

/// The remedy where the files give an object no single meaning.
pub const ONE_OVERLAY: &str =
    "pipe `kustomize build` of one overlay to `-f -`, or leave one out with --exclude";

/// What was found beside the objects that went to the loader.
#[derive(Default)]
pub struct Reading {
    /// How many objects each path had, those that could not be read included.
    pub counts: Vec<usize>,
    pub unknown: Vec<Unknown>,
    pub patches: Vec<Patch>,
}

/// A file that is named must be a manifest, and only a policy with a variable is read past in it.
pub fn read(
    loader: &mut impl Loader,
    paths: &[PathBuf],
    exclude: &[Exclude],
    progress: &dyn Fn(&Path),
) -> Result<Reading, Error> {
    let found = files::measure_tolerantly(paths, exclude)?;
    let kustomizations =
        Kustomizations::read(paths, found.iter().flat_map(|found| &found.inputs).map(Input::name));
    let mut reading = Reading::default();
    let resources = overlays::resources(&kustomizations.by_folder).unwrap_or_else(|cause| {
        reading.unknown.push(Unknown::new(unknown::NETWORK_POLICY, cause));
        BTreeMap::new()
    });
    for (path, found) in paths.iter().zip(found) {
        let before = reading.unknown.len();
        let mut reader = Reader {
            loader,
            kustomizations: &kustomizations,
            resource: None,
            is_unlisted: false,
            reading: &mut reading,
            is_folder: path != Path::new(files::STDIN) && path.is_dir(),
            skipped: Skipped::default(),
            count: 0,
        };
        found.broken_links.iter().for_each(|link| reader.broken_link(link));
        for input in found.inputs {
            progress(input.name());
            let file = (reader.is_folder && !resources.is_empty()).then(|| fs::canonicalize(input.name()));
            let file = file.and_then(Result::ok);
            reader.resource = file.as_ref().and_then(|file| resources.get(&**file));
            reader.is_unlisted =
                reader.resource.is_none() && file.is_some_and(|file| kustomizations.surround(&file));
            reader.file(input)?;
        }
        let Reader { skipped, count, .. } = reader;
        // First, since a long list of warnings is cut.
        loader.warnings().splice(..0, skipped.summary(path));
        reading.counts.push(count + reading.unknown.len() - before);
    }
    loader.warnings().extend_from_slice(&kustomizations.warnings);
    let outside = kustomizations.outside.iter().cloned();
    reading.unknown.extend(outside.map(|cause| Unknown::new(unknown::NETWORK_POLICY, cause)));
    reading.patches.extend(kustomizations.into_patches());
    Ok(reading)
}

/// Reads the files of one path.
struct Reader<'a, L> {
    loader: &'a mut L,
    kustomizations: &'a Kustomizations,
    /// For the file that is being read, if a kustomization lists it.
    resource: Option<&'a Resource>,
    /// It lies in a kustomization's folder, and none lists it.
    is_unlisted: bool,
    reading: &'a mut Reading,
    is_folder: bool,
    skipped: Skipped,
    count: usize,
}

impl<L: Loader> Reader<'_, L> {
    fn broken_link(&mut self, link: &Path) {
        self.skipped.add(Reason::BrokenLink, link);
        if files::is_manifest(link) {
            let cause = Error::new(link, None, "the link is broken, and may stand for policies");
            self.reading.unknown.push(Unknown::new(unknown::NETWORK_POLICY, cause));
        }
    }

    fn file(&mut self, input: Input) -> Result<(), Error> {
        if self.is_folder && self.kustomizations.has(input.name()) {
            self.skipped.add(Reason::Kustomize, input.name());
            return Ok(());
        }
        let (file, reader) = input.open()?;
        let text = match files::read_text(&file, reader) {
            Ok(text) => text,
            Err(error) if self.is_folder => {
                let bytes = fs::read(&file).map_err(|_| error.clone())?;
                return self.unparsed(&file, &String::from_utf8_lossy(&bytes), 0, error);
            }
            Err(error) => return Err(error),
        };
        if self.is_folder && text.contains("{{") && is_in_chart(&file) {
            // The kind may stand in a named template, as in `include "common.networkPolicy"`.
            let is_included =
                || text.to_ascii_lowercase().contains("networkpolicy").then_some(unknown::NETWORK_POLICY);
            self.unrendered(Reason::Template, &file, source::policy_kind(&text).or_else(is_included));
            return Ok(());
        }
        self.documents(&file, &text)
    }

    /// After a syntax error, each of the remaining documents is parsed by itself.
    fn documents(&mut self, file: &Path, text: &str) -> Result<(), Error> {
        let (mut documents, mut done) = (Documents::new(file, text), None);
        let error = loop {
            match documents.next() {
                None => return Ok(()),
                Some(Err(error)) => break error,
                Some(Ok(document)) => {
                    done = document.line;
                    self.document(file, &document)?;
                }
            }
        };
        if !self.is_folder && source::variable(text).is_none() {
            return Err(error);
        }
        for (lines, part) in source::documents(text).filter(|(lines, _)| Some(lines.end) >= done) {
            documents.restart(part, lines.start);
            for document in documents.by_ref() {
                match document {
                    Ok(document) if document.line > done => self.document(file, &document)?,
                    Ok(_) => {}
                    Err(error) => {
                        self.unparsed(file, part, lines.start, error)?;
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// `above` is the number of lines before `text` in the file.
    fn unparsed(&mut self, file: &Path, text: &str, above: u32, error: Error) -> Result<(), Error> {
        let policy = source::policy_kind(text);
        if self.is_folder && source::is_template(text) {
            self.unrendered(Reason::Template, file, policy);
        } else if let Some((kind, (line, variable))) = policy.zip(source::variable(text)) {
            let cause = unknown::unsubstituted(file, Some(above + line), variable);
            self.reading.unknown.push(Unknown::invalid(kind, cause));
        } else if !self.is_folder {
            return Err(error);
        } else if let Some(kind) = policy {
            self.reading.unknown.push(Unknown::invalid(kind, error));
        } else if let Some(kind) = source::kinds(text).find_map(unknown::deciding_kind) {
            self.reading.unknown.push(Unknown::new(kind, error));
        } else {
            self.skipped.add(Reason::NoManifest, file);
        }
        Ok(())
    }

    fn document(&mut self, file: &Path, document: &Tree<'_>) -> Result<(), Error> {
        match manifests(file, document) {
            // Without the spaces after its colons, a whole object is one scalar.
            Err(error) if let Some(text) = document.text() => {
                self.unparsed(file, text, document.line.unwrap_or(1).saturating_sub(1), error)
            }
            Ok(manifests) => manifests.into_iter().try_for_each(|manifest| self.manifest(manifest)),
            Err(error) => self.refused(file, document, error),
        }
    }

    fn manifest(&mut self, manifest: Manifest<'_>) -> Result<(), Error> {
        let Manifest { file, tree, api_version, kind } = manifest;
        if self.is_folder {
            let policy = || unknown::policy_kind(tree);
            // SOPS can leave all but a few fields readable, as it may in a Deployment.
            let is_sealed = || kind.is_empty() || kind == "Secret" || kind.starts_with("ENC[");
            if !tree["sops"].fields().is_empty() && (is_sealed() || policy().is_some()) {
                self.unrendered(Reason::Encrypted, file, policy());
                return Ok(());
            } else if api_version.starts_with("kustomize.config.k8s.io/") {
                self.skipped.add(Reason::Kustomize, file);
                return Ok(());
            } else if kind.is_empty() && policy().or_else(|| unknown::lost_kind(tree)).is_none() {
                self.skipped.add(Reason::NoManifest, file);
                return Ok(());
            }
        }
        let policy = unknown::policy_kind(tree).filter(|_| api_version.contains("k8s.io/"));
        if let Some(kind) = policy.filter(|_| self.is_unlisted) {
            let cause = manifest.error("no kustomization lists this policy, so it may never be applied: list it, or leave it out with --exclude".to_owned());
            self.depends_on_overlay(kind, tree["metadata"]["namespace"].name(), State::Optional, cause);
        }
        let unapplied =
            self.resource.into_iter().flat_map(|each| &each.transforms).find_map(|each| each.unapplied);
        if let Some((kind, field)) = policy.zip(unapplied) {
            let cause = manifest.error(format!(
                "an overlay of this policy has {field}, which only rendering applies; {ONE_OVERLAY}"
            ));
            self.depends_on_overlay(kind, None, State::Ambiguous, cause);
        }
        match self.resource {
            Some(resource) => self.transformed(manifest, resource),
            None => self.object(manifest),
        }
    }

    /// Reads an object once for each namespace that the overlays give it.
    fn transformed(&mut self, manifest: Manifest<'_>, resource: &Resource) -> Result<(), Error> {
        let (key, mut read) = (transform::namespace_key(manifest.kind), BTreeMap::<_, Tree<'_>>::new());
        let policy = unknown::policy_kind(manifest.tree).filter(|_| manifest.api_version.contains("k8s.io/"));
        for tree in resource.transforms.iter().map(|each| each.apply(manifest.kind, manifest.tree)) {
            let namespace = key.map(|key| tree["metadata"][key].name().unwrap_or(self.loader.namespace()));
            let Some(first) = read.get(&namespace) else {
                self.object(Manifest { tree: &tree, ..manifest })?;
                if let Some(kind) = policy.filter(|_| resource.is_optional) {
                    let cause = manifest.error(format!("only some overlays have this policy; {ONE_OVERLAY}"));
                    self.depends_on_overlay(kind, namespace.clone(), State::Optional, cause);
                }
                if let Some(peer) = transform::narrowed_peer(manifest.tree, &tree) {
                    let message = "a kustomization adds its labels to this podSelector, though it is for other namespaces";
                    self.loader.warnings().push(manifest.error_at(peer, message));
                }
                read.insert(namespace, tree);
                continue;
            };
            let meaning = |tree: &Tree<'_>| [&tree["metadata"]["labels"], &tree["spec"]].map(Tree::to_value);
            if key.is_some() && meaning(first) != meaning(&tree) {
                let cause = manifest.error(format!("overlays give this different labels; {ONE_OVERLAY}"));
                self.depends_on_overlay(unknown::NETWORK_POLICY, namespace, State::Ambiguous, cause);
            }
        }
        Ok(())
    }

    /// Makes the policies of a namespace unknown. One cause is enough for each.
    fn depends_on_overlay(
        &mut self,
        kind: &'static str,
        namespace: Option<Name>,
        state: State,
        cause: Error,
    ) {
        let id = Id::new(namespace.unwrap_or_default(), "");
        let is_same = |other: &Unknown| (other.kind, &other.id, other.state) == (kind, &id, state);
        if !self.reading.unknown.iter().any(is_same) {
            self.reading.unknown.push(Unknown { kind, id, cause, state });
        }
    }

    fn object(&mut self, manifest: Manifest<'_>) -> Result<(), Error> {
        match self.loader.read_manifest(manifest) {
            Ok(count) => self.count += count,
            Err(error) => self.refused(manifest.file, manifest.tree, error)?,
        }
        Ok(())
    }

    fn refused(&mut self, file: &Path, tree: &Tree<'_>, error: Error) -> Result<(), Error> {
        let policy = unknown::policy_kind(tree);
        if let Some((kind, (line, variable))) = policy.zip(unknown::find_in(tree, &source::variable_in)) {
            let cause = unknown::unsubstituted(file, line, variable);
            self.reading.unknown.push(Unknown::invalid(kind, cause).named_as(tree));
        } else if !self.is_folder {
            return Err(error);
        } else if unknown::find_in(tree, &|text| text.contains("{{").then_some(text)).is_some() {
            self.unrendered(Reason::Template, file, policy);
        } else if let Some(kind) = policy {
            self.reading.unknown.push(Unknown::invalid(kind, error).named_as(tree));
        } else if let Some(kind) = unknown::lost_kind(tree) {
            self.reading.unknown.push(Unknown::new(kind, error));
        } else {
            self.skipped.add(Reason::NoManifest, file);
        }
        Ok(())
    }

    /// `policy` is the kind of a policy that the file holds.
    fn unrendered(&mut self, reason: Reason, file: &Path, policy: Option<&'static str>) {
        self.skipped.add(reason, file);
        if let Some(kind) = policy {
            let cause = Error::new(file, None, reason.remedy_for_policy());
            self.reading.unknown.push(Unknown::new(kind, cause));
        }
    }
}

fn is_in_chart(file: &Path) -> bool {
    let file = std::path::absolute(file).unwrap_or_else(|_| file.into());
    file.ancestors()
        .any(|folder| folder.ends_with("templates") && folder.with_file_name("Chart.yaml").exists())
}
