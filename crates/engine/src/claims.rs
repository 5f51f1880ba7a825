//! Which pods show each address, and which of them holds it.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::Arc,
};

use hashbrown::HashTable;
use policy::Pod;

/// A pod, and the position of an address among its own. The address is not stored a second time.
struct Claim(Arc<Pod>, usize);

impl Claim {
    fn address(&self) -> IpAddr {
        self.0.addresses[self.1]
    }
}

#[derive(Default)]
pub(crate) struct Claims {
    /// Filed by address, which several may have.
    all: HashTable<Claim>,
    hasher: RandomState,
    addresses: usize,
    contested: BTreeSet<IpAddr>,
}

impl Claims {
    pub fn insert(&mut self, pod: &Arc<Pod>) {
        for (position, &address) in pod.addresses.iter().enumerate() {
            if self.claimants(address).next().is_some() {
                self.contested.insert(address);
            } else {
                self.addresses += 1;
            }
            let hash = |claim: &Claim| self.hasher.hash_one(claim.address());
            self.all.insert_unique(self.hasher.hash_one(address), Claim(pod.clone(), position), hash);
        }
    }

    pub fn remove(&mut self, pod: &Arc<Pod>) {
        for (position, address) in pod.addresses.iter().enumerate() {
            let is_own = |claim: &Claim| Arc::ptr_eq(&claim.0, pod) && claim.1 == position;
            let Ok(own) = self.all.find_entry(self.hasher.hash_one(address), is_own) else { continue };
            own.remove();
            match self.claimants(*address).take(2).count() {
                0 => self.addresses -= 1,
                1 => _ = self.contested.remove(address),
                _ => {}
            }
        }
    }

    pub fn claimants(&self, address: IpAddr) -> impl Iterator<Item = &Pod> {
        let near = self.all.iter_hash(self.hasher.hash_one(address));
        near.filter(move |claim| claim.address() == address).map(|claim| &*claim.0)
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
