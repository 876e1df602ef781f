//! V8 keeps its frames on the machine's stack, and chains them by the frame pointer.
//!
//! See `src/execution/frame-constants.h`. Below the frame pointer, the frame of a function has its
//! context, the function, a count of arguments and, unless it is optimized, its bytecode and the
//! offset in that. Any other frame has a marker in the context's place, which gives its type.
//!
//! The *builtins*, which include the interpreter, are one blob of code in the file. A heap may map
//! a copy of it beside its compiled code, to reach it with short calls.

mod identity;
mod leaf;

use bytemuck::{Pod, Zeroable};

pub use identity::{Shared, WITNESS_BITS, identify, witness_of_bytecode, witness_of_code};

use self::leaf::Edge;
use super::{Cursor, Heap, Regions, Runtime, RuntimeTrace};
use crate::abi::RuntimeFrame;
use crate::unwind::{Arch, Ending, Memory, Registers, Trace};

pub struct V8;

/// Offsets are in bytes from a tagged pointer, which is one more than the address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Layout {
    pub builtins: u64,
    pub builtins_bytes: u64,
    pub builtins_first_word: u64,
    pub function_shared: u16,
    /// Where [`Shared`] starts in a `SharedFunctionInfo`.
    pub shared_scope: u16,
    pub scope_locals: u16,
    pub regexp_marker: u16,
    pub wasm_marker: u16,
    pub padding: [u16; 3],
}

/// The values of [`RuntimeFrame::sort`].
pub mod sort {
    /// The position is an offset in the builtins.
    pub const BUILTIN: u16 = 0;
    pub const REGEXP: u16 = 1;
    pub const WASM: u16 = 2;
    /// The object is a `SharedFunctionInfo`. The position counts from the tagged pointer to its
    /// bytecode, or is zero.
    pub const INTERPRETED: u16 = 3;
    /// The same object. The position is the low half of the instruction's address, and the rest of
    /// that is above [`OBJECT_BITS`](super::OBJECT_BITS).
    pub const COMPILED: u16 = 4;

    /// A flag: the frame was not whole, so the function may be any.
    pub const GUESSED: u16 = 1 << 8;
    /// A flag: the function was read after the sample, when another may have taken its place.
    pub const LATE: u16 = 1 << 9;
}

pub const OBJECT_BITS: u32 = 48;

/// Distances below the frame pointer.
const MARKER: u64 = 8;
const FUNCTION: u64 = 16;
const BYTECODE: u64 = 32;
const BYTECODE_OFFSET: u64 = 40;

/// A marker is twice the frame's type. Those of the two frames by which C++ calls in come first.
const ENTRY_MARKERS: [u64; 2] = [2, 4];
const MAX_MARKER: u64 = 128;
/// What ARM64 saves of its caller's registers, above the return address.
const ENTRY_SAVED_BYTES: u64 = 18 * 8;
const REGEXP_SAVED_BYTES: u64 = 10 * 8;

/// Each builtin starts at a multiple of this, so less would only make more distinct frames.
const BUILTIN_ALIGNMENT: u32 = 32;
const MAX_PAGE_BYTES: u64 = 64 << 10;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Place {
    /// Where the walk has met a copy of the builtins.
    copy: u64,
    /// The rest is of the current frame, and is here so that the verifier's paths join.
    address: u64,
    fp: u64,
    marker: u64,
    shared: u64,
    identity: u64,
    flags: u64,
    /// The return address of a leaf that may have no frame, or zero.
    caller: u64,
}

impl Place {
    /// Beyond the builtins' size for an address outside them.
    #[inline(always)]
    fn offset_in_builtins(&self, layout: &Layout, address: u64) -> u64 {
        (address.wrapping_sub(layout.builtins)).min(address.wrapping_sub(self.copy))
    }

    #[inline(always)]
    fn is_in_builtins(&self, layout: &Layout, address: u64) -> bool {
        self.offset_in_builtins(layout, address) < layout.builtins_bytes
    }

    #[inline(always)]
    fn below(&self, distance: u64, stack: &mut impl Memory) -> u64 {
        stack.read(self.fp.wrapping_sub(distance)).unwrap_or(0)
    }
}

impl Runtime for V8 {
    type Layout = Layout;

    const OWNS_GENERATED_CODE: bool = true;

    #[inline(always)]
    fn owns(layout: &Layout, address: u64) -> bool {
        address.wrapping_sub(layout.builtins) < layout.builtins_bytes
    }

    #[inline(always)]
    fn owns_copy(
        layout: &Layout,
        cursor: &mut Cursor,
        address: u64,
        walk: &mut (impl Regions + Heap),
    ) -> bool {
        let place: &mut Place = bytemuck::cast_mut(cursor);
        if place.copy != 0 && address.wrapping_sub(place.copy) < layout.builtins_bytes {
            return true;
        }
        let region = walk.region(address);
        // A page that is not in memory proves nothing, and the size alone is seldom met by chance.
        let is_copy = region.bytes.wrapping_sub(layout.builtins_bytes) < MAX_PAGE_BYTES
            && walk
                .load(region.start)
                .unwrap_or(layout.builtins_first_word)
                == layout.builtins_first_word;
        if is_copy {
            place.copy = region.start;
        }
        is_copy
    }

