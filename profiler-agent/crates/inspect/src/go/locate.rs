//! Finding the runtime's module data, which points at the table, without symbols.

use object::elf::{DT_RELA, DT_RELASZ};
use object::{LittleEndian, Object, ObjectSection};

use super::Layout;
use crate::elf::Elf;

/// The places of fields in `runtime.moduledata`, in words.
const TABLE: usize = 0;
const NAMES: usize = 1;
const END: usize = 21;
const TEXT: usize = 22;

/// The names follow the table's header of 72 bytes, give or take alignment.
const HEADER_BYTES: std::ops::RangeInclusive<u64> = 72..=128;

pub struct Module {
    pub table: u64,
    pub text: u64,
    /// Where the last function ends.
    pub end: u64,
    pub function_data: u64,
}

impl Module {
    fn read(layout: &Layout, field: impl Fn(usize) -> Option<u64>) -> Option<Self> {
        let table = field(TABLE)?;
        HEADER_BYTES
            .contains(&field(NAMES)?.wrapping_sub(table))
            .then_some(())?;
        Some(Self {
            table,
            text: field(TEXT)?,
            end: field(END)?,
            function_data: field(layout.function_data)?,
        })
    }
}

/// Whatever looks like module data, the likeliest first.
pub fn modules(elf: &Elf, layout: &Layout) -> impl Iterator<Item = Module> {
    // External linkers keep these sections too. Having neither spares other files any search.
    let places: Vec<_> = match elf.has_sections() {
        true => [".go.module", ".noptrdata"]
            .iter()
            .find_map(|name| elf.file.as_ref()?.section_by_name(name)?.data().ok())
            .into_iter()
            .collect(),
        false => elf.writable_segments().collect(),
    };
    // Some linkers leave the pointers of position-independent files to the loader alone.
    let relocations = (!places.is_empty())
        .then(|| elf.relocations(DT_RELA, DT_RELASZ))
        .flatten();
    let relocations = relocations.unwrap_or_default();

    let in_place = places.into_iter().flat_map(move |bytes| {
        let words = bytes.as_chunks().0;
        (0..words.len()).filter_map(move |at| {
            Module::read(layout, |n| Some(u64::from_le_bytes(*words.get(at + n)?)))
        })
    });
    let relocated = (0..relocations.len()).filter_map(move |at| {
        Module::read(layout, |n| {
            let wanted = relocations[at]
                .r_offset
                .get(LittleEndian)
                .wrapping_add(8 * n as u64);
            let mut near = relocations[at..].iter().take(n + 1);
            let found = near.find(|entry| entry.r_offset.get(LittleEndian) == wanted)?;
            Some(found.r_addend.get(LittleEndian) as u64)
        })
    });
    in_place.chain(relocated)
}
