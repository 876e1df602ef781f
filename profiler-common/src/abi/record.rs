//! The records in the ring buffer.
//!
//! A sample is usually one [`SampleRecord`]. What the agent needs beyond that goes ahead of it, in
//! records with the same CPU and time.

use bytemuck::{Pod, Zeroable};

use crate::unwind::Registers;

pub const MAX_USER_FRAMES: usize = 1024;
/// Room for that many frames of a runtime and some native ones, within a per-CPU value's 32 KiB.
pub const MAX_USER_WORDS: usize = 3 * MAX_USER_FRAMES + 384;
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
    pub const SAMPLE: u32 = 1;
    pub const RESUME: u32 = 2;
    pub const STACK: u32 = 3;
    pub const CGROUP: u32 = 4;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RecordHeader {
    pub kind: u32,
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
    /// The time since this CPU's previous tick.
    pub weight_nanos: u64,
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
    pub padding: [u8; 5],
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

const _: () = assert!(size_of::<SampleRecord>() == 96);
