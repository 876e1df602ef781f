//! Sections for a file that has lost its section headers, from what the loader itself uses.

use object::read::elf::{GnuHashTable, HashTable};
use object::{LittleEndian, elf};

use super::file::Section;
use crate::elf::Elf;

type Header = elf::FileHeader64<LittleEndian>;

/// The code, and the exported symbols.
pub(super) fn sections(elf: &Elf) -> Vec<Section> {
    let section = |kind, flags: u32, address: u64, size: u64| {
        let bytes = elf.bytes_from(address)?;
        let offset = (bytes.as_ptr().addr() - elf.bytes.as_ptr().addr()) as u64;
        let size = size.min(bytes.len() as u64);
        Some(Section {
            name: String::new(),
            kind,
            flags: (flags | elf::SHF_ALLOC).into(),
            // The strings come first.
            link: 0,
            addresses: address..address.checked_add(size)?,
            stored: offset..offset + size,
        })
    };
    let table = |kind, tag, size| section(kind, 0, elf.dynamic_value(tag)?, size);
    let symbols = || {
        let strings = table(
            elf::SHT_STRTAB,
            elf::DT_STRTAB,
            elf.dynamic_value(elf::DT_STRSZ)?,
        )?;
        let count = u64::from(count_symbols(elf)?);
        let size = size_of::<elf::Sym64<LittleEndian>>() as u64;
        let symbols = table(elf::SHT_DYNSYM, elf::DT_SYMTAB, count * size)?;
        Some([
            Some(strings),
            Some(symbols),
            table(elf::SHT_GNU_VERSYM, elf::DT_VERSYM, count * 2),
        ])
    };
    let code = (elf.code_segments().into_iter()).map(|code| {
        section(
            elf::SHT_PROGBITS,
            elf::SHF_EXECINSTR,
            code.address,
            code.size,
        )
    });
    symbols()
        .into_iter()
        .flatten()
        .chain(code)
        .flatten()
        .collect()
}

/// Only the hash tables tell.
fn count_symbols(elf: &Elf) -> Option<u32> {
    let table = |tag| elf.bytes_from(elf.dynamic_value(tag)?);
    match table(elf::DT_GNU_HASH) {
        Some(gnu) => (GnuHashTable::<Header>::parse(LittleEndian, gnu).ok()?)
            .symbol_table_length(LittleEndian),
        None => Some(
            HashTable::<Header>::parse(LittleEndian, table(elf::DT_HASH)?)
                .ok()?
                .symbol_table_length(),
        ),
    }
}
