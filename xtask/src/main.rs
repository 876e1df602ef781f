//! Development tasks, run as `cargo xtask TASK`. docs/development.md describes them.

mod arch;
mod bpf;
mod command;
mod paths;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::arch::Arch;

/// Builds, tests, packages and benchmarks the profiler.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed BPF objects
    Bpf {
        /// Build only this architecture's object
        #[arg(long)]
        arch: Option<Arch>,
    },
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Bpf { arch } => bpf::build(&Arch::one_or_all(arch)),
    }
}

fn main() -> ExitCode {
    match perform(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
