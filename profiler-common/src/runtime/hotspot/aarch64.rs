//! HotSpot's code on ARM64.

use super::processor::{Around, Processor, Shape};
use super::{Layout, Span};
use crate::runtime::Heap;
use crate::unwind::{Aarch64, Arch, Registers};

/// The interpreter's stack of expressions.
const ESP: usize = 20;

/// An instruction's fixed bits, and their values.
#[derive(Clone, Copy)]
struct Pattern(u32, u32);

impl Pattern {
    #[inline(always)]
    fn is(self, instruction: u32) -> bool {
        instruction & self.0 == self.1
    }
}

const RET: Pattern = Pattern(!0, 0xd65f_03c0);
const BL: Pattern = Pattern(0xfc00_0000, 0x9400_0000);
const BLR: Pattern = Pattern(0xffff_fc1f, 0xd63f_0000);
/// `nop`, and the signing of return addresses.
const HINT: Pattern = Pattern(0xffff_f01f, 0xd503_201f);
/// `stp x29, x30, [sp, -16]!` and `ldp x29, x30, [sp], 16`.
const PUSH_RECORD: Pattern = Pattern(!0, 0xa9bf_7bfd);
const POP_RECORD: Pattern = Pattern(!0, 0xa8c1_7bfd);
/// `stp x29, x30, [sp, n]`, and any `ldp x29, x30` from the stack.
const STORE_RECORD: Pattern = Pattern(0xffc0_7fff, 0xa900_7bfd);
const LOAD_RECORD: Pattern = Pattern(0xfe40_7fff, 0xa840_7bfd);
const MOV_FP_SP: Pattern = Pattern(!0, 0x9100_03fd);
const ADD_TO_SP: Pattern = Pattern(0xff80_001f, 0x9100_001f);
/// `sub xd, sp, n` and `str xzr, [xd]`, which probe the stack unless `xd` is `sp`.
const SUB_FROM_SP: Pattern = Pattern(0xff80_03e0, 0xd100_03e0);
const STORE_ZERO: Pattern = Pattern(0xfe00_001f, 0xf800_001f);

/// Whether the frame is gone: `ret` comes within four instructions, and none before it pops.
#[inline(always)]
fn is_returning(Around { at, after, .. }: Around) -> bool {
    for instruction in [at, at >> 32, after, after >> 32].map(|word| word as u32) {
        if RET.is(instruction) {
            return true;
        }
        if ADD_TO_SP.is(instruction) || LOAD_RECORD.is(instruction) {
            return false;
        }
    }
    false
}

impl Processor for Aarch64 {
    const METHOD: u8 = 12;
    const BYTECODE: u8 = 22;
    const BYTECODE_SLOT: u64 = 72;
    const HELD_RETURN: u8 = Self::LR;

    #[inline(always)]
    fn sender_sp(layout: &Layout) -> u8 {
        if layout.release < 20 { 13 } else { 19 }
    }

    #[inline(always)]
    fn has_saved_sender_sp(_: u64) -> bool {
        false
    }

    /// `sub sp, sp, n; stp x29, x30, [sp, m]`, or a push and then `sub`, and the entry barrier.
    #[inline(always)]
    fn shape_in_prologue(Around { before, at, .. }: Around) -> Shape {
        let (previous, next) = ((before >> 32) as u32, at as u32);
        if PUSH_RECORD.is(previous) || MOV_FP_SP.is(previous) {
            Shape::Record
        } else if STORE_RECORD.is(next) {
            Shape::Unlinked
        } else if SUB_FROM_SP.is(next)
            || STORE_ZERO.is(next)
            || HINT.is(next)
            || PUSH_RECORD.is(next)
        {
            Shape::Absent
        } else {
            Shape::Whole
        }
    }

    #[inline(always)]
    fn shape_in_body(code: Around) -> Shape {
        if POP_RECORD.is(code.at as u32) {
            Shape::Record
        } else if is_returning(code) {
            Shape::Absent
        } else {
            Shape::Whole
        }
    }

    /// `ldp x29, x30, [sp], 16; and sp, x20, -16; ret`.
    #[inline(always)]
    fn interpreter_exit(
        _: &Layout,
        registers: &Registers,
        heap: &mut impl Heap,
    ) -> Option<(u64, u64)> {
        let values = &registers.values;
        is_returning(Around::read(values[Self::PC], heap)?)
            .then_some((values[usize::from(Self::LR)], values[ESP] & !15))
    }

    #[inline(always)]
    fn follows_call(address: u64, callee: Span, heap: &mut impl Heap) -> Option<bool> {
        let call = address.wrapping_sub(4);
        let instruction: u32 = heap.load(call)?;
        let target = call.wrapping_add_signed(((instruction << 6) as i32 >> 4).into());
        Some(BLR.is(instruction) || BL.is(instruction) && callee.has(target))
    }
}
