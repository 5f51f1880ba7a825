//! Every pod and namespace of the cluster, and which pod holds each address.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::{Hash, Hasher},
    net::IpAddr,
    sync::Arc,
};

use policy::{Id, Labels, Name, Namespace, Pod, PodSelector};

use crate::index::{LabelIndex, Matcher, count, prune};

/// One version of a pod, compared by pointer, so that an index entry takes one word.
#[derive(Clone)]
struct Entry(Arc<Pod>);

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Entry {}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

#[derive(Default)]
pub(crate) struct Pods {
    node: Name,
    by_id: HashMap<Id, Entry>,
    by_label: LabelIndex<Entry>,
    by_namespace: HashMap<Name, HashSet<Entry>>,
    local: HashSet<Entry>,
    /// The pods that show each address, the holder first.
    claims: HashMap<IpAddr, Vec<Entry>>,
    contested: BTreeSet<IpAddr>,
    addressed: usize,
    namespaces: HashMap<Name, Arc<Namespace>>,
    namespaces_by_label: LabelIndex<Name>,
}

impl Pods {
    pub fn new(node: Name) -> Self {
        Self { node, ..Self::default() }
    }

    pub fn put(&mut self, id: &Id, pod: Option<Arc<Pod>>) {
        if let Some(old) = self.by_id.remove(id) {
            self.unindex(&old);
        }
        if let Some(new) = pod.map(Entry) {
            self.index(&new);
            self.by_id.insert(id.clone(), new);
        }
    }

    fn index(&mut self, entry: &Entry) {
        let pod = &entry.0;
        self.addressed += usize::from(!pod.addresses.is_empty());
        self.by_label.insert(&pod.labels, entry);
        self.by_namespace.entry(pod.id.namespace.clone()).or_default().insert(entry.clone());
        if self.is_local(pod) {
            self.local.insert(entry.clone());
        }
        for &address in &pod.addresses {
            let claims = self.claims.entry(address).or_insert_with(|| Vec::with_capacity(1));
            let rank = claims.partition_point(|other| other.0.cmp_claim(pod).is_gt());
            claims.insert(rank, entry.clone());
            if claims.len() > 1 {
                self.contested.insert(address);
            }
        }
    }

    fn unindex(&mut self, entry: &Entry) {
        let pod = &entry.0;
        self.addressed -= usize::from(!pod.addresses.is_empty());
        self.by_label.remove(&pod.labels, entry);
        prune(&mut self.by_namespace, &pod.id.namespace, |pods| pods.remove(entry) && pods.is_empty());
        self.local.remove(entry);
        for address in &pod.addresses {
            prune(&mut self.claims, address, |claims| {
                claims.retain(|other| other != entry);
                if claims.len() == 1 {
                    self.contested.remove(address);
                }
                claims.is_empty()
            });
        }
    }

    pub fn put_namespace(&mut self, name: &Name, namespace: Option<Arc<Namespace>>) {
        if let Some(old) = self.namespaces.remove(name) {
            self.namespaces_by_label.remove(&old.labels, name);
        }
        if let Some(new) = namespace {
            self.namespaces_by_label.insert(&new.labels, name);
            self.namespaces.insert(name.clone(), new);
        }
    }

    pub fn node(&self) -> &Name {
        &self.node
    }

    pub fn get(&self, id: &Id) -> Option<&Arc<Pod>> {
        self.by_id.get(id).map(|entry| &entry.0)
    }

    pub fn holder(&self, address: IpAddr) -> Option<&Pod> {
        self.claims.get(&address)?.first().map(|entry| &*entry.0)
    }

    /// The addresses that a pod shows and has not lost to another.
    pub fn held_by<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = IpAddr> + 'a {
        let holds = |address: &IpAddr| self.holder(*address).is_some_and(|holder| holder.id == pod.id);
        pod.addresses.iter().copied().filter(holds)
    }

    pub fn is_local(&self, pod: &Pod) -> bool {
        pod.node == self.node
    }

    pub fn all(&self) -> impl Iterator<Item = &Pod> {
        self.by_id.values().map(|entry| &*entry.0)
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

    /// The labels of a pod's namespace, if the pod can be a peer.
    fn peer_namespace(&self, pod: &Pod) -> Option<&Labels> {
        self.namespace(&pod.id.namespace).filter(|_| !pod.is_orphan())
    }

    pub fn local_subjects<'a>(
        &'a self,
        subject: &'a PodSelector,
        matcher: &'a Matcher,
    ) -> impl Iterator<Item = &'a Pod> {
        self.local().filter(|pod| self.is_selected(pod, subject, matcher))
    }

    /// The orphans that a selector might match.
    pub fn orphans<'a>(
        &'a self,
        selector: &'a PodSelector,
        matcher: &'a Matcher,
    ) -> impl Iterator<Item = &'a Pod> {
        self.local().filter(|pod| pod.is_orphan() && self.is_selected(pod, selector, matcher))
    }

    fn is_selected(&self, pod: &Pod, selector: &PodSelector, matcher: &Matcher) -> bool {
        self.namespace(&pod.id.namespace).is_some_and(|labels| matcher.selects(selector, labels, pod))
    }

    /// The pods that a peer selector matches, found through the narrower of the two indexes.
    pub fn peers<'a>(
        &'a self,
        selector: &'a PodSelector,
        matcher: &'a Matcher,
    ) -> impl Iterator<Item = &'a Pod> {
        let by_namespace = self.namespaces_by_label.candidates(&selector.namespaces).map(|names| {
            names.into_iter().flatten().filter_map(|name| self.by_namespace.get(name)).collect()
        });
        let by_label = self.by_label.candidates(&selector.pods);
        let narrowest = by_namespace.into_iter().chain(by_label).min_by_key(count);
        let candidates = narrowest.unwrap_or_else(|| self.by_namespace.values().collect());
        candidates.into_iter().flatten().map(|entry| &*entry.0).filter(|pod| {
            self.peer_namespace(pod)
                .is_some_and(|namespace| matcher.matches(selector, namespace, &pod.labels))
        })
    }

    pub fn conflicts(&self) -> BTreeMap<IpAddr, Vec<Id>> {
        let claimants = |address| self.claims[address].iter().map(|entry| entry.0.id.clone()).collect();
        self.contested.iter().map(|address| (*address, claimants(address))).collect()
    }

    /// Counts the pods that have an address.
    pub fn len(&self) -> usize {
        self.addressed
    }

    pub fn address_count(&self) -> usize {
        self.claims.len()
    }

    pub fn namespace_count(&self) -> usize {
        self.namespaces.len()
    }

    pub fn contested_count(&self) -> usize {
        self.contested.len()
    }
}
