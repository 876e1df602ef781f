//! Whether a block's rows refer only to what is there. Its checksums show that the files are as they
//! were written, and not that they were written right.

use std::io;
use std::ops::Range;

use super::dictionary::{Code, Keys, ORIGINS};
use super::rows::{SampleRow, SlotRow, table};

fn require(is_sound: bool, table: &str) -> io::Result<()> {
    let problem = || format!("its table of {table} contradicts itself or another");
    (is_sound.then_some(())).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, problem()))
}

/// Row 0 must be there, and every list ends at it.
fn all<T>(rows: &[T], table: &str, is_sound: impl Fn(&T, usize) -> bool) -> io::Result<()> {
    let mut numbered = rows.iter().enumerate();
    let are_sound = numbered.all(|(number, row)| is_sound(row, number.max(1)));
    require(are_sound && !rows.is_empty(), table)
}

fn is_in(id: u32, count: usize) -> bool {
    (id as usize) < count
}

pub(super) fn keys(keys: &Keys) -> io::Result<()> {
    all(&keys.labels, table::LABELS, |row, earlier| {
        is_in(row.name.max(row.value), keys.texts.len()) && is_in(row.next, earlier)
    })?;
    all(&keys.entries, table::ENTRIES, |row, _| {
        is_in(row.labels, keys.labels.len())
    })
}

/// `stack` and `reason` are the highest that will be looked up.
pub(super) fn code(code: &Code, stack: u32, reason: u32) -> io::Result<()> {
    let symbols = code.symbols.len();
    let has_both = is_in(stack, code.stacks.len()) && is_in(reason, symbols);
    require(has_both, table::ENTRIES)?;
    all(&code.stacks, table::STACKS, |row, earlier| {
        is_in(row.location, code.locations.len()) && is_in(row.caller, earlier)
    })?;
    all(&code.locations, table::LOCATIONS, |row, _| {
        is_in(row.module.max(row.build_id), symbols) && is_in(row.frame, code.frames.len())
    })?;
    all(&code.frames, table::FRAMES, |row, earlier| {
        is_in(row.function.max(row.file), symbols)
            && is_in(row.origin, ORIGINS.len())
            && is_in(row.caller, earlier)
    })
}

pub(super) fn slots(rows: &[SlotRow], within: Range<i64>) -> io::Result<()> {
    let is_sound =
        |row: &SlotRow| within.start <= row.start && row.start < row.end && row.end <= within.end;
    require(rows.iter().all(is_sound), table::SLOTS)
}

pub(super) fn samples(rows: &[SampleRow], entries: usize) -> io::Result<()> {
    require(rows.iter().all(|row| is_in(row.entry, entries)), "samples")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::Snapshot;
    use super::super::block::Block;
    use super::super::dictionary::Dictionary;
    use super::super::folder::{BlockName, HeadName};
    use super::super::head::Head;
    use super::super::index::Index;
    use super::super::part::Part;
    use crate::query::merged_profile;
    use crate::{Budget, Labels, Location, ProfileBuilder, Sample, Selection, Weight};

    fn head() -> Head {
        let mut builder = ProfileBuilder::new();
        let sample = Sample {
            labels: builder.intern_labels(Labels::from([("a".into(), "b".into())]).into()),
            stack: vec![builder.intern_location(Location::stand_in("main").into())],
            truncated: None,
            weight: Weight { count: 1, nanos: 1 },
        };
        builder.add_sample(sample);
        let mut head = Head::default();
        head.add(&mut Index::default(), 0..10, &builder.build());
        head
    }

    fn damaged_blocks(spoil: fn(&mut Dictionary)) -> u32 {
        let mut head = head();
        head.finish().unwrap();
        spoil(Arc::make_mut(&mut head.dictionary));
        let name = BlockName {
            head: HeadName::parse("1.cpu.nanoseconds").unwrap(),
            range: 0..10,
        };
        let block = Block::in_memory(name, &head).unwrap();
        let snapshot = Snapshot::new(vec![Part::Block(block.into())]);
        let merged = merged_profile(&snapshot, &Selection::default(), &Budget::default());
        merged.unwrap().1.damaged_blocks
    }

    #[test]
    fn a_block_whose_rows_lead_nowhere_or_in_circles_counts_as_damaged() {
        assert_eq!(damaged_blocks(|_| {}), 0);
        let faults: [fn(&mut Dictionary); 12] = [
            |all| all.keys.labels[1].value = 99,
            |all| all.keys.labels[1].next = 1,
            |all| all.keys.entries[1].labels = 99,
            |all| all.keys.entries[1].stack = 99,
            |all| all.keys.entries[1].truncated = 99,
            |all| all.keys.entries.truncate(1),
            |all| all.code.stacks[1].caller = 1,
            |all| all.code.stacks[1].location = 99,
            |all| all.code.locations[1].frame = 99,
            |all| all.code.frames[1].caller = 1,
            |all| all.code.frames[1].origin = 3,
            |all| all.code.symbols = Default::default(),
        ];
        for (number, fault) in faults.into_iter().enumerate() {
            assert_eq!(damaged_blocks(fault), 1, "fault {number}");
        }
    }

    #[test]
    fn a_journals_sample_without_an_entry_is_an_error() {
        let mut head = head();
        Arc::make_mut(&mut head.dictionary).keys.entries.truncate(1);
        assert!(head.finish().is_err());
    }
}
