//! The builtins, and the sizes of bytecodes. Nothing exported leads to them, so they are found by
//! what they hold. See `src/snapshot/embedded/embedded-data.h` and `src/builtins/builtins.cc`.

use std::ops::Range;

use memchr::memmem;
use object::{LittleEndian, Object, ObjectSection, elf};
use profiler_common::runtime::Heap;

use super::layout::Build;
use crate::elf::Elf;
use crate::runtime::{Target, Values};

const NAMES: &str = "names";
const SIZES: &str = "bytecode sizes";
const BYTECODES: &str = "bytecodes";

/// The table of names starts with these.
const FIRST_NAMES: [&[u8]; 2] = [
    b"DeoptimizationEntry_Eager\0",
    b"DeoptimizationEntry_Lazy\0",
];
const NAME_ENTRY_BYTES: u64 = 24;
/// The table of sizes has a row for each width of operands. The first and the last start so.
const SIZE_ROWS: [&[u8]; 2] = [&[1, 1, 1, 1, 1, 2, 3, 4, 5], &[1, 1, 1, 1, 1, 5, 9, 13, 17]];

/// The builtins' data starts with three hashes. Then comes each one's offset, length and more.
const HASHES_BYTES: u64 = 24;
const DATA_BYTES: Range<u64> = 16 << 10..1 << 20;
const CODE_BYTES: Range<u64> = 256 << 10..64 << 20;
const MAX_VARIABLES_BYTES: u64 = 4 << 20;
/// How many words apart the variables that describe the builtins may be.
const NEAR: usize = 16;

/// Adds what the file has to say.
pub fn find_tables(elf: &Elf, values: &mut Values) -> Option<()> {
    for name in [".text", ".rodata", ".bss"] {
        let section = elf.file.as_ref()?.section_by_name(name)?;
        values.insert(name.into(), section.address());
        values.insert(format!("{name} size"), section.size());
    }
    let constants = elf.section(".rodata")?;
    let address_of = |offset: usize| constants.address.wrapping_add(offset as u64);
    let texts = memmem::find_iter(&constants.bytes, FIRST_NAMES[0]).take(4);
    let names = texts
        .map(address_of)
        .find_map(|text| table_of_names(elf, text));
    values.extend(names.map(|address| (NAMES.into(), address)));

    let last = memmem::rfind(&constants.bytes, SIZE_ROWS[1])?;
    let first = memmem::rfind(&constants.bytes[..last], SIZE_ROWS[0])?;
    values.insert(SIZES.into(), address_of(first));
    values.insert(BYTECODES.into(), (last - first) as u64 / 2);
    Some(())
}

/// A pointer is in a relocation, or else in its place.
fn table_of_names(elf: &Elf, first_name: u64) -> Option<u64> {
    let relocations = elf
        .relocations(elf::DT_RELA, elf::DT_RELASZ)
        .unwrap_or_default();
    let relocated = || {
        (relocations.iter()).map(|entry| {
            (
                entry.r_offset.get(LittleEndian),
                entry.r_addend.get(LittleEndian) as u64,
            )
        })
    };
    let is_table = |table: &u64| {
        let slot = table.wrapping_add(NAME_ENTRY_BYTES);
        let in_place = || Some(u64::from_le_bytes(*elf.bytes_from(slot)?.first_chunk()?));
        let second = relocated().find_map(|(at, value)| (at == slot).then_some(value));
        let second = second
            .or_else(in_place)
            .and_then(|name| elf.bytes_from(name));
        second.is_some_and(|name| name.starts_with(FIRST_NAMES[1]))
    };
    let in_section = |name| {
        let (section, pointer) = (elf.section(name)?, first_name.to_le_bytes());
        let slots = memmem::find_iter(&section.bytes, &pointer).take(4);
        slots
            .map(|offset| section.address.wrapping_add(offset as u64))
            .find(is_table)
    };
    let slots = relocated().filter_map(|(at, value)| (value == first_name).then_some(at));
    (slots.take(4).find(is_table))
        .or_else(|| [".data.rel.ro", ".rodata"].into_iter().find_map(in_section))
}

pub struct Builtins {
    table: u64,
    table_bytes: u64,
    entry_bytes: usize,
    names: Option<u64>,
    /// Three rows.
    pub bytecode_sizes: Vec<u8>,
}

impl Builtins {
    /// Completes the layout of `build`. `None` until the first heap has been set up, which leaves
    /// the addresses and sizes of the builtins' code and data in variables that lie together.
    pub fn find(
        values: &Values,
        bias: u64,
        build: &mut Build,
        target: &mut Target,
    ) -> Option<Self> {
        let address = |name: &str| Some(values.get(name)?.wrapping_add(bias));
        let section = |name: &str| {
            let start = address(name)?;
            Some(start..start.checked_add(*values.get(&format!("{name} size"))?)?)
        };
        let (text, constants, variables) =
            (section(".text")?, section(".rodata")?, section(".bss")?);
        let size = (variables.end - variables.start).min(MAX_VARIABLES_BYTES);
        let words: Vec<u64> =
            bytemuck::pod_collect_to_vec(&target.bytes(variables.start & !7, size)?);

        let mut pointers = (words.iter().enumerate()).filter(|(_, word)| constants.contains(word));
        let (data, data_bytes, code, code_bytes) = pointers.find_map(|(at, &data)| {
            let near = (1..=NEAR).flat_map(|far| [at.wrapping_sub(far), at + far]);
            let near = near.filter_map(|at| words.get(at).copied());
            let halves = near
                .clone()
                .flat_map(|word| [word >> 32, word & 0xffff_ffff]);
            // The data is followed by both sizes.
            let (data_bytes, code_bytes) = halves
                .filter(|size| DATA_BYTES.contains(size))
                .find_map(|size| {
                    let after = data.checked_add(size.next_multiple_of(8))?;
                    let [code_bytes, data_bytes] = target.load::<[u32; 2]>(after)?.map(u64::from);
                    (data_bytes == size && CODE_BYTES.contains(&code_bytes))
                        .then_some((size, code_bytes))
                })?;
            let is_code = |word: &u64| word.is_multiple_of(32) && text.contains(word);
            Some((data, data_bytes, near.clone().find(is_code)?, code_bytes))
        })?;
        build.layout.builtins = code;
        build.layout.builtins_bytes = code_bytes;
        build.layout.builtins_first_word = target.load(code)?;

        let sizes = address(SIZES).zip(values.get(BYTECODES).filter(|&&count| count <= 256));
        let sizes = sizes.and_then(|(table, count)| target.bytes(table, 3 * count));
        Some(Self {
            table: data + HASHES_BYTES,
            table_bytes: data_bytes - HASHES_BYTES,
            entry_bytes: if build.release == 20 { 32 } else { 12 },
            names: address(NAMES),
            bytecode_sizes: sizes.unwrap_or_default(),
        })
    }

    pub fn name(&self, offset: u32, target: &mut Target) -> Option<String> {
        let table = target.bytes(self.table, self.table_bytes)?;
        let index = table.chunks_exact(self.entry_bytes).position(|entry| {
            let [start, length]: [u32; 2] = bytemuck::pod_read_unaligned(&entry[..8]);
            offset.wrapping_sub(start) < length
        })?;
        let Some(names) = self.names else {
            return Some(index.to_string());
        };
        let name = target.load(names.wrapping_add(NAME_ENTRY_BYTES * index as u64))?;
        target.c_string(name, 256)
    }
}
