//! The time of each command, call, format and exporter, on inputs of three sizes.

mod agent;
mod clock;
mod files;
mod history;
mod inputs;
mod live;
mod page;
mod table;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::{Args, value_parser};

use super::store::build_replay;
use super::table::machine;
use super::workloads::Workload;
use crate::command::{CommandExt, as_root};
use crate::{install, paths, release};
use inputs::Inputs;
use table::Filter;

#[derive(Args)]
pub struct Options {
    /// Time only the rows whose names, or whose tables' names, have one of these texts
    filters: Vec<String>,
    /// The distinct stacks in the large file
    #[arg(long, default_value_t = 40_000, value_parser = value_parser!(u64).range(1000..))]
    stacks: u64,
    /// The length of the large history
    #[arg(long, default_value_t = 12, value_parser = value_parser!(u64).range(2..=1440))]
    minutes: u64,
    /// The profiler and the replay: set when the task calls itself as root
    #[arg(long, hide = true, num_args = 2)]
    measure: Vec<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    if let [profiler, replay] = &options.measure[..] {
        let inputs = Inputs::new(profiler, replay, options.stacks, options.minutes)?;
        let filter = Filter(options.filters);
        println!("{}.", machine()?);
        files::measure(&inputs, &filter)?;
        files::compare(&inputs, &filter)?;
        history::measure(&inputs, &filter)?;
        return live::measure(&inputs, &filter);
    }
    install::packages(&["chromium", "curl", "libc6-dbg"])?;
    install::go()?;
    install::grpcurl()?;
    install::node_modules(&paths::root().join("profiler-agent/ui"))?;
    (Workload::REPLAYED.iter()).try_for_each(|workload| workload.install())?;
    let mut again = Command::new(std::env::current_exe()?);
    again.args(std::env::args_os().skip(1)).arg("--measure");
    again.args([release::native()?, build_replay()?]);
    again.env("PATH", install::search_path()?);
    as_root(again).run()
}

/// A script that lies beside this file.
fn node(script: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(
        paths::root()
            .join("xtask/src/bench/interfaces")
            .join(script),
    );
    node
}
