//! One JVM's layout, from its tables.
//!
//! | release | what changed |
//! |---|---|
//! | 15 | The index of a class's source file moved to its constant pool. |
//! | 20 | Compressed numbers hold no zero byte. |
//! | 23 | `CompiledMethod` is gone, a blob's addresses are offsets, and debug information is outside it. |
//! | 25 | So is the list of a compiled method's `Method`s. |

use memchr::memmem;
use profiler_common::runtime::Heap;
use profiler_common::runtime::hotspot::{CodeHeap, Continuations, Layout, Span};

use super::tables::{Lack, Library, Tables};
use crate::runtime::Target;

/// Variables that the tables lack, by their names in the symbol table.
pub const ROUTINES: &str = "_ZN12StubCodeDesc5_listE";
const COMPILATIONS: &str = "_ZN13CompileBroker15_compilation_idE";
const COMPRESSES: &str = "UseCompressedOops";
const COLOURS: &str = "UseZGC";
const TAIL: &str = "_ZN28jdk_internal_vm_Continuation12_tail_offsetE";
const PARENT: &str = "_ZN26jdk_internal_vm_StackChunk14_parent_offsetE";
const SP: &str = "_ZN26jdk_internal_vm_StackChunk10_sp_offsetE";
const BOTTOM: &str = "_ZN26jdk_internal_vm_StackChunk14_bottom_offsetE";
const STACK: &str = "_ZN23InstanceStackChunkKlass16_offset_of_stackE";
pub const SYMBOLS: [&str; 9] = [
    ROUTINES,
    COMPILATIONS,
    COMPRESSES,
    COLOURS,
    TAIL,
    PARENT,
    SP,
    BOTTOM,
    STACK,
];

const MAX_COUNTERS: u32 = 4096;
const MAX_CODELETS: usize = 1024;

pub fn read(
    release: u16,
    (library, tables): (Library, &Tables),
    target: &mut Target,
) -> Result<Layout, Lack> {
    let small = |names| tables.small(names);
    let body_code_size = small("ConstMethod::_code_size")?;
    if small("ConstMethod::_name_index")?.wrapping_sub(body_code_size) != 2 {
        return Err(Lack::Entry("ConstMethod::_name_index"));
    }
    // Where the count of references shares a field with the hash, it is the lower half.
    let count = small("Symbol::_refcount|Symbol::_hash_and_refcount")?;
    let start: u64 = tables.value(0, "CodeCache::_low_bound", target)?;
    let end: u64 = tables.value(0, "CodeCache::_high_bound", target)?;
    let mut layout = Layout {
        code: span(start, end),
        call_stub_return: tables.value(0, "StubRoutines::_call_stub_return_address", target)?,
        symbol_mask: !(0xffff << (8 * (count % 8))) & 0xffff_ffff_ffff,
        compilations: library.address(COMPILATIONS).unwrap_or(0),
        release,
        has_offsets: tables.has("nmethod::_verified_entry_offset").into(),
        block_bytes: small("HeapBlock")?,
        blob_name: small("CodeBlob::_name")?,
        blob_size: small("CodeBlob::_size")?,
        blob_header_size: small("CodeBlob::_header_size")?,
        blob_frame_size: small("CodeBlob::_frame_size")?,
        blob_frame_complete: small("CodeBlob::_frame_complete_offset")?,
        blob_code: small("CodeBlob::_code_begin|CodeBlob::_code_offset")?,
        nmethod_bytes: small("nmethod")?,
        nmethod_compile_id: small("nmethod::_compile_id")?,
        nmethod_verified_entry: small(
            "nmethod::_verified_entry_point|nmethod::_verified_entry_offset",
        )?,
        nmethod_stubs: small("nmethod::_stub_offset")?,
        nmethod_original_pc: small("nmethod::_orig_pc_offset")?,
        method_body: small("Method::_constMethod")?,
        body_bytes: small("ConstMethod")?,
        body_pool: small("ConstMethod::_constants")?,
        body_code_size,
        pool_bytes: small("ConstantPool")?,
        pool_class: small("ConstantPool::_pool_holder")?,
        class_name: small("Klass::_name")?,
        symbol_length: small("Symbol::_length")?,
        symbol_text: small("Symbol::_body")?,
        ..Layout::default()
    };
    read_interpreter(&mut layout, tables, target)?;
    read_heaps(&mut layout, tables, target)?;
    layout.unloaded_classes = counter("java.cls.unloadedClasses", tables, target).unwrap_or(0);
    layout.continuations = continuations(library, tables, target).unwrap_or_default();
    // The offsets of Java's fields are the last thing to be set.
    if layout.continuations.reference_mask != 0 && layout.continuations.continuation_tail == 0 {
        return Err(Lack::Readiness);
    }
    Ok(layout)
}

fn span(start: u64, end: u64) -> Span {
    let bytes = end.saturating_sub(start);
    Span { start, bytes }
}

