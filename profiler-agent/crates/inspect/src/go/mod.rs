//! The function table (`pclntab`) that the Go runtime keeps for its own tracebacks. It survives
//! stripping, and gives each instruction's frame size, function, line and inlined callers.
//!
//! The layouts are those of `runtime/symtab.go` and `runtime/runtime2.go`. Go 1.20 added a few
//! fields. Since 1.26, only the module data gives the address of the code.

mod frames;
mod function;
mod locate;

use std::ops::Range;

pub use frames::SourceFrame;
pub(crate) use function::Function;

use crate::elf::Elf;

/// What differs between versions.
struct Layout {
    /// With the padding after it.
    magic: &'static [u8],
    /// The place of `gofunc` in the module data, in words.
    function_data: usize,
    /// The size of a `_func`, without the arrays that follow it.
    record_bytes: usize,
    /// The size of an `inlinedCall`, and the place of its name, which `parentPc` follows.
    call_bytes: usize,
    call_name: usize,
    /// Whether both tell the line on which their function starts.
    has_start_lines: bool,
}

const LAYOUTS: [Layout; 2] = [
    // From Go 1.20.
    Layout {
        magic: b"\xf1\xff\xff\xff\0\0",
        function_data: 40,
        record_bytes: 44,
        call_bytes: 16,
        call_name: 4,
        has_start_lines: true,
    },
    // Go 1.18 and 1.19.
    Layout {
        magic: b"\xf0\xff\xff\xff\0\0",
        function_data: 38,
        record_bytes: 40,
        call_bytes: 20,
        call_name: 12,
        has_start_lines: false,
    },
];

/// The function table of a Go program or library.
pub struct GoTable<'data> {
    layout: &'static Layout,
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
        LAYOUTS.iter().find_map(|layout| {
            locate::modules(elf, layout).find_map(|module| Self::parse(elf, layout, &module))
        })
    }

    fn parse(elf: &Elf<'data>, layout: &'static Layout, module: &locate::Module) -> Option<Self> {
        let bytes = elf.bytes_from(module.table)?;
        let &[quantum @ (1 | 4), 8, ..] = bytes.strip_prefix(layout.magic)? else {
            return None;
        };
        let word =
            |n: usize| Some(u64::from_le_bytes(*bytes.get(8 * n..)?.first_chunk()?) as usize);
        let part = |n| bytes.get(word(n)?..);
        let records = part(8)?;
        let table = Self {
            layout,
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

    /// The code of the function at `address`, with the padding after it.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let function = self.functions(address..address.saturating_add(1)).next()?;
        Some(function.addresses).filter(|code| code.contains(&address))
    }

    /// Calls `visit` with the name and an address of each piece of an inlined function.
    pub fn for_each_inlined(&self, mut visit: impl FnMut(&str, u64)) {
        for function in self.functions(0..u64::MAX) {
            for (address, call) in function.inlined_calls() {
                visit(&String::from_utf8_lossy(call.name), address);
            }
        }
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
