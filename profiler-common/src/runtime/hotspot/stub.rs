//! The frames of generated code that is no Java method.

use super::{BAD, Processor, Span, Step, Walk, sort, stage};
use crate::abi::RuntimeFrame;
use crate::unwind::Ending;

/// How the names of blobs start: those that hold many routines, and the adapters between the
/// interpreter's convention for arguments and the compilers'.
const ROUTINES: u32 = u32::from_le_bytes(*b"Stub");
const ADAPTERS: u32 = u32::from_le_bytes(*b"I2C/");
/// "StubRoutines (continuation stubs)" copy a virtual thread's frames back to the stack.
const GROUP_AT: u16 = 14;
const THAWING: u32 = u32::from_le_bytes(*b"cont");
/// The call stub lies within this distance of its return address.
const CALL_STUB_REACH: u64 = 256;
/// An adapter seldom moves the stack pointer by more.
const MAX_ARGUMENT_BYTES: u64 = 96;
const MAX_PUSHED_BYTES: u64 = 512;

impl<P: Processor, W: Walk> Step<'_, P, W> {
    #[inline(always)]
    pub(super) fn leave_stub(&mut self) -> Result<(), Ending> {
        let (layout, blob, pc) = (self.layout, self.place.blob, self.pc());
        let name: u64 = self.walk.field(blob, layout.blob_name).ok_or(BAD)?;
        let kind: u32 = self.walk.load(name).ok_or(BAD)?;
        // Of the routines, Java code returns only to the call stub and to the one that thaws.
        if self.place.has_called_java != 0 && kind == ROUTINES && pc != layout.call_stub_return {
            self.start_seeking_carrier();
            return Ok(());
        }
        self.walk.push_runtime(RuntimeFrame {
            sort: sort::STUB,
            position: match kind {
                ROUTINES => pc.wrapping_sub(blob) as u32,
                _ => 0,
            },
            object: blob,
            identity: name,
        })?;
        if self.place.has_called_java != 0 {
            return self.return_through(self.fp());
        }

        let frame_bytes = self.frame_bytes()?;
        let record = (self.sp().wrapping_add_signed(frame_bytes)).wrapping_sub(16);
        if frame_bytes > 0 && (!self.is_interrupted() || record == self.fp()) {
            return self.return_through(record);
        }
        match kind {
            ROUTINES if self.walk.field(name, GROUP_AT) == Some(THAWING) => {
                self.start_seeking_carrier();
                Ok(())
            }
            ADAPTERS if self.is_interrupted() => self.leave_adapter(),
            _ if kind != ROUTINES && frame_bytes == 0 && self.is_interrupted() => {
                self.leave_frameless()
            }
            _ => self.leave_routine(),
        }
    }

    #[inline(always)]
    pub(super) fn leave_frameless(&mut self) -> Result<(), Ending> {
        let (pc, sp) = self.caller_on_entry()?;
        self.return_to(pc, sp, self.fp());
        Ok(())
    }

    #[inline(always)]
    fn leave_adapter(&mut self) -> Result<(), Ending> {
        let (mut pc, mut sp) = self.caller_on_entry()?;
        if !self.layout.code.has(pc) {
            pc = self.held_return_address()?;
        }
        let saved = self.register(P::sender_sp(self.layout) % 32);
        if saved.wrapping_sub(self.sp()) < MAX_ARGUMENT_BYTES {
            sp = saved;
        }
        self.return_from_java(pc, sp, self.fp())
    }

    /// Most routines keep a frame pointer. It is theirs if its record returns from a call to them.
    #[inline(always)]
    fn leave_routine(&mut self) -> Result<(), Ending> {
        let (layout, sp, fp) = (self.layout, self.sp(), self.fp());
        self.start_seeking_call(sp, false)?;
        let mut recorded = 0;
        if fp >= sp {
            recorded = self.read_return_address(fp.wrapping_add(8)).unwrap_or(0);
        }
        let is_in_call_stub = self.pc().abs_diff(layout.call_stub_return) < CALL_STUB_REACH;
        if is_in_call_stub && recorded != 0 && !layout.code.has(recorded) {
            return self.return_through(fp);
        }
        // A routine that has made no call of its own still has its return address at hand.
        if P::LINK.is_some() && self.is_interrupted() {
            let (link, _) = self.caller_on_entry()?;
            if link == recorded || self.blob().has(link) && layout.code.has(recorded) {
                return self.return_through(fp);
            }
            if layout.code.has(link) && !self.blob().has(link) {
                return match self.read_return_address(sp.wrapping_add(8))? == link {
                    true => self.return_through(sp),
                    false => self.leave_frameless(),
                };
            }
        } else if self.returns_from_blob(recorded) {
            return self.return_through(fp);
        }
        Ok(())
    }

    /// Looks on the stack, from `start` up, for the return address of a call into this blob.
    #[inline(always)]
    pub(super) fn start_seeking_call(&mut self, start: u64, is_java: bool) -> Result<(), Ending> {
        let place = &mut *self.place;
        place.blob_bytes = (self.walk.field(place.blob, self.layout.blob_size)).ok_or(BAD)?;
        place.slots = Span {
            start,
            bytes: MAX_PUSHED_BYTES,
        };
        (place.stage, place.has_called_java) = (stage::SEEKING_CALL, is_java.into());
        Ok(())
    }

    #[inline(always)]
    pub(super) fn seek_call(&mut self) -> Result<(), Ending> {
        let slot = self.next_slot(8)?;
        let pc = self.read_return_address(slot)?;
        if !self.returns_from_blob(pc) {
            return Ok(());
        }
        // A method saves its caller's frame pointer, where a stub leaves it alone.
        let fp = match self.place.has_called_java {
            0 => self.fp(),
            _ => self.read(slot.wrapping_sub(8))?,
        };
        self.return_to(pc, slot.wrapping_add(8), fp);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn next_slot(&mut self, stride: u64) -> Result<u64, Ending> {
        let slots = &mut self.place.slots;
        slots.bytes = slots.bytes.checked_sub(stride).ok_or(BAD)?;
        let next = slots.start.wrapping_add(stride);
        Ok(core::mem::replace(&mut slots.start, next))
    }

    #[inline(always)]
    fn returns_from_blob(&mut self, pc: u64) -> bool {
        let blob = self.blob();
        self.layout.code.has(pc) && P::follows_call(pc, blob, self.walk).unwrap_or(false)
    }

    #[inline(always)]
    fn blob(&self) -> Span {
        Span {
            start: self.place.blob,
            bytes: self.place.blob_bytes.into(),
        }
    }
}
