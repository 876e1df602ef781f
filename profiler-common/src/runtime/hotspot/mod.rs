//! HotSpot keeps Java's frames on the machine's stack, and all their code in its code cache.
//!
//! | code | its caller is found by | source in OpenJDK's `src/hotspot` |
//! |---|---|---|
//! | the interpreter | the frame pointer | `cpu/*/frame_*.hpp`, `templateInterpreterGenerator_*.cpp` |
//! | a compiled method | the frame's size, in the code's header | `share/code/nmethod.hpp` |
//! | a stub | its frame's size if it has one, or else the call that led to it | `cpu/*/stubGenerator_*.cpp` |
//!
//! A frame takes several steps, each in one [`stage`]. So the verifier adds their paths up, where
//! it would multiply those of one long step.

mod aarch64;
mod compiled;
mod epoch;
mod frozen;
mod interpreted;
mod layout;
mod processor;
mod stub;
mod x86_64;

use bytemuck::{Pod, Zeroable};

pub use interpreted::identify;
pub use layout::{CodeHeap, Continuations, Layout, Span};

use self::processor::Processor;
use super::{Cursor, Heap, Runtime, RuntimeTrace};
use crate::unwind::{Aarch64, Arch, Ending, Memory, Registers, Trace, X86_64};

pub struct HotSpot;

/// The values of [`RuntimeFrame::sort`](crate::abi::RuntimeFrame::sort).
pub mod sort {
    /// A `Method`, at a bytecode's index.
    pub const INTERPRETED: u16 = 0;
    /// An `nmethod`, at the offset from its header where the search for debug information starts.
    pub const COMPILED: u16 = 1;
    /// Any other `CodeBlob`, at an offset from its header.
    pub const STUB: u16 = 2;
    /// The frames of a virtual thread that are in the Java heap, if they cannot be read.
    pub const FROZEN: u16 = 3;
}

/// The position of a frame that is being built.
pub const AT_START: u32 = 0;
pub const NOWHERE: u32 = u32::MAX;

const BAD: Ending = Ending::BadRuntimeFrame;

mod stage {
    pub const START: u16 = 0;
    pub const SEEKING_BLOB: u16 = 1;
    pub const IN_METHOD: u16 = 2;
    pub const IN_STUB: u16 = 3;
    pub const SEEKING_CALL: u16 = 4;
    pub const SEEKING_CARRIER: u16 = 5;
    pub const ENTERING_CHUNK: u16 = 6;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Place {
    stage: u16,
    /// Whether this frame's callee was a Java method.
    has_called_java: u16,
    blob_bytes: u32,
    /// The header of the frame's code, or the segment that the search for it has reached.
    blob: u64,
    /// That segment's byte in its heap's map.
    segment: u64,
    /// The stack's slots that a search has yet to try.
    slots: Span,
    /// Among frozen frames: where their chunk refers to the next, and where they end. Else zero.
    next_chunk: u64,
    chunk_end: u64,
    /// The frame record through which a virtual thread returns to its carrier.
    carrier: u64,
}

trait Walk: Memory + Heap + RuntimeTrace {}

impl<W: Memory + Heap + RuntimeTrace> Walk for W {}

impl Runtime for HotSpot {
    type Layout = Layout;

    #[inline(always)]
    fn owns(layout: &Layout, address: u64) -> bool {
        layout.code.has(address)
    }

    #[inline(always)]
    fn epoch(layout: &Layout, heap: &mut impl Heap) -> u64 {
        epoch::read(layout, heap)
    }

    #[inline(always)]
    fn step<A: Arch>(
        layout: &Layout,
        cursor: &mut Cursor,
        registers: &mut Registers,
        walk: &mut (impl Memory + Trace + Heap + RuntimeTrace),
    ) -> Result<(), Ending> {
        let place = bytemuck::cast_mut(cursor);
        match A::LINK {
            Some(_) => Step::<Aarch64, _>::new(layout, place, registers, walk).take(),
            None => Step::<X86_64, _>::new(layout, place, registers, walk).take(),
        }
    }
}

struct Step<'a, P, W> {
    layout: &'a Layout,
    place: &'a mut Place,
    registers: &'a mut Registers,
    walk: &'a mut W,
    processor: core::marker::PhantomData<P>,
}

impl<'a, P: Processor, W: Walk> Step<'a, P, W> {
    #[inline(always)]
    fn new(
        layout: &'a Layout,
        place: &'a mut Place,
        registers: &'a mut Registers,
        walk: &'a mut W,
    ) -> Self {
        Self {
            layout,
            place,
            registers,
            walk,
            processor: core::marker::PhantomData,
        }
    }

