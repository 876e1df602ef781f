//! The programs that run at each tick of a CPU's timer.
//!
//! They differ only in the runtimes that they know. The verifier takes tens of milliseconds for
//! each runtime, so the agent starts with the program that knows none, and changes when it must.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use profiler_common::abi::table::{ProcessHeader, process_key};
use profiler_common::abi::{RecordHeader, ResumeRecord, SampleRecord, kind};
use profiler_common::runtime::{self, Kind, Kinds, Thread};
use profiler_common::unwind::{Arch, Ending, Registers};

use crate::kernel::mix;
use crate::maps::{Arena, COUNTERS, SCRATCH, config, find_block};
use crate::outgoing::Outgoing;
use crate::task::Task;
use crate::{Native, apart, cgroup, resume, scope, walk};

/// One CPU's working memory, with what every sample touches close together.
#[repr(C)]
pub struct Scratch {
    paths: cgroup::PathBuffer,
    thread: Thread,
    runtime: runtime::State,
    resume: ResumeRecord,
    walk: walk::State,
    out: Outgoing,
}

const _: () = assert!(size_of::<Scratch>() <= 32 << 10);

macro_rules! program {
    ($name:ident, $kinds:expr) => {
        #[unsafe(export_name = concat!("sample_", stringify!($name)))]
        #[unsafe(link_section = "perf_event")]
        fn $name(context: *mut bpf_perf_event_data) -> u32 {
            take_sample::<{ $kinds }>(&PerfEventContext::new(context));
            // Zero keeps perf from writing a sample of its own.
            0
        }
    };
}

macro_rules! programs {
    ($($module:ident::$runtime:ident,)*) => {
        program!(native, runtime::NONE);
        $(program!($module, Kind::$runtime.bit());)*
        program!(all, runtime::ALL);
    };
}
profiler_common::with_runtimes!(programs);

#[inline(always)]
fn take_sample<const KINDS: Kinds>(context: &PerfEventContext) -> Option<()> {
    // SAFETY: the value is this CPU's, and only this program writes it.
    let counters = unsafe { &mut *COUNTERS.get_ptr_mut(0)? };
    // SAFETY: these helpers take no arguments.
    let (now, ids) = unsafe {
        (
            helpers::bpf_ktime_get_ns(),
            helpers::bpf_get_current_pid_tgid(),
        )
    };
    let weight = match core::mem::replace(&mut counters.last_tick_nanos, now) {
        0 => config!(period_nanos),
        last => now.wrapping_sub(last).min(config!(max_weight_nanos)),
    };

    let task = Task::current();
    let is_nested = config!(pid_namespace) != 0;
    let pid = if is_nested {
        task.pid()
    } else {
        (ids >> 32) as u32
    };
    if !scope::includes(task, pid) || pid == 0 && (is_nested || is_idle(context, task)) {
        return None;
    }

    // SAFETY: the value is this CPU's, and only this program uses it.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    let leader = task.leader();
    let sample = &mut scratch.out.sample;
    sample.header = RecordHeader {
        kind: kind::SAMPLE,
        // SAFETY: the helper takes no arguments.
        cpu: unsafe { helpers::bpf_get_smp_processor_id() },
        time_nanos: now,
    };
    sample.weight_nanos = weight;
    sample.pid = pid;
    sample.tid = if is_nested {
        task.tid_in_namespace()
    } else {
        ids as u32
    };
    sample.image = leader.image();
    sample.is_kernel_thread = task.is_kernel_thread().into();
    leader.name(&mut sample.process_name);
    task.name(&mut sample.thread_name);
    sample.kernel_frames = 0;
    if (interrupted::<{ Native::PC }>(context) as i64) < 0 {
        scratch.out.take_kernel_frames(context);
    }

    let block = find_process::<KINDS>(leader, scratch);
    scratch.out.is_urgent = scratch.out.sample.has_cgroups.into();
    let is_miss = walk_user_stack::<KINDS>(task, block, scratch);
    if is_miss {
        log_miss(context, &scratch.out.sample);
        scratch.out.is_urgent = 1;
        resume::send(task, &scratch.out.sample, &mut scratch.resume);
    }
    if scratch.out.send().is_none() {
        counters.lost_samples += 1;
        counters.lost_nanos += weight;
    }
    Some(())
}

