//! A copy of `.debug_info` in which only the units that are needed have been inflated.
//!
//! It is by far the largest section, and samples touch few of its units: of glibc's 4,000, a few
//! dozen. The others are holes in the file, which take no memory. Each hole starts with the header of
//! a type unit of its length, which readers step over.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Weak;

use gimli::{EndianSlice, LittleEndian, Reader, constants as dw};

use super::plain;
use super::resumable::Resumable;
use crate::names::ElfFile;

const INFO: &str = ".debug_info";
const FILLER_BYTES: u64 = 24;

pub struct SparseInfo {
    out: File,
    /// Where the section is in `out`.
    start: u64,
    size: u64,
    /// The compressed file. Holding it would keep its mount busy.
    source: Weak<ElfFile>,
    stream: Resumable,
    /// The start and end of each hole in the section.
    holes: BTreeMap<u64, u64>,
    has_grown: bool,
}

impl SparseInfo {
    /// As [`write_plain`](super::write_plain), but leaves `.debug_info` for later if it can.
    pub fn write(file: &ElfFile, out: &File) -> io::Result<Option<Self>> {
        let info = file
            .content(INFO)
            .and_then(|info| Some((info.zlib_stream()?, info.size)));
        // Without the index no unit can be found, and split units are small anyway.
        let is_indexed =
            file.content(".debug_aranges").is_some() && file.content(".debug_addr").is_none();
        let Some((stored, size)) = info.filter(|&(_, size)| is_indexed && size >= FILLER_BYTES)
        else {
            return plain::write_plain(file, BufWriter::new(out)).map(|()| None);
        };
        let (mut start, mut stands_alone) = (0, false);
        plain::write_sections(file, BufWriter::new(out), |name, content, out| match name {
            INFO => {
                start = out.stream_position()?;
                out.seek(SeekFrom::Start(start + size)).map(drop)
            }
            ".debug_abbrev" => {
                let mut bytes = Vec::new();
                content.write_to(&mut bytes)?;
                stands_alone = refers_across_units(&bytes) == Ok(false);
                out.write_all(&bytes)
            }
            _ => content.write_to(out),
        })?;
        let mut sparse = Self {
            out: out.try_clone()?,
            start,
            size,
            source: Weak::new(),
            stream: Resumable::new(stored, size),
            holes: BTreeMap::new(),
            has_grown: false,
        };
        match stands_alone {
            true => sparse.leave_hole(0..size).map(|()| Some(sparse)),
            false => sparse.write_all(file).map(|()| None),
        }
    }

    pub(super) fn read_from(&mut self, source: Weak<ElfFile>) {
        self.source = source;
    }

    /// Makes sure of the unit at this offset or, without one, of all.
    pub(super) fn fill(&mut self, unit: Option<u64>) {
        let hole = match unit {
            Some(unit) => self
                .holes
                .range(..=unit)
                .next_back()
                .filter(|(_, end)| unit < **end),
            None => self.holes.first_key_value(),
        };
        let Some(((&start, &end), source)) = hole.zip(self.source.upgrade()) else {
            return;
        };
        self.has_grown = true;
        if unit
            .and_then(|unit| self.write_unit(&source, unit, start..end))
            .is_none()
        {
            // What damage leaves unwritten reads as a unit that is damaged.
            let _ = self.write_all(&source);
        }
    }

    /// Whether units have been filled in since the last call.
    pub(super) fn take_growth(&mut self) -> bool {
        std::mem::take(&mut self.has_grown)
    }

    fn write_unit(&mut self, source: &ElfFile, start: u64, hole: Range<u64>) -> Option<()> {
        let mut bytes = self.stream.read(source, start..start + 4)?;
        let end = start + 4 + u64::from(u32::from_le_bytes(*bytes.first_chunk()?));
        let fits = |gap: Option<u64>| gap.is_some_and(|gap| gap == 0 || gap >= FILLER_BYTES);
        if !fits(Some(start - hole.start)) || !fits(hole.end.checked_sub(end)) {
            return None;
        }
        bytes.extend(self.stream.read(source, start + 4..end)?);
        self.out.write_all_at(&bytes, self.start + start).ok()?;
        self.holes.remove(&hole.start);
        self.leave_hole(hole.start..start)
            .and_then(|()| self.leave_hole(end..hole.end))
            .ok()
    }

    fn write_all(&mut self, source: &ElfFile) -> io::Result<()> {
        self.holes.clear();
        self.out.seek(SeekFrom::Start(self.start))?;
        let info = source.content(INFO).filter(|info| info.size == self.size);
        let mut out = BufWriter::new(&self.out);
        info.ok_or(io::ErrorKind::NotFound)?.write_to(&mut out)?;
        out.flush()
    }

    fn leave_hole(&mut self, hole: Range<u64>) -> io::Result<()> {
        if hole.is_empty() {
            return Ok(());
        }
        self.holes.insert(hole.start, hole.end);
        let mut header = [0; FILLER_BYTES as usize];
        header[..4].copy_from_slice(&((hole.end - hole.start - 4) as u32).to_le_bytes());
        // The version, the kind of unit, and the size of an address.
        header[4..8].copy_from_slice(&[5, 0, dw::DW_UT_type.0, 8]);
        self.out.write_all_at(&header, self.start + hole.start)
    }
}

/// Whether an entry may refer to another unit, as after link-time optimization or `dwz`.
fn refers_across_units(abbreviations: &[u8]) -> gimli::Result<bool> {
    let mut rest = EndianSlice::new(abbreviations, LittleEndian);
    while !rest.is_empty() {
        // A zero for a code ends one unit's table.
        if rest.read_uleb128()? == 0 {
            continue;
        }
        let (_tag, _has_children) = (rest.read_uleb128()?, rest.read_u8()?);
        loop {
            match (
                rest.read_uleb128()?,
                gimli::DwForm(rest.read_uleb128_u16()?),
            ) {
                (0, dw::DW_FORM_null) => break,
                (_, dw::DW_FORM_ref_addr | dw::DW_FORM_indirect) => return Ok(true),
                (_, dw::DW_FORM_implicit_const) => rest.skip_leb128()?,
                _ => {}
            }
        }
    }
    Ok(false)
}
