//! The entries of the dictionaries that ClickHouse has accepted, so that they are sent only once.

use foldhash::HashSet;

/// Each generation takes 18 MiB when it is full. What is forgotten is just sent again.
const GENERATION: usize = 1_800_000;

/// A series, a stack or a location, on one day.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    pub fn new(day: u16, id: u64) -> Self {
        Self(id ^ u64::from(day).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}

#[derive(Default)]
pub struct Known {
    young: HashSet<Key>,
    old: HashSet<Key>,
}

impl Known {
    pub fn has(&self, key: Key) -> bool {
        self.young.contains(&key) || self.old.contains(&key)
    }

    pub fn add(&mut self, key: Key) {
        if self.young.len() >= GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key);
    }
}
