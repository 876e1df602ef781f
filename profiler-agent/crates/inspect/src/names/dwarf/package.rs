//! Loose `.dwo` files, gathered into the package that `dwp` would make of them.

use std::io::{self, Seek, Write};

use gimli::{DebugCuIndex, DebugInfo, LittleEndian, UnitType, constants};
use object::elf;

use super::plain::MAX_INFLATED_BYTES;
use super::writer::Writer;
use crate::names::ElfFile;
use crate::names::inflate::Content;

/// The sections of which each unit has a share, with their numbers in a package's index.
const SHARED: [(&str, gimli::DwSect); 5] = [
    (".debug_info.dwo", constants::DW_SECT_INFO),
    (".debug_abbrev.dwo", constants::DW_SECT_ABBREV),
    (".debug_line.dwo", constants::DW_SECT_LINE),
    (".debug_rnglists.dwo", constants::DW_SECT_RNGLISTS),
    (".debug_str_offsets.dwo", constants::DW_SECT_STR_OFFSETS),
];
const STRINGS: &str = ".debug_str.dwo";
const INDEX: &str = ".debug_cu_index";

#[derive(Default)]
pub struct Package {
    /// The ID of each unit, and its share of each of [`SHARED`].
    units: Vec<(u64, [Vec<u8>; SHARED.len()])>,
    strings: Vec<u8>,
    bytes: u64,
}

impl Package {
    /// Adds the unit `id`, if `file` is the `.dwo` file that holds it.
    pub fn add(&mut self, id: u64, file: &ElfFile) -> Option<()> {
        let mut bytes = self.bytes;
        let mut read = |content: Option<Content>| {
            let mut copy = Vec::new();
            if let Some(content) = content {
                bytes = bytes
                    .checked_add(content.size)
                    .filter(|&sum| sum <= MAX_INFLATED_BYTES)?;
                content.write_to(&mut copy).ok()?;
            }
            Some(copy)
        };
        let [_, others @ ..] = SHARED;
        let [abbreviations, lines, ranges, offsets] =
            others.map(|(name, _)| read(file.content(name)));
        let (abbreviations, mut offsets) = (abbreviations?, offsets?);
        let strings = read(file.content(STRINGS))?;
        // Each type unit may have a section of its own, under the same name.
        let mut infos = file
            .sections
            .iter()
            .filter(|section| section.name == SHARED[0].0);
        let (info, version) = infos
            .find_map(|section| find_unit(&read(file.content_of(section))?, &abbreviations, id))?;

        // All units share one section of strings, so their offsets move.
        let header_bytes = if version >= 5 { 8 } else { 0 };
        for offset in offsets
            .get_mut(header_bytes..)
            .unwrap_or_default()
            .as_chunks_mut()
            .0
        {
            let moved = u32::from_le_bytes(*offset).checked_add(self.strings.len() as u32)?;
            *offset = moved.to_le_bytes();
        }
        self.units
            .push((id, [info, abbreviations, lines?, ranges?, offsets]));
        self.strings.extend(strings);
        self.bytes = bytes;
        Some(())
    }

    pub fn write(&self, out: impl Write + Seek) -> io::Result<()> {
        let mut writer = Writer::new(out)?;
        for (column, (name, _)) in SHARED.iter().enumerate() {
            writer.add(name, elf::SHT_PROGBITS, |out| {
                self.units
                    .iter()
                    .try_for_each(|(_, shares)| out.write_all(&shares[column]))
            })?;
        }
        writer.add(STRINGS, elf::SHT_PROGBITS, |out| {
            out.write_all(&self.strings)
        })?;
        writer.add(INDEX, elf::SHT_PROGBITS, |out| out.write_all(&self.index()))?;
        writer.finish()
    }

    /// As in section 7.3.5 of DWARF 5.
    fn index(&self) -> Vec<u8> {
        let count = (2 * self.units.len() + 1).next_power_of_two();
        let (mut ids, mut rows) = (vec![0; count], vec![0u32; count]);
        let (mut offsets, mut sizes, mut ends) = (Vec::new(), Vec::new(), [0; SHARED.len()]);
        for (row, (id, shares)) in (1..).zip(&self.units) {
            let mut slot = *id as usize % count;
            while rows[slot] != 0 {
                slot = (slot + ((id >> 32) as usize | 1)) % count;
            }
            (ids[slot], rows[slot]) = (*id, row);
            for (share, end) in shares.iter().zip(&mut ends) {
                offsets.push(*end);
                sizes.push(share.len() as u32);
                *end += share.len() as u32;
            }
        }
        let header = [5, SHARED.len(), self.units.len(), count].map(|number| number as u32);
        let columns = SHARED.map(|(_, column)| column.0);
        let tables = [&rows[..], &columns, &offsets, &sizes].concat();
        let header = header.into_iter().flat_map(u32::to_le_bytes);
        let ids = ids.into_iter().flat_map(u64::to_le_bytes);
        header
            .chain(ids)
            .chain(tables.into_iter().flat_map(u32::to_le_bytes))
            .collect()
    }
}

impl ElfFile {
    /// Whether this is a package with the unit `id`.
    pub fn packs(&self, id: u64) -> bool {
        let mut bytes = Vec::new();
        let index = self
            .content(INDEX)
            .filter(|index| index.size <= MAX_INFLATED_BYTES);
        index.is_some_and(|index| index.write_to(&mut bytes).is_ok())
            && (DebugCuIndex::new(&bytes, LittleEndian).index())
                .is_ok_and(|index| index.find(id).is_some())
    }
}

/// The bytes of the compilation unit in `info` and its version, if it has this ID.
fn find_unit(info: &[u8], abbreviations: &[u8], id: u64) -> Option<(Vec<u8>, u16)> {
    let mut headers = DebugInfo::new(info, LittleEndian)
        .units()
        .map_while(Result::ok);
    let header = headers.find(|header| !matches!(header.type_(), UnitType::SplitType { .. }))?;
    let found = match header.type_() {
        UnitType::SplitCompilation(found) => found,
        _ => {
            let table = gimli::DebugAbbrev::new(abbreviations, LittleEndian);
            let table = header.abbreviations(&table).ok()?;
            let root = header.entry(&table, header.root_offset()).ok()?;
            let gimli::AttributeValue::DwoId(found) =
                root.attr_value(constants::DW_AT_GNU_dwo_id)?
            else {
                return None;
            };
            found
        }
    };
    let unit = info
        .get(header.offset().0..)?
        .get(..header.length_including_self())?;
    let is_it = found.0 == id && header.format() == gimli::Format::Dwarf32;
    is_it.then(|| (unit.to_vec(), header.version()))
}
