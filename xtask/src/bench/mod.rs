//! Benchmarks. docs/performance.md gives their method and results.

mod bpf_usage;
mod cost;
mod fleet;
mod interfaces;
mod meter;
mod namespace;
mod profilers;
mod quality;
mod store;
mod switches;
mod table;
mod workloads;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Benchmark {
    /// What profiling one process costs, beside lightswitch, profile-bee, py-spy and perf
    Cost(cost::Options),
    /// The time of each command, call, format and exporter as its input grows, beside pprof
    Interfaces(interfaces::Options),
    /// The size and speed of the history, beside DuckDB and SQLite
    Store(store::Options),
    /// A gateway and ClickHouse under a fleet of busy hosts
    Fleet(fleet::Options),
}

pub fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Cost(options) => cost::run(options),
        Benchmark::Interfaces(options) => interfaces::run(options),
        Benchmark::Store(options) => store::run(options),
        Benchmark::Fleet(options) => fleet::run(options),
    }
}
