//! What tells a function, and its code, from the next at the same address.
//!
//! The collector leaves dead objects as they were, while what they point to is used again. So an
//! identity covers the names as well as the numbers. None of it changes when an object moves.

use bytemuck::{Pod, Zeroable};

use super::Layout;
use crate::runtime::{Heap, mix};

/// The low bits of a frame's identity are a *witness* of the code that it was running. If only they
/// have changed, the function is still known, but not the place in it.
pub const WITNESS_BITS: u32 = 24;

/// From tagged pointers.
const SCRIPT_NAME: u16 = 15;
const SCRIPT_ID: u16 = 63;
const STRING_HASH_AND_LENGTH: u16 = 7;
const SCOPE_LOCAL_COUNT: u16 = 27;
/// The names of this many locals, or more, are in a table of their own.
const MANY_LOCALS: u32 = 75;

/// The fields of a `SharedFunctionInfo` that lie together in every version.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Shared {
    pub scope: u64,
    unused: u64,
    pub script: u64,
    counts_and_flags: [u32; 3],
    /// Its place among the functions of its script: zero for the top level, negative for a builtin.
    pub number: i32,
}

impl Layout {
    /// Where a function's `ScopeInfo` has its name. Two words on is the name that was inferred.
    #[inline(always)]
    pub fn name_slot(&self, scope: u64, heap: &mut impl Heap) -> Option<u64> {
        let locals: u32 = heap.field(scope, SCOPE_LOCAL_COUNT)?;
        let names = if locals < MANY_LOCALS { locals } else { 1 };
        let bytes = u64::from(self.scope_locals) + 8 * (u64::from(names) + u64::from(locals));
        Some(scope.wrapping_add(bytes))
    }
}

/// Zero for a function without JavaScript. What cannot be read has an identity that fits nothing.
#[inline(always)]
pub fn identify(layout: &Layout, shared: u64, heap: &mut impl Heap) -> u64 {
    let sum = match heap.field::<Shared>(shared, layout.shared_scope) {
        Some(shared) if shared.number < 0 => return 0,
        Some(shared) => sum_up(layout, &shared, heap).unwrap_or(0),
        None => 0,
    };
    (sum >> WITNESS_BITS | 1) << WITNESS_BITS
}

#[inline(always)]
fn sum_up(layout: &Layout, shared: &Shared, heap: &mut impl Heap) -> Option<u64> {
    let mut sum = mix(shared.number as u64, heap.field(shared.script, SCRIPT_ID)?);
    let file = heap.field(shared.script, SCRIPT_NAME)?;
    sum = mix(sum, heap.field(file, STRING_HASH_AND_LENGTH).unwrap_or(0));
    if shared.number == 0 {
        return Some(sum);
    }
    let slot = layout.name_slot(shared.scope, heap)?;
    let [name, _, inferred]: [u64; 3] = heap.load(slot)?;
    let mut text: u64 = heap.field(name, STRING_HASH_AND_LENGTH).unwrap_or(0);
    if text >> 32 == 0 {
        text = heap.field(inferred, STRING_HASH_AND_LENGTH).unwrap_or(0);
    }
    Some(mix(sum, text))
}

#[inline(always)]
pub fn witness_of_bytecode(bytecode: u64) -> u64 {
    mix(0, bytecode) >> (64 - WITNESS_BITS)
}

/// The instructions before `address`. Those of a call are relative, so they differ once it moves.
#[inline(always)]
pub fn witness_of_code(address: u64, heap: &mut impl Heap) -> u64 {
    let [first, second]: [u64; 2] = heap.load(address.wrapping_sub(15)).unwrap_or([0; 2]);
    mix(mix(0, first), second) >> (64 - WITNESS_BITS)
}
