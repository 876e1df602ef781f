//! Tables that give each distinct value a small number, in order of arrival.

use std::hash::Hash;

use foldhash::fast::RandomState;

pub(crate) type Set<T> = indexmap::IndexSet<T, RandomState>;
pub(crate) type Map<K, V> = indexmap::IndexMap<K, V, RandomState>;

pub(crate) fn intern<T: Hash + Eq>(set: &mut Set<T>, value: T) -> u32 {
    set.insert_full(value).0 as u32
}

/// A map of calls. A call site nearly always has the same callee, so each remembers its last entry,
/// which spares most of the hashing and of the misses in the cache.
pub(crate) struct ByCall<K, V> {
    pub entries: Map<K, V>,
    last_entries: Vec<u32>,
}

impl<K: Hash + Eq, V> ByCall<K, V> {
    pub fn new(sites: usize) -> Self {
        Self {
            entries: Map::default(),
            last_entries: vec![0; sites],
        }
    }

    /// Finds or adds a call that is made at `site`.
    #[inline]
    pub fn entry(&mut self, site: u32, call: K, new: impl FnOnce() -> V) -> &mut V {
        let last = &mut self.last_entries[site as usize];
        if (self.entries.get_index(*last as usize)).is_some_and(|(key, _)| *key == call) {
            return &mut self.entries[*last as usize];
        }
        let entry = self.entries.entry(call);
        *last = entry.index() as u32;
        entry.or_insert_with(new)
    }
}
