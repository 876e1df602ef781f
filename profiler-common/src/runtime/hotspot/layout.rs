//! What a step needs to know of one JVM.

use bytemuck::{Pod, Zeroable};

use crate::runtime::Heap;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Span {
    pub start: u64,
    pub bytes: u64,
}

impl Span {
    #[inline(always)]
    pub fn has(self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CodeHeap {
    pub memory: Span,
    /// The address of a byte for each segment of `memory`.
    pub map: u64,
}

/// How to reach a virtual thread's frames in the Java heap. All zero if they cannot be.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Continuations {
    pub reference_base: u64,
    pub reference_mask: u64,
    pub reference_shift: u16,
    pub continuation_tail: u16,
    pub chunk_parent: u16,
    pub chunk_sp: u16,
    pub chunk_bottom: u16,
    pub chunk_stack: u16,
    pub padding: [u16; 2],
}

/// Offsets are in bytes, and named `structure_field`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Layout {
    /// All that is reserved for generated code.
    pub code: Span,
    pub heaps: [CodeHeap; 3],
    pub interpreter: Span,
    /// The interpreter's entry points for methods. Its code for bytecodes follows them.
    pub entries: Span,
    /// The parts of those in which the frame pointer is the new frame's.
    pub linked_entries: [Span; 4],
    /// Where a Java method returns to if the VM called it.
    pub call_stub_return: u64,
    /// The bits of a `Symbol`'s first word that never change.
    pub symbol_mask: u64,
    /// The addresses of two counters. Zero for one that this JVM does not show.
    pub compilations: u64,
    pub unloaded_classes: u64,
    pub continuations: Continuations,
    pub release: u16,
    /// From 23, code is located by offsets from its header, and not by addresses.
    pub has_offsets: u16,
    pub segment_bits: u16,
    pub block_bytes: u16,
    pub blob_name: u16,
    pub blob_size: u16,
    pub blob_header_size: u16,
    pub blob_frame_size: u16,
    pub blob_frame_complete: u16,
    pub blob_code: u16,
    pub nmethod_bytes: u16,
    pub nmethod_compile_id: u16,
    pub nmethod_verified_entry: u16,
    pub nmethod_stubs: u16,
    pub nmethod_original_pc: u16,
    pub method_body: u16,
    /// The size of a `ConstMethod`, which its bytecodes follow.
    pub body_bytes: u16,
    pub body_pool: u16,
    /// The index of the name comes next.
    pub body_code_size: u16,
    pub pool_bytes: u16,
    pub pool_class: u16,
    pub class_name: u16,
    pub symbol_length: u16,
    pub symbol_text: u16,
}

impl Layout {
    /// The start of the segment that holds `address`, and the place of its byte in the map.
    #[inline(always)]
    pub(super) fn segment_of(&self, address: u64) -> Option<(u64, u64)> {
        let heap = self.heaps.iter().find(|heap| heap.memory.has(address))?;
        let bits = self.segment_bits % 64;
        let index = address.wrapping_sub(heap.memory.start) >> bits;
        let start = heap.memory.start.wrapping_add(index << bits);
        Some((start, heap.map.wrapping_add(index)))
    }

    /// The address of a blob's first instruction.
    #[inline(always)]
    pub fn code_of(&self, blob: u64, heap: &mut impl Heap) -> Option<u64> {
        let word: u64 = heap.field(blob, self.blob_code)?;
        Some(match self.has_offsets {
            0 => word,
            _ => blob.wrapping_add((word as u32).into()),
        })
    }

    /// The `Symbol` at an index of a constant pool.
    #[inline(always)]
    pub fn symbol_at(&self, pool: u64, index: u16, heap: &mut impl Heap) -> Option<u64> {
        heap.field(pool.wrapping_add(8 * u64::from(index)), self.pool_bytes)
    }
}
