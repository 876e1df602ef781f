//! What differs between processors in HotSpot's generated code.

use super::{Layout, Span};
use crate::runtime::Heap;
use crate::unwind::{Arch, Registers};

/// How much of its frame an interrupted method has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// As at its first instruction.
    Absent,
    /// Only the frame record, at the stack pointer.
    Record,
    /// All its room, but the caller's frame pointer is still in its register.
    Unlinked,
    Whole,
}

/// The bytes around an instruction's address.
#[derive(Clone, Copy)]
pub struct Around {
    pub before: u64,
    pub at: u64,
    pub after: u64,
}

impl Around {
    #[inline(always)]
    pub fn read(address: u64, heap: &mut impl Heap) -> Option<Self> {
        let [before, at, after]: [u64; 3] = heap.load(address.wrapping_sub(8))?;
        Some(Self { before, at, after })
    }
}

pub trait Processor: Arch {
    /// The interpreter's registers for its `Method`, and for the address of its bytecode.
    const METHOD: u8;
    const BYTECODE: u8;
    /// How far below the frame pointer the interpreter saves the second of those.
    const BYTECODE_SLOT: u64;

    /// The register in which the interpreter, or an adapter, is told its caller's stack pointer.
    fn sender_sp(layout: &Layout) -> u8;

    /// The register that holds the return address while the interpreter makes room for a frame.
    const HELD_RETURN: u8;

    /// Whether that stack pointer is in the frame, so many bytes after the frame was linked.
    fn has_saved_sender_sp(bytes: u64) -> bool;

    /// Between a compiled method's verified entry point and the end of its prologue.
    fn shape_in_prologue(code: Around) -> Shape;

    fn shape_in_body(code: Around) -> Shape;

    /// The return address and the caller's stack pointer, if the interpreter has left its frame.
    fn interpreter_exit(
        layout: &Layout,
        registers: &Registers,
        heap: &mut impl Heap,
    ) -> Option<(u64, u64)>;

    /// Whether the instruction before `address` can have called into `callee`.
    fn follows_call(address: u64, callee: Span, heap: &mut impl Heap) -> Option<bool>;
}
