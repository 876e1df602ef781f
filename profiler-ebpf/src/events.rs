//! Samples of perf events and tracepoints, which can come at any rate.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;
use profiler_common::abi::source::{self, filter};
use profiler_common::runtime::Kinds;
use profiler_common::thinning::THREAD_SLOT_BITS;
use profiler_common::unwind::Arch;

use crate::Native;
use crate::kernel::{argument, mix, now};
use crate::maps::{THINNERS, config, counters};
use crate::sample::{self, Subject};
use crate::task::Task;

/// So many threads can use their whole budgets on one CPU.
const THREADS_IN_BUDGET: u32 = 8;
const MIGRATE_MOVABLE: u32 = 1;
const MAX_ORDER: u64 = 20;

/// The number of events that this one is to stand for, if it is to be sampled.
///
/// Each thread is thinned by its own rate first, so a quiet one loses nothing to a busy neighbour.
#[inline(always)]
pub fn thin(source: u16, subject: &Subject, now: u64) -> Option<u64> {
    // SAFETY: the helper takes no arguments.
    let random = || unsafe { helpers::bpf_get_prandom_u32() };
    let slot = mix(subject.task.0.0 ^ u64::from(source)) >> (64 - THREAD_SLOT_BITS);
    // SAFETY: the pointer is to a map value of plain numbers. Threads that share one can disturb
    // each other's rate, which changes only how many samples are taken.
    let thread = unsafe { &mut *THINNERS.get_ptr_mut(slot as u32)? };
    let first = thread.admit(now, config!(budget), random);
    if first == 0 {
        return None;
    }
    let budget = config!(budget).wrapping_mul(THREADS_IN_BUDGET);
    let second = counters(source)?.thinner.admit(now, budget, random);
    (second != 0).then_some(u64::from(first) * u64::from(second))
}

#[inline(always)]
pub fn counter<const KINDS: Kinds>(context: *mut c_void) -> Option<()> {
    let (subject, now) = (Subject::current().filter(|it| it.pid != 0)?, now());
    // The period follows the registers.
    let period = argument::<{ Native::REGISTERS }>(context);
    let weight = thin(source::COUNTER, &subject, now)?.wrapping_mul(period);
    let scratch = subject.begin(source::COUNTER, now, weight)?;
    scratch.take_interrupted_kernel_frames(context);
    sample::finish::<KINDS>(subject.task, scratch).then_some(())
}

#[inline(always)]
pub fn tracepoint<const KINDS: Kinds>(context: *mut c_void) -> Option<()> {
    let (filter, mut events) = (config!(tracepoint_filter), 1);
    if filter == filter::LARGE_PAGES {
        let (page, order) = (argument::<0>(context), argument::<1>(context));
        let is_for_user = argument::<3>(context) as u32 == MIGRATE_MOVABLE;
        if page == 0 || !(1..MAX_ORDER).contains(&order) || !is_for_user {
            return None;
        }
        if Task::current_system_call() >= 0 || Task::current().is_kernel_thread() {
            return None;
        }
        events = (1 << order) - 1;
    } else if filter != filter::NONE
        && Task::current_system_call() as u32 != filter - filter::SYSTEM_CALL
    {
        return None;
    }
    let (subject, now) = (Subject::current().filter(|it| it.pid != 0)?, now());
    let weight = thin(source::TRACEPOINT, &subject, now)?.wrapping_mul(events);
    let scratch = subject.begin(source::TRACEPOINT, now, weight)?;
    if filter != filter::LARGE_PAGES {
        scratch.out.take_kernel_frames(context);
    }
    sample::finish::<KINDS>(subject.task, scratch).then_some(())
}
