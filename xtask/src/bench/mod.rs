//! Benchmarks. docs/performance.md gives their method and results.

mod bpf_usage;
mod cost;
mod meter;
mod namespace;
mod profilers;
mod quality;
mod table;
mod workloads;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Benchmark {
    /// What profiling one process costs, beside lightswitch and profile-bee
    Cost(cost::Options),
}

pub fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Cost(options) => cost::run(options),
    }
}
