//! The function table (`pclntab`) that the Go runtime keeps for its own tracebacks. It survives
//! stripping, and gives each instruction's frame size, function, line and inlined callers.
//!
//! The layouts are those of `runtime/symtab.go` and `runtime/runtime2.go`. They hold from Go 1.20
//! on, except that since 1.26 the header leaves the address of the code to the module data.

mod frames;
mod function;
mod locate;

use std::ops::Range;

pub use frames::SourceFrame;
pub(crate) use function::Function;

use crate::elf::Elf;

/// The magic number of Go 1.20 and later, and two bytes of padding.
const MAGIC: &[u8] = b"\xf1\xff\xff\xff\0\0";

/// The function table of a Go program or library.
pub struct GoTable<'data> {
    /// The address that the functions' offsets count from.
    text: u64,
    /// Steps of the program counter are in units of this many bytes.
    quantum: u64,
    /// The offset of each function and of its record, ordered, and then the end of the last.
    index: &'data [[u8; 8]],
    records: &'data [u8],
    names: &'data [u8],
    units: &'data [u8],
    files: &'data [u8],
    values: &'data [u8],
    /// What the records' offsets of further data count from.
    function_data: &'data [u8],
}

impl<'data> GoTable<'data> {
    /// The table of an ELF file, if it has one. It needs no symbols.
    pub fn find(bytes: &'data [u8]) -> Option<Self> {
        Self::of(&Elf::parse(bytes).ok()?)
    }

    pub(crate) fn of(elf: &Elf<'data>) -> Option<Self> {
        locate::modules(elf).find_map(|module| Self::parse(elf, &module))
    }

    fn parse(elf: &Elf<'data>, module: &locate::Module) -> Option<Self> {
        let bytes = elf.bytes_from(module.table)?;
        let &[quantum @ (1 | 4), 8, ..] = bytes.strip_prefix(MAGIC)? else {
            return None;
        };
        let word =
            |n: usize| Some(u64::from_le_bytes(*bytes.get(8 * n..)?.first_chunk()?) as usize);
        let part = |n| bytes.get(word(n)?..);
        let records = part(8)?;
        let table = Self {
            text: module.text,
            quantum: quantum.into(),
            index: records.as_chunks().0.get(..=word(1)?)?,
            records,
            names: part(4)?,
            units: part(5)?,
            files: part(6)?,
            values: part(7)?,
            function_data: elf.bytes_from(module.function_data).unwrap_or_default(),
        };
        // Offsets are not addresses in a program whose code the linker had to cut into sections.
        let fits = module.text.checked_add(u32::MAX.into()).is_some();
        (fits && table.start_of(table.index.last()?) == module.end).then_some(table)
    }

    fn start_of(&self, entry: &[u8; 8]) -> u64 {
        self.text + u64::from(u64::from_le_bytes(*entry) as u32)
    }

    /// The functions that overlap `addresses`, in order.
    pub(crate) fn functions(&self, addresses: Range<u64>) -> impl Iterator<Item = Function<'_>> {
        let after = self
            .index
            .partition_point(|entry| self.start_of(entry) <= addresses.start);
        let pairs = self.index[after.saturating_sub(1)..].array_windows();
        pairs
            .map(|[entry, next]| (self.start_of(entry)..self.start_of(next), entry))
            .take_while(move |(code, _)| code.start < addresses.end && code.start <= code.end)
            .filter_map(|(code, entry)| {
                let record = self
                    .records
                    .get((u64::from_le_bytes(*entry) >> 32) as usize..)?;
                Function::new(self, code, record)
            })
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The string at `offset`, which a zero byte ends.
fn string_at(bytes: &[u8], offset: u32) -> Option<&[u8]> {
    /// The names of generic functions spell out their types, but none is near this long.
    const MAX_BYTES: usize = 16 << 10;
    let bytes = bytes.get(offset as usize..)?;
    let length = memchr::memchr(0, &bytes[..bytes.len().min(MAX_BYTES)])?;
    Some(&bytes[..length])
}
