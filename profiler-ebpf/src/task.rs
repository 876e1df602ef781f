//! What the sampler reads from a `task_struct`.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::helpers::generated as helpers;
use profiler_common::unwind::Arch;

use crate::Native;
use crate::kernel::{Pointer, search};
use crate::maps::config;

const PF_KTHREAD: u32 = 0x0020_0000;
const MAX_PID_NAMESPACE_LEVEL: u32 = 32;
/// `struct upid` is a number and a pointer to its namespace.
const UPID_BYTES: u32 = 16;
const UPID_NAMESPACE: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Task(pub Pointer);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(Pointer(unsafe { helpers::bpf_get_current_task() }))
    }

    /// The registers with which the current task last entered the kernel, at the top of its stack.
    #[inline(always)]
    pub fn current_user_registers() -> Pointer {
        // SAFETY: the second helper takes what the first returns.
        Pointer(unsafe { helpers::bpf_task_pt_regs(helpers::bpf_get_current_task_btf()) } as u64)
    }

    /// Only for a task that the verifier knows to be one.
    #[inline(always)]
    pub fn user_registers(self) -> Pointer {
        // SAFETY: the verifier refuses the call for any other value.
        Pointer(unsafe { helpers::bpf_task_pt_regs(self.0.0 as _) } as u64)
    }

    /// Negative if the current task entered the kernel by a fault or an interrupt.
    #[inline(always)]
    pub fn current_system_call() -> i32 {
        Self::current_user_registers().u32(8 * Native::SYSTEM_CALL as u32) as i32
    }

    /// The first thread of the task's process.
    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.0.follow(config!(layout.task_group_leader)))
    }

    /// The ID of the task's process as the agent sees it, or zero if the agent cannot see it.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        match config!(pid_namespace) {
            0 => self.0.u32(config!(layout.task_tgid)),
            _ => self.leader().tid_in_namespace(),
        }
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        match config!(pid_namespace) {
            0 => self.0.u32(config!(layout.task_pid)),
            _ => self.tid_in_namespace(),
        }
    }

    /// The task's own ID, for an agent that is not in the initial PID namespace.
    #[inline(never)]
    fn tid_in_namespace(self) -> u32 {
        let pid = self.0.follow(config!(layout.task_thread_pid));
        let deepest = pid.u32(config!(layout.pid_level));
        // Level zero is the initial namespace.
        let found = search(deepest.min(MAX_PID_NAMESPACE_LEVEL), move |round| {
            let number = pid
                .add(config!(layout.pid_numbers))
                .add(round.wrapping_add(1).wrapping_mul(UPID_BYTES));
            let namespace = number.follow(UPID_NAMESPACE);
            match namespace.u32(config!(layout.pid_namespace_inum)) == config!(pid_namespace) {
                true => Break(number.u32(0).into()),
                false => Continue(()),
            }
        });
        found as u32
    }

    /// For a leader: a value that differs after `exec`, and for the next process with its PID.
    #[inline(always)]
    pub fn image(self) -> u64 {
        let execs = self.0.u64(config!(layout.task_self_exec_id));
        self.0.u64(config!(layout.task_start_time)) ^ execs.rotate_right(16)
    }

    #[inline(always)]
    pub fn name(self, into: &mut [u8; 16]) {
        self.0.add(config!(layout.task_comm)).copy_to(into);
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        self.0.u32(config!(layout.task_flags)) & PF_KTHREAD != 0
    }

    #[inline(always)]
    pub fn is_runnable(self) -> bool {
        self.0.u32(config!(layout.task_state)) == 0
    }

    /// The field is a byte in some kernels.
    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        let offset = config!(layout.task_on_cpu);
        offset != 0 && self.0.u32(offset) as u8 != 0
    }

    /// How often it has left a CPU.
    #[inline(always)]
    pub fn switches(self) -> u32 {
        let voluntary = self.0.u32(config!(layout.task_nvcsw));
        voluntary.wrapping_add(self.0.u32(config!(layout.task_nivcsw)))
    }

    /// False in a kernel thread, late in `exit`, and in `exec` until the new program is in place.
    #[inline(always)]
    pub fn has_program(self) -> bool {
        let memory = self.memory();
        !memory.is_null() && memory.u64(config!(layout.mm_end_code)) != 0
    }

    /// On x86-64, a probe's trap leaves the program counter one byte on, until the kernel sets it back.
    #[inline(always)]
    pub fn may_be_past_probe(self, pc: u64) -> bool {
        const BREAKPOINT: u8 = 0xcc;
        let mut before = [0];
        let has_hit_probes =
            config!(layout.task_utask) != 0 && !self.0.follow(config!(layout.task_utask)).is_null();
        if cfg!(bpf_target_arch = "x86_64") && has_hit_probes {
            crate::kernel::read_user(pc.wrapping_sub(1), &mut before);
        }
        before[0] == BREAKPOINT
    }

    /// The top of the first thread's stack.
    #[inline(always)]
    pub fn start_stack(self) -> u64 {
        self.memory().u64(config!(layout.mm_start_stack))
    }

    #[inline(always)]
    pub fn thread_storage(self) -> u64 {
        self.0.u64(config!(layout.task_tls))
    }

    #[inline(always)]
    pub fn kernel_stack_bottom(self) -> u64 {
        self.0.u64(config!(layout.task_stack))
    }

    #[inline(always)]
    pub fn mount_namespace(self) -> u32 {
        let namespaces = self.0.follow(config!(layout.task_nsproxy));
        let mounts = namespaces.follow(config!(layout.nsproxy_mnt_ns));
        mounts.u32(config!(layout.mnt_namespace_inum))
    }

    /// The `css_set`, which stands for one cgroup in each hierarchy.
    #[inline(always)]
    pub fn cgroups(self) -> Pointer {
        self.0.follow(config!(layout.task_cgroups))
    }

    #[inline(always)]
    fn memory(self) -> Pointer {
        self.0.follow(config!(layout.task_mm))
    }
}
