//! Maglev's code in Node.js 24, which has no source positions.
//!
//! It can be deoptimized at each call and at each check, so for those it has a *translation*: the
//! interpreter's frames that it stands for there. See `src/codegen/maglev-safepoint-table.h` and
//! `src/deoptimizer/translation-opcode.h`.

use profiler_common::runtime::Heap;

use super::code::{Call, Code, place_of};
use super::layout::Build;
use super::objects::{item, items_from, small};
use super::positions::numbers;
use crate::runtime::Target;

/// Indexes in the data for deoptimizing. An exit has its bytecode, its translation and its offset.
const TRANSLATIONS: u32 = 0;
const FIRST_EXIT: u32 = 12;
/// How far to look for a check.
const NEAR_BYTES: u64 = 256;
const MAX_SAFEPOINTS: u32 = 1 << 16;

const INTERPRETED_FRAMES: [u8; 2] = [0, 1];
const BEGINNINGS: [u8; 2] = [14, 15];
/// Repeats so many operations of an earlier translation. A greater opcode has that count in itself.
const REPEAT: u8 = 44;

/// Innermost first. Between two calls or checks, only the inlined calls that both are in.
pub fn calls(build: &Build, code: &Code, target: &mut Target) -> Option<Vec<Call>> {
    let exits = items_from(code.data, FIRST_EXIT, target)?;
    let exits = exits.as_chunks::<3>().0;
    // Each is where an instruction ends, and the number of its exit.
    let mut points = safepoints(code, target)?;
    let is_at_call = points.iter().any(|&(end, _)| end == code.offset + 1);
    if !is_at_call {
        let first = code.offset.saturating_sub(NEAR_BYTES);
        let length = (code.offset + NEAR_BYTES).min(code.size) - first;
        let instructions = target.bytes(code.start + first, length)?;
        points.extend(branches(&instructions).filter_map(|(end, to)| {
            let to = Some(u32::try_from(first.checked_add_signed(to)?).ok()?);
            let exit = exits.binary_search_by_key(&to, |exit| small(exit[2]));
            Some((first + end, exit.ok()?))
        }));
    }
    let table = build.bytes(item(code.data, TRANSLATIONS, target)?, target)?;
    let frames_at =
        |&(_, exit): &(u64, usize)| frames(&table, small(exits.get(exit)?[1])? as usize);
    let (before, after): (Vec<_>, Vec<_>) = points.iter().partition(|(end, _)| *end <= code.offset);
    let (before, after) = (before.into_iter().max(), after.into_iter().min());
    let mut frames = frames_at(after.or(before)?)?;
    if !is_at_call {
        let other = after.and(before).and_then(frames_at).unwrap_or_default();
        let same = frames
            .iter()
            .zip(&other)
            .take_while(|(a, b)| a == b)
            .count();
        // They are at different places in the first function where they differ.
        let is_in_both =
            other.get(same).map(|frame| frame.0) == frames.get(same).map(|frame| frame.0);
        frames.truncate((same + usize::from(is_in_both)).max(1));
    }
    let calls = frames.into_iter().rev().map(|(literal, offset)| {
        let shared = code.function(build, literal, target)?;
        let bytecode = build.bytecode_of(shared, target);
        let position = bytecode.and_then(|bytecode| place_of(build, bytecode, offset, target));
        Some(Call { shared, position })
    });
    calls.collect()
}

/// Where each call returns to, before and after the code has become invalid.
fn safepoints(code: &Code, target: &mut Target) -> Option<Vec<(u64, usize)>> {
    let table = code.start + code.size;
    let [_, count, widths, _]: [u32; 4] = target.load(table)?;
    let [registers, offset, exit] = [1, 4, 7].map(|shift| (widths >> shift & 7) as usize);
    if widths & 1 == 0 {
        return Some(Vec::new());
    }
    let entry_bytes = 2 * offset + exit + 1 + registers;
    let entries = target.bytes(
        table + 16,
        u64::from(count.min(MAX_SAFEPOINTS)) * entry_bytes as u64,
    )?;
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    };
    // The exit's number and offset are stored plus one.
    let points = entries.chunks(entry_bytes).filter_map(|entry| {
        let index = number(&entry[offset..][..exit]).checked_sub(1)? as usize;
        let invalid = number(&entry[offset + exit..][..offset]).checked_sub(1)?;
        Some([(number(&entry[..offset]), index), (invalid, index)])
    });
    Some(points.flatten().collect())
}

/// What may be a conditional branch: where it ends, and where it leads.
fn branches(bytes: &[u8]) -> impl Iterator<Item = (u64, i64)> {
    (0..bytes.len()).filter_map(|at| match (cfg!(target_arch = "aarch64"), &bytes[at..]) {
        (false, &[0x0f, 0x80..=0x8f, a, b, c, d, ..]) => Some((
            at as u64 + 6,
            at as i64 + 6 + i64::from(i32::from_le_bytes([a, b, c, d])),
        )),
        // `b.cond`, `cbz` and `cbnz`.
        (true, &[a, b, c, 0x54 | 0x34 | 0x35 | 0xb4 | 0xb5, ..]) if at % 4 == 0 => Some((
            at as u64 + 4,
            at as i64 + 4 * i64::from(i32::from_le_bytes([0, a, b, c]) >> 13),
        )),
        _ => None,
    })
}

/// Outermost first: each function's place among the literals, and the offset in its bytecode.
fn frames(table: &[u8], start: usize) -> Option<Vec<(u32, i64)>> {
    let distance = numbers(table.get(start + 1..)?).next()? as usize;
    let earlier = match distance {
        0 => Vec::new(),
        _ => operations(table.get(start.checked_sub(distance)?..)?, &[])?,
    };
    let operations = operations(&table[start..], &earlier)?;
    // The sign is the lowest bit.
    let signed = |number: u64| (number >> 1) as i64 * (1 - 2 * (number & 1) as i64);
    let frames = operations
        .into_iter()
        .filter(|(opcode, _)| INTERPRETED_FRAMES.contains(opcode));
    Some(
        frames
            .map(|(_, [offset, literal])| (signed(literal) as u32, signed(offset)))
            .collect(),
    )
}

/// An opcode and its first operands.
type Operation = (u8, [u64; 2]);

fn operations(mut bytes: &[u8], earlier: &[Operation]) -> Option<Vec<Operation>> {
    let mut all = Vec::new();
    while let Some((&opcode, rest)) = bytes.split_first()
        && (all.is_empty() || !BEGINNINGS.contains(&opcode))
    {
        let count = match opcode {
            0 => 6,
            1 | 7 => 4,
            2 | 3 | 6 | 8..=10 | 14 | 15 => 3,
            4 | 43 => 2,
            12 | 13 | 19 | 37 | 45.. => 0,
            _ => 1,
        };
        let mut operands = numbers(rest).take(count);
        let operands = [(); 2].map(|()| operands.next().unwrap_or(0));
        let all_operands = rest.split_inclusive(|byte| byte & 0x80 == 0).take(count);
        bytes = &rest[all_operands.map(<[u8]>::len).sum()..];
        match opcode.checked_sub(REPEAT) {
            None => all.push((opcode, operands)),
            Some(0) => all.extend(earlier.get(all.len()..)?.get(..operands[0] as usize)?),
            Some(more) => all.extend(earlier.get(all.len()..)?.get(..usize::from(more) - 1)?),
        }
    }
    Some(all)
}
