//! The frames of a running virtual thread that are still in the Java heap.
//!
//! When it resumes, only its innermost frames are copied back to the carrier's stack. The others
//! stay in a list of chunks, laid out as on a stack but for a few relative pointers. See
//! `share/runtime/continuationEntry.hpp` and `stackChunkFrameStream.inline.hpp`.

use super::{Processor, Span, Step, Walk, sort, stage};
use crate::abi::RuntimeFrame;
use crate::unwind::Ending;

/// A `ContinuationEntry` lies below the carrier's innermost frame record.
const ENTRY_BYTES: u64 = 64;
/// Where it has its flags, in some builds a word later. Its `Continuation` is two words before them.
const ENTRY_FLAGS: u64 = 24;
const IS_VIRTUAL_THREAD: u32 = 1;
/// Below the entry lie the last frame's arguments, or the room for the frames being copied back.
const MAX_DISTANCE: u64 = 8192;

#[inline(always)]
pub fn absolute(base: u64, words: u64) -> u64 {
    base.wrapping_add(words << 3)
}

impl<P: Processor, W: Walk> Step<'_, P, W> {
    #[inline(always)]
    pub(super) fn start_seeking_carrier(&mut self) {
        self.place.stage = stage::SEEKING_CARRIER;
        self.place.slots = Span {
            start: self.sp() & !15,
            bytes: MAX_DISTANCE,
        };
    }

    #[inline(always)]
    pub(super) fn seek_carrier(&mut self) -> Result<(), Ending> {
        let entry = self.next_slot(16)?;
        self.place.carrier = entry.wrapping_add(ENTRY_BYTES);
        let pc = self.read_return_address(self.place.carrier.wrapping_add(8))?;
        if !self.layout.code.has(pc) {
            return Ok(());
        }
        let mut flags = entry.wrapping_add(ENTRY_FLAGS);
        if self.read(flags)? as u32 != IS_VIRTUAL_THREAD {
            flags = flags.wrapping_add(8);
            if self.read(flags)? as u32 != IS_VIRTUAL_THREAD {
                return Ok(());
            }
        }
        // While the VM itself is at work, the frames are on their way.
        let tail = self.layout.continuations.continuation_tail;
        if tail == 0 || self.place.has_called_java == 0 {
            return self.skip_frozen();
        }
        self.place.next_chunk = self.read(flags.wrapping_sub(16))?.wrapping_add(tail.into());
        self.place.stage = stage::ENTERING_CHUNK;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn enter_chunk(&mut self) -> Result<(), Ending> {
        let layout = &self.layout.continuations;
        // Chunks change as the thread runs, so only the kernel may read them. The agent's `Memory`
        // is a copy of the stack, and fails here.
        let field = self.place.next_chunk;
        let Some(word) = self.walk.read(field & !7) else {
            return self.skip_frozen();
        };
        let reference = word >> (8 * (field % 8)) & layout.reference_mask;
        if reference == 0 {
            return self.return_to_carrier();
        }
        let chunk = (layout.reference_base).wrapping_add(reference << (layout.reference_shift % 8));
        self.place.next_chunk = chunk.wrapping_add(layout.chunk_parent.into());
        let stack = chunk.wrapping_add(layout.chunk_stack.into());
        let mut place_of = |offset| {
            let words: Option<u32> = self.walk.field(chunk, offset);
            Ok(absolute(stack, words.ok_or(super::BAD)?.into()))
        };
        let (sp, end) = (place_of(layout.chunk_sp)?, place_of(layout.chunk_bottom)?);
        if sp >= end {
            return Ok(());
        }
        self.place.chunk_end = end;
        let (pc, fp) = self.read_record(sp.wrapping_sub(16))?;
        self.return_from_java(pc, sp, fp)
    }

    /// Whether a frozen frame that reaches `address` is the last of its chunk.
    #[inline(always)]
    pub(super) fn ends_chunk(&mut self, address: u64) -> bool {
        let is_last = address >= self.place.chunk_end;
        if is_last {
            self.place.stage = stage::ENTERING_CHUNK;
        }
        is_last
    }

    #[inline(always)]
    fn skip_frozen(&mut self) -> Result<(), Ending> {
        self.walk.push_runtime(RuntimeFrame {
            sort: sort::FROZEN,
            position: 0,
            object: 0,
            identity: 0,
        })?;
        self.return_to_carrier()
    }

    #[inline(always)]
    fn return_to_carrier(&mut self) -> Result<(), Ending> {
        self.place.chunk_end = 0;
        self.return_through(self.place.carrier)
    }
}