fn read_heaps(layout: &mut Layout, tables: &Tables, target: &mut Target) -> Result<(), Lack> {
    let list = tables.value(0, "CodeCache::_heaps", target)?;
    let length = "GrowableArrayBase::_len|GenericGrowableArray::_len";
    let count: u32 = tables.value(list, length, target)?;
    let items: u64 = tables.value(list, "GrowableArray<int>::_data", target)?;
    let heaps = layout.heaps.get_mut(..count as usize);
    for (n, heap) in (0..).zip(heaps.ok_or(Lack::Entry("CodeCache::_heaps"))?) {
        let own: u64 = target.field(items, 8 * n).ok_or(Lack::Readiness)?;
        let mut bound =
            |space, bound| tables.value::<u64>(own.wrapping_add(tables.get(space)?), bound, target);
        *heap = CodeHeap {
            memory: span(
                bound("CodeHeap::_memory", "VirtualSpace::_low_boundary")?,
                bound("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
            ),
            map: bound("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?,
        };
        layout.segment_bits = tables.value(own, "CodeHeap::_log2_segment_size", target)?;
    }
    Ok(())
}

/// The interpreter is a row of codelets, each of which says what it is.
fn read_interpreter(layout: &mut Layout, tables: &Tables, target: &mut Target) -> Result<(), Lack> {
    let queue = tables.value(0, "AbstractInterpreter::_code", target)?;
    let start: u64 = tables.value(queue, "StubQueue::_stub_buffer", target)?;
    let bytes: u32 = tables.value(queue, "StubQueue::_queue_end", target)?;
    layout.interpreter = span(start, start.wrapping_add(bytes.into()));
    let (mut codelet, mut linked) = (start, layout.linked_entries.iter_mut());
    for _ in 0..MAX_CODELETS {
        if !layout.interpreter.has(codelet) {
            break;
        }
        let bytes: u32 = tables.value(codelet, "InterpreterCodelet::_size", target)?;
        let end = codelet.wrapping_add(bytes.into());
        let description = tables.value(codelet, "InterpreterCodelet::_description", target)?;
        let description = target.c_string(description, 256).unwrap_or_default();
        if description == "deoptimization entry points" {
            return Ok(());
        }
        if description.starts_with("method entry point") {
            if layout.entries.start == 0 {
                layout.entries.start = codelet;
            }
            layout.entries = span(layout.entries.start, end);
            let code = target.bytes(codelet, bytes.into()).ok_or(Lack::Readiness)?;
            if let Some(offset) = after_link(&code)
                && let Some(free) = linked.next()
            {
                *free = span(codelet.wrapping_add(offset as u64), end);
            }
        }
        codelet = end;
    }
    Err(Lack::Readiness)
}

/// Where an entry point has just set the frame pointer.
fn after_link(code: &[u8]) -> Option<usize> {
    if cfg!(target_arch = "x86_64") {
        // push rax; push rbp; mov rbp, rsp
        const LINK: &[u8] = &[0x50, 0x55, 0x48, 0x8b, 0xec];
        return Some(memmem::find(code, LINK)? + LINK.len());
    }
    // add x29, sp, n
    let is_link = |word: u32| word & 0xffc0_03ff == 0x9100_03fd && word != 0x9100_03fd;
    let mut words = code.as_chunks().0.iter();
    Some(4 * words.position(|&word| is_link(u32::from_le_bytes(word)))? + 4)
}

/// The address of one of the counters that `jstat` shows: `share/runtime/perfMemory.hpp`.
fn counter(name: &str, tables: &Tables, target: &mut Target) -> Option<u64> {
    let start = tables.value(0, "PerfMemory::_prologue", target).ok()?;
    let moved = |from: u64, field, target: &mut Target| {
        Some(from.wrapping_add(tables.value::<u32>(from, field, target).ok()?.into()))
    };
    let count = tables.value(start, "PerfDataPrologue::num_entries", target);
    let mut entry = moved(start, "PerfDataPrologue::entry_offset", target)?;
    for _ in 0..MAX_COUNTERS.min(count.ok()?) {
        let own = moved(entry, "PerfDataEntry::name_offset", target)?;
        if target.c_string(own, 256)? == name {
            return moved(entry, "PerfDataEntry::data_offset", target);
        }
        entry = moved(entry, "PerfDataEntry::entry_length", target)?;
    }
    None
}

fn continuations(library: Library, tables: &Tables, target: &mut Target) -> Option<Continuations> {
    let mut variable = |name| target.load::<u16>(library.address(name)?);
    // ZGC's references may lead to where an object used to be.
    if variable(COLOURS)? as u8 != 0 {
        return None;
    }
    let is_compressed = variable(COMPRESSES)? as u8 != 0;
    let mut found = Continuations {
        reference_mask: u64::MAX,
        continuation_tail: variable(TAIL)?,
        chunk_parent: variable(PARENT)?,
        chunk_sp: variable(SP)?,
        chunk_bottom: variable(BOTTOM)?,
        chunk_stack: variable(STACK)?,
        ..Continuations::default()
    };
    if found.chunk_sp == 0 || found.chunk_bottom == 0 || found.chunk_stack == 0 {
        found.continuation_tail = 0;
    }
    if is_compressed {
        let base = "CompressedOops::_base|CompressedOops::_narrow_oop._base";
        let shift = "CompressedOops::_shift|CompressedOops::_narrow_oop._shift";
        found.reference_mask = u32::MAX.into();
        found.reference_base = tables.value(0, base, target).ok()?;
        found.reference_shift = tables.value(0, shift, target).ok()?;
    }
    Some(found)
}
