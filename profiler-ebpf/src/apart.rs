//! Capturing the frames that an interpreter keeps apart from the machine's stack.

use profiler_common::abi::MAX_STEPS_APART;
use profiler_common::runtime::{self, Kinds, Thread};
use profiler_common::unwind::Ending;

use crate::kernel::{Loop, mix};
use crate::maps::{HINT_BITS, HINTS};
use crate::outgoing::Outgoing;
use crate::task::Task;

/// Appends them to `out`, which has no user frames yet.
#[inline(always)]
pub fn capture<const KINDS: Kinds>(
    task: Task,
    runtime: &mut runtime::State,
    thread: &mut Thread,
    out: &mut Outgoing,
) {
    let slot = mix(out.sample.tid.into()) >> (64 - HINT_BITS);
    let Some(hint) = HINTS.get_ptr_mut(slot as u32) else {
        return;
    };
    thread.storage = task.thread_storage();
    // SAFETY: the pointer is to a map value, and the access is volatile as it is shared.
    thread.hint = unsafe { hint.read_volatile() };
    runtime.cursor = [0; _];
    out.sample.ending_apart = Ending::TooDeep as u8;
    let mut steps = Steps::<KINDS> {
        runtime,
        thread,
        out,
    };
    steps.repeat(MAX_STEPS_APART);
    // SAFETY: as above.
    unsafe { hint.write_volatile(thread.hint) };
    out.sample.words_apart = out.sample.user_words;
}

struct Steps<'a, const KINDS: Kinds> {
    runtime: &'a mut runtime::State,
    thread: &'a mut Thread,
    out: &'a mut Outgoing,
}

impl<const KINDS: Kinds> Loop for Steps<'_, KINDS> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> Option<()> {
        let outcome = self.runtime.step_apart::<KINDS>(self.thread, self.out);
        outcome
            .map_err(|ending| self.out.sample.ending_apart = ending as u8)
            .ok()
    }
}
