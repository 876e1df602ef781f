//! The profiler's BPF programs: a thin shell around `profiler-common`.
//!
//! The verifier proves each pointer access and helper call here before the program can run. What
//! it cannot know is that `SCRATCH` has one user at a time: each source of samples has its own, and
//! the kernel never nests a program in itself.
#![no_std]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "BPF has no stable atomic addition")]

mod apart;
mod cgroup;
mod events;
mod kernel;
mod maps;
mod names;
mod outgoing;
mod programs;
mod resume;
mod sample;
mod scope;
mod sleeps;
mod task;
mod timer;
#[expect(
    clippy::needless_borrows_for_generic_args,
    reason = "a value would be copied to the stack"
)]
mod trace;
mod walk;

#[cfg(bpf_target_arch = "aarch64")]
type Native = profiler_common::unwind::Aarch64;
#[cfg(bpf_target_arch = "x86_64")]
type Native = profiler_common::unwind::X86_64;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the verifier would refuse the loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
