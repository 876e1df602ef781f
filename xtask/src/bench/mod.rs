//! Benchmarks. docs/performance.md gives their method and results.

mod agent;
mod bpf_usage;
mod cost;
mod daemon;
mod fleet;
mod floor;
mod interfaces;
mod loads;
mod meter;
mod namespace;
mod onset;
mod profilers;
mod quality;
mod store;
mod switches;
mod table;
mod workloads;

use std::env;
use std::process::Command;

use anyhow::Result;
use clap::Subcommand;

use crate::command::{CommandExt, as_root};
use crate::{install, paths, release};

#[derive(Subcommand)]
pub enum Benchmark {
    /// What profiling one process costs, beside lightswitch, profile-bee, py-spy and perf
    Cost(cost::Options),
    /// The time of each command, call, format and exporter as its input grows, beside pprof
    Interfaces(interfaces::Options),
    /// What the agent costs with its defaults, under a mixed load and under loads that grow
    Daemon(daemon::Options),
    /// The size and speed of the history, beside DuckDB and SQLite
    Store(store::Options),
    /// A gateway and ClickHouse under a fleet of busy hosts
    Fleet(fleet::Options),
}

pub fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Cost(options) => cost::run(options),
        Benchmark::Interfaces(options) => interfaces::run(options),
        Benchmark::Daemon(options) => daemon::run(options),
        Benchmark::Store(options) => store::run(options),
        Benchmark::Fleet(options) => fleet::run(options),
    }
}

/// Builds for release, and runs this task once more with `--measure` and that build.
fn as_root_again() -> Result<()> {
    // For names in libc, which is how a stack is known to reach its root.
    install::packages(&["libc6-dbg"])?;
    let mut again = Command::new(env::current_exe()?);
    again.args(env::args_os().skip(1));
    again.arg("--measure").arg(release::native()?);
    again.env("PATH", install::search_path()?);
    again.env("CARGO_TARGET_DIR", paths::target());
    as_root(again).run()
}
