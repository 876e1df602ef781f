//! A sample at each tick of a CPU's timer.

use core::ffi::c_void;

use profiler_common::abi::source;
use profiler_common::runtime::Kinds;
use profiler_common::unwind::Arch;

use crate::Native;
use crate::kernel::{self, argument, now};
use crate::maps::{config, counters};
use crate::sample::{self, Subject};
use crate::task::Task;

#[inline(always)]
pub fn sample<const KINDS: Kinds>(context: *mut c_void) -> Option<()> {
    let (counters, now) = (counters(source::TIMER)?, now());
    if now < counters.rest_until_nanos {
        return None;
    }
    let weight = match core::mem::replace(&mut counters.last_tick_nanos, now) {
        0 => config!(period_nanos),
        last => now.wrapping_sub(last).min(config!(max_weight_nanos)),
    };
    let subject = Subject::current()?;
    if subject.pid == 0 && (config!(pid_namespace) != 0 || is_idle(context, subject.task)) {
        return None;
    }
    let scratch = subject.begin(source::TIMER, now, weight)?;
    scratch.take_interrupted_kernel_frames(context);
    sample::finish::<KINDS>(subject.task, scratch);
    // Samples that last a period would leave the CPU to nothing else, not even to the agent that
    // could make them cheaper. So the time that one took is then left free.
    counters.rest_until_nanos = kernel::now().wrapping_mul(2).wrapping_sub(now);
    Some(())
}

/// Whether the idle task is really idle. Soft interrupts run on the interrupt stack, not on its own.
#[inline(always)]
fn is_idle(context: *mut c_void, task: Task) -> bool {
    let sp = argument::<{ Native::SP as usize }>(context);
    (task.kernel_stack_bottom()..Task::current_user_registers().0).contains(&sp)
}
