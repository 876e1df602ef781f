//! The frames of methods that C1 or C2 compiled, and of the wrappers around native methods.

use super::processor::{Around, Shape};
use super::{AT_START, BAD, NOWHERE, Processor, Step, Walk, sort};
use crate::abi::RuntimeFrame;
use crate::unwind::Ending;

/// No compiled method is larger.
const MAX_METHOD_BYTES: u64 = 1 << 24;

impl<P: Processor, W: Walk> Step<'_, P, W> {
    #[inline(always)]
    pub(super) fn leave_compiled(&mut self) -> Result<(), Ending> {
        let (layout, blob) = (self.layout, self.place.blob);
        let stubs: u32 = self.walk.field(blob, layout.nmethod_stubs).ok_or(BAD)?;
        let offset = self.pc().wrapping_sub(blob) as u32;
        let (shape, position) = match (self.is_interrupted(), offset < stubs) {
            (false, true) => (Shape::Whole, offset),
            (false, false) => (Shape::Whole, self.position_before_deoptimization()?),
            (true, true) => self.shape_and_position().ok_or(BAD)?,
            // The method has called one of its own stubs, on the way to the callee.
            (true, false) => return self.leave_frameless(),
        };
        let id: u32 = (self.walk.field(blob, layout.nmethod_compile_id)).ok_or(BAD)?;
        self.require_compiled_before(id)?;
        self.walk.push_runtime(RuntimeFrame {
            sort: sort::COMPILED,
            position,
            object: blob,
            identity: id.into(),
        })?;

        let frame_bytes = self.frame_bytes()?;
        // The linkers of method handles only jump.
        if shape == Shape::Absent || frame_bytes <= 0 {
            let (pc, sp) = self.caller_on_entry()?;
            return self.return_from_java(pc, sp, self.fp());
        }
        let sp = match shape {
            Shape::Record => self.sp().wrapping_add(16),
            _ => self.sp().wrapping_add_signed(frame_bytes),
        };
        if self.place.chunk_end != 0 && self.ends_chunk(sp.wrapping_add(16)) {
            return Ok(());
        }
        let (pc, fp) = match (shape, P::LINK) {
            (Shape::Unlinked, Some(_)) => (self.caller_on_entry()?.0, self.fp()),
            (Shape::Unlinked, None) => (self.read(sp.wrapping_sub(8))?, self.fp()),
            _ => self.read_record(sp.wrapping_sub(16))?,
        };
        // Barriers and type checks push a few registers.
        self.return_from_java(pc, sp, fp)
            .or_else(|_| self.start_seeking_call(sp, true))
    }

    /// Negative for a stub whose frame has no fixed size.
    #[inline(always)]
    pub(super) fn frame_bytes(&mut self) -> Result<i64, Ending> {
        let words: Option<i32> = (self.walk).field(self.place.blob, self.layout.blob_frame_size);
        Ok(8 * i64::from(words.ok_or(BAD)?))
    }

    /// Such a frame returns to a handler among the method's stubs, and holds its true address.
    #[inline(always)]
    fn position_before_deoptimization(&mut self) -> Result<u32, Ending> {
        let blob = self.place.blob;
        let slot: i32 = (self.walk.field(blob, self.layout.nmethod_original_pc)).ok_or(BAD)?;
        let pc = self.read_return_address(self.sp().wrapping_add_signed(slot.into()))?;
        Ok(match pc.wrapping_sub(blob) {
            offset @ ..MAX_METHOD_BYTES => offset as u32,
            _ => NOWHERE,
        })
    }

    #[inline(always)]
    fn shape_and_position(&mut self) -> Option<(Shape, u32)> {
        let (layout, blob, pc) = (self.layout, self.place.blob, self.pc());
        let code = layout.code_of(blob, self.walk)?;
        let mut entry: u64 = self.walk.field(blob, layout.nmethod_verified_entry)?;
        if layout.has_offsets != 0 {
            entry = code.wrapping_add(entry & 0xffff);
        }
        if pc <= entry {
            return Some((Shape::Absent, AT_START));
        }
        let complete: i16 = self.walk.field(blob, layout.blob_frame_complete)?;
        let is_in_prologue = pc < code.wrapping_add_signed(complete.into());
        let around = Around::read(pc, self.walk)?;
        if is_in_prologue {
            return Some((P::shape_in_prologue(around), AT_START));
        }
        Some(match P::shape_in_body(around) {
            // Debug information describes the instruction before its address.
            Shape::Whole => (Shape::Whole, (pc.wrapping_sub(blob) as u32).wrapping_add(1)),
            shape => (shape, NOWHERE),
        })
    }
}
