//! Reading a block or a head, which hold the same tables.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::block::Block;
use super::check;
use super::dictionary::{Code, Keys};
use super::folder::HeadName;
use super::head::Head;
use super::rows::{EntryRow, FrameRow, LEVELS, LocationRow, SampleRow, SlotRow, StackRow, table};
use super::table::Table;
use crate::ProfileType;
use crate::selection::align;

const ALL: usize = usize::MAX;

#[derive(Clone, Debug)]
pub(super) enum Part {
    Block(Arc<Block>),
    Head(HeadName, Arc<Head>),
}

/// A slot, and where its samples are.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub row: SlotRow,
    /// Its position among the slots of its level.
    position: usize,
    /// The position of its first row in the level's table.
    first_row: usize,
}

impl Part {
    pub fn name(&self) -> &HeadName {
        match self {
            Self::Block(block) => &block.name.head,
            Self::Head(name, _) => name,
        }
    }

    pub fn profile_type(&self) -> &ProfileType {
        &self.name().profile_type
    }

    /// The end of its last window that takes no more samples, or a later time before the open one.
    pub fn closed_until(&self) -> i64 {
        match self {
            Self::Head(_, head) if let Some((open, _)) = &head.open => open.start,
            _ => self.range().end,
        }
    }

    pub fn range(&self) -> Range<i64> {
        match self {
            Self::Block(block) => block.range(),
            Self::Head(_, head) => head.range().unwrap_or_default(),
        }
    }

    pub fn finest(&self) -> usize {
        match self {
            Self::Block(block) => block.finest,
            Self::Head(..) => 0,
        }
    }

    pub fn is_damaged(&self) -> bool {
        matches!(self, Self::Block(block) if block.is_damaged())
    }

    /// Whether `error` is damage to this part, which is then set aside.
    pub fn blame(&self, error: &io::Error) -> bool {
        matches!(self, Self::Block(block) if block.blame(error))
    }

    /// The fewest slots that hold the windows of `range` and lie each within a step, in order of time.
    /// Where the windows are gone, those are the finest roll-ups that touch it.
    pub fn plan(&self, range: &Range<i64>, step_nanos: Option<i64>) -> io::Result<Vec<Slot>> {
        let rows: Vec<SlotRow> = match self {
            Self::Block(block) => {
                let rows = block.table(table::SLOTS)?.rows(ALL)?;
                check::slots(&rows, block.range())?;
                rows
            }
            Self::Head(_, head) => {
                let closed = head.levels.iter().flatten().map(|packed| packed.slot);
                closed
                    .chain(head.open.iter().map(|(slot, _)| *slot))
                    .collect()
            }
        };
        let mut plan: Vec<Slot> = Vec::new();
        for level in (self.finest()..LEVELS.len()).rev() {
            let coarser = plan.len();
            let mut first_row = 0;
            let rows = rows.iter().filter(|row| row.level as usize == level);
            for (position, &row) in rows.enumerate() {
                let in_one_step = |step| align(row.start, step) == align(row.end - 1, step);
                let wanted = match level == self.finest() {
                    true => row.start < range.end && range.start < row.end,
                    false => {
                        let inside = range.start <= row.start && row.end <= range.end;
                        inside && step_nanos.is_none_or(in_one_step)
                    }
                };
                let holds = |slot: &Slot| (slot.row.start..slot.row.end).contains(&row.start);
                if wanted && !plan[..coarser].iter().any(holds) {
                    plan.push(Slot {
                        row,
                        position,
                        first_row,
                    });
                }
                first_row += row.rows as usize;
            }
        }
        plan.sort_by_key(|slot| slot.row.start);
        Ok(plan)
    }

    pub fn keys(&self) -> io::Result<Cow<'_, Keys>> {
        Ok(match self {
            Self::Head(_, head) => Cow::Borrowed(&head.dictionary.keys),
            Self::Block(block) => {
                let keys = Keys {
                    texts: block.table(table::LABEL_TEXTS)?.texts(ALL)?,
                    labels: block.table(table::LABELS)?.rows(ALL)?,
                    entries: block.table(table::ENTRIES)?.rows(ALL)?,
                };
                check::keys(&keys)?;
                Cow::Owned(keys)
            }
        })
    }

    /// Enough to spell out `entries`. Rows refer only to earlier ones and hot stacks come early, so
    /// the start of each table is often enough.
    pub fn code<'a>(
        &self,
        entries: impl Iterator<Item = &'a EntryRow>,
    ) -> io::Result<Cow<'_, Code>> {
        fn count(ids: impl Iterator<Item = u32>) -> usize {
            ids.max().unwrap_or(0) as usize + 1
        }
        let block = match self {
            Self::Head(_, head) => return Ok(Cow::Borrowed(&head.dictionary.code)),
            Self::Block(block) => block,
        };
        let (stack, reason) = entries.fold((0, 0), |(stack, reason), entry| {
            (entry.stack.max(stack), entry.truncated.max(reason))
        });
        let stacks: Vec<StackRow> = block.table(table::STACKS)?.rows(stack as usize + 1)?;
        let locations = count(stacks.iter().map(|row| row.location));
        let locations: Vec<LocationRow> = block.table(table::LOCATIONS)?.rows(locations)?;
        let frames = count(locations.iter().map(|row| row.frame));
        let frames: Vec<FrameRow> = block.table(table::FRAMES)?.rows(frames)?;
        let symbols = (locations.iter().map(|row| row.module.max(row.build_id)))
            .chain(frames.iter().map(|row| row.function.max(row.file)))
            .chain([reason]);
        let code = Code {
            symbols: block.table(table::SYMBOLS)?.texts(count(symbols))?,
            frames,
            locations,
            stacks,
        };
        check::code(&code, stack, reason)?;
        Ok(Cow::Owned(code))
    }

    pub fn sample_reader(&self, keys: &Keys) -> SampleReader<'_> {
        SampleReader {
            part: self,
            entries: keys.entries.len(),
            tables: Default::default(),
        }
    }
}

pub(super) struct SampleReader<'a> {
    part: &'a Part,
    entries: usize,
    /// By level, once opened.
    tables: [Option<Table>; LEVELS.len()],
}

impl SampleReader<'_> {
    /// Gives `visit` the rows of `slots` in pieces, without their times.
    pub fn read(&mut self, slots: &[Slot], mut visit: impl FnMut(&[SampleRow])) -> io::Result<()> {
        let adjoin =
            |a: &Slot, b: &Slot| a.row.level == b.row.level && a.position + 1 == b.position;
        for run in slots.chunk_by(adjoin) {
            let (first, last) = (&run[0], &run[run.len() - 1]);
            let level = first.row.level as usize;
            match self.part {
                Part::Block(block) => {
                    let table = match &mut self.tables[level] {
                        Some(table) => table,
                        none => none.insert(block.table(LEVELS[level].table)?),
                    };
                    let rows = first.first_row..last.first_row + last.row.rows as usize;
                    table.visit(rows, 1, |rows| {
                        check::samples(rows, self.entries).map(|()| visit(rows))
                    })?;
                }
                Part::Head(_, head) => {
                    for slot in run {
                        match head.levels[level].get(slot.position) {
                            Some(packed) => visit(&packed.rows()?),
                            None => head.open.iter().for_each(|(_, rows)| visit(rows)),
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
