//! HotSpot's code on x86-64. Patterns are in the order of memory.

use super::processor::{Around, Processor, Shape};
use super::{Layout, Span};
use crate::runtime::Heap;
use crate::unwind::{Arch, Registers, X86_64};

const R13: u8 = 2;
const RBX: u8 = 5;
const RAX: u8 = 10;

/// Stands for any byte.
const ANY: u16 = 0x100;

#[inline(always)]
fn starts<const N: usize>(word: u64, pattern: [u16; N]) -> bool {
    let (mut mask, mut value) = (0, 0);
    for (n, byte) in pattern.into_iter().enumerate() {
        if byte != ANY {
            mask |= 0xff << (8 * n);
            value |= u64::from(byte) << (8 * n);
        }
    }
    word & mask == value
}

#[inline(always)]
fn ends<const N: usize>(word: u64, pattern: [u16; N]) -> bool {
    starts(word >> (64 - 8 * N), pattern)
}

const PUSH_RBP: u16 = 0x55;
const POP_RBP: u16 = 0x5d;
const LEAVE: u16 = 0xc9;
const RET: u16 = 0xc3;
const MOV_RBP_RSP: [u16; 3] = [0x48, 0x8b, 0xec];
/// `cmp dword [r15 + n], m`, with which the entry barrier starts.
const BARRIER: [u16; 3] = [0x41, 0x81, 0x7f];

impl Processor for X86_64 {
    const METHOD: u8 = RBX;
    const BYTECODE: u8 = R13;
    const BYTECODE_SLOT: u64 = 64;
    const HELD_RETURN: u8 = RAX;

    #[inline(always)]
    fn sender_sp(_: &Layout) -> u8 {
        R13
    }

    #[inline(always)]
    fn has_saved_sender_sp(bytes: u64) -> bool {
        bytes != 0
    }

    /// `push rbp; [mov rbp, rsp;] sub rsp, n` or `sub rsp, n; mov [rsp + m], rbp`, and the barrier.
    #[inline(always)]
    fn shape_in_prologue(Around { before, at, .. }: Around) -> Shape {
        let is_sub = starts(at, [0x48, ANY, 0xec]);
        let is_padding = starts(at, [0x90]) || starts(at, [0x66, 0x90]) || starts(at, [0x0f, 0x1f]);
        if is_sub && (ends(before, [PUSH_RBP]) || ends(before, MOV_RBP_RSP)) {
            Shape::Record
        } else if starts(at, [0x48, 0x89, ANY, 0x24]) {
            Shape::Unlinked
        } else if is_padding || starts(at, BARRIER) || starts(before, BARRIER) {
            Shape::Whole
        } else {
            Shape::Absent
        }
    }

    /// `add rsp, n; pop rbp` or `leave`, then a poll for safepoints or exceptions, and `ret`.
    #[inline(always)]
    fn shape_in_body(Around { before, at, .. }: Around) -> Shape {
        let has_popped = ends(before, [0x48, 0x83, 0xc4, ANY, POP_RBP])
            || ends(before, [0x48, 0x81, 0xc4, ANY, ANY, 0, 0, POP_RBP])
            || ends(before, [LEAVE]) && starts(at, [0x49, ANY, 0x7f, 0x08]);
        let is_returning = starts(at, [RET])
            || starts(at, [0x0f, ANY, ANY, ANY, 0, 0, RET])
            || starts(at, [0x41, 0x85, 0x02, RET]);
        if has_popped || is_returning {
            Shape::Absent
        } else if starts(at, [POP_RBP]) {
            Shape::Record
        } else {
            Shape::Whole
        }
    }

    /// `leave; pop r13; mov rsp, rbx; …; jmp r13`. At other times, `r13` points at no code.
    #[inline(always)]
    fn interpreter_exit(
        layout: &Layout,
        registers: &Registers,
        heap: &mut impl Heap,
    ) -> Option<(u64, u64)> {
        let value = |register: u8| registers.values[usize::from(register)];
        let at: u64 = heap.load(registers.values[Self::PC])?;
        let pc = match starts(at, [0x41, POP_RBP, 0x48, 0x8b, 0xe3]) {
            true => heap.load(value(Self::SP))?,
            false => value(R13),
        };
        layout.code.has(pc).then_some((pc, value(RBX)))
    }

    /// `call target`, or `call r10`.
    #[inline(always)]
    fn follows_call(address: u64, callee: Span, heap: &mut impl Heap) -> Option<bool> {
        let before: u64 = heap.load(address.wrapping_sub(8))?;
        let target = address.wrapping_add_signed(before as i64 >> 32);
        let is_direct = ends(before, [0xe8, ANY, ANY, ANY, ANY]) && callee.has(target);
        Some(is_direct || ends(before, [0x41, 0xff, 0xd2]))
    }
}
