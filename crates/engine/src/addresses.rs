//! Which pods show each address, and which of them holds it.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::Arc,
};

use hashbrown::HashTable;
use policy::Pod;

/// The pods by their first address, by their second, and so on. An entry is only a pointer.
type Shard = Vec<HashTable<Arc<Pod>>>;

/// It is divided into shards, so that a change copies little while a [`crate::View`] holds the rest.
/// The persistent maps of libraries take several times the memory for each pod.
#[derive(Clone, educe::Educe)]
#[educe(Default)]
pub(crate) struct AddressIndex {
    #[educe(Default = std::array::repeat(Arc::new(std::array::repeat(Arc::default()))))]
    shards: [Arc<[Arc<Shard>; 16]>; 16],
    hasher: RandomState,
}

impl AddressIndex {
    /// An address's hash and its shard, which is chosen by bits that a table does not use.
    fn locate(&self, address: IpAddr) -> (u64, [usize; 2]) {
        let hash = self.hasher.hash_one(address);
        let shard = usize::from(hash.to_le_bytes()[5]);
        (hash, [shard / 16, shard % 16])
    }

    /// With an address's hash.
    fn shard_mut(&mut self, address: IpAddr) -> (&mut Shard, u64) {
        let (hash, [row, column]) = self.locate(address);
        (Arc::make_mut(&mut Arc::make_mut(&mut self.shards[row])[column]), hash)
    }

    pub fn claimants(&self, address: IpAddr) -> impl Iterator<Item = &Pod> {
        let (hash, [row, column]) = self.locate(address);
        self.shards[row][column].iter().enumerate().flat_map(move |(position, pods)| {
            pods.iter_hash(hash).map(|pod| &**pod).filter(move |pod| pod.addresses[position] == address)
        })
    }

    pub fn holder(&self, address: IpAddr) -> Option<&Pod> {
        self.claimants(address).max_by(|one, other| one.cmp_claim(other))
    }
}

#[derive(Default)]
pub(crate) struct Addresses {
    pub index: Arc<AddressIndex>,
    pub count: usize,
    /// Those that several pods show.
    pub contested: BTreeSet<IpAddr>,
}

impl Addresses {
    pub fn insert(&mut self, pod: &Arc<Pod>) {
        for (position, &address) in pod.addresses.iter().enumerate() {
            if self.index.claimants(address).next().is_some() {
                self.contested.insert(address);
            } else {
                self.count += 1;
            }
            let hasher = self.index.hasher.clone();
            let (tables, hash) = Arc::make_mut(&mut self.index).shard_mut(address);
            tables.resize_with(tables.len().max(position + 1), HashTable::new);
            tables[position].insert_unique(hash, pod.clone(), |pod| hasher.hash_one(pod.addresses[position]));
        }
    }

    pub fn remove(&mut self, pod: &Arc<Pod>) {
        for (position, &address) in pod.addresses.iter().enumerate() {
            let (tables, hash) = Arc::make_mut(&mut self.index).shard_mut(address);
            let Ok(own) = tables[position].find_entry(hash, |other| Arc::ptr_eq(other, pod)) else {
                continue;
            };
            own.remove();
            match self.index.claimants(address).take(2).count() {
                0 => self.count -= 1,
                1 => _ = self.contested.remove(&address),
                _ => {}
            }
        }
    }
}
