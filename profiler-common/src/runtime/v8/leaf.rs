//! What only an interrupted frame has: registers, and instructions that build or drop it.
//!
//! See `src/codegen/x64/register-x64.h` and `src/codegen/arm64/register-arm64.h`.

use super::FUNCTION;
use crate::runtime::Heap;
use crate::unwind::{Arch, Memory, Registers};

/// DWARF's numbers of a register on x86-64 and on ARM64.
type Register = [u16; 2];
const CALLED_FUNCTION: Register = [5, 1];
const BYTECODE: Register = [12, 20];
const BYTECODE_OFFSET: Register = [9, 19];
const MAX_BYTECODE_OFFSET: u64 = 1 << 24;

/// `push rbp; mov rbp, rsp`, and `mov rsp, rbp; pop rbp`.
const X86_64_ENTER: u32 = 0xe589_4855;
const X86_64_LEAVE: u32 = 0x5de5_8b48;
/// `mov x29, sp`, `ldp x29, x30, [sp], #16` and `ret`.
const AARCH64_ENTER: u32 = 0x9100_03fd;
const AARCH64_LEAVE: u32 = 0xa8c1_7bfd;
const AARCH64_RETURN: u32 = 0xd65f_03c0;

/// Where compiled code runs without its frame.
pub enum Edge {
    None,
    Prologue,
    Epilogue,
}

/// Before it builds its frame, a function checks whether it is still valid. After it has dropped
/// the frame, it drops its arguments.
#[inline(always)]
pub fn edge<A: Arch>(address: u64, heap: &mut impl Heap) -> Edge {
    if A::LINK.is_none() {
        if has_bytes::<3>(address.wrapping_sub(1), X86_64_ENTER, heap) {
            return Edge::Prologue;
        }
        if has_bytes::<2>(address.wrapping_sub(16), X86_64_LEAVE, heap) {
            return Edge::Epilogue;
        }
        return Edge::None;
    }
    let after: [u32; 8] = heap.load(address).unwrap_or_default();
    if after.into_iter().any(|word| word == AARCH64_ENTER) {
        return Edge::Prologue;
    }
    let before: [u32; 8] = heap.load(address.wrapping_sub(32)).unwrap_or_default();
    for word in before.into_iter().rev() {
        match word {
            AARCH64_LEAVE => return Edge::Epilogue,
            AARCH64_RETURN => break,
            _ => {}
        }
    }
    Edge::None
}

/// Whether these four bytes are anywhere in `WORDS` words.
#[inline(always)]
fn has_bytes<const WORDS: usize>(address: u64, wanted: u32, heap: &mut impl Heap) -> bool {
    let words: [u64; WORDS] = heap.load(address).unwrap_or([0; WORDS]);
    // A byte stays zero where all four match from there on. Branches would cost the verifier more.
    const ONES: u64 = u64::MAX / 0xff;
    let mut found = 0;
    for n in 0..WORDS {
        let next = if n + 1 < WORDS { words[n + 1] } else { 0 };
        let mut differences = words[n] ^ (u64::from(wanted as u8) * ONES);
        for shift in [8, 16, 24] {
            let moved = words[n] >> shift | next << (64 - shift);
            differences |= moved ^ (u64::from((wanted >> shift) as u8) * ONES);
        }
        found |= differences.wrapping_sub(ONES) & !differences;
    }
    found & (ONES << 7) != 0
}

/// That of code without a frame of its own, which may have just pushed the frame pointer.
#[inline(always)]
pub fn return_address<A: Arch>(registers: &Registers, fp: u64, stack: &mut impl Memory) -> u64 {
    if let Some(link) = A::LINK {
        return registers.values[usize::from(link)] & stack.address_mask();
    }
    let sp = registers.values[usize::from(A::SP)];
    match stack.read(sp).unwrap_or(0) {
        top if top == fp => stack.read(sp.wrapping_add(8)).unwrap_or(0),
        top => top,
    }
}

#[inline(always)]
pub fn called_function<A: Arch>(registers: &Registers) -> u64 {
    value::<A>(CALLED_FUNCTION, registers)
}

/// The function in the frame that has just been dropped.
#[inline(always)]
pub fn left_function<A: Arch>(sp: u64, stack: &mut impl Memory) -> u64 {
    let popped = if A::LINK.is_some() { 16 } else { 8 };
    stack.read(sp.wrapping_sub(popped + FUNCTION)).unwrap_or(0)
}

/// The interpreter saves its offset in the frame only before a call.
#[inline(always)]
pub fn bytecode_offset<A: Arch>(registers: &Registers, bytecode: u64, saved: u32) -> u32 {
    let offset = value::<A>(BYTECODE_OFFSET, registers);
    let is_live = registers.interrupted != 0
        && value::<A>(BYTECODE, registers) == bytecode
        && offset < MAX_BYTECODE_OFFSET;
    if is_live { offset as u32 } else { saved }
}

#[inline(always)]
fn value<A: Arch>(register: Register, registers: &Registers) -> u64 {
    let register = A::from_dwarf(register[usize::from(A::LINK.is_some())]);
    registers.values[usize::from(register.unwrap_or(0) % 32)]
}
