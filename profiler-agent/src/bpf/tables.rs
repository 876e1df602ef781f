//! Writing the blocks that BPF reads: see [`profiler_common::abi::table`].

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use aya::maps::{HashMap as BpfHashMap, MapData};
use foldhash::HashMap;
use profiler_common::abi::table::{self, CodeKey, Words};
use profiler_common::unwind::Rule;

use crate::sys::SharedWords;

/// Blocks are aligned to a cache line.
const ALIGN_WORDS: usize = 8;
/// The index has an entry for each this many bytes of the arena.
const BYTES_PER_BLOCK: usize = 1024;

/// A fixed budget of blocks, from which the oldest makes way for the newest. One that is still in
/// use comes back with the next miss, so nothing has to track use.
pub struct BlockStore {
    arena: SharedWords,
    index: BpfHashMap<MapData, u64, u32>,
    places: HashMap<u64, u32>,
    /// Processes come and go faster than code does, so they have their own part of the arena.
    processes: Region,
    chunks: Region,
    /// Of those two.
    occupancy: [Occupancy; 2],
}

/// How many blocks one part of the arena holds, and how many have had to make way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Occupancy {
    pub blocks: u64,
    pub evictions: u64,
}

/// A circular log of blocks.
struct Region {
    words: Range<usize>,
    next: usize,
    /// Keys and places, oldest first. Those since replaced are still listed.
    written: VecDeque<(u64, usize)>,
    max_blocks: usize,
}

impl Region {
    fn new(words: Range<usize>, max_blocks: usize) -> Self {
        Self {
            next: words.start,
            words,
            written: VecDeque::new(),
            max_blocks,
        }
    }

    /// Finds room for a block, and passes the blocks that must go to `evict`.
    fn place(&mut self, key: u64, length: usize, mut evict: impl FnMut(u64, usize)) -> usize {
        let length = length.next_multiple_of(ALIGN_WORDS);
        let skipped = self.next..self.words.end;
        let wraps = length > skipped.len();
        let start = if wraps { self.words.start } else { self.next };
        while let Some(&(key, place)) = self.written.front()
            && (self.written.len() >= self.max_blocks
                || wraps && skipped.contains(&place)
                || (start..start + length).contains(&place))
        {
            evict(key, place);
            self.written.pop_front();
        }
        self.written.push_back((key, start));
        self.next = start + length;
        start
    }
}

impl BlockStore {
    /// The most blocks that an arena of this size holds.
    pub(super) fn capacity(arena_bytes: usize) -> usize {
        arena_bytes / BYTES_PER_BLOCK
    }

    pub(super) fn new(arena: SharedWords, index: BpfHashMap<MapData, u64, u32>) -> Self {
        let (split, blocks) = (arena.len() / 8, Self::capacity(arena.len() * 8) / 2);
        Self {
            processes: Region::new(0..split, blocks),
            chunks: Region::new(split..arena.len(), blocks),
            places: HashMap::default(),
            occupancy: Default::default(),
            arena,
            index,
        }
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.places.contains_key(&table::process_key(pid))
    }

    pub fn remove_process(&mut self, pid: u32) {
        let key = table::process_key(pid);
        if self.places.remove(&key).is_some() {
            self.occupancy[0].blocks -= 1;
            let _ = self.index.remove(&key);
        }
    }

    /// Of processes, and of chunks.
    pub fn occupancy(&self) -> [Occupancy; 2] {
        self.occupancy
    }

    pub fn has_chunk(&self, code: CodeKey) -> bool {
        self.places.contains_key(&code.chunk())
    }

    pub fn rule(&self, code: CodeKey) -> Option<Rule> {
        table::find_rule(self, *self.places.get(&code.chunk())?, code)
    }

    /// Stores a block, with `key` as its first word, in place of any other with that key.
    pub fn put(&mut self, key: u64, block: &[u64]) {
        let (region, occupancy) = match key >= table::process_key(0) {
            true => (&mut self.processes, &mut self.occupancy[0]),
            false => (&mut self.chunks, &mut self.occupancy[1]),
        };
        let start = region.place(key, block.len(), |key, place| {
            if self.places.get(&key) == Some(&(place as u32)) {
                self.places.remove(&key);
                occupancy.blocks -= 1;
                occupancy.evictions += 1;
                // It is absent only if inserting it failed.
                let _ = self.index.remove(&key);
            }
            self.arena[place].store(0, Relaxed);
        });
        fence(SeqCst);
        for (place, &word) in self.arena[start..].iter().zip(block).skip(1) {
            place.store(word, Relaxed);
        }
        self.arena[start].store(key, Release);
        occupancy.blocks += u64::from(self.places.insert(key, start as u32).is_none());
        // Without it the kernel misses, and the agent still finishes the walk.
        if let Err(error) = self.index.insert(key, start as u32, 0) {
            log::debug!("cannot index a block: {error}");
        }
    }
}

impl Words for BlockStore {
    fn word(&self, index: u32) -> Option<u64> {
        Some(self.arena.get(index as usize)?.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_blocks_never_overlap_or_exceed_their_number() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut region = Region::new(64..4096, 50);
        let mut live: HashMap<u64, Range<usize>> = HashMap::default();
        for key in 0..20_000 {
            let longest = if key / 500 % 2 == 0 { 900 } else { 20 };
            let length = random.usize(1..longest);
            let start = region.place(key, length, |key, _| assert!(live.remove(&key).is_some()));
            let end = start + length;
            assert!(start >= 64 && end <= 4096);
            assert!(
                live.values()
                    .all(|other| other.end <= start || other.start >= end)
            );
            live.insert(key, start..end);
            assert!(live.len() <= 50);
        }
    }
}
