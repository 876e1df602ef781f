//! The starts of functions that symbols give.

use std::ops::Range;

use object::read::elf::Sym;
use object::{LittleEndian, elf};

use crate::elf::Elf;

/// Symbols are in no order, so a table is read only if that costs little beside the code.
const SYMBOLS_PER_BYTE: u64 = 4;
const BASE_SYMBOLS: u64 = 4096;

/// The functions that start within `gaps`, which are in order.
pub fn function_starts(elf: &Elf, gaps: &[Range<u64>]) -> Vec<u64> {
    let bytes: u64 = gaps.iter().map(|gap| gap.end - gap.start).sum();
    let mut tables = elf
        .file
        .iter()
        .flat_map(|file| [file.elf_symbol_table(), file.elf_dynamic_symbol_table()]);
    let limit = BASE_SYMBOLS + SYMBOLS_PER_BYTE * bytes;
    let Some(table) = tables.find(|table| (1..=limit).contains(&(table.len() as u64))) else {
        return Vec::new();
    };

    let starts = table.iter().filter_map(|symbol| {
        let address = symbol.st_value(LittleEndian);
        let is_function = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
        let gap = gaps.get(gaps.partition_point(|gap| gap.end <= address))?;
        if !is_function || symbol.is_undefined(LittleEndian) || address < gap.start {
            return None;
        }
        // The parts that compilers and BOLT split off have symbols, but run in their parent's frame.
        let name = symbol.name(LittleEndian, table.strings()).ok()?;
        let mut suffixes = name.split(|&byte| byte == b'.').skip(1);
        let is_part =
            suffixes.any(|suffix| matches!(suffix, b"cold" | b"warm" | b"eh" | b"__part"));
        (!is_part).then_some(address)
    });
    starts.collect()
}
