//! The records in the ring buffer.
//!
//! A sample is usually one [`SampleRecord`]. What the agent needs beyond that goes ahead of it, in
//! records with the same source, CPU and time.

use bytemuck::{Pod, Zeroable};

use crate::unwind::Registers;

pub const MAX_USER_FRAMES: usize = 1024;
/// Room for that many frames of a runtime and some native ones, within a per-CPU value's 32 KiB.
pub const MAX_USER_WORDS: usize = 3 * MAX_USER_FRAMES + 384;
/// For the machine's stack in a process with a runtime, whose frames may take several each.
pub const MAX_STEPS: u32 = 4 * MAX_USER_FRAMES as u32;
/// For finding a thread among an interpreter's, and then for the frames that it keeps apart.
pub const MAX_STEPS_APART: u32 = 8192;
/// The default of `kernel.perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// A stack is copied in aligned blocks of the smallest page size, so one fault costs one block.
pub const STACK_BLOCK_BYTES: usize = 4096;
pub const STACK_COPY_BYTES: usize = 256 << 10;
pub const CGROUP_PATH_BYTES: usize = 1024;

/// The values of [`RecordHeader::kind`].
pub mod kind {
    pub const SAMPLE: u16 = 1;
    pub const RESUME: u16 = 2;
    pub const STACK: u16 = 3;
    pub const CGROUP: u16 = 4;
    pub const SLEEP: u16 = 5;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RecordHeader {
    pub kind: u16,
    /// One of [`source`](super::source).
    pub source: u16,
    pub cpu: u32,
    /// On `CLOCK_MONOTONIC`.
    pub time_nanos: u64,
}

/// Followed by the kernel's addresses, the [`Entry`](super::Entry)s that a runtime keeps apart, and
/// those of the machine's stack, each leaf first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SampleRecord {
    pub header: RecordHeader,
    /// Its meaning depends on the source.
    pub weight: u64,
    /// Changes when the process calls `exec`, and when its PID is reused.
    pub image: u64,
    /// Changes when the process moves to another cgroup.
    pub placement: u32,
    /// The version of the process table that the walk used. Zero if there was none.
    pub table_version: u32,
    /// In the agent's PID namespace.
    pub pid: u32,
    pub tid: u32,
    pub kernel_frames: u16,
    pub user_words: u16,
    /// How many of those are kept apart, and how their walk ended.
    pub words_apart: u16,
    pub ending_apart: u8,
    /// The bit of the runtime that the walk knew of, or zero.
    pub runtime: u8,
    /// An [`Ending`](crate::unwind::Ending).
    pub ending: u8,
    pub is_kernel_thread: u8,
    /// Set when the process's cgroups were sent. Root cgroups have no record.
    pub has_cgroups: u8,
    /// For a thread that is off its CPU: it was preempted, or has been woken.
    pub is_runnable: u8,
    pub padding: [u8; 4],
    pub process_name: [u8; 16],
    pub thread_name: [u8; 16],
}

/// The state of a walk that met no rule, from which the agent goes on.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ResumeRecord {
    pub header: RecordHeader,
    pub registers: Registers,
    /// The `startstack` of `/proc/PID/stat`, which tells whether `/proc` still shows this program.
    pub start_stack: u64,
    /// The inode number of the process's mount namespace.
    pub mount_namespace: u64,
    /// See [`Runtime::epoch`](crate::runtime::Runtime::epoch).
    pub epoch: u64,
    /// The base of the thread's local storage.
    pub thread_storage: u64,
}

/// One block of the stack of a walk that met no rule.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackRecord {
    pub header: RecordHeader,
    pub address: u64,
    pub bytes: [u8; STACK_BLOCK_BYTES],
}

/// Followed by the names of a cgroup and its ancestors, innermost first, each ended by a zero byte.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CgroupRecord {
    pub header: RecordHeader,
    /// Zero for cgroup v2.
    pub hierarchy: u64,
}

/// A stretch off the CPU that has a sample.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sleep {
    /// The time of that sample.
    pub since_nanos: u64,
    /// When the sample had been taken. That time would count for every sleep that this stands for.
    pub left_nanos: u64,
    /// Zero until the thread is woken.
    pub woken_nanos: u64,
    /// How often the thread had left a CPU.
    pub switches: u32,
    pub tid: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SleepRecord {
    pub header: RecordHeader,
    pub sleep: Sleep,
    /// Zero for a sleep that goes on.
    pub ended_nanos: u64,
}

const _: () = assert!(size_of::<SampleRecord>() == 96);
