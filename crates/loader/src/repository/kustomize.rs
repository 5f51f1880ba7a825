//! Reads kustomizations, and the patches that they name. No patch is applied.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use policy::{Id, Name};
use serde_json::Value;

use super::{gitops, overlays::Kustomization, transform::Transform};
use crate::{
    error::{Error, Position},
    files::read_one,
    object::ObjectRef,
    yaml::{Documents, Tree},
};

/// A larger file is a rendered chart or a dump, and is not searched for Flux's and Argo CD's objects.
const LARGEST_SOURCE: u64 = 1 << 20;

pub struct Patch {
    pub position: Position,
    /// A part that is not given is empty. The name may be a regular expression.
    pub target: ObjectRef,
    /// A partial object, or the list of operations of a JSON patch.
    pub body: Value,
}

#[derive(Default)]
pub(super) struct Kustomizations {
    /// The kustomizations and the files of their patches, as canonical paths.
    files: BTreeSet<PathBuf>,
    /// What one kustomization lists as a resource is a manifest, even if another patches with it.
    resources: BTreeSet<PathBuf>,
    patches: Vec<Patch>,
    /// By the canonical path of the folder.
    pub by_folder: BTreeMap<PathBuf, Kustomization>,
    /// The canonical paths of the input.
    roots: Vec<PathBuf>,
    /// Of the resources that are on this machine, and not in the input.
    pub outside: Vec<Error>,
    /// Of those that are remote, or missing.
    pub warnings: Vec<Error>,
}

