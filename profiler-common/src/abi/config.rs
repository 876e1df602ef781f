//! What the agent tells the BPF program before loading it, and what it reads back from maps.

use bytemuck::{Pod, Zeroable};

use super::source;
use crate::thinning::Thinner;

/// One more than the highest PID that Linux can give out.
pub const PID_LIMIT: u32 = 1 << 22;

/// The values of [`Config::scope`].
pub mod scope {
    pub const MACHINE: u32 = 0;
    /// The processes whose bit is set in the `MEMBERS` map.
    pub const PROCESSES: u32 = 1;
    pub const CGROUP: u32 = 2;
}

/// Read-only once loaded, so the verifier removes the branches that it rules out.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Config {
    pub period_nanos: u64,
    /// The most time that one sample may stand for.
    pub max_weight_nanos: u64,
    /// The bits of a return address that are not its signature.
    pub address_mask: u64,
    pub ring_bytes: u64,
    pub cgroup_id: u64,
    /// Zero for cgroup v2.
    pub cgroup_hierarchy: u32,
    pub scope: u32,
    /// The inode number of the agent's PID namespace. Zero for the initial one.
    pub pid_namespace: u32,
    /// Of each thread's [`Thinner`].
    pub budget: u32,
    /// One of [`filter`](super::source::filter).
    pub tracepoint_filter: u32,
    /// By source, its place among those in use.
    pub slots: [u32; source::COUNT],
    pub layout: KernelLayout,
}

/// Byte offsets of fields in the running kernel's structures, named `structure_field`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct KernelLayout {
    pub task_stack: u32,
    pub task_flags: u32,
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_nvcsw: u32,
    pub task_nivcsw: u32,
    pub task_pid: u32,
    pub task_blocked: u32,
    /// Zero if the kernel has no user probes.
    pub task_utask: u32,
    pub task_mm: u32,
    pub task_tgid: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_start_time: u32,
    pub task_self_exec_id: u32,
    pub task_comm: u32,
    pub task_nsproxy: u32,
    pub task_cgroups: u32,
    /// The base of the thread's local storage.
    pub task_tls: u32,
    pub mm_end_code: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inum: u32,
    pub nsproxy_mnt_ns: u32,
    pub mnt_namespace_inum: u32,
    pub css_set_dfl_cgrp: u32,
    pub css_set_cgrp_links: u32,
    pub link_cgrp: u32,
    pub link_cgrp_link: u32,
    pub cgroup_kn: u32,
    pub cgroup_root: u32,
    pub root_hierarchy_id: u32,
    pub kernfs_parent: u32,
    pub kernfs_name: u32,
    pub kernfs_id: u32,
}

/// One source's totals on one CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Counters {
    /// When the timer last fired, whatever was running.
    pub last_tick_nanos: u64,
    /// Until then, ticks are left out, and their time goes to the next sample.
    pub rest_until_nanos: u64,
    /// Samples that did not fit in the ring, and the sum of their weights.
    pub lost_samples: u64,
    pub lost_weight: u64,
    pub thinner: Thinner,
}

/// The kernel's own name for one of its addresses, ended by a zero byte.
pub type KernelName = [u8; 512];
