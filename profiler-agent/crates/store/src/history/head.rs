//! The block that still grows, in memory.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::check;
use super::dictionary::Dictionary;
use super::index::Index;
use super::packed::{Columns, pack, unpack};
use super::rows::{LEVELS, SampleRow, SlotRow};
use crate::selection::align;
use crate::{Profile, Weight};

/// A slot that takes no more samples.
#[derive(Clone, Debug)]
pub(super) struct PackedSlot {
    pub slot: SlotRow,
    /// Packed [`Columns`] of [`SampleRow`]s, whose time is left at zero.
    pub samples: Arc<[u8]>,
}

impl PackedSlot {
    fn new(slot: SlotRow, rows: &[SampleRow]) -> io::Result<Self> {
        Ok(Self {
            slot: SlotRow {
                rows: rows.len() as u32,
                ..slot
            },
            samples: pack(&Columns::new(rows))?.into(),
        })
    }

    pub fn rows(&self) -> io::Result<Vec<SampleRow>> {
        Ok(unpack::<Columns>(&self.samples)?.rows())
    }
}

/// A copy is a snapshot: it shares all that is large.
#[derive(Clone, Debug, Default)]
pub(super) struct Head {
    /// Copied on write, if a query is still reading it.
    pub dictionary: Arc<Dictionary>,
    /// By level, and in order of time. A roll-up exists once its last window has closed.
    pub levels: [Vec<PackedSlot>; LEVELS.len()],
    /// The window that still takes samples. Its rows are distinct, and sorted by entry.
    pub open: Option<(SlotRow, Arc<Vec<SampleRow>>)>,
}

impl Head {
    /// From the start of the first window to the end of the last.
    pub fn range(&self) -> Option<Range<i64>> {
        let closed = self.levels[0].iter().map(|packed| &packed.slot);
        let mut windows = closed.chain(self.open.iter().map(|(slot, _)| slot));
        let first = windows.next()?;
        Some(first.start..windows.next_back().unwrap_or(first).end)
    }

    pub fn bytes(&self) -> usize {
        let slots = self.levels.iter().flatten();
        let slots = slots.map(|packed| size_of::<PackedSlot>() + packed.samples.len());
        self.dictionary.bytes() + slots.sum::<usize>()
    }

    /// Adds `profile` to the open window, or opens one over `range`.
    pub fn add(&mut self, index: &mut Index, range: Range<i64>, profile: &Profile) {
        let added = index.add(Arc::make_mut(&mut self.dictionary), profile);
        let mut slot = SlotRow {
            start: range.start,
            end: range.end,
            observed: profile.duration_nanos,
            period: profile.period_nanos,
            lost_count: profile.lost.count,
            lost_value: profile.lost.nanos,
            ..SlotRow::default()
        };
        let mut rows = Vec::new();
        if let Some((open, earlier)) = self.open.take() {
            slot.absorb(&open);
            rows = Arc::unwrap_or_clone(earlier);
        }
        let added = added.into_iter();
        rows.extend(added.map(|(entry, weight)| SampleRow::new(0, entry, weight)));
        rows.sort_unstable_by_key(|row| row.entry);
        rows.dedup_by(|next, kept| {
            let same = next.entry == kept.entry;
            if same {
                *kept = SampleRow::new(0, kept.entry, kept.weight() + next.weight());
            }
            same
        });
        self.open = Some((slot, rows.into()));
    }

    pub fn close_window(&mut self) -> io::Result<()> {
        match self.open.take() {
            Some((slot, rows)) => self.push(PackedSlot::new(slot, &rows)?),
            None => Ok(()),
        }
    }

    /// Adds a window that is later than all others.
    pub fn push(&mut self, window: PackedSlot) -> io::Result<()> {
        let bucket = |packed: &PackedSlot| align(packed.slot.start, LEVELS[1].nanos);
        if (self.levels[0].last()).is_some_and(|last| bucket(last) != bucket(&window)) {
            self.roll_up(1)?;
        }
        self.levels[0].push(window);
        Ok(())
    }

    /// Completes every level.
    pub fn finish(&mut self) -> io::Result<()> {
        self.close_window()?;
        (1..LEVELS.len()).try_for_each(|level| self.roll_up(level))
    }

    /// Sums, into one slot of `level`, the slots below it that none holds yet.
    fn roll_up(&mut self, level: usize) -> io::Result<()> {
        let done = self.levels[level].last().map(|packed| packed.slot.end);
        let mut sum: Option<SlotRow> = None;
        let mut weights = vec![Weight::default(); self.dictionary.keys.entries.len()];
        for part in &self.levels[level - 1] {
            if done.is_some_and(|done| part.slot.start < done) {
                continue;
            }
            match &mut sum {
                Some(sum) => sum.absorb(&part.slot),
                None => sum = Some(part.slot),
            }
            let rows = part.rows()?;
            check::samples(&rows, weights.len())?;
            for row in rows {
                weights[row.entry as usize] += row.weight();
            }
        }
        let Some(mut sum) = sum else { return Ok(()) };
        sum.level = level as u32;
        let rows = (0..).zip(weights).filter(|(_, weight)| !weight.is_zero());
        let rows = Vec::from_iter(rows.map(|(entry, weight)| SampleRow::new(0, entry, weight)));
        self.levels[level].push(PackedSlot::new(sum, &rows)?);
        Ok(())
    }
}
