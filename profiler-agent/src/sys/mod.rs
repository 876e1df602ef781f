//! Safe wrappers for the system calls that no library makes safe. The agent's only unsafe code.
#![allow(unsafe_code)]

mod memory;
mod perf;
mod probe_sets;
pub mod ptrace;
mod sandbox;
mod spawn;

pub use memory::{MappedFiles, SharedWords, map_constant_file, map_file, own_vdso, release_code};
pub use perf::{CpuTimer, PerfEvent};
pub use probe_sets::{attach_probe_set, load_for_probe_sets};
pub use sandbox::{confine, die_after, drop_capabilities, offer_files, without_files};
pub use spawn::{Account, before_exec, is_ignored, spawn_without_descriptors_from};

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;
use std::time::Duration;

use bytemuck::Pod;
use rustix::process::{Resource, Rlimit};

/// Lets aya's maps hold any plain value.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: aya asks of its `Pod` only what bytemuck's promises: no padding, and any bits are valid.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// The clock of samples and process events.
pub fn monotonic_nanos() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The CPU time of all of a process's threads, to the nanosecond.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: the call writes only the variable that it is given.
    let is_found = pid != 0 && unsafe { libc::clock_getcpuclockid(pid as i32, &mut clock) } == 0;
    is_found.then(|| read_clock(clock))?
}

pub fn thread_cpu_time<T>(thread: &JoinHandle<T>) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: a thread with a handle is neither joined nor detached, and only `clock` is written.
    let is_found = unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t(), &mut clock) } == 0;
    is_found.then(|| read_clock(clock))?
}

pub fn own_thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default()
}

fn read_clock(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes only the variable that it is given.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

pub fn raise_descriptor_limit() -> rustix::io::Result<()> {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum })
}

/// Gives the kernel the pages that the allocator holds free.
pub fn release_free_memory() {
    // SAFETY: the call has no preconditions, and touches no memory that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The machine's CPUs, whatever this process is confined to.
pub fn online_cpus() -> usize {
    // SAFETY: the call takes no pointers.
    let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    count.max(1) as usize
}
