//! Every pod and namespace of the cluster, and which pod holds each address.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use by_address::ByThinAddress;
use policy::{ById, Event, Id, Labels, Name, Namespace, Pod, PodSelector};

use crate::{
    addresses::Addresses,
    index::{LabelIndex, Matcher, count, prune},
    small_set::SmallSet,
};

/// One version of a pod, compared by pointer, so that an index entry takes one word.
type Entry = ByThinAddress<Arc<Pod>>;

pub(crate) type Namespaces = HashMap<Name, Arc<Namespace>>;

#[derive(Default)]
pub(crate) struct Pods {
    pub node: Name,
    by_namespace: HashMap<Name, HashSet<ById<Pod>>>,
    /// The pods that have exactly the same labels, as replicas do. The index holds those labels once.
    by_labels: HashMap<Labels, SmallSet<Entry>>,
    label_sets: LabelIndex<Labels>,
    local: HashSet<Entry>,
    orphans: HashSet<Entry>,
    pub addresses: Addresses,
    pub count: usize,
    /// How many pods have an address.
    pub addressed: usize,
    pub namespaces: Arc<Namespaces>,
    namespaces_by_label: LabelIndex<Name>,
}

impl Pods {
    pub fn new(node: Name) -> Self {
        Self { node, ..Self::default() }
    }

    pub fn put(&mut self, id: &Id, pod: Option<Arc<Pod>>) {
        if let Some(old) = self.get(id).cloned() {
            self.remove(&ByThinAddress(old));
        }
        if let Some(new) = pod {
            self.insert(ByThinAddress(new));
        }
    }

    fn insert(&mut self, entry: Entry) {
        let pod = &entry.0;
        self.count += 1;
        self.addressed += usize::from(!pod.addresses.is_empty());
        self.by_namespace.entry(pod.id.namespace.clone()).or_default().insert(ById(pod.clone()));
        let replicas = self.by_labels.entry(pod.labels.clone()).or_insert_with_key(|labels| {
            self.label_sets.insert(labels, labels);
            SmallSet::Empty
        });
        replicas.insert(entry.clone());
        self.addresses.insert(pod);
        self.orphans.extend(pod.is_orphan().then(|| entry.clone()));
        if self.is_local(pod) {
            self.local.insert(entry);
        }
    }

    fn remove(&mut self, entry: &Entry) {
        let pod = &entry.0;
        self.count -= 1;
        self.addressed -= usize::from(!pod.addresses.is_empty());
        prune(&mut self.by_namespace, &pod.id.namespace, |pods| pods.remove(&pod.id) && pods.is_empty());
        prune(&mut self.by_labels, &pod.labels, |replicas| {
            let last = replicas.remove(entry);
            if last {
                self.label_sets.remove(&pod.labels, &pod.labels);
            }
            last
        });
        self.addresses.remove(pod);
        self.local.remove(entry);
        self.orphans.remove(entry);
    }

    pub fn put_namespace(&mut self, name: &Name, namespace: Option<Arc<Namespace>>) {
        let namespaces = Arc::make_mut(&mut self.namespaces);
        if let Some(old) = namespaces.remove(name) {
            self.namespaces_by_label.remove(&old.labels, name);
        }
        if let Some(new) = namespace {
            self.namespaces_by_label.insert(&new.labels, name);
            namespaces.insert(name.clone(), new);
        }
    }

    pub fn get(&self, id: &Id) -> Option<&Arc<Pod>> {
        self.by_namespace.get(&id.namespace)?.get(id).map(|entry| &entry.0)
    }

    pub fn holder(&self, address: IpAddr) -> Option<&Pod> {
        self.addresses.index.holder(address)
    }

