//! The `profiler` command. `docs/architecture.md` describes how its parts fit together.
#![deny(unsafe_code)]

mod annotate;
mod answer;
mod api;
mod bpf;
mod budget;
pub mod cli;
pub mod collect;
mod doctor;
pub mod export;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod gateway;
mod history;
mod http;
mod labels;
mod pem;
mod process;
mod runtime;
mod server;
mod stall;
mod symbolize;
mod sys;
mod text;
mod throttling;
mod token;
mod trace;
mod worker;

use profiler_inspect::Machine;

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("the profiler runs only on Linux, on x86-64 and ARM64");

#[cfg(target_arch = "x86_64")]
type Native = profiler_common::unwind::X86_64;
#[cfg(target_arch = "aarch64")]
type Native = profiler_common::unwind::Aarch64;

const NATIVE_MACHINE: Machine = match cfg!(target_arch = "x86_64") {
    true => Machine::X86_64,
    false => Machine::Aarch64,
};