#[inline(never)]
fn log_miss(context: &PerfEventContext, sample: &SampleRecord) {
    debug!(
        context,
        "no rule after {} words of process {}", sample.user_words, sample.pid
    );
}

/// A register of the code that the timer interrupted, in the kernel or outside it.
#[inline(always)]
fn interrupted<const REGISTER: usize>(context: &PerfEventContext) -> u64 {
    // SAFETY: the context starts with `pt_regs`, and `Arch` numbers registers by their place there.
    unsafe { context.as_ptr().cast::<u64>().add(REGISTER).read_volatile() }
}

/// Whether the idle task is really idle. Soft interrupts run on the interrupt stack, not on its own.
#[inline(always)]
fn is_idle(context: &PerfEventContext, task: Task) -> bool {
    let sp = interrupted::<{ Native::SP as usize }>(context);
    (task.kernel_stack_bottom()..Task::current_user_registers().0).contains(&sp)
}

/// A process's place in the arena.
#[derive(Clone, Copy)]
struct ProcessBlock {
    at: u32,
    mappings: u32,
}

/// Looks for the process's block, and sends its cgroups unless the block shows them to be known.
/// Without a block that is for this image, there are no mappings.
#[inline(always)]
fn find_process<const KINDS: Kinds>(leader: Task, scratch: &mut Scratch) -> ProcessBlock {
    let sample = &mut scratch.out.sample;
    let cgroups = leader.cgroups();
    sample.placement = (mix(cgroups.0) >> 32) as u32;
    sample.table_version = 0;
    sample.has_cgroups = 0;
    sample.runtime = 0;

    let mut block = ProcessBlock { at: 0, mappings: 0 };
    if let Some(at) = find_block(process_key(sample.pid))
        && let Some(header) = ProcessHeader::read(&Arena, at)
        && header.image == sample.image
    {
        sample.table_version = header.version as u32;
        let mappings = header.mappings as u32;
        block = ProcessBlock { at, mappings };
        let layout_at = at.wrapping_add(header.layout_at());
        if header.runtime as Kinds & KINDS != 0
            && Arena::copy_to(layout_at, &mut scratch.runtime.layout).is_some()
        {
            sample.runtime = header.runtime as Kinds;
        }
        if header.placement == sample.placement.into() {
            return block;
        }
    }
    sample.has_cgroups = cgroup::send_paths(cgroups, &sample.header, &mut scratch.paths).into();
    block
}

/// Appends the user frames and sets the ending. True for a miss, with `resume` ready to go on from.
#[inline(always)]
fn walk_user_stack<const KINDS: Kinds>(
    task: Task,
    block: ProcessBlock,
    scratch: &mut Scratch,
) -> bool {
    let (registers, out) = (&mut scratch.resume.registers, &mut scratch.out);
    (out.sample.user_words, out.sample.words_apart) = (0, 0);
    out.sample.ending = Ending::Root as u8;
    out.sample.ending_apart = Ending::Root as u8;
    if out.sample.is_kernel_thread != 0 || !task.has_program() {
        return false;
    }
    load_user_registers(registers);
    // The kernel's workers for a process, such as io_uring's, never run its code.
    if registers.values[Native::PC] == 0 {
        return false;
    }

    let runtime = &mut scratch.runtime;
    if KINDS != runtime::NONE {
        runtime.runtime = out.sample.runtime.into();
        if runtime.has_frames_apart::<KINDS>() {
            apart::capture::<KINDS>(task, runtime, &mut scratch.thread, out);
        }
    }
    walk::run::<KINDS>(
        (block.at, block.mappings),
        registers,
        runtime,
        &mut scratch.walk,
        out,
    );
    let was_overwritten =
        block.mappings != 0 && !Arena::holds(block.at, process_key(out.sample.pid));
    // The agent follows more registers, but only if it starts from the leaf.
    if was_overwritten || out.sample.ending == Ending::UnknownRegister as u8 {
        load_user_registers(registers);
        if was_overwritten {
            (out.sample.runtime, out.sample.words_apart) = (0, 0);
        }
        out.sample.user_words = out.sample.words_apart;
        out.sample.ending = Ending::RulesNotLoaded as u8;
    }
    out.sample.ending == Ending::RulesNotLoaded as u8
}

#[inline(always)]
fn load_user_registers(registers: &mut Registers) {
    Task::current_user_registers().copy_to(&mut registers.values[..Native::REGISTERS]);
    registers.mark_interrupted();
}
