//! Tables that give each distinct value a small number, in order of arrival.

use std::hash::Hash;

use foldhash::fast::RandomState;

pub(crate) type Set<T> = indexmap::IndexSet<T, RandomState>;
pub(crate) type Map<K, V> = indexmap::IndexMap<K, V, RandomState>;

pub(crate) fn intern<T: Hash + Eq>(set: &mut Set<T>, value: T) -> u32 {
    set.insert_full(value).0 as u32
}
