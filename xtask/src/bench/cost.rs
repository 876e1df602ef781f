//! Runs every profiler on every workload, in interleaved rounds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};

use super::bpf_usage::RunTimeStats;
use super::profilers::{Profiler, Run, Session, Tools};
use super::workloads::Workload;
use super::{as_root_again, onset, switches, table};
use crate::paths;

#[derive(Args)]
pub struct Options {
    /// Samples a second; lightswitch takes only primes
    #[arg(long, value_delimiter = ',', default_values_t = [19, 97])]
    frequencies: Vec<u32>,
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
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Part::value_variants().to_vec())]
    parts: Vec<Part>,
    /// Where the other profilers are installed [default: target/peers]
    #[arg(long, value_name = "DIR")]
    peers: Option<PathBuf>,
    /// Set when the task calls itself as root, with everything built
    #[arg(long, hide = true)]
    measure: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// CPU and memory on each workload
    Workloads,
    /// The first whole stack, and the time that interrupts take, at the highest frequency
    Onset,
    /// The slowdown by off-CPU profiles
    OffCpu,
}

fn whole_seconds(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    let whole = duration.subsec_nanos() == 0 && !duration.is_zero();
    ensure!(whole, "give a whole number of seconds, such as 15s");
    Ok(duration)
}

pub type Results = BTreeMap<(Workload, Profiler), Vec<Run>>;

pub fn run(options: Options) -> Result<()> {
    let peers = options.peers.clone();
    let peers = std::path::absolute(peers.unwrap_or(paths::target().join("peers")))?;
    let Some(ours) = &options.measure else {
        options.workloads.iter().try_for_each(|it| it.install())?;
        options
            .profilers
            .iter()
            .try_for_each(|it| it.install(&peers))?;
        if options.parts.contains(&Part::OffCpu) {
            Profiler::Perf.install(&peers)?;
        }
        return as_root_again();
    };
    let tools = Tools {
        ours,
        peers: &peers,
    };
    let stats = RunTimeStats::enable()?;
    print!("{}", table::heading(&options)?);
    if options.parts.contains(&Part::Workloads) {
        for &frequency in &options.frequencies {
            print!(
                "{}",
                table::report(frequency, &measure(&options, tools, frequency)?)
            );
        }
    }
    if options.parts.contains(&Part::Onset)
        && let Some(&frequency) = options.frequencies.iter().max()
    {
        print!(
            "{}",
            onset::report(tools, &options.profilers, frequency, options.rounds)?
        );
    }
    // Timing a program that runs at every switch would add to the slowdown.
    drop(stats);
    if options.parts.contains(&Part::OffCpu) {
        print!("{}", switches::report(ours, options.rounds)?);
    }
    Ok(())
}

fn measure(options: &Options, tools: Tools, frequency: u32) -> Result<Results> {
    let mut results = Results::new();
    let mut order = options.profilers.clone();
    for round in 1..=options.rounds {
        for &workload in &options.workloads {
            for &profiler in order
                .iter()
                .filter(|profiler| profiler.can_profile(workload))
            {
                let title = format!("round {round}: {profiler} on {workload} at {frequency} Hz");
                eprintln!("{title}");
                let run = run_once(tools, profiler, workload, frequency, options.duration)
                    .context(title)?;
                results.entry((workload, profiler)).or_default().push(run);
            }
        }
        // So that no profiler always runs first.
        order.rotate_left(1);
    }
    Ok(results)
}

fn run_once(
    tools: Tools,
    profiler: Profiler,
    workload: Workload,
    frequency: u32,
    duration: Duration,
) -> Result<Run> {
    // A new folder each time, so that no profiler finds a cache from its last run.
    let folder = tempfile::tempdir()?;
    let mut running = workload.start(duration, folder.path())?;
    let session = Session {
        tools,
        folder: folder.path(),
        pid: running.pid(),
        frequency,
        duration,
    };
    let run = profiler.profile(&session)?;
    running.check_alive()?;
    ensure!(run.quality.samples > 0, "the profile is empty");
    Ok(run)
}
