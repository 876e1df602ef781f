//! The program that runs at each tick of a CPU's timer.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use profiler_common::abi::table::{ProcessHeader, Words, process_key};
use profiler_common::abi::{
    FrameAddress, MAX_KERNEL_FRAMES, MAX_USER_FRAMES, RecordHeader, ResumeRecord, SampleRecord,
    kind,
};
use profiler_common::unwind::{Arch, Ending, Registers};

use crate::maps::{Arena, COUNTERS, RECORDS, SCRATCH, config, find_block};
use crate::task::Task;
use crate::{Native, cgroup, resume, scope, walk};

/// One CPU's working memory, with what every sample touches close together.
#[repr(C)]
pub struct Scratch {
    paths: cgroup::PathBuffer,
    resume: ResumeRecord,
    walk: walk::State,
    out: Outgoing,
}

/// A sample as it goes into the ring.
#[repr(C)]
pub struct Outgoing {
    pub sample: SampleRecord,
    frames: [FrameAddress; MAX_KERNEL_FRAMES + MAX_USER_FRAMES],
}

impl Outgoing {
    #[inline(always)]
    fn length(&self) -> usize {
        usize::from(self.sample.kernel_frames) + usize::from(self.sample.user_frames)
    }

    #[inline(always)]
    pub fn push_user_frame(&mut self, frame: FrameAddress) -> Option<()> {
        if usize::from(self.sample.user_frames) >= MAX_USER_FRAMES {
            return None;
        }
        let length = self.length();
        *self.frames.get_mut(length)? = frame;
        self.sample.user_frames += 1;
        Some(())
    }

    #[inline(always)]
    fn take_kernel_frames(&mut self, context: &PerfEventContext) {
        let (buffer, size) = (
            self.frames.as_mut_ptr().cast(),
            MAX_KERNEL_FRAMES as u32 * 8,
        );
        // SAFETY: `frames` has more than `size` bytes, and any bits are an address.
        let bytes = unsafe { helpers::bpf_get_stack(context.as_ptr(), buffer, size, 0) };
        self.sample.kernel_frames = (bytes.max(0) / 8) as u16;
    }

    #[inline(always)]
    fn send(&self, wakes_agent: bool) -> Option<()> {
        let frames = self.frames.get(..self.length())?;
        let size = size_of::<SampleRecord>() + size_of_val(frames);
        // SAFETY: `frames` follows `sample` without padding, and `size` ends within it.
        let bytes = unsafe { core::slice::from_raw_parts((&raw const *self).cast(), size) };
        let is_filling = RECORDS.query(BPF_RB_AVAIL_DATA.into()) > config!(ring_bytes) / 4;
        let flags = match wakes_agent || is_filling {
            true => BPF_RB_FORCE_WAKEUP,
            false => BPF_RB_NO_WAKEUP,
        };
        RECORDS.output::<[u8]>(bytes, flags.into()).ok()
    }
}

#[perf_event]
pub fn sample(context: PerfEventContext) -> u32 {
    take_sample(&context);
    // Zero keeps perf from writing a sample of its own.
    0
}

#[inline(always)]
fn take_sample(context: &PerfEventContext) -> Option<()> {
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

    let block = find_process(leader, scratch);
    let is_miss = walk_user_stack(task, block, scratch);
    if is_miss {
        debug!(
            context,
            "no rule after {} frames of process {}", scratch.out.sample.user_frames, pid
        );
        resume::send(task, &scratch.out.sample, &mut scratch.resume);
    }
    if scratch
        .out
        .send(is_miss || scratch.out.sample.has_cgroups != 0)
        .is_none()
    {
        counters.lost_samples += 1;
        counters.lost_nanos += weight;
    }
    Some(())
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
fn find_process(leader: Task, scratch: &mut Scratch) -> ProcessBlock {
    let sample = &mut scratch.out.sample;
    let cgroups = leader.cgroups();
    sample.placement = (cgroups.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
    sample.table_version = 0;
    sample.has_cgroups = 0;

    let mut block = ProcessBlock { at: 0, mappings: 0 };
    if let Some(at) = find_block(process_key(sample.pid))
        && let Some(header) = ProcessHeader::read(&Arena, at)
        && header.image == sample.image
    {
        sample.table_version = header.version as u32;
        let mappings = header.mappings as u32;
        block = ProcessBlock { at, mappings };
        if header.placement == sample.placement.into() {
            return block;
        }
    }
    sample.has_cgroups = cgroup::send_paths(cgroups, &sample.header, &mut scratch.paths).into();
    block
}

/// Appends the user frames and sets the ending. True for a miss, with `resume` ready to go on from.
#[inline(always)]
fn walk_user_stack(task: Task, block: ProcessBlock, scratch: &mut Scratch) -> bool {
    let (registers, out) = (&mut scratch.resume.registers, &mut scratch.out);
    out.sample.user_frames = 0;
    out.sample.ending = Ending::Root as u8;
    if out.sample.is_kernel_thread != 0 || !task.has_program() {
        return false;
    }
    load_user_registers(registers);
    // The kernel's workers for a process, such as io_uring's, never run its code.
    if registers.values[Native::PC] == 0 {
        return false;
    }

    walk::run(block.at, block.mappings, registers, &mut scratch.walk, out);
    let was_overwritten =
        block.mappings != 0 && Arena.word(block.at) != Some(process_key(out.sample.pid));
    // The agent follows more registers, but only if it starts from the leaf.
    if was_overwritten || out.sample.ending == Ending::UnknownRegister as u8 {
        load_user_registers(registers);
        out.sample.user_frames = 0;
        out.sample.ending = Ending::RulesNotLoaded as u8;
    }
    out.sample.ending == Ending::RulesNotLoaded as u8
}

#[inline(always)]
fn load_user_registers(registers: &mut Registers) {
    Task::current_user_registers().copy_to(&mut registers.values[..Native::REGISTERS]);
    registers.mark_interrupted();
}
