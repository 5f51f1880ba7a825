//! What becomes of an object that is defined again, or patched.

use loader::{
    Error, Manifest, Object, ObjectRef, Position,
    repository::{ONE_OVERLAY, Patch, Unknown},
    yaml::Tree,
};
use policy::{Name, names::is_dns_subdomain};

use super::{Entry, InventoryBuilder, Item};
use crate::inventory::{
    agent::changes_flags,
    extractor::Extractor,
    patches::{PodPatch, changes_meaning},
    unknown::GapSource,
};

const POLICY_KINDS: [&str; 2] = ["NetworkPolicy", "ClusterNetworkPolicy"];

impl InventoryBuilder {
    /// The entry that the object has from now on, or `None` if the one that it has stays.
    pub(super) fn reconcile(
        &mut self,
        object: &Object<'_>,
        mut entry: Entry,
    ) -> Result<Option<Entry>, Error> {
        let Object { manifest, id, .. } = object;
        let old = self.entries.get(id);
        if object.policy.is_some() && old.is_none_or(|old| !old.is_in_current_layer) {
            // It replaces what an earlier layer left unknown.
            let is_meant = |source: &GapSource| source.namespace == id.namespace && source.name == id.name;
            self.gaps.retain(|gap| gap.kind != id.kind || !gap.source.as_ref().is_some_and(is_meant));
        }
        let Some(old) = old else { return Ok(Some(entry)) };
        let is_patch = entry.completeness < old.completeness;
        if old.is_in_current_layer && old.completeness != entry.completeness {
            let (base, patch) = if is_patch { (old, &entry) } else { (&entry, old) };
            if !patch.merged_into(base).is_some_and(|merged| merged.is_same(base)) {
                self.warnings.push(two_meanings(id, &patch.position(), &base.position()));
            }
            return Ok((!is_patch).then_some(entry));
        }
        if is_patch {
            let Some(merged) = entry.merged_into(old) else {
                let message = format!("{id} is partial: give all of it, as `kustomize build` does");
                return if changes_meaning(&id.kind, manifest.tree) {
                    Err(manifest.error(message))
                } else {
                    Ok(None)
                };
            };
            self.warnings
                .push(manifest.error(format!("{id} is partial, so its labels and ports are merged")));
            entry = Entry { changed_in_layer: self.layer, ..merged };
        }
        if old.is_same(&entry) {
            entry.changed_in_layer = old.changed_in_layer;
        } else if old.is_in_current_layer {
            return self.conflict(object, old.position()).map(|replaces| replaces.then_some(entry));
        }
        Ok(Some(entry))
    }

    /// Whether a second, different definition replaces the first. Of a policy's, neither is known to count.
    fn conflict(
        &mut self,
        Object { manifest, id, policy }: &Object<'_>,
        first: Position,
    ) -> Result<bool, Error> {
        let Some(policy) = policy else {
            self.warnings
                .push(manifest.error(format!("{id} replaces its definition at {first}; {ONE_OVERLAY}")));
            return Ok(true);
        };
        let message = format!("{} {} is defined differently at {first}", id.kind, id.id());
        if first.file == manifest.file {
            return Err(manifest.error(message));
        }
        let cause = manifest.error(format!("{message}; {ONE_OVERLAY}"));
        self.add_gap(Unknown::ambiguous(policy.kind().into_str(), id.id(), cause));
        Ok(false)
    }

    /// Warns of a kustomization's patch that would change a verdict. One of a policy makes that unknown.
    pub(super) fn check_patch(&mut self, Patch { position, target, body }: &Patch) {
        let tree = Tree::from(body);
        let is_literal = is_dns_subdomain(&target.name);
        if ["", "DaemonSet"].contains(&&*target.kind) && changes_flags(&tree) {
            self.patched_flags.insert(if is_literal { target.name.clone() } else { Name::new() });
        }
        // A kustomization may give its namespace to an object that names none.
        let is_target = |id: &ObjectRef| {
            (target.kind.is_empty() || id.kind == target.kind)
                && (!is_literal || id.name == target.name)
                && (target.namespace.is_empty()
                    || [&target.namespace, &self.namespace].contains(&&id.namespace))
        };
        let policy_kind = |kind: &str| POLICY_KINDS.into_iter().find(|known| *known == kind);
        let mut unknown = Vec::new();
        for (id, base) in
            self.entries.iter().filter(|(id, base)| is_target(id) && base.is_changed_by(id, &tree))
        {
            let cause = two_meanings(id, position, &base.position());
            match policy_kind(&id.kind) {
                Some(kind) => unknown.push(Unknown::ambiguous(kind, id.id(), cause)),
                None => self.warnings.push(cause),
            }
        }
        if let Some(kind) =
            policy_kind(&target.kind).filter(|kind| unknown.is_empty() && changes_meaning(kind, &tree))
        {
            let message = "this patches a policy that is not in the input: pipe `kustomize build` to `-f -`";
            unknown.push(Unknown::new(kind, Error::new(&position.file, position.line, message)));
        }
        unknown.into_iter().for_each(|unknown| self.add_gap(unknown));
    }
}

fn two_meanings(id: &ObjectRef, patch: &Position, base: &Position) -> Error {
    let message =
        format!("this patch gives {id} of {base} a second meaning, and is not applied; {ONE_OVERLAY}");
    Error::new(&patch.file, patch.line, message)
}

impl Entry {
    fn position(&self) -> Position {
        Position { file: self.field.file.as_deref().unwrap_or_default().into(), line: self.field.line }
    }

    /// `None` unless it is a partial pod or controller.
    fn merged_into(&self, base: &Self) -> Option<Self> {
        let mut merged = base.clone();
        let Item::Pods(pods) = &mut merged.item else { return None };
        pods.instance = self.patch.as_ref()?.apply(&pods.instance);
        Some(merged)
    }

    fn is_changed_by(&self, id: &ObjectRef, tree: &Tree<'_>) -> bool {
        let pods = match &self.item {
            Item::Routing(_) => return false,
            Item::Pods(pods) => pods,
            _ => return changes_meaning(&id.kind, tree),
        };
        let manifest = Manifest { file: "".as_ref(), tree, api_version: "", kind: &id.kind };
        let object = &Object { manifest, id: id.clone(), policy: None };
        let mut extractor = Extractor { object, tree, id, file: None, warnings: &mut Vec::new() };
        let patch = if id.kind == "Pod" { Some(extractor.pod()) } else { extractor.controller() };
        let merged = patch.map(|patch| PodPatch::new(&id.kind, tree, patch.instance).apply(&pods.instance));
        changes_meaning(&id.kind, tree) || merged.is_some_and(|merged| merged != pods.instance)
    }
}
