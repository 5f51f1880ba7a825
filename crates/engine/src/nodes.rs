//! The nodes that are known, and which of them show each address.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use policy::{Name, Node, Selector};

use crate::index::{Matcher, prune};

#[derive(Clone, Default)]
pub(crate) struct Nodes {
    by_name: HashMap<Name, Arc<Node>>,
    /// Nodes behind one NAT share an external address.
    by_address: HashMap<IpAddr, BTreeSet<Name>>,
}

impl Nodes {
    pub fn put(&mut self, name: &Name, node: Option<Arc<Node>>) {
        for address in self.by_name.remove(name).iter().flat_map(|old| &old.status_addresses) {
            prune(&mut self.by_address, address, |names| names.remove(name) && names.is_empty());
        }
        if let Some(node) = node {
            for address in &node.status_addresses {
                self.by_address.entry(*address).or_default().insert(name.clone());
            }
            self.by_name.insert(name.clone(), node);
        }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Node>> {
        self.by_name.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.by_name.values()
    }

    pub fn at(&self, address: IpAddr) -> impl Iterator<Item = &Arc<Node>> {
        self.by_address.get(&address).into_iter().flatten().map(|name| &self.by_name[name])
    }

    pub fn addresses(&self) -> impl ExactSizeIterator<Item = IpAddr> {
        self.by_address.keys().copied()
    }

    pub fn are_selected(&self, address: IpAddr, selectors: &[Selector], matcher: &Matcher) -> bool {
        self.at(address)
            .any(|node| selectors.iter().any(|selector| matcher.matches_labels(selector, &node.labels)))
    }
}
