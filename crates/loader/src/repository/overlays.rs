//! What becomes of each file under the overlays: the kustomizations that no other includes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::transform::Transform;
use crate::error::Error;

const MAX_DEPTH: usize = 64;
/// Kustomizations that each include the next twice make a number of objects that doubles with each.
const MAX_STEPS: usize = 1_000_000;

/// Its resources and components are canonical paths.
pub(super) struct Kustomization {
    pub file: PathBuf,
    pub resources: Vec<PathBuf>,
    pub components: Vec<PathBuf>,
    pub transform: Transform,
}

/// What the overlays make of one file.
#[derive(Default)]
pub(super) struct Resource {
    /// Distinct, and in the order of the overlays.
    pub transforms: Vec<Transform>,
    /// Of two overlays that put one base in one namespace, and so exclude each other, only one has it.
    pub is_optional: bool,
}

/// `kustomizations` are by their folders. Both those and the files of the result are canonical paths.
pub(super) fn resources(
    kustomizations: &BTreeMap<PathBuf, Kustomization>,
) -> Result<BTreeMap<&Path, Resource>, Error> {
    let included = kustomizations.values().flat_map(|each| each.resources.iter().chain(&each.components));
    let included = BTreeSet::from_iter(included);
    let overlays = kustomizations.iter().filter(|(folder, _)| !included.contains(folder));
    let mut walk = Walk { kustomizations, steps: 0 };
    let (mut resources, mut users) = (BTreeMap::<_, Resource>::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for (index, (_, overlay)) in overlays.enumerate() {
        let mut files = Vec::new();
        walk.accumulate(overlay, &mut files, 0).ok_or_else(|| {
            Error::new(&overlay.file, None, "its kustomizations include each other in a circle, or too often")
        })?;
        for (file, transform) in files {
            users
                .entry((file, transform.namespace.clone().or(transform.default_namespace.clone())))
                .or_default()
                .insert(index);
            let transforms = &mut resources.entry(file).or_default().transforms;
            if !transforms.contains(&transform) {
                transforms.push(transform);
            }
        }
    }
    let alternatives = BTreeSet::from_iter(users.values().filter(|overlays| overlays.len() > 1));
    for ((file, _), own) in &users {
        resources.entry(file).or_default().is_optional |=
            alternatives.iter().any(|all| !all.is_disjoint(own) && !all.is_subset(own));
    }
    Ok(resources)
}

struct Walk<'a> {
    kustomizations: &'a BTreeMap<PathBuf, Kustomization>,
    steps: usize,
}

impl<'a> Walk<'a> {
    /// A component transforms the files that came before it too. `None` past a limit.
    fn accumulate(
        &mut self,
        kustomization: &'a Kustomization,
        files: &mut Vec<(&'a Path, Transform)>,
        depth: usize,
    ) -> Option<()> {
        (depth < MAX_DEPTH && self.steps < MAX_STEPS).then_some(())?;
        for path in &kustomization.resources {
            let mut inner = Vec::new();
            match self.kustomizations.get(path) {
                Some(base) => self.accumulate(base, &mut inner, depth + 1)?,
                None => inner.push((path, Transform::default())),
            }
            files.append(&mut inner);
        }
        for component in kustomization.components.iter().filter_map(|path| self.kustomizations.get(path)) {
            self.accumulate(component, files, depth + 1)?;
        }
        files.iter_mut().for_each(|(_, transform)| transform.extend(&kustomization.transform));
        self.steps += files.len() + 1;
        Some(())
    }
}
