//! The ends of any number of flows, in a fixed space.

use std::hash::{BuildHasher, RandomState};

use netlink::{End, Flow};

const BITS: usize = 1 << 20;

/// A Bloom filter with one hash function. It may hold an end that was never put in, and lacks none that was.
#[derive(Default)]
pub struct Bloom {
    /// Empty until the first flow.
    bytes: Vec<u8>,
    hasher: RandomState,
}

impl Bloom {
    pub fn insert(&mut self, flow: &Flow) {
        self.bytes.resize(BITS / 8, 0);
        for end in flow.ends() {
            let (index, bit) = self.place(end);
            self.bytes[index] |= bit;
        }
    }

    pub fn may_contain(&self, end: End) -> bool {
        let (index, bit) = self.place(end);
        self.bytes.get(index).is_some_and(|byte| byte & bit != 0)
    }

    fn place(&self, end: End) -> (usize, u8) {
        let number = self.hasher.hash_one(end) as usize % BITS;
        (number / 8, 1 << (number % 8))
    }
}
