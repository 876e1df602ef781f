//! The records in the ring buffer.
//!
//! A sample is usually one [`SampleRecord`]. What the agent needs beyond that goes ahead of it, in
//! records with the same CPU and time.

use bytemuck::{Pod, Zeroable};

use crate::unwind::Registers;

pub const MAX_USER_FRAMES: usize = 1024;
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

/// Followed by the kernel's addresses and then the user's [`FrameAddress`]es, each leaf first.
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
    pub user_frames: u16,
    /// An [`Ending`](crate::unwind::Ending).
    pub ending: u8,
    pub is_kernel_thread: u8,
    /// Set when the process's cgroups were sent. Root cgroups have no record.
    pub has_cgroups: u8,
    pub padding: u8,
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

/// Where a user frame is executing, as an address in its process.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct FrameAddress(u64);

impl FrameAddress {
    const IS_CALL: u64 = 1 << 63;

    /// The instruction that was interrupted.
    #[inline(always)]
    pub const fn exact(address: u64) -> Self {
        Self(address & !Self::IS_CALL)
    }

    /// The call that will return to `address`, which may itself be in the next function.
    #[inline(always)]
    pub const fn call_before(address: u64) -> Self {
        Self(address.wrapping_sub(1) | Self::IS_CALL)
    }

    /// An address inside the instruction.
    #[inline(always)]
    pub const fn address(self) -> u64 {
        self.0 & !Self::IS_CALL
    }

    #[inline(always)]
    pub const fn is_call(self) -> bool {
        self.0 & Self::IS_CALL != 0
    }
}

const _: () = assert!(size_of::<SampleRecord>() == 88);
