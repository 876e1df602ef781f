//! The interpreter's frames.

use super::{AT_START, BAD, Layout, NOWHERE, Processor, Span, Step, Walk, frozen, sort};
use crate::abi::RuntimeFrame;
use crate::runtime::{Heap, mix};
use crate::unwind::Ending;

/// Distances below the frame pointer.
const SENDER_SP_SLOT: u64 = 8;
const METHOD_SLOT: u64 = 24;
/// For so much code after a frame is linked, its `Method` is still in a register.
const FILLING_BYTES: u64 = 64;
/// A method has 65,535 slots for expressions at most.
const MAX_FRAME_BYTES: u64 = 1 << 20;

impl<P: Processor, W: Walk> Step<'_, P, W> {
    #[inline(always)]
    pub(super) fn leave_interpreted(&mut self) -> Result<(), Ending> {
        let (layout, pc) = (self.layout, self.pc());
        if !self.is_interrupted() || pc < layout.entries.start {
            return self.leave_whole_interpreted();
        }
        if !layout.entries.has(pc) {
            return match P::interpreter_exit(layout, self.registers, self.walk) {
                Some((pc, sp)) => {
                    self.return_from_java(pc & self.walk.address_mask(), sp, self.fp())
                }
                None => self.leave_whole_interpreted(),
            };
        }
        let linked = layout.linked_entries.iter().find(|span| span.has(pc));
        let mut sp = self.register(P::sender_sp(layout) % 32);
        let (pc, fp) = match linked.map(|span| pc.wrapping_sub(span.start)) {
            Some(FILLING_BYTES..) => return self.leave_whole_interpreted(),
            Some(bytes) => {
                if P::has_saved_sender_sp(bytes) {
                    sp = self.read(self.fp().wrapping_sub(SENDER_SP_SLOT))?;
                }
                self.read_record(self.fp())?
            }
            None => (self.held_return_address()?, self.fp()),
        };
        let method = self.register(P::METHOD);
        let (identity, _) = identify(layout, method, self.walk).ok_or(BAD)?;
        self.push_interpreted(method, identity, AT_START)?;
        self.return_from_java(pc, sp, fp)
    }

    /// While arguments are moved, the return address may be off the stack.
    #[inline(always)]
    pub(super) fn held_return_address(&mut self) -> Result<u64, Ending> {
        let held = self.register(P::HELD_RETURN) & self.walk.address_mask();
        match self.layout.code.has(held) {
            true => Ok(held),
            false => Ok(self.caller_on_entry()?.0),
        }
    }

    #[inline(always)]
    fn leave_whole_interpreted(&mut self) -> Result<(), Ending> {
        let fp = self.fp();
        if fp.wrapping_sub(self.sp()) > MAX_FRAME_BYTES {
            return Err(BAD);
        }
        let method = self.read(fp.wrapping_sub(METHOD_SLOT))?;
        let (identity, code) = identify(self.layout, method, self.walk).ok_or(BAD)?;
        // The frame's copy is brought up to date only for calls.
        let mut bytecode = self.register(P::BYTECODE);
        if !self.is_interrupted() || !code.has(bytecode) {
            bytecode = self.read(fp.wrapping_sub(P::BYTECODE_SLOT))?;
        }
        let position = match code.has(bytecode) {
            true => bytecode.wrapping_sub(code.start) as u32,
            false => NOWHERE,
        };
        self.push_interpreted(method, identity, position)?;

        let fp = self.fp();
        let mut sp = self.read(fp.wrapping_sub(SENDER_SP_SLOT))?;
        if self.place.chunk_end != 0 {
            sp = frozen::absolute(fp, sp);
            let locals = self.read(fp.wrapping_sub(P::BYTECODE_SLOT - 8))?;
            if self.ends_chunk(frozen::absolute(fp, locals).wrapping_add(8)) {
                return Ok(());
            }
        }
        let (pc, fp) = self.read_record(fp)?;
        self.return_from_java(pc, sp, fp)
    }

    #[inline(always)]
    fn push_interpreted(
        &mut self,
        object: u64,
        identity: u64,
        position: u32,
    ) -> Result<(), Ending> {
        let identity = self.identity_at_sample(identity)?;
        self.walk.push_runtime(RuntimeFrame {
            sort: sort::INTERPRETED,
            position,
            object,
            identity,
        })
    }
}

/// What tells a `Method` from the next one at its address, and where its bytecodes are.
///
/// No serial number is exported, and after a class is unloaded the allocators hand out all the same
/// addresses again. So this sums what the names hold, and the random hash that each was given.
#[inline(always)]
pub fn identify(layout: &Layout, method: u64, heap: &mut impl Heap) -> Option<(u64, Span)> {
    let body: u64 = heap.field(method, layout.method_body)?;
    let pool: u64 = heap.field(body, layout.body_pool)?;
    let numbers: u64 = heap.field(body, layout.body_code_size)?;
    let class: u64 = heap.field(pool, layout.pool_class)?;
    let class_name = heap.field(class, layout.class_name)?;
    let sum = add_symbol(layout, numbers, class_name, heap)?;
    let name = layout.symbol_at(pool, (numbers >> 16) as u16, heap)?;
    let code = Span {
        start: body.wrapping_add(layout.body_bytes.into()),
        bytes: numbers & 0xffff,
    };
    Some((add_symbol(layout, sum, name, heap)?, code))
}

#[inline(always)]
fn add_symbol(layout: &Layout, sum: u64, symbol: u64, heap: &mut impl Heap) -> Option<u64> {
    let head = heap.load::<u64>(symbol)? & layout.symbol_mask;
    let length = head >> (8 * (layout.symbol_length % 8)) & 0xffff;
    // Generated names differ at their ends. What precedes a short one is shifted out.
    let end = symbol.wrapping_add(length);
    let tail: u64 = heap.field(end.wrapping_sub(8), layout.symbol_text)?;
    let tail = tail >> (8 * (8u64.saturating_sub(length) % 8));
    Some(mix(mix(mix(sum, symbol), head), tail))
}
