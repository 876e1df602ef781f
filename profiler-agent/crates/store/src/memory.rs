//! Recent windows, in bounded memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::block::{Block, BlockIndex, window_of};
use crate::{Profile, ProfileBuilder, Selected, Selection, WINDOW_NANOS};

/// Blocks are dropped whole, so each takes at most this fraction of either limit.
const BLOCKS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Windows are kept at least this long, if they fit.
    pub age: Duration,
    /// The oldest windows go to stay under this. The newest are kept whatever their size.
    pub bytes: usize,
}

#[derive(Debug)]
pub struct MemoryStore {
    retention: Retention,
    /// Oldest first.
    sealed: VecDeque<Arc<Block>>,
    /// Copied on write, if a query is still reading it.
    head: Arc<Block>,
    index: BlockIndex,
}

impl MemoryStore {
    pub fn new(retention: Retention) -> Self {
        Self {
            retention,
            sealed: VecDeque::new(),
            head: Arc::default(),
            index: BlockIndex::default(),
        }
    }

    /// Adds `profile` to the window that holds its middle.
    pub fn append(&mut self, profile: &Profile) {
        let window = window_of(profile);
        if self.head_is_full(window) {
            self.index = BlockIndex::default();
            Arc::make_mut(&mut self.head).shrink_to_fit();
            self.sealed.push_back(std::mem::take(&mut self.head));
        }
        Arc::make_mut(&mut self.head).append(&mut self.index, profile);
        self.evict(profile.end_unix_nanos());
    }

    /// A window is never split between blocks, or eviction could leave a part of it.
    fn head_is_full(&self, next_window: i64) -> bool {
        let (Some(first), Some(last)) = (
            self.head.window_starts().next(),
            self.head.window_starts().next_back(),
        ) else {
            return false;
        };
        let span = Duration::from_nanos(next_window.abs_diff(first));
        let large = self.head.bytes() + self.index.bytes() >= self.retention.bytes / BLOCKS;
        next_window != last && (large || span >= self.retention.age / BLOCKS as u32)
    }

    fn evict(&mut self, now_unix_nanos: i64) {
        let age = self.retention.age.as_nanos().try_into().unwrap_or(i64::MAX);
        let horizon = now_unix_nanos
            .saturating_sub(age)
            .saturating_sub(WINDOW_NANOS);
        (self.sealed).retain(|block| block.window_starts().any(|start| start > horizon));
        while self.bytes() > self.retention.bytes && self.sealed.pop_front().is_some() {}
    }

    fn blocks(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.sealed.iter().chain([&self.head])
    }

    /// An estimate of the memory held, which errs on the high side.
    pub fn bytes(&self) -> usize {
        self.index.bytes() + self.blocks().map(|block| block.bytes()).sum::<usize>()
    }

    /// The start of the oldest window.
    pub fn oldest_unix_nanos(&self) -> Option<i64> {
        self.blocks().flat_map(|block| block.window_starts()).min()
    }

    /// The present contents, for a query that must not hold up [`Self::append`].
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            blocks: self.blocks().cloned().collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    blocks: Vec<Arc<Block>>,
}

impl Snapshot {
    pub fn select(&self, selection: &Selection) -> Selected {
        let mut builder = ProfileBuilder::new();
        let blocks = self.blocks.iter();
        let observed_nanos = blocks
            .map(|block| block.select(selection, &mut builder))
            .sum();
        Selected {
            profile: builder.build(),
            observed_nanos,
        }
    }
}
