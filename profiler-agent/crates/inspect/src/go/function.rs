//! One function's record (`runtime._func`), and its tables of values by instruction.

use std::ops::Range;

use super::{GoTable, string_at, u32_at};

/// The places of the record's fields, in bytes.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const TABLE_COUNT: usize = 28;
const UNIT: usize = 32;
const START_LINE: usize = 36;
/// These count back from its end.
const FLAGS: usize = 3;
const DATA_COUNT: usize = 1;

/// The numbers of `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const INLINE_INDEXES: u32 = 2;
const INLINE_TREE: u8 = 3;

const TOP_FRAME: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;
const ASSEMBLY: u8 = 4;

pub(super) struct InlinedCall<'table> {
    /// Of the callee.
    pub name: &'table [u8],
    pub start_line: u32,
    /// An address whose position in the source is that of the call.
    pub address: u64,
}

pub struct Function<'table> {
    /// With the padding that follows the code.
    pub addresses: Range<u64>,
    table: &'table GoTable<'table>,
    record: &'table [u8],
}

impl<'table> Function<'table> {
    pub(super) fn new(
        table: &'table GoTable,
        addresses: Range<u64>,
        record: &'table [u8],
    ) -> Option<Self> {
        (record.len() >= table.layout.record_bytes).then_some(Self {
            addresses,
            table,
            record,
        })
    }

    pub fn name(&self) -> &'table [u8] {
        let name = u32_at(self.record, NAME).and_then(|name| string_at(self.table.names, name));
        name.unwrap_or_default()
    }

    /// Whether the runtime ends its own tracebacks here.
    pub fn is_top_frame(&self) -> bool {
        self.last_byte(FLAGS) & TOP_FRAME != 0
    }

    /// Whether the stack pointer is set to something that the frame sizes do not tell.
    pub fn writes_stack_pointer(&self) -> bool {
        self.last_byte(FLAGS) & WRITES_STACK_POINTER != 0
    }

    pub fn is_assembly(&self) -> bool {
        self.last_byte(FLAGS) & ASSEMBLY != 0
    }

    /// How far the stack pointer is below its value on entry. C functions in the table have none.
    pub fn frame_sizes(&self) -> impl Iterator<Item = (Range<u64>, i32)> {
        self.values(FRAME_SIZES)
    }

    pub(super) fn line(&self, address: u64) -> Option<u32> {
        self.value_at(LINES, address)
    }

    pub(super) fn file(&self, address: u64) -> Option<&'table [u8]> {
        let number = u32_at(self.record, UNIT)?.checked_add(self.value_at(FILES, address)?)?;
        string_at(
            self.table.files,
            u32_at(self.table.units, 4 * number as usize)?,
        )
    }

    /// Zero if not known.
    pub(super) fn start_line(&self) -> u32 {
        self.start_line_in(self.record, START_LINE)
    }

    fn start_line_in(&self, record: &[u8], field: usize) -> u32 {
        let line = u32_at(record, field).filter(|_| self.table.layout.has_start_lines);
        line.unwrap_or(0)
    }

    /// The innermost inlined call at `address`.
    pub(super) fn inlined_call(&self, address: u64) -> Option<InlinedCall<'table>> {
        self.inlined_call_numbered(self.value_at(self.inline_indexes()?, address)?)
    }

    /// The innermost inlined call of each run of instructions that has one, with the run's start.
    pub(super) fn inlined_calls(&self) -> impl Iterator<Item = (u64, InlinedCall<'table>)> {
        let runs = self
            .inline_indexes()
            .into_iter()
            .flat_map(|field| self.values(field));
        runs.filter_map(|(run, index)| {
            Some((
                run.start,
                self.inlined_call_numbered(index.try_into().ok()?)?,
            ))
        })
    }

    /// The field for the table that numbers the inlined calls.
    fn inline_indexes(&self) -> Option<usize> {
        let tables = u32_at(self.record, TABLE_COUNT)?;
        (tables > INLINE_INDEXES && self.last_byte(DATA_COUNT) > INLINE_TREE)
            .then_some(self.table.layout.record_bytes + 4 * INLINE_INDEXES as usize)
    }

    fn inlined_call_numbered(&self, index: u32) -> Option<InlinedCall<'table>> {
        let layout = self.table.layout;
        let tables = u32_at(self.record, TABLE_COUNT)?;
        let tree = u32_at(
            self.record,
            layout.record_bytes + 4 * (tables as usize + usize::from(INLINE_TREE)),
        )?;
        let call = self
            .table
            .function_data
            .get(tree as usize + layout.call_bytes * index as usize..)?;
        let name = string_at(self.table.names, u32_at(call, layout.call_name)?)?;
        let offset = u32_at(call, layout.call_name + 4)?;
        Some(InlinedCall {
            name,
            start_line: self.start_line_in(call, layout.call_name + 8),
            address: self.addresses.start.wrapping_add(offset.into()),
        })
    }

    fn last_byte(&self, field: usize) -> u8 {
        self.record[self.table.layout.record_bytes - field]
    }

    fn value_at(&self, field: usize, address: u64) -> Option<u32> {
        let (_, value) = self.values(field).find(|(run, _)| run.contains(&address))?;
        value.try_into().ok()
    }

    /// Decodes a table of pairs of varints: a zigzag change of value, and a length of code.
    fn values(&self, field: usize) -> impl Iterator<Item = (Range<u64>, i32)> {
        let offset = u32_at(self.record, field).filter(|&offset| offset != 0);
        let bytes = offset.and_then(|offset| self.table.values.get(offset as usize..));
        let mut bytes = bytes.unwrap_or_default();
        let (mut address, mut value) = (self.addresses.start, -1i32);
        // No run is empty for long, so a table is not much longer than its code.
        let limit = 2 * (self.addresses.end - address) as usize;
        let runs = std::iter::from_fn(move || {
            let change = varint(&mut bytes)?;
            if change == 0 && address != self.addresses.start || address >= self.addresses.end {
                return None;
            }
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let start = address;
            let length = u64::from(varint(&mut bytes)?) * self.table.quantum;
            address = start.saturating_add(length).min(self.addresses.end);
            Some((start..address, value))
        });
        runs.take(limit)
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}
