//! Which pods show each address, and which of them holds it.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::Arc,
};

use hashbrown::HashTable;
use policy::Pod;

#[derive(Default)]
pub(crate) struct Claims {
    /// The pods by their first address, by their second, and so on. An entry is only a pointer.
    by_position: Vec<HashTable<Arc<Pod>>>,
    hasher: RandomState,
    addresses: usize,
    contested: BTreeSet<IpAddr>,
}

impl Claims {
    pub fn insert(&mut self, pod: &Arc<Pod>) {
        self.by_position.resize_with(self.by_position.len().max(pod.addresses.len()), HashTable::new);
        for (position, &address) in pod.addresses.iter().enumerate() {
            if self.claimants(address).next().is_some() {
                self.contested.insert(address);
            } else {
                self.addresses += 1;
            }
            let hash = |pod: &Arc<Pod>| self.hasher.hash_one(pod.addresses[position]);
            self.by_position[position].insert_unique(hash(pod), pod.clone(), hash);
        }
    }

    pub fn remove(&mut self, pod: &Arc<Pod>) {
        for (position, address) in pod.addresses.iter().enumerate() {
            let (hash, is_own) = (self.hasher.hash_one(address), |other: &Arc<Pod>| Arc::ptr_eq(other, pod));
            let Ok(own) = self.by_position[position].find_entry(hash, is_own) else { continue };
            own.remove();
            match self.claimants(*address).take(2).count() {
                0 => self.addresses -= 1,
                1 => _ = self.contested.remove(address),
                _ => {}
            }
        }
    }

    pub fn claimants(&self, address: IpAddr) -> impl Iterator<Item = &Pod> {
        let hash = self.hasher.hash_one(address);
        self.by_position.iter().enumerate().flat_map(move |(position, pods)| {
            pods.iter_hash(hash).map(|pod| &**pod).filter(move |pod| pod.addresses[position] == address)
        })
    }

    pub fn holder(&self, address: IpAddr) -> Option<&Pod> {
        self.claimants(address).max_by(|one, other| one.cmp_claim(other))
    }

    pub fn address_count(&self) -> usize {
        self.addresses
    }

    pub fn contested(&self) -> &BTreeSet<IpAddr> {
        &self.contested
    }
}