    /// The addresses that a pod shows and has not lost to another.
    pub fn held_by<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = IpAddr> + 'a {
        let holds = |address: &IpAddr| {
            !self.addresses.contested.contains(address)
                || self.holder(*address).is_some_and(|holder| holder.id == pod.id)
        };
        pod.addresses.iter().copied().filter(holds)
    }

    pub fn is_local(&self, pod: &Pod) -> bool {
        pod.node == self.node
    }

    pub fn all(&self) -> impl Iterator<Item = &Pod> {
        self.by_namespace.values().flatten().map(|entry| &*entry.0)
    }

    /// The events that would make another equal to this.
    pub fn replay(&self) -> impl Iterator<Item = Event> {
        let namespaces =
            self.namespaces.iter().map(|(name, each)| Event::Namespace(name.clone(), Some(each.clone())));
        let pods = self.by_namespace.values().flatten();
        namespaces.chain(pods.map(|ById(pod)| Event::Pod(pod.id.clone(), Some(pod.clone()))))
    }

    pub fn local(&self) -> impl Iterator<Item = &Pod> {
        self.local.iter().map(|entry| &*entry.0)
    }

    pub fn in_namespace(&self, name: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.by_namespace.get(name).into_iter().flatten().map(|entry| &*entry.0)
    }

    pub fn namespace(&self, name: &str) -> Option<&Labels> {
        self.namespaces.get(name).map(|namespace| &namespace.labels)
    }

    pub fn local_subjects<'a>(
        &'a self,
        subject: &'a PodSelector,
        matcher: &'a Matcher,
    ) -> impl Iterator<Item = &'a Pod> {
        self.local().filter(|pod| self.is_selected(pod, subject, matcher))
    }

    /// The orphans that any of the selectors might match.
    pub fn orphans(&self, selectors: &[PodSelector], matcher: &Matcher) -> Vec<&Pod> {
        let might = |pod: &&Pod| selectors.iter().any(|each| self.is_selected(pod, each, matcher));
        self.orphans.iter().map(|entry| &*entry.0).filter(might).collect()
    }

    pub fn is_selected(&self, pod: &Pod, selector: &PodSelector, matcher: &Matcher) -> bool {
        self.namespace(&pod.id.namespace).is_some_and(|labels| matcher.selects(selector, labels, pod))
    }

    /// The pods that a selector could match, by the narrower of the two indexes, and the work that they took.
    pub fn candidates<'a>(
        &'a self,
        selector: &PodSelector,
    ) -> (usize, Box<dyn Iterator<Item = &'a Pod> + 'a>) {
        let namespaces: Option<Vec<_>> =
            (self.namespaces_by_label.candidates(&selector.namespaces)).map(|names| {
                names
                    .into_iter()
                    .flat_map(SmallSet::iter)
                    .filter_map(|name| self.by_namespace.get(name))
                    .collect()
            });
        let (looked_at, most) = namespaces
            .as_ref()
            .map_or((0, self.count), |all| (all.len(), all.iter().map(|pods| pods.len()).sum()));
        let sets = (self.label_sets.candidates(&selector.pods))
            .filter(|sets| count(sets) < most)
            .map(|sets| {
                Vec::from_iter(
                    sets.into_iter().flat_map(SmallSet::iter).map(|labels| &self.by_labels[labels]),
                )
            })
            .filter(|sets| count(sets) < most);
        match (sets, namespaces) {
            (Some(sets), _) => (
                looked_at + count(&sets),
                Box::new(sets.into_iter().flat_map(SmallSet::iter).map(|entry| &*entry.0)),
            ),
            (None, Some(all)) => (most, Box::new(all.into_iter().flatten().map(|entry| &*entry.0))),
            (None, None) => (most, Box::new(self.all())),
        }
    }

    pub fn conflicts(&self) -> BTreeMap<IpAddr, Vec<Id>> {
        let ranked = |address: &IpAddr| {
            let mut pods = Vec::from_iter(self.addresses.index.claimants(*address));
            pods.sort_by(|one, other| other.cmp_claim(one));
            (*address, pods.into_iter().map(|pod| pod.id.clone()).collect())
        };
        self.addresses.contested.iter().map(ranked).collect()
    }
}
