//! Time off the CPU: a stack when a thread leaves it, and a record when the thread returns.
//!
//! Only some departures are sampled. A sweep now and then takes up every sleep that was passed
//! over, or that began before the profiler, so that a long one is never left to chance.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helpers;
use profiler_common::abi::{RecordHeader, Sleep, SleepRecord, kind, source};
use profiler_common::runtime::Kinds;

use crate::events::thin;
use crate::kernel::{self, Pointer, argument, now};
use crate::maps::{RECORDS, SLEEPS, counters};
use crate::sample::{self, Subject};
use crate::task::Task;

const EEXIST: i32 = 17;

/// On `sched_switch`, where the current task is the one that leaves.
#[inline(always)]
pub fn switch<const KINDS: Kinds>(context: *mut c_void) -> Option<()> {
    let (subject, now) = (Subject::current().filter(|it| it.pid != 0)?, now());
    let (task, weight) = (subject.task, thin(source::SWITCH, &subject, now)?);
    if task.is_kernel_thread() || !task.has_program() {
        return None;
    }
    let scratch = subject.begin(source::SWITCH, now, weight)?;
    let was_preempted = argument::<0>(context) as u8 != 0;
    let sample = &mut scratch.out.sample;
    sample.is_runnable = (was_preempted || task.is_runnable()).into();
    follow(task, sample.tid, now, source::SWITCH)?;
    scratch.out.take_kernel_frames(context);
    if !sample::finish::<KINDS>(task, scratch) {
        return SLEEPS.remove(task.0.0).ok();
    }
    let sleep = SLEEPS.get_ptr_mut(task.0.0)?;
    // SAFETY: the pointer is to a value of a preallocated map, whose memory is never freed.
    unsafe { (*sleep).left_nanos = kernel::now() };
    Some(())
}

#[inline(always)]
fn follow(task: Task, tid: u32, since_nanos: u64, source: u16) -> Option<()> {
    let sleep = Sleep {
        since_nanos,
        left_nanos: since_nanos,
        woken_nanos: 0,
        switches: task.switches(),
        tid,
    };
    // A sweep gives way to a sample that the thread has had meanwhile. A thread that leaves its
    // CPU replaces what a sweep took up too late.
    let flags = if source == source::SWEEP {
        BPF_NOEXIST
    } else {
        BPF_ANY
    };
    let inserted = SLEEPS.insert(task.0.0, sleep, flags.into());
    if inserted.is_err_and(|error| error != -EEXIST) {
        counters(source)?.lost_samples += 1;
    }
    inserted.ok()
}

#[inline(always)]
fn record_of(task: Task, sleep: &Sleep, has_ended: bool) -> SleepRecord {
    let time_nanos = now();
    // A sweep can take up a sleep just as it ends.
    let is_real = sleep.switches == task.switches();
    SleepRecord {
        header: RecordHeader {
            kind: kind::SLEEP,
            source: source::SWITCH,
            cpu: 0,
            time_nanos,
        },
        sleep: *sleep,
        ended_nanos: match (is_real, has_ended) {
            (false, _) => sleep.since_nanos,
            (true, true) => time_nanos,
            (true, false) => 0,
        },
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn note_wakeup(context: *mut c_void) -> u32 {
    if let Some(sleep) = SLEEPS.get_ptr_mut(argument::<0>(context)) {
        // SAFETY: as in `switch`.
        unsafe { (*sleep).woken_nanos = now() };
    }
    0
}

/// On `sched_switch`. It is apart from [`switch`], which is replaced when a runtime is attached.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn note_return(context: *mut c_void) -> u32 {
    let next = Task(Pointer(argument::<2>(context)));
    // SAFETY: as above.
    if let Some(sleep) = unsafe { SLEEPS.get(next.0.0) } {
        // If this is lost, the agent learns from the next sweeps that the sleep is over.
        let record = record_of(next, sleep, true);
        let _ = RECORDS.output::<SleepRecord>(record, BPF_RB_NO_WAKEUP.into());
        let _ = SLEEPS.remove(next.0.0);
    }
    0
}

/// Runs once for each thread of the machine. Sleeps that are followed go to the iterator's output.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn sweep(context: *mut c_void) -> u32 {
    let task = Task(Pointer(argument::<1>(context)));
    if task.0.is_null() || task.is_on_cpu() {
        return 0;
    }
    // SAFETY: as above.
    if let Some(sleep) = unsafe { SLEEPS.get(task.0.0) } {
        let record = record_of(task, sleep, false);
        let size = size_of::<SleepRecord>() as u32;
        // SAFETY: the context starts with a pointer to a structure that starts with the output.
        unsafe {
            let output = (argument::<0>(context) as *const u64).read_volatile();
            helpers::bpf_seq_write(output as _, (&raw const record).cast(), size);
        }
        if record.ended_nanos == 0 {
            return 0;
        }
        let _ = SLEEPS.remove(task.0.0);
    }
    take_up(task);
    0
}

#[inline(always)]
fn take_up(task: Task) -> Option<()> {
    let subject = Subject::of(task, task.pid()).filter(|it| it.pid != 0)?;
    if task.is_kernel_thread() || !task.has_program() {
        return None;
    }
    let now = now();
    let scratch = subject.begin(source::SWEEP, now, 1)?;
    scratch.out.sample.is_runnable = task.is_runnable().into();
    follow(task, scratch.out.sample.tid, now, source::SWEEP)?;
    scratch.out.take_kernel_frames_of(task);
    if task.is_on_cpu() || !sample::finish_asleep(task, scratch) {
        SLEEPS.remove(task.0.0).ok()?;
    }
    Some(())
}