impl Kustomizations {
    /// One that does not parse is left to be read as any other file.
    pub fn read<'a>(paths: &[PathBuf], files: impl Iterator<Item = &'a Path>) -> Self {
        let mut all = Self { roots: paths.iter().flat_map(fs::canonicalize).collect(), ..Self::default() };
        let files = Vec::from_iter(files);
        // kustomize also takes this name, which no manifest has.
        let beside = BTreeSet::from_iter(files.iter().map(|file| file.with_file_name("Kustomization")));
        let beside = beside.iter().filter(|_| paths.iter().any(|path| path.is_dir())).map(PathBuf::as_path);
        let named =
            files.iter().copied().filter(|file| file.file_stem().is_some_and(|stem| stem == "kustomization"));
        for file in named.chain(beside) {
            let Some(text) = read_regular(file) else { continue };
            let Ok(trees) = Documents::new(file, &text).collect::<Result<Vec<_>, _>>() else { continue };
            // Flux has a kind of the same name, and its files may hold other objects too.
            let is_kustomize = |tree: &Tree<'_>| {
                tree["apiVersion"]
                    .text()
                    .is_none_or(|version| version.starts_with("kustomize.config.k8s.io/"))
                    && tree.get("spec").is_none()
            };
            if trees.iter().all(is_kustomize) {
                all.files.extend(fs::canonicalize(file));
                trees.iter().for_each(|tree| all.add(file, tree));
            }
        }
        if paths.iter().any(|path| path.is_dir()) {
            all.add_sources(&files);
        }
        all
    }

    /// Flux's Kustomizations and Argo CD's Applications are overlays of their folders.
    fn add_sources(&mut self, files: &[&Path]) {
        let canonical = LazyCell::new(|| BTreeSet::from_iter(files.iter().flat_map(fs::canonicalize)));
        for file in
            files.iter().filter(|file| fs::metadata(file).is_ok_and(|file| file.len() < LARGEST_SOURCE))
        {
            let text = read_regular(file).unwrap_or_default();
            let documents = gitops::documents(file, &text);
            let sources = documents.iter().flat_map(|object| gitops::sources(file, object));
            for (index, gitops::Source { folder, is_recursive, transform, kustomize }) in sources.enumerate()
            {
                self.add_all_patches(file, kustomize);
                let inside = canonical.range(folder.clone()..).take_while(|each| each.starts_with(&folder));
                let inside = inside.filter(|each| is_recursive || each.parent() == Some(&folder));
                // A subfolder with a kustomization stands for its files.
                let outermost = |each: &PathBuf| {
                    let folders = each.ancestors().take_while(|above| above.starts_with(&folder));
                    folders
                        .filter(|above| self.by_folder.contains_key(*above))
                        .last()
                        .unwrap_or(each)
                        .to_owned()
                };
                let resources = BTreeSet::from_iter(inside.map(outermost)).into_iter().collect();
                let overlay =
                    Kustomization { file: file.into(), resources, components: Vec::new(), transform };
                self.by_folder.insert(file.join(index.to_string()), overlay);
            }
        }
    }

    pub fn has(&self, file: &Path) -> bool {
        !self.files.is_empty()
            && fs::canonicalize(file)
                .is_ok_and(|file| self.files.contains(&file) && !self.resources.contains(&file))
    }

    /// Whether a kustomization's folder has the file.
    pub fn surround(&self, file: &Path) -> bool {
        file.ancestors().any(|folder| self.by_folder.contains_key(folder))
    }

    pub fn into_patches(mut self) -> Vec<Patch> {
        // A patch may name any of the namespaces that its object has had on the way.
        if self.by_folder.values().any(|each| each.transform.namespace.is_some()) {
            self.patches.iter_mut().for_each(|patch| patch.target.namespace = Name::default());
        }
        self.patches
    }

    /// The canonical paths of those entries that are in the input.
    fn paths(&mut self, file: &Path, entries: &Tree<'_>) -> Vec<PathBuf> {
        let path = |entry: &Tree<'_>| {
            let text = entry.text()?;
            let error = |effect| Error::new(file, entry.line, format!("{text} is not in the input{effect}"));
            match fs::canonicalize(file.with_file_name(text)) {
                Ok(path) if self.roots.iter().any(|root| path.starts_with(root)) => return Some(path),
                Ok(_) => self
                    .outside
                    .push(error(": give a folder that has both, or pipe `kustomize build` to `-f -`")),
                Err(_) => self.warnings.push(error(", so any policies in it are left out")),
            }
            None
        };
        entries.items().iter().filter_map(path).collect()
    }

    fn add(&mut self, file: &Path, kustomization: &Tree<'_>) {
        let [resources, bases, components] =
            ["resources", "bases", "components"].map(|key| self.paths(file, &kustomization[key]));
        self.resources.extend(resources.clone());
        if let Ok(folder) = fs::canonicalize(file.with_file_name(".")) {
            let (resources, transform) = ([resources, bases].concat(), Transform::of(kustomization));
            self.by_folder
                .insert(folder, Kustomization { file: file.into(), resources, components, transform });
        }
        self.add_all_patches(file, kustomization);
    }

    fn add_all_patches(&mut self, file: &Path, kustomization: &Tree<'_>) {
        let lists = ["patches", "patchesJson6902", "patchesStrategicMerge"];
        for entry in lists.into_iter().flat_map(|key| kustomization[key].items()) {
            // A bare entry is a path, or else the patch itself.
            let path = entry["path"].text().or(entry.text()).map(|path| file.with_file_name(path));
            if let Some((path, text)) = path.and_then(|path| read_regular(&path).map(|text| (path, text))) {
                self.files.extend(fs::canonicalize(&path));
                self.add_patches(&text, entry, |line| Position { file: path.clone(), line });
            } else if let Some(text) = entry["patch"].text().or(entry.text()) {
                self.add_patches(text, entry, |_| Position { file: file.into(), line: entry.line });
            }
        }
    }

    fn add_patches(&mut self, text: &str, entry: &Tree<'_>, position: impl Fn(Option<u32>) -> Position) {
        for body in Documents::new(Path::new(""), text).map_while(Result::ok).filter(|body| !body.is_null()) {
            let (kind, names) = match entry.get("target") {
                Some(target) => (target["kind"].name().or(body["kind"].name()), target),
                None => (body["kind"].name(), &body["metadata"]),
            };
            let [namespace, name] = ["namespace", "name"].map(|key| names[key].name().unwrap_or_default());
            let target = ObjectRef::new(kind.unwrap_or_default(), &Id::new(namespace, name));
            self.patches.push(Patch { position: position(body.line), target, body: body.to_value() });
        }
    }
}

/// A kustomization can name any path, and a device or a pipe might never end.
fn read_regular(path: &Path) -> Option<String> {
    path.is_file().then(|| read_one(path).ok()).flatten().map(|(_, text)| text)
}
