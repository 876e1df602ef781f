//! Which tasks are sampled.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::abi::scope;

use crate::cgroup;
use crate::kernel::Pointer;
use crate::maps::{MEMBERS, config};
use crate::task::Task;

#[inline(always)]
pub fn includes(task: Task, pid: u32) -> bool {
    match config!(scope) {
        scope::PROCESSES => is_member(pid),
        scope::CGROUP => cgroup::is_in_scope(task),
        _ => true,
    }
}

#[inline(always)]
fn is_member(pid: u32) -> bool {
    let word = MEMBERS.get(pid / 64);
    word.is_some_and(|word| word >> (pid % 64) & 1 != 0)
}

/// Gives a new process its parent's membership.
///
/// That also clears the bit of the PID's last owner, so nothing needs to run at exit, and a
/// process stays in scope while the kernel tears it down.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn inherit_scope(context: RawTracePointContext) -> u32 {
    let parent = Task(Pointer(context.arg(0)));
    let child = Task(Pointer(context.arg(1))).pid();
    let change = u64::from(is_member(parent.pid())).wrapping_sub(is_member(child).into());
    if change != 0
        && child != 0
        && let Some(word) = MEMBERS.get_ptr_mut(child / 64)
    {
        // SAFETY: the pointer is to an aligned map value. Only this fork changes the child's bit,
        // so the addition carries into no other.
        unsafe {
            atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(word, change << (child % 64))
        };
    }
    0
}
