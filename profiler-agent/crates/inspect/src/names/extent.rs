//! How far a symbol without a size provably reaches.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use profiler_common::unwind::{Aarch64, X86_64};

use super::ElfFile;
use crate::Machine;
use crate::code::{Flow, InstructionSet, Target};

/// No more of one function is decoded.
const MAX_DECODED_BYTES: u64 = 64 << 10;

/// The code of each entry in `.eh_frame`, in order. Each entry is one function, or a piece of one.
pub(super) struct UnwindEntries(Vec<Range<u64>>);

impl UnwindEntries {
    pub fn read(file: &ElfFile) -> Self {
        let Some(section) = file.section(".eh_frame") else {
            return Self(Vec::new());
        };
        let bytes = file.read(section, 0, usize::MAX);
        let mut frames = EhFrame::new(&bytes, LittleEndian);
        frames.set_address_size(if file.machine == Machine::Any32Bit {
            4
        } else {
            8
        });
        let bases = BaseAddresses::default().set_eh_frame(section.addresses.start);
        let entries = frames.entries(&bases).map_while(Result::ok);
        let entries = entries.filter_map(|entry| match entry {
            CieOrFde::Fde(entry) => entry.parse(EhFrame::cie_from_offset).ok(),
            CieOrFde::Cie(_) => None,
        });
        let mut ranges: Vec<_> = entries
            .map(|e| e.initial_address()..e.end_address())
            .collect();
        ranges.sort_unstable_by_key(|range| range.start);
        Self(ranges)
    }

    /// The entry that covers `address`, or else where the next one starts.
    pub fn find(&self, address: u64) -> Result<Range<u64>, u64> {
        let (before, after) = self
            .0
            .split_at(self.0.partition_point(|r| r.start <= address));
        let covering = before.last().filter(|range| range.contains(&address));
        covering
            .cloned()
            .ok_or(after.first().map_or(u64::MAX, |next| next.start))
    }
}

/// The end of the code of a sizeless symbol. `gap` runs from it to the next symbol.
///
/// Where symbols have been stripped, the gap may hold other functions. Then an unwind entry or the
/// instructions themselves must show the end.
pub(super) fn end_of(
    file: &ElfFile,
    entries: &UnwindEntries,
    gap: Range<u64>,
    has_all_symbols: bool,
) -> u64 {
    let section = file.section_at(gap.start);
    let end = section.map_or(gap.start, |section| section.addresses.end.min(gap.end));
    match entries.find(gap.start) {
        Ok(entry) => end.min(entry.end),
        Err(next) if has_all_symbols => end.min(next),
        Err(next) => end_of_flow(file, gap.start..end.min(next)),
    }
}

/// Where the instructions stop that run on from the first, or that one of them branches to.
fn end_of_flow(file: &ElfFile, limits: Range<u64>) -> u64 {
    let (mut end, mut furthest) = (limits.start, limits.start);
    for (addresses, flow) in decode(file, limits.clone()) {
        end = addresses.end;
        if let Flow::Branch { target, .. } = flow
            && limits.contains(&target)
        {
            furthest = furthest.max(target);
        }
        // A call may never return, and a jump may be to another function.
        if end > furthest && (!flow.falls_through() || matches!(flow, Flow::Call(_))) {
            break;
        }
    }
    end
}

/// Where a function goes that does nothing but jump.
pub(super) fn lone_jump(file: &ElfFile, function: Range<u64>) -> Option<u64> {
    match decode(file, function)[..] {
        [(_, Flow::Jump(Target::Direct(target)))]
        | [
            (_, Flow::Nop | Flow::Next),
            (_, Flow::Jump(Target::Direct(target))),
        ] => Some(target),
        _ => None,
    }
}

/// The instructions that lie one after another in `addresses`, as far as they can be decoded.
pub(super) fn decode(file: &ElfFile, addresses: Range<u64>) -> Vec<(Range<u64>, Flow)> {
    let end = addresses
        .end
        .min(addresses.start.saturating_add(MAX_DECODED_BYTES));
    let bytes = file.read_loaded(addresses.start..end);
    let (mut at, mut all) = (addresses.start, Vec::new());
    while let Some(rest) = bytes.get((at - addresses.start) as usize..)
        && let Some((end, flow)) = decode_one(file.machine, rest, at)
    {
        all.push((at..end, flow));
        at = end;
    }
    all
}

/// The end of the instruction at the start of `bytes`, which lie at `address`, and what it does.
pub(super) fn decode_one(machine: Machine, bytes: &[u8], address: u64) -> Option<(u64, Flow)> {
    address.checked_add(bytes.len() as u64)?;
    let instruction = match machine {
        Machine::X86_64 => X86_64::decode_flow(bytes, address),
        Machine::Aarch64 => Aarch64::decode_flow(bytes, address),
        Machine::Any32Bit => None,
    }?;
    Some((instruction.end, instruction.flow))
}
