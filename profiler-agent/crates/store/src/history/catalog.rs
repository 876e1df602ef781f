//! The blocks that are kept, and the choice of those that go.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::block::Block;

/// What is overdue at the start stays this long, in case the clock has yet to be set.
const GRACE: Duration = Duration::from_secs(600);

#[derive(Debug)]
struct Kept {
    block: Arc<Block>,
    /// On the scale of [`Catalog::running`].
    expires: Duration,
}

#[derive(Debug)]
pub(super) struct Catalog {
    /// In the order in which they were written.
    blocks: Vec<Kept>,
    age: Duration,
    /// The time that has been sampled since the start, which no jump of the clock changes.
    running: Duration,
}

/// By the clock, in either direction.
pub(super) fn age_of(range: &Range<i64>, now_unix_nanos: i64) -> Duration {
    Duration::from_nanos(now_unix_nanos.abs_diff(range.end))
}

impl Catalog {
    pub fn new(age: Duration) -> Self {
        Self {
            blocks: Vec::new(),
            age,
            running: Duration::ZERO,
        }
    }

    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = &Arc<Block>> {
        self.blocks.iter().map(|kept| &kept.block)
    }

    /// `age` is how old the block is already.
    pub fn add(&mut self, block: Block, age: Duration) {
        let left = self.age.saturating_sub(age);
        let expires = self.running.saturating_add(left.max(GRACE.min(self.age)));
        let block = Arc::new(block);
        let at = self.position(&block);
        self.blocks.insert(at, Kept { block, expires });
    }

    /// Puts `block` in the place of the one with its number.
    pub fn replace(&mut self, block: Block) {
        let at = self.position(&block);
        self.blocks[at].block = block.into();
    }

    fn position(&self, block: &Block) -> usize {
        let number = block.name.head.number;
        (self.blocks).partition_point(|kept| kept.block.name.head.number < number)
    }

    pub fn bytes(&self, on_disk: bool) -> u64 {
        let blocks = self.blocks().filter(|block| block.is_on_disk() == on_disk);
        blocks.map(|block| block.bytes).sum()
    }

    /// Drops the blocks that are too old by the clock and also by the time that has really passed.
    pub fn expire(&mut self, passed: Duration, now_unix_nanos: i64) {
        self.running = self.running.saturating_add(passed);
        let expired = self.blocks.extract_if(.., |kept| {
            kept.expires <= self.running && age_of(&kept.block.range(), now_unix_nanos) >= self.age
        });
        expired.for_each(|kept| kept.block.discard());
    }

    /// Brings the blocks on disk, or those in memory, down to `limit` bytes.
    ///
    /// The newest, up to half of the limit, stay as they are. Of the others, all lose their windows
    /// before any loses its next level, and the oldest is deleted only when all are at their coarsest.
    pub fn shrink(&mut self, on_disk: bool, limit: u64) {
        while self.bytes(on_disk) > limit {
            let blocks = self.blocks().enumerate().collect::<Vec<_>>().into_iter();
            let mut newer = 0;
            let older = (blocks.rev())
                .filter(|(_, block)| block.is_on_disk() == on_disk)
                .skip_while(|(_, block)| {
                    newer += block.bytes;
                    newer <= limit / 2
                });
            let Some((_, at)) = older.map(|(at, block)| (block.finest, at)).min() else {
                return;
            };
            if self.blocks[at].block.can_coarsen() {
                Arc::make_mut(&mut self.blocks[at].block).coarsen();
            } else {
                self.blocks.remove(at).block.discard();
            }
        }
    }
}
