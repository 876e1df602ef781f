//! From an instruction or a bytecode to the calls that are under way there.

use profiler_common::runtime::Heap;

use super::builtins::Builtins;
use super::layout::Build;
use super::maglev;
use super::objects::{item, length_of, small};
use super::positions::{self, ON_ENTRY, Position};
use crate::runtime::Target;

/// Instructions start at a multiple of this.
const ALIGNMENT: u64 = 32;
const PAGE_BYTES: u64 = 4096;
const MAX_CODE_BYTES: u64 = 4 << 20;
const MAX_BYTECODE_BYTES: u32 = 4 << 20;
const MAX_INLINED: usize = 64;

const CODE_INSTRUCTIONS: u16 = 39;
const CODE_KIND_MASK: u16 = 15;
/// From Node.js 24, the data for deoptimizing holds its function through a wrapper.
const WRAPPED: u16 = 7;
const IS_WEAK: u64 = 2;

pub struct Call {
    pub shared: u64,
    /// In characters of the script.
    pub position: Option<u32>,
}

/// Compiled code, and a place in it.
pub struct Code {
    pub start: u64,
    pub size: u64,
    pub offset: u64,
    kind: u16,
    /// See [`Build::code_data`].
    pub data: u64,
    table: u64,
}

impl Code {
    pub fn function(&self, build: &Build, literal: u32, target: &mut Target) -> Option<u64> {
        let literals = item(self.data, build.literals.into(), target)?;
        Some(item(literals, literal, target)? & !IS_WEAK)
    }
}

/// `position` is as the interpreter counts.
pub fn interpreted(
    build: &Build,
    shared: u64,
    bytecode: u64,
    position: u32,
    target: &mut Target,
) -> Vec<Call> {
    let offset = i64::from(position) - i64::from(build.bytecode_data);
    let length = length_of(bytecode, target).unwrap_or(0);
    let is_valid = (ON_ENTRY..length.into()).contains(&offset);
    let position = is_valid
        .then(|| place_of(build, bytecode, offset, target))
        .flatten();
    vec![Call { shared, position }]
}

/// Innermost first. `None` unless the code at `address` was compiled for `shared`.
///
/// The function's own pointer to its code will not do: a frame may be running an older version, or
/// one that was compiled for a loop.
pub fn compiled(
    build: &Build,
    builtins: &Builtins,
    shared: u64,
    address: u64,
    target: &mut Target,
) -> Option<Vec<Call>> {
    let code = find(build, address, target)?;
    let (data, offset) = (code.data, code.offset);
    if code.kind == build.baseline_kind {
        build
            .bytecode_of(shared, target)
            .filter(|&own| own == data)?;
        let position = place_in_baseline(build, builtins, &code, target);
        return Some(vec![Call { shared, position }]);
    }

    // The function is just before the inlined calls, and where the exits start is just after.
    let [owner, inlinings, exits] =
        [0, 1, 2].map(|n| item(data, u32::from(build.inlinings) + n - 1, target));
    let owner = match build.release {
        ..24 => owner?,
        _ => target.field(owner?, WRAPPED)?,
    };
    if owner != shared {
        return None;
    }
    if build.release == 24 && code.kind == build.baseline_kind + 1 {
        let calls = maglev::calls(build, &code, target);
        let calls = calls.filter(|calls| calls.last().is_some_and(|call| call.shared == shared));
        let position = None;
        return calls.or(Some(vec![Call { shared, position }]));
    }
    // A call from code that has become invalid is made to return to an exit, which has no position.
    let is_exit = small(exits?).is_some_and(|start| start > 0 && offset >= start.into());
    let table = build
        .bytes(code.table, target)
        .filter(|_| !is_exit)
        .unwrap_or_default();
    let mut position = positions::in_source(&table, offset as i64, build.release);
    let mut calls = Vec::new();
    if position.inlining().is_some() {
        let inlinings: Vec<[u64; 2]> =
            bytemuck::pod_collect_to_vec(&build.bytes(inlinings?, target)?);
        while let Some(index) = position.inlining() {
            let [call_site, literal] =
                *inlinings.get(index).filter(|_| calls.len() < MAX_INLINED)?;
            calls.push(Call {
                shared: match literal as i32 {
                    -1 => shared,
                    _ => code.function(build, literal as u32, target)?,
                },
                position: position.place(),
            });
            position = Position(call_site);
        }
    }
    let position = position.place();
    calls.push(Call { shared, position });
    Some(calls)
}

/// Instructions follow a header whose second word points to their `Code`, which points back to them.
fn find(build: &Build, address: u64, target: &mut Target) -> Option<Code> {
    let header = u64::from(build.stream_header);
    let mut end = address.checked_next_multiple_of(ALIGNMENT)?;
    while end.saturating_add(MAX_CODE_BYTES) > address {
        let page = end.checked_sub(1)? / PAGE_BYTES * PAGE_BYTES;
        let words: Vec<u64> = bytemuck::pod_collect_to_vec(&target.bytes(page, end - page)?);
        let starts = (page..end)
            .rev()
            .step_by(ALIGNMENT as usize)
            .map(|last| last + 1);
        for start in starts.filter(|&start| start <= address) {
            let at = (start - header - page) as usize / 8;
            let (map, code) = (words[at], words[at + 1]);
            if [map, code]
                .iter()
                .all(|word| word & 0xffff_0000_0000_0007 == 1)
                && target.field(code, CODE_INSTRUCTIONS) == Some(start)
                && build.is(code, build.code_type, target)
            {
                let [data, table] = target.field(code, build.code_data)?;
                let found = Code {
                    start,
                    size: target.field::<u32>(code, build.code_size)?.into(),
                    offset: address - start,
                    kind: target.field::<u16>(code, build.code_flags)? & CODE_KIND_MASK,
                    data,
                    table,
                };
                return (found.offset < found.size).then_some(found);
            }
        }
        end = page;
    }
    None
}

fn place_in_baseline(
    build: &Build,
    builtins: &Builtins,
    code: &Code,
    target: &mut Target,
) -> Option<u32> {
    let bytecode = code.data;
    let length = length_of(bytecode, target)?.min(MAX_BYTECODE_BYTES);
    let bytes = target.bytes(
        bytecode.wrapping_add(build.bytecode_data.into()),
        length.into(),
    )?;
    let table = build.bytes(code.table, target)?;
    let offset = positions::in_bytecode(&table, code.offset, &bytes, &builtins.bytecode_sizes)?;
    place_of(build, bytecode, offset, target)
}

pub fn place_of(build: &Build, bytecode: u64, offset: i64, target: &mut Target) -> Option<u32> {
    let table = build.bytes(target.field(bytecode, build.bytecode_positions)?, target)?;
    positions::in_source(&table, offset, build.release).place()
}