    #[inline(always)]
    fn take(&mut self) -> Result<(), Ending> {
        match self.place.stage {
            stage::START if self.layout.interpreter.has(self.pc()) => self.leave_interpreted(),
            stage::START | stage::SEEKING_BLOB => self.seek_blob().ok_or(BAD),
            stage::IN_METHOD => self.leave_compiled(),
            stage::IN_STUB => self.leave_stub(),
            stage::SEEKING_CALL => self.seek_call(),
            stage::SEEKING_CARRIER => self.seek_carrier(),
            _ => self.enter_chunk(),
        }
    }

    /// Each byte of a heap's map says how many segments to go back, and is zero at a block's start.
    #[inline(always)]
    fn seek_blob(&mut self) -> Option<()> {
        const FREE: u8 = 0xff;
        let (layout, pc) = (self.layout, self.pc());
        let place = &mut *self.place;
        if place.stage == stage::START {
            (place.blob, place.segment) = layout.segment_of(pc)?;
            place.stage = stage::SEEKING_BLOB;
        }
        let back: u8 = self.walk.load(place.segment)?;
        if back != 0 {
            place.segment = place.segment.wrapping_sub(back.into());
            let bytes = u64::from(back) << (layout.segment_bits % 64);
            place.blob = place.blob.wrapping_sub(bytes);
            return (back != FREE).then_some(());
        }
        place.blob = place.blob.wrapping_add(layout.block_bytes.into());
        let header_bytes: u16 = self.walk.field(place.blob, layout.blob_header_size)?;
        place.stage = match header_bytes == layout.nmethod_bytes {
            true => stage::IN_METHOD,
            false => stage::IN_STUB,
        };
        Some(())
    }

    #[inline(always)]
    fn pc(&self) -> u64 {
        self.registers.values[P::PC]
    }

    #[inline(always)]
    fn sp(&self) -> u64 {
        self.register(P::SP)
    }

    /// In compiled code, a register like any other.
    #[inline(always)]
    fn fp(&self) -> u64 {
        self.register(P::FP)
    }

    #[inline(always)]
    fn register(&self, number: u8) -> u64 {
        self.registers.values[usize::from(number)]
    }

    #[inline(always)]
    fn is_interrupted(&self) -> bool {
        self.registers.interrupted != 0
    }

    #[inline(always)]
    fn read(&mut self, address: u64) -> Result<u64, Ending> {
        self.walk.read(address).ok_or(Ending::UnreadableStack)
    }

    #[inline(always)]
    fn read_return_address(&mut self, slot: u64) -> Result<u64, Ending> {
        Ok(self.read(slot)? & self.walk.address_mask())
    }

    /// The return address at a function's first instruction, and the caller's stack pointer.
    #[inline(always)]
    fn caller_on_entry(&mut self) -> Result<(u64, u64), Ending> {
        Ok(match P::LINK {
            Some(link) => (self.register(link) & self.walk.address_mask(), self.sp()),
            None => (self.read(self.sp())?, self.sp().wrapping_add(8)),
        })
    }

    /// The return address and the caller's frame pointer, which a frame's record holds.
    #[inline(always)]
    fn read_record(&mut self, record: u64) -> Result<(u64, u64), Ending> {
        let mut fp = self.read(record)?;
        if self.place.chunk_end != 0 {
            fp = frozen::absolute(record, fp);
        }
        Ok((self.read_return_address(record.wrapping_add(8))?, fp))
    }

    /// Only generated code calls a Java method.
    #[inline(always)]
    fn return_from_java(&mut self, pc: u64, sp: u64, fp: u64) -> Result<(), Ending> {
        if !self.layout.code.has(pc) {
            return Err(BAD);
        }
        self.return_to(pc, sp, fp);
        self.place.has_called_java = 1;
        Ok(())
    }

    #[inline(always)]
    fn return_to(&mut self, pc: u64, sp: u64, fp: u64) {
        self.registers.return_to::<P>(pc, sp, Some(fp));
        (self.place.stage, self.place.has_called_java) = (stage::START, 0);
    }

    #[inline(always)]
    fn return_through(&mut self, record: u64) -> Result<(), Ending> {
        let (pc, fp) = self.read_record(record)?;
        self.return_to(pc, record.wrapping_add(16), fp);
        Ok(())
    }
}
