//! A bounded set of counters, whose places go to the keys that are hot.
//!
//! `rate()` sees only what happens between two scrapes of a counter. So a counter starts from
//! nothing, whatever its key had before, and stays there until it has been scraped. It leaves only
//! after it has stood still for long enough to be scraped again.

use std::hash::Hash;

use crate::Weight;
use crate::intern::Map;

/// A key's heat is its number of samples, each of which fades by half in this time.
const HALF_LIFE_SECONDS: f64 = 300.0;
/// Below this heat, which key is the hotter is mostly chance.
pub const HOT: f64 = 20.0;
/// How many times hotter than a holder a key must be to take its place.
const MARGIN: f64 = 2.0;
/// The longest time between two scrapes that is allowed for.
const SCRAPE_SECONDS: f64 = 120.0;
/// After this, a counter gives way even to a key that is not hot.
const IDLE_SECONDS: f64 = 3600.0;
/// How many keys without a place keep their heat.
const MAX_CANDIDATES: usize = 1024;

pub struct Roster<K> {
    capacity: usize,
    /// What a key needs to take a free place.
    entry_heat: f64,
    holders: Map<K, Holder>,
    candidates: Map<K, f64>,
    last_unix_nanos: i64,
    unscraped_seconds: f64,
}

#[derive(Default)]
struct Holder {
    total: Weight,
    heat: f64,
    still_seconds: f64,
    /// It has lost its place, and counts nothing more.
    is_leaving: bool,
    /// It counts nothing yet, since a scraper has still to see it at zero.
    is_unseen: bool,
}

impl Holder {
    fn counts(&self) -> bool {
        !self.is_leaving && !self.is_unseen
    }
}

impl<K: Clone + Eq + Hash> Roster<K> {
    pub fn new(capacity: usize, entry_heat: f64) -> Self {
        Self {
            capacity,
            entry_heat,
            holders: Map::default(),
            candidates: Map::default(),
            last_unix_nanos: 0,
            unscraped_seconds: f64::INFINITY,
        }
    }

    /// Counts what has happened since the previous call. Returns what no counter took.
    pub fn add(&mut self, unix_nanos: i64, mut batch: Map<K, Weight>) -> Map<K, Weight> {
        self.age(unix_nanos);
        let mut challengers = Vec::new();
        for (key, weight) in &batch {
            if let Some(holder) = self.holders.get_mut(key) {
                holder.heat += weight.count as f64;
                continue;
            }
            let heat = self.candidates.entry(key.clone()).or_default();
            *heat += weight.count as f64;
            if *heat >= self.entry_heat {
                challengers.push((key, *heat));
            }
        }
        challengers.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.make_room(&challengers, &batch);
        let free = self.capacity - self.holders.len();
        for (key, heat) in challengers.into_iter().take(free) {
            self.candidates.swap_remove(key);
            let holder = Holder {
                heat,
                is_unseen: true,
                ..Holder::default()
            };
            self.holders.insert(key.clone(), holder);
        }
        if self.unscraped_seconds >= SCRAPE_SECONDS {
            self.stop_waiting();
        }
        if self.candidates.len() > MAX_CANDIDATES {
            self.candidates
                .sort_unstable_by(|_, a, _, b| b.total_cmp(a));
            self.candidates.truncate(MAX_CANDIDATES / 2);
            self.candidates.shrink_to(MAX_CANDIDATES);
        }

        batch.retain(|key, weight| match self.holders.get_mut(key) {
            Some(holder) if holder.counts() => {
                holder.total += *weight;
                holder.still_seconds = 0.0;
                false
            }
            _ => true,
        });
        batch
    }

    pub fn mark_scraped(&mut self) {
        self.unscraped_seconds = 0.0;
        self.stop_waiting();
    }

    fn stop_waiting(&mut self) {
        (self.holders.values_mut()).for_each(|holder| holder.is_unseen = false);
    }

    fn age(&mut self, unix_nanos: i64) {
        let earlier = std::mem::replace(&mut self.last_unix_nanos, unix_nanos);
        // The clock may have been set back.
        let seconds = unix_nanos.saturating_sub(earlier).max(0) as f64 / 1e9;
        self.unscraped_seconds += seconds;
        let fading = (-seconds / HALF_LIFE_SECONDS).exp2();
        self.candidates
            .values_mut()
            .for_each(|heat| *heat *= fading);
        for holder in self.holders.values_mut() {
            holder.heat *= fading;
            holder.still_seconds += seconds;
        }
    }

    /// Sets the hottest challengers that find no place against the coldest holders.
    fn make_room(&mut self, challengers: &[(&K, f64)], batch: &Map<K, Weight>) {
        let holders = self.holders.iter_mut();
        let mut staying = Vec::from_iter(holders.filter(|(_, holder)| !holder.is_leaving));
        let unplaced = challengers.iter().skip(self.capacity - staying.len());
        if unplaced.len() > 0 {
            staying.sort_by(|a, b| a.1.heat.total_cmp(&b.1.heat));
        }
        for (&(_, heat), (key, holder)) in unplaced.zip(staying) {
            let is_idle = holder.still_seconds >= IDLE_SECONDS && !batch.contains_key(key);
            holder.is_leaving = is_idle || heat >= HOT.max(MARGIN * holder.heat);
        }
        (self.holders)
            .retain(|_, holder| !holder.is_leaving || holder.still_seconds < SCRAPE_SECONDS);
    }

    /// Drops counters, which must have stood still, at once.
    pub fn retain(&mut self, keeps: impl Fn(&K) -> bool) {
        self.holders.retain(|key, _| keeps(key));
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn has(&self, key: &K) -> bool {
        self.holders.contains_key(key)
    }

    /// Whether it has a counter that grows.
    pub fn counts(&self, key: &K) -> bool {
        (self.holders.get(key)).is_some_and(Holder::counts)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, Weight)> {
        self.holders.iter().map(|(key, holder)| (key, holder.total))
    }
}
