//! Runs every profiler on every workload, in interleaved rounds.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};

use super::bpf_usage::RunTimeStats;
use super::meter::Usage;
use super::profilers::{Profiler, Session};
use super::quality::Quality;
use super::workloads::Workload;
use super::{switches, table};
use crate::command::{CommandExt, as_root};
use crate::{install, paths, release};

#[derive(Args)]
pub struct Options {
    /// Samples a second; lightswitch takes only primes
    #[arg(long, default_value_t = 97)]
    pub frequency: u32,
    /// The length of each run, in whole seconds
    #[arg(long, default_value = "15s", value_parser = whole_seconds)]
    pub duration: Duration,
    /// How many times each profiler runs on each workload
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Workload::value_variants().to_vec())]
    pub workloads: Vec<Workload>,
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Profiler::value_variants().to_vec())]
    profilers: Vec<Profiler>,
    /// Leave out the slowdown by off-CPU profiles
    #[arg(long)]
    no_off_cpu: bool,
    /// Where the other profilers are installed [default: target/peers]
    #[arg(long, value_name = "DIR")]
    peers: Option<PathBuf>,
    /// Set when the task calls itself as root, with everything built
    #[arg(long, hide = true)]
    measure: Option<PathBuf>,
}

fn whole_seconds(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    let whole = duration.subsec_nanos() == 0 && !duration.is_zero();
    ensure!(whole, "give a whole number of seconds, such as 15s");
    Ok(duration)
}

pub struct Run {
    pub usage: Usage,
    pub quality: Quality,
}

pub type Results = BTreeMap<(Workload, Profiler), Vec<Run>>;

pub fn run(options: Options) -> Result<()> {
    let peers = options.peers.clone();
    let peers = std::path::absolute(peers.unwrap_or(paths::target().join("peers")))?;
    if let Some(ours) = &options.measure {
        let results = measure(&options, ours, &peers)?;
        print!("{}", table::report(&options, &results)?);
        if !options.no_off_cpu {
            print!("{}", switches::report(ours, options.rounds)?);
        }
        return Ok(());
    }

    // For names in libc, which is how a stack is known to reach its root.
    install::packages(&["libc6-dbg"])?;
    if !options.no_off_cpu {
        install::packages(&["linux-perf"])?;
    }
    for workload in &options.workloads {
        workload.install()?;
    }
    for profiler in &options.profilers {
        profiler.install(&peers)?;
    }
    let mut again = Command::new(env::current_exe()?);
    again.args(env::args_os().skip(1));
    again.arg("--measure").arg(release::native()?);
    again.env("PATH", install::search_path()?);
    again.env("CARGO_TARGET_DIR", paths::target());
    as_root(again).run()
}

fn measure(options: &Options, ours: &Path, peers: &Path) -> Result<Results> {
    let _stats = RunTimeStats::enable()?;
    let mut results = Results::new();
    let mut order = options.profilers.clone();
    for round in 1..=options.rounds {
        for &workload in &options.workloads {
            for &profiler in order
                .iter()
                .filter(|profiler| profiler.can_profile(workload))
            {
                let title = format!("round {round}: {profiler} on {workload}");
                eprintln!("{title}");
                let run = run_once(options, workload, profiler, ours, peers).context(title)?;
                results.entry((workload, profiler)).or_default().push(run);
            }
        }
        // So that no profiler always runs first.
        order.rotate_left(1);
    }
    Ok(results)
}

fn run_once(
    options: &Options,
    workload: Workload,
    profiler: Profiler,
    ours: &Path,
    peers: &Path,
) -> Result<Run> {
    // A new folder each time, so that no profiler finds a cache from its last run.
    let folder = tempfile::tempdir()?;
    let mut running = workload.start(options.duration, folder.path())?;
    let session = Session {
        ours,
        peers,
        folder: folder.path(),
        pid: running.pid(),
        frequency: options.frequency,
        duration: options.duration,
    };
    let (usage, quality) = profiler.profile(&session)?;
    running.check_alive()?;
    ensure!(quality.samples > 0, "the profile is empty");
    Ok(Run { usage, quality })
}
