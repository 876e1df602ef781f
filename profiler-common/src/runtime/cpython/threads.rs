//! Finding the running thread's state in the interpreters' lists.
//!
//! Thread-local variables would be quicker, but their place depends on the C library and on how the
//! interpreter was loaded, and the obvious one is empty while the thread is without the GIL.

use super::{FIRST_STAND_IN, Layout, Place};
use crate::runtime::{Heap, Thread};
use crate::unwind::Ending;

const START: u64 = 0;
const SEARCHING: u64 = 1;
pub const FOUND: u64 = 2;

/// A state begins with its previous one, its next, and its interpreter.
type Links = [u64; 3];
const NEXT: u16 = 8;

/// `pthread_self` is the base of the thread's storage, or lies less than this below it.
const MAX_DESCRIPTOR_BYTES: u64 = 4096;

/// Looks at one state, or enters one interpreter.
#[inline(always)]
pub fn search(
    layout: &Layout,
    place: &mut Place,
    thread: &mut Thread,
    heap: &mut impl Heap,
) -> Result<(), Ending> {
    const BAD: Ending = Ending::BadRuntimeFrame;
    let state = match place.stage {
        START if is_listed(layout, thread.hint, heap) == Some(true) => thread.hint,
        START => 0,
        _ => place.state,
    };
    place.stage = SEARCHING;
    if state == 0 {
        place.interpreter = match place.interpreter {
            0 => heap.load(layout.interpreters),
            newer => heap.field(newer, layout.interpreter_next),
        }
        .ok_or(BAD)?;
        if place.interpreter == 0 {
            return Err(Ending::Root);
        }
        let threads = heap.field(place.interpreter, layout.interpreter_threads);
        place.state = threads.ok_or(BAD)?;
    } else if enter(layout, place, state, thread.storage, heap).ok_or(BAD)? {
        (place.stage, thread.hint) = (FOUND, state);
    } else if place.interpreter != 0 {
        place.state = heap.field(state, NEXT).ok_or(BAD)?;
    }
    Ok(())
}

/// False for a state that has been freed, whatever it still holds.
#[inline(always)]
fn is_listed(layout: &Layout, state: u64, heap: &mut impl Heap) -> Option<bool> {
    let [previous, _, interpreter]: Links = heap.load(state)?;
    let listed: u64 = match previous {
        0 => heap.field(interpreter, layout.interpreter_threads)?,
        _ => heap.field(previous, NEXT)?,
    };
    Some(listed == state)
}

/// Goes to the innermost frame of `state`, and returns whether that is the running thread's.
///
/// A thread has a state in each interpreter that it has used, so one without frames is passed over.
#[inline(always)]
fn enter(
    layout: &Layout,
    place: &mut Place,
    state: u64,
    storage: u64,
    heap: &mut impl Heap,
) -> Option<bool> {
    if storage.wrapping_sub(heap.field(state, layout.thread_id)?) >= MAX_DESCRIPTOR_BYTES {
        return Some(false);
    }
    if layout.thread_cframe != 0 {
        place.cframe = heap.field(state, layout.thread_cframe)?;
    }
    let holder = match layout.minor {
        11 | 12 => place.cframe,
        _ => state,
    };
    place.frame = heap.field(holder, layout.current_frame)?;
    if place.frame == 0 || layout.minor < 15 {
        return Some(place.frame != 0);
    }
    // Every state has a stand-in at the bottom.
    let is_stand_in = heap.field::<u8>(place.frame, layout.frame_mark)? >= FIRST_STAND_IN;
    Some(!is_stand_in || heap.field::<u64>(place.frame, layout.frame_previous)? != 0)
}