    #[inline(always)]
    fn step<A: Arch>(
        layout: &Layout,
        cursor: &mut Cursor,
        registers: &mut Registers,
        walk: &mut (impl Memory + Trace + Heap + RuntimeTrace + Regions),
    ) -> Result<(), Ending> {
        let place: &mut Place = bytemuck::cast_mut(cursor);
        place.address = registers.frame::<A>().address();
        place.fp = registers.get(A::FP).ok_or(Ending::UnknownRegister)?;
        // The deoptimizer takes a frame off the stack before it works out the new ones.
        if place.fp < registers.values[usize::from(A::SP)] || !place.fp.is_multiple_of(8) {
            return Err(Ending::BadRuntimeFrame);
        }
        place.marker = place.below(MARKER, walk);
        place.shared = place.below(FUNCTION, walk);
        (place.flags, place.caller) = (0, 0);
        if registers.interrupted != 0 {
            look_at_leaf::<A>(layout, place, registers, walk);
        }
        place.identity = 0;
        if place.marker & 1 != 0 {
            place.shared = (walk.field(place.shared, layout.function_shared)).unwrap_or(0);
            place.identity = identify(layout, place.shared, walk);
        }
        record::<A>(layout, place, registers, walk)?;
        leave::<A>(layout, place, registers, walk)
    }
}

/// An interrupted frame may be half built, or its code may do without one.
#[inline(always)]
fn look_at_leaf<A: Arch>(
    layout: &Layout,
    place: &mut Place,
    registers: &Registers,
    walk: &mut (impl Memory + Heap + Regions),
) {
    let sp = registers.values[usize::from(A::SP)];
    let is_builtin = place.is_in_builtins(layout, place.address);
    let mut function = leaf::called_function::<A>(registers);
    if place.fp - sp >= FUNCTION {
        if !is_builtin {
            match leaf::edge::<A>(place.address, walk) {
                Edge::None => return,
                Edge::Prologue => {}
                Edge::Epilogue => function = leaf::left_function::<A>(sp, walk),
            }
        }
        place.caller = leaf::return_address::<A>(registers, place.fp, walk);
        if !place.is_in_builtins(layout, place.caller) && !walk.region(place.caller).is_generated {
            place.caller = 0;
            return;
        }
    } else if is_builtin {
        place.marker = 0;
    }
    if !is_builtin {
        (place.marker, place.shared) = (1, function);
        place.flags = sort::GUESSED.into();
    }
}

#[inline(always)]
fn record<A: Arch>(
    layout: &Layout,
    place: &mut Place,
    registers: &Registers,
    walk: &mut (impl Memory + Trace + Heap + RuntimeTrace),
) -> Result<(), Ending> {
    let plain = |sort, position| RuntimeFrame {
        sort,
        position,
        object: 0,
        identity: 0,
    };
    let offset = place.offset_in_builtins(layout, place.address);
    if offset < layout.builtins_bytes {
        // Such a call from a function's own frame is the interpreter's.
        if place.identity == 0 || registers.interrupted != 0 {
            walk.push_runtime(plain(
                sort::BUILTIN,
                offset as u32 & !(BUILTIN_ALIGNMENT - 1),
            ))?;
        }
        // A builtin on a function's frame has none of its own. On any other it may have, and what
        // looks like its return address may be left from an earlier call.
        if place.caller != 0 {
            place.address = place.caller - 1;
            place.caller = 0;
        }
    } else if place.marker & 1 == 0 && place.marker.wrapping_sub(1) >= MAX_MARKER {
        return walk.push(registers.frame::<A>());
    }
    let frame = if place.identity != 0 {
        describe::<A, _>(layout, place, registers, walk)
    } else if place.marker == layout.regexp_marker.into() {
        plain(sort::REGEXP, 0)
    } else if place.marker == layout.wasm_marker.into() {
        plain(sort::WASM, 0)
    } else {
        return Ok(());
    };
    walk.push_runtime(frame)
}

#[inline(always)]
fn describe<A: Arch, W: Memory + Heap>(
    layout: &Layout,
    place: &Place,
    registers: &Registers,
    walk: &mut W,
) -> RuntimeFrame {
    let flags = place.flags as u16 | if W::IS_LATE { sort::LATE } else { 0 };
    let object = place.shared % (1 << OBJECT_BITS);
    if !place.is_in_builtins(layout, place.address) {
        return RuntimeFrame {
            sort: sort::COMPILED | flags,
            position: place.address as u32,
            object: object | place.address >> 32 << OBJECT_BITS,
            identity: place.identity | witness_of_code(place.address, walk),
        };
    }
    let bytecode = place.below(BYTECODE, walk);
    let saved = place.below(BYTECODE_OFFSET, walk);
    let saved = if saved as u32 == 0 { saved >> 32 } else { 0 };
    RuntimeFrame {
        sort: sort::INTERPRETED | flags,
        position: leaf::bytecode_offset::<A>(registers, bytecode, saved as u32),
        object,
        identity: place.identity | witness_of_bytecode(bytecode),
    }
}

#[inline(always)]
fn leave<A: Arch>(
    layout: &Layout,
    place: &Place,
    registers: &mut Registers,
    stack: &mut impl Memory,
) -> Result<(), Ending> {
    if place.caller != 0 {
        let sp = registers.values[usize::from(A::SP)];
        registers.return_to::<A>(place.caller, sp, Some(place.fp));
        return Ok(());
    }
    let saved_bytes = match place.marker {
        _ if A::LINK.is_none() => 0,
        marker if marker == ENTRY_MARKERS[0] || marker == ENTRY_MARKERS[1] => ENTRY_SAVED_BYTES,
        marker if marker == layout.regexp_marker.into() => REGEXP_SAVED_BYTES,
        _ => 0,
    };
    let fp = stack.read(place.fp).ok_or(Ending::UnreadableStack)?;
    let signed = stack.read(place.fp.wrapping_add(8));
    let pc = signed.ok_or(Ending::UnreadableStack)? & stack.address_mask();
    registers.return_to::<A>(pc, place.fp.wrapping_add(16 + saved_bytes), Some(fp));
    Ok(())
}
