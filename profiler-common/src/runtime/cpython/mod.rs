//! CPython keeps a chain of frames for each thread, apart from the machine's stack.
//!
//! Each native call of the interpreter's loop runs a part of that chain, and leaves a structure on
//! the machine's stack that says where. See `Include/internal/pycore_frame.h` and `Python/ceval.c`.
//!
//! | release | the innermost frame | where a native call's frames end |
//! |---|---|---|
//! | 3.10 | in the thread's state | After every frame. Its `CFrame` is on the stack. |
//! | 3.11 | in the innermost `_PyCFrame` | At a frame with `is_entry`. Its `_PyCFrame` is on the stack. |
//! | 3.12 | the same | At a stand-in frame, which is itself on the stack. |
//! | 3.13 on | in the thread's state | The same. |

mod threads;

use bytemuck::{Pod, Zeroable};

use super::{Cursor, Heap, Runtime, RuntimeTrace, Thread, mix};
use crate::abi::{MAX_USER_FRAMES, RuntimeFrame};
use crate::unwind::Ending;

pub struct CPython;

/// Offsets are in bytes, and named `structure_field`. Zero stands for a field that a release lacks,
/// where the comment allows it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Layout {
    /// The address of the pointer to the newest interpreter.
    pub interpreters: u64,
    pub minor: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_id: u16,
    /// In the thread's state, but for 3.11 and 3.12 in its `_PyCFrame`.
    pub current_frame: u16,
    /// Zero from 3.13.
    pub thread_cframe: u16,
    pub cframe_previous: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    pub frame_instruction: u16,
    /// `is_entry` in 3.11, and `owner` after it.
    pub frame_mark: u16,
    /// Which copy of the instructions the frame runs. Zero unless threads have their own.
    pub frame_copy: u16,
    pub code_copies: u16,
    pub code_instructions: u16,
    /// Zero before 3.12.
    pub code_version: u16,
    pub code_first_line: u16,
    pub code_name: u16,
    pub code_file: u16,
    /// The size of the header of an ASCII string.
    pub string_text: u16,
    pub padding: u16,
}

/// The fields that only releases up to 3.11 need, in which they never differ.
const FRAME_GLOBALS: u16 = 48;
const STRING_LENGTH: u16 = 16;
const STRING_HASH: u16 = 24;
/// From this value of `owner` on, a frame is a stand-in with no code of its own.
const FIRST_STAND_IN: u8 = 3;

/// In 3.10, an identity is a short hash above the address of the frame's globals, through which
/// alone a qualified name can be found.
pub const GLOBALS_BITS: u32 = 44;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Place {
    stage: u64,
    interpreter: u64,
    state: u64,
    frame: u64,
    cframe: u64,
    depth: u64,
    unused: [u64; 2],
}

impl Runtime for CPython {
    type Layout = Layout;

    const HAS_FRAMES_APART: bool = true;

    #[inline(always)]
    fn step_apart(
        layout: &Layout,
        cursor: &mut Cursor,
        thread: &mut Thread,
        walk: &mut (impl Heap + RuntimeTrace),
    ) -> Result<(), Ending> {
        let place: &mut Place = bytemuck::cast_mut(cursor);
        match place.stage {
            threads::FOUND => step_frame(layout, place, walk),
            _ => threads::search(layout, place, thread, walk),
        }
    }
}

#[inline(always)]
fn step_frame(
    layout: &Layout,
    place: &mut Place,
    walk: &mut (impl Heap + RuntimeTrace),
) -> Result<(), Ending> {
    const BAD: Ending = Ending::BadRuntimeFrame;
    let frame = place.frame;
    if frame == 0 {
        return Err(Ending::Root);
    }
    place.frame = walk.field(frame, layout.frame_previous).ok_or(BAD)?;
    let mark: u8 = match layout.minor {
        10 => 1,
        _ => walk.field(frame, layout.frame_mark).ok_or(BAD)?,
    };
    // Past the limit, the walk goes on only to learn where the frames so far belong.
    let is_full = place.depth > MAX_USER_FRAMES as u64;
    let mut address = frame;
    if layout.minor < 12 || mark < FIRST_STAND_IN {
        place.depth += 1;
        if place.depth <= MAX_USER_FRAMES as u64 {
            let frame = describe(layout, frame, walk).ok_or(BAD)?;
            walk.push_runtime(frame)?;
        }
        if layout.minor >= 12 || mark == 0 {
            return Ok(());
        }
        address = place.cframe;
        let outer = walk.field(address, layout.cframe_previous).ok_or(BAD)?;
        // The outermost is in the thread's state, and belongs to no call.
        if outer == 0 {
            return Ok(());
        }
        place.cframe = outer;
    }
    walk.push_stack_address(address)?;
    if is_full {
        Err(Ending::TooDeep)
    } else {
        Ok(())
    }
}

#[inline(always)]
fn describe(layout: &Layout, frame: u64, heap: &mut impl Heap) -> Option<RuntimeFrame> {
    // From 3.14, the low bits tell how the reference is held.
    let code = heap.field::<u64>(frame, layout.frame_code)? & !7;
    let mut identity = identify(layout, code, heap)?;
    let instruction: u64 = heap.field(frame, layout.frame_instruction)?;
    let position = if layout.minor == 10 {
        identity |= heap.field::<u64>(frame, FRAME_GLOBALS)? >> 4;
        instruction << 1
    } else if layout.frame_copy != 0 {
        let copy: u32 = heap.field(frame, layout.frame_copy)?;
        let copies: u64 = heap.field(code, layout.code_copies)?;
        instruction.wrapping_sub(heap.load(copies.wrapping_add(8 + 8 * u64::from(copy)))?)
    } else {
        instruction.wrapping_sub(code.wrapping_add(layout.code_instructions.into()))
    };
    Some(RuntimeFrame {
        sort: 0,
        position: position as u32,
        object: code,
        identity,
    })
}

/// What tells a code object from the next one at its address.
///
/// From 3.12 each has a serial number. Before that, the addresses of its strings will not do, since
/// the allocator hands out the same ones again: their contents are needed.
#[inline(always)]
pub fn identify(layout: &Layout, code: u64, heap: &mut impl Heap) -> Option<u64> {
    let name: u64 = heap.field(code, layout.code_name)?;
    if layout.code_version != 0 {
        let version: u32 = heap.field(code, layout.code_version)?;
        // Each interpreter counts for itself.
        return Some(u64::from(version) << 32 | u64::from(name as u32));
    }
    let mut sum = mix(
        name,
        heap.field::<u32>(code, layout.code_first_line)?.into(),
    );
    sum = mix(sum, heap.field(name, STRING_HASH)?);
    // A file's name may never have been hashed. Generated ones differ at their ends.
    let file: u64 = heap.field(code, layout.code_file)?;
    let length: u64 = heap.field(file, STRING_LENGTH)?;
    let end = file
        .wrapping_add(layout.string_text.into())
        .wrapping_add(length);
    let [first, second]: [u64; 2] = heap.load(end.wrapping_sub(16))?;
    sum = mix(
        mix(mix(sum, length), second),
        if length < 16 { 0 } else { first },
    );
    Some(match layout.minor {
        10 => sum >> GLOBALS_BITS << GLOBALS_BITS,
        _ => sum,
    })
}
