//! Taking one sample, whatever has set it off.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use profiler_common::abi::table::{ProcessHeader, process_key};
use profiler_common::abi::{RecordHeader, ResumeRecord, SampleRecord, kind};
use profiler_common::runtime::{self, Kinds, Thread};
use profiler_common::unwind::{Arch, Ending, Registers};

use crate::kernel::{Pointer, argument, mix};
use crate::maps::{self, Arena, config, find_block};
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
    pub out: Outgoing,
}

const _: () = assert!(size_of::<Scratch>() <= 32 << 10);

impl Scratch {
    /// For a perf event, whose context starts with the registers of the code that it interrupted.
    #[inline(always)]
    pub fn take_interrupted_kernel_frames(&mut self, context: *mut c_void) {
        if (argument::<{ Native::PC }>(context) as i64) < 0 {
            self.out.take_kernel_frames(context);
        }
    }
}

/// A thread in scope. Its IDs are zero if it is the idle task, or the agent cannot see it.
#[derive(Clone, Copy)]
pub struct Subject {
    pub task: Task,
    pub pid: u32,
}

impl Subject {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        let task = Task::current();
        // SAFETY: the helper takes no arguments.
        let own = || (unsafe { helpers::bpf_get_current_pid_tgid() } >> 32) as u32;
        Self::of(
            task,
            if config!(pid_namespace) == 0 {
                own()
            } else {
                task.pid()
            },
        )
    }

    #[inline(always)]
    pub fn of(task: Task, pid: u32) -> Option<Self> {
        scope::includes(task, pid).then_some(Self { task, pid })
    }

    /// Starts a sample that has no frames yet.
    #[inline(always)]
    pub fn begin(&self, source: u16, time_nanos: u64, weight: u64) -> Option<&'static mut Scratch> {
        let scratch = maps::scratch(source)?;
        let sample = &mut scratch.out.sample;
        sample.header = RecordHeader {
            kind: kind::SAMPLE,
            source,
            // SAFETY: the helper takes no arguments.
            cpu: unsafe { helpers::bpf_get_smp_processor_id() },
            time_nanos,
        };
        (sample.weight, sample.pid, sample.tid) = (weight, self.pid, self.task.tid());
        (sample.kernel_frames, sample.user_words, sample.words_apart) = (0, 0, 0);
        (sample.ending, sample.ending_apart) = (Ending::Root as u8, Ending::Root as u8);
        Some(scratch)
    }
}

/// Adds the current task's user frames, and sends the sample. False if it was lost.
#[inline(never)]
pub fn finish<const KINDS: Kinds>(task: Task, scratch: &mut Scratch) -> bool {
    let block = find_process::<KINDS>(task, scratch);
    if walk_user_stack::<KINDS>(task, block, scratch) {
        log_miss(&scratch.out.sample);
        scratch.out.is_urgent = 1;
        scratch.resume.epoch = scratch.runtime.epoch::<KINDS>(&mut scratch.out);
        if resume::send_registers(task, &scratch.out.sample, &mut scratch.resume) {
            resume::send_stack(&scratch.out.sample, &scratch.resume);
        }
    }
    send(&scratch.out)
}

/// Sends the sample of another task, whose memory is out of reach, as a miss without a copy.
#[inline(always)]
pub fn finish_asleep(task: Task, scratch: &mut Scratch) -> bool {
    find_process::<{ runtime::NONE }>(task, scratch);
    if load_user_registers(task.user_registers(), &mut scratch.resume.registers) {
        scratch.out.sample.ending = Ending::RulesNotLoaded as u8;
        scratch.resume.epoch = runtime::EPOCH_NOW;
        if !resume::send_registers(task, &scratch.out.sample, &mut scratch.resume) {
            return false;
        }
    }
    send(&scratch.out)
}

#[inline(always)]
fn send(out: &Outgoing) -> bool {
    let is_sent = out.send().is_some();
    if !is_sent && let Some(counters) = maps::counters(out.sample.header.source) {
        counters.lost_samples += 1;
        counters.lost_weight += out.sample.weight;
    }
    is_sent
}

#[inline(never)]
fn log_miss(sample: &SampleRecord) {
    // The macro asks for a context, and does not use it.
    let context = &PerfEventContext::new(core::ptr::null_mut());
    debug!(
        context,
        "no rule after {} words of process {}", sample.user_words, sample.pid
    );
}

/// A process's place in the arena.
#[derive(Clone, Copy)]
struct ProcessBlock {
    at: u32,
    mappings: u32,
}

/// Describes the process, looks for its block, and sends its cgroups unless the block shows them to be known.
/// Without a block that is for this image, there are no mappings.
#[inline(always)]
fn find_process<const KINDS: Kinds>(task: Task, scratch: &mut Scratch) -> ProcessBlock {
    let (leader, sample) = (task.leader(), &mut scratch.out.sample);
    sample.image = leader.image();
    sample.is_kernel_thread = task.is_kernel_thread().into();
    leader.name(&mut sample.process_name);
    task.name(&mut sample.thread_name);
    scratch.out.is_urgent = 0;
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
    scratch.out.is_urgent = sample.has_cgroups.into();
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
    if out.sample.is_kernel_thread != 0
        || !task.has_program()
        || !load_user_registers(Task::current_user_registers(), registers)
    {
        return false;
    }
    if out.sample.kernel_frames != 0 && task.may_be_past_probe(registers.values[Native::PC]) {
        out.sample.ending = Ending::InProbe as u8;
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
        load_user_registers(Task::current_user_registers(), registers);
        if was_overwritten {
            (out.sample.runtime, out.sample.words_apart) = (0, 0);
        }
        out.sample.user_words = out.sample.words_apart;
        out.sample.ending = Ending::RulesNotLoaded as u8;
    }
    out.sample.ending == Ending::RulesNotLoaded as u8
}

/// False for the kernel's workers for a process, such as io_uring's, which never run its code.
#[inline(always)]
fn load_user_registers(saved: Pointer, registers: &mut Registers) -> bool {
    saved.copy_to(&mut registers.values[..Native::REGISTERS]);
    registers.mark_interrupted();
    registers.values[Native::PC] != 0
}
