//! Lays the sandboxes of the CNI results over the API's pods.
//!
//! A live sandbox outranks the API: it has an address before the pod's first instruction, follows
//! a re-created sandbox, and outlasts a force delete.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::SystemTime,
};

use itertools::Itertools;
use policy::{Id, Name, Phase, Pod, Precedence, Sandbox, Uid};

#[derive(Clone, Default)]
pub(crate) struct Sandboxes {
    by_pod: HashMap<Id, Vec<Sandbox>>,
    /// The API's version of each pod that the model holds with other addresses.
    shown: HashMap<Id, Arc<Pod>>,
    /// The addresses, each with the time of its record, whose pod the API has shown at some time, and that pod's UID.
    explained: BTreeMap<(IpAddr, SystemTime), Uid>,
    /// Without it the model is taken to be current.
    pub known_until: Option<SystemTime>,
}

impl Sandboxes {
    /// Takes every live sandbox, and returns the pods whose sandboxes have changed.
    pub fn replace(&mut self, sandboxes: Vec<Sandbox>) -> BTreeSet<Id> {
        let new = sandboxes.into_iter().into_group_map_by(|sandbox| sandbox.pod.clone());
        let ids = self.by_pod.keys().chain(new.keys());
        let changed = ids.filter(|id| self.by_pod.get(id) != new.get(id)).cloned().collect();
        let live = BTreeSet::from_iter(new.values().flatten().flat_map(records));
        self.explained.retain(|record, _| live.contains(record));
        self.by_pod = new;
        changed
    }

    /// Whether an orphan may be newer than the model, which may then lack its policies as it lacks its Pod.
    pub fn is_ahead(&self, orphan: &Pod) -> bool {
        let Some((&recorded, known)) = orphan.precedence.recorded.as_deref().zip(self.known_until) else {
            return false;
        };
        recorded > known
            && !orphan.addresses.iter().any(|address| self.explained.contains_key(&(*address, recorded)))
    }

    pub fn has(&self, id: &Id) -> bool {
        self.by_pod.contains_key(id)
    }

    pub fn shown(&self, id: &Id) -> Option<&Arc<Pod>> {
        self.shown.get(id)
    }

    fn belongs_to(&self, sandbox: &Sandbox, pod: &Pod) -> bool {
        let (uid, recorded) = (&pod.precedence.uid, Uid::from(&*sandbox.uid));
        // Pods in files have no UID.
        if *uid == Uid::None || recorded != Uid::None {
            return *uid == Uid::None || recorded == *uid;
        }
        // cri-dockerd records none, and a force-deleted pod's sandbox must not pass for its successor's.
        let is_newest = self.by_pod[&sandbox.pod].iter().all(|other| other.recorded <= sandbox.recorded);
        let was_anothers =
            records(sandbox).any(|record| self.explained.get(&record).is_some_and(|of| of != uid));
        sandbox.addresses.iter().any(|address| pod.addresses.contains(address)) || is_newest && !was_anothers
    }

    /// Takes the API's version of a pod. Returns the model's version, and the orphan that holds
    /// the sandboxes under that name which are not this pod's.
    pub fn overlay(&mut self, id: &Id, shown: Option<Arc<Pod>>, node: &Name) -> [(Id, Option<Arc<Pod>>); 2] {
        let is_own = |sandbox: &&Sandbox| {
            shown.as_ref().is_some_and(|pod| pod.node == *node && self.belongs_to(sandbox, pod))
        };
        let (own, others): (Vec<_>, Vec<_>) = self.by_pod.get(id).into_iter().flatten().partition(is_own);

        if let Some(pod) = &shown {
            let records = own.iter().copied().flat_map(records);
            self.explained.extend(records.map(|record| (record, pod.precedence.uid.clone())));
        }

        // No object can have this name, and a pod of the plain name may exist beside it.
        let orphan_id = Id::new(id.namespace.clone(), format!("{} (not in the API)", id.name));
        let orphan =
            Pod { id: orphan_id.clone(), node: node.clone(), phase: Phase::Orphaned, ..Pod::default() };
        let recorded = shown.as_deref().and_then(|pod| with_sandboxes(pod, &own));
        match shown.clone().filter(|_| recorded.is_some()) {
            Some(shown) => self.shown.insert(id.clone(), shown),
            None => self.shown.remove(id),
        };
        [(id.clone(), recorded.or(shown)), (orphan_id, with_sandboxes(&orphan, &others))]
    }
}

fn records(sandbox: &Sandbox) -> impl Iterator<Item = (IpAddr, SystemTime)> {
    sandbox.addresses.iter().map(|address| (*address, sandbox.recorded))
}

fn with_sandboxes(pod: &Pod, sandboxes: &[&Sandbox]) -> Option<Arc<Pod>> {
    let recorded = Some(sandboxes.iter().map(|sandbox| sandbox.recorded).max()?.into());
    let addresses: BTreeSet<_> = sandboxes.iter().flat_map(|sandbox| &sandbox.addresses).copied().collect();
    Some(Arc::new(Pod {
        addresses: addresses.into_iter().collect(),
        precedence: Precedence { recorded, ..pod.precedence.clone() },
        ..pod.clone()
    }))
}
