//! Finding the entries of `.eh_frame` and `.debug_frame` that cover a range of addresses.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, UnwindContext,
    UnwindSection, Vendor,
};
use object::elf::PT_GNU_EH_FRAME;
use profiler_common::unwind::Arch;

use super::cfi::{self, Reader};
use super::{Coverage, Span};
use crate::elf::Elf;

/// Some entries could not be read. The others were used.
pub struct Damaged;

impl From<gimli::Error> for Damaged {
    fn from(_: gimli::Error) -> Self {
        Self
    }
}

pub fn read_eh_frame<A: Arch>(elf: &Elf, coverage: &mut Coverage) -> Result<(), Damaged> {
    let indexed = elf.segment_address(PT_GNU_EH_FRAME);
    let indexed = indexed.map(|index| read_by_index::<A>(elf, index, coverage));
    if let Some(Ok(())) = indexed {
        return Ok(());
    }
    // Static programs have no index, and a damaged one may point at sound entries.
    let Some(section) = elf.section(".eh_frame") else {
        return indexed.unwrap_or(Ok(()));
    };
    let bases = BaseAddresses::default().set_eh_frame(section.address);
    let scanned = Entries::new(eh_frame(&section.bytes), bases).scan::<A>(coverage);
    scanned.and(indexed.unwrap_or(Ok(())))
}

pub fn read_debug_frame<A: Arch>(elf: &Elf, coverage: &mut Coverage) -> Result<(), Damaged> {
    let Some(section) = elf.section(".debug_frame") else {
        return Ok(());
    };
    let mut frames = DebugFrame::new(&section.bytes, LittleEndian);
    frames.set_address_size(8);
    frames.set_vendor(Vendor::AArch64);
    Entries::new(frames, BaseAddresses::default()).scan::<A>(coverage)
}

fn eh_frame(bytes: &[u8]) -> EhFrame<Reader<'_>> {
    let mut frames = EhFrame::new(bytes, LittleEndian);
    frames.set_address_size(8);
    // This only admits the instruction that toggles return-address signing.
    frames.set_vendor(Vendor::AArch64);
    frames
}

/// Reads just the wanted entries, through the sorted table in `.eh_frame_hdr`.
fn read_by_index<A: Arch>(elf: &Elf, index: u64, coverage: &mut Coverage) -> Result<(), Damaged> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(index);
    let header = EhFrameHdr::new(elf.bytes_from(index).ok_or(Damaged)?, LittleEndian);
    let header = header.parse(&bases, 8)?;
    let address = header.eh_frame_ptr().direct()?;
    let bases = bases.set_eh_frame(address);
    let frames = eh_frame(elf.bytes_from(address).unwrap_or_default());
    let mut entries = Entries::new(frames, bases.clone());
    // A linker leaves the table out when there are no entries, or when it cannot sort them.
    let Some(table) = header.table() else {
        return entries.scan::<A>(coverage);
    };

    let (mut first, mut count) = (0, table.iter(&bases).size_hint().0);
    while count > 1 {
        let half = count / 2;
        let (start, _) = table.iter(&bases).nth(first + half)?.ok_or(Damaged)?;
        if start.direct()? <= coverage.wanted.start {
            first += half;
        }
        count -= half;
    }

    let mut rows = table.iter(&bases);
    let mut row = rows.nth(first)?;
    let mut outcome = Ok(());
    let mut previous = None;
    while let Some((start, entry)) = row
        && let start = start.direct()?
        && start < coverage.wanted.end
    {
        let offset = entry.direct()?.checked_sub(address).ok_or(Damaged)?;
        // Order bounds the work: a table cannot send us through one long entry again and again.
        if previous
            .replace((start, offset))
            .is_some_and(|last| last.0 > start || last.1 == offset)
        {
            return Err(Damaged);
        }
        let offset = gimli::EhFrameOffset(offset as usize);
        let entry = frames.partial_fde_from_offset(&bases, offset);
        let read = entry
            .map_err(Damaged::from)
            .and_then(|entry| entries.parse(&entry));
        outcome = outcome.and(match read {
            Ok(entry) if entry.initial_address() == start => {
                entries.add::<A>(&entry, &coverage.wanted)
            }
            _ => Err(Damaged),
        });
        row = rows.next()?;
    }
    coverage.fill(entries.spans);
    outcome
}

type Entry<'data> = gimli::FrameDescriptionEntry<Reader<'data>>;

/// Turns entries of one section into spans.
struct Entries<'data, S> {
    section: S,
    bases: BaseAddresses,
    /// Neighbouring entries nearly always share their common part.
    common: Option<gimli::CommonInformationEntry<Reader<'data>>>,
    context: UnwindContext<usize>,
    spans: Vec<Span>,
}

impl<'data, S: UnwindSection<Reader<'data>> + Clone> Entries<'data, S> {
    fn new(section: S, bases: BaseAddresses) -> Self {
        Self {
            section,
            bases,
            common: None,
            context: UnwindContext::new(),
            spans: Vec::new(),
        }
    }

    fn scan<A: Arch>(mut self, coverage: &mut Coverage) -> Result<(), Damaged> {
        let (section, bases) = (self.section.clone(), self.bases.clone());
        let mut outcome = Ok(());
        for entry in section.entries(&bases) {
            outcome = outcome.and(match entry {
                Ok(CieOrFde::Cie(_)) => Ok(()),
                Ok(CieOrFde::Fde(entry)) => self
                    .parse(&entry)
                    .and_then(|entry| self.add::<A>(&entry, &coverage.wanted)),
                Err(_) => Err(Damaged),
            });
        }
        coverage.fill(self.spans);
        outcome
    }

    fn parse(
        &mut self,
        entry: &gimli::PartialFrameDescriptionEntry<'_, S, Reader<'data>>,
    ) -> Result<Entry<'data>, Damaged> {
        use gimli::UnwindOffset;
        Ok(entry.parse(|section, bases, offset| match &self.common {
            Some(common) if common.offset() == UnwindOffset::into(offset) => Ok(common.clone()),
            _ => Ok(self
                .common
                .insert(section.cie_from_offset(bases, offset)?)
                .clone()),
        })?)
    }

    /// Adds all of an entry's rows, or none if one is bad.
    fn add<A: Arch>(&mut self, entry: &Entry<'data>, wanted: &Range<u64>) -> Result<(), Damaged> {
        // Linkers point the entries of discarded functions at zero.
        let start = entry.initial_address();
        if start == 0 || start >= wanted.end || entry.end_address() <= wanted.start {
            return Ok(());
        }
        let before = self.spans.len();
        let added = self.add_rows::<A>(entry, wanted);
        added.inspect_err(|_| self.spans.truncate(before))
    }

    fn add_rows<A: Arch>(
        &mut self,
        entry: &Entry<'data>,
        wanted: &Range<u64>,
    ) -> Result<(), Damaged> {
        // There cannot be more rows than bytes of code, unless entries overlap.
        let limit = 2 * (wanted.end - wanted.start) as usize;
        let mut rows = entry.rows(&self.section, &self.bases, &mut self.context)?;
        while let Some(row) = rows.next_row()? {
            let start = row.start_address().max(wanted.start);
            let end = row.end_address().min(entry.end_address()).min(wanted.end);
            if self.spans.len() > limit {
                return Err(Damaged);
            }
            if start < end {
                cfi::add_row::<A, _>(&self.section, entry.cie(), row, start..end, &mut self.spans);
            }
        }
        Ok(())
    }
}
