//! What the agent costs with its defaults, under a mixed load and under loads that grow.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

use super::agent::Agent;
use super::bpf_usage::RunTimeStats;
use super::loads::Load;
use super::meter::tree_cpu;
use super::quality::Quality;
use super::table::{machine, mib, millis};
use super::{as_root_again, meter};

#[derive(Args)]
pub struct Options {
    /// How long each load is measured once warm. Whole windows of 10 s give the steadiest figures
    #[arg(long, default_value = "60s")]
    duration: humantime::Duration,
    /// The time before that
    #[arg(long, default_value = "30s")]
    warm_up: humantime::Duration,
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Load::value_variants().to_vec())]
    loads: Vec<Load>,
    /// Set when the task calls itself as root, with everything built
    #[arg(long, hide = true)]
    measure: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let Some(ours) = &options.measure else {
        options.loads.iter().try_for_each(|load| load.install())?;
        return as_root_again();
    };
    let _stats = RunTimeStats::enable()?;
    println!(
        "{}. {} after a warm-up of {}.\n\n\
         | load | busy CPUs | CPU, ms a second | of which BPF | share of the busy time, % \
         | CPU of the warm-up, ms | memory, MiB | at its peak | whole, % | frames named, % |\n\
         |---|{}",
        machine()?,
        options.duration,
        options.warm_up,
        "--:|".repeat(9)
    );
    for &load in &options.loads {
        let row = measure(&options, load, ours).with_context(|| load.to_string())?;
        println!("| {load} | {row} |");
    }
    Ok(())
}

fn measure(options: &Options, load: Load, ours: &Path) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let mut running = load.start(*options.warm_up + *options.duration, folder.path())?;
    let pids = running.pids();
    let mut command = Command::new(ours);
    command.arg("agent");
    command.args(pids.iter().map(|pid| format!("--pid={pid}")));
    let frequency = load.frequency()?;
    command.args(frequency.map(|(hertz, _)| format!("--frequency={hertz}")));
    let mut agent = Agent::start(command, folder.path())?;

    let mut reading_after = |time: Duration| -> Result<(meter::Reading, Duration)> {
        agent.meter.watch(time, || false)?;
        let busy = pids.iter().map(|&pid| tree_cpu(pid)).sum();
        Ok((agent.meter.latest()?, busy))
    };
    let (warm, busy_before) = reading_after(*options.warm_up)?;
    let (end, busy_after) = reading_after(*options.duration)?;
    // A report's memory is not what it costs to leave the agent running.
    let peak = agent.meter.peak();
    running.check_alive()?;
    drop(running);
    let quality = Quality::of(&agent.finish()?.1);

    let seconds = (end.elapsed - warm.elapsed).as_secs_f64();
    let bpf = end.bpf - warm.bpf;
    let cost = (end.cpu + bpf).saturating_sub(warm.cpu).as_secs_f64();
    let stands_for = frequency.map_or(1.0, |(_, factor)| factor);
    let busy = busy_after.saturating_sub(busy_before).as_secs_f64() * stands_for;
    let percent = |share: Option<f64>, decimals| match share.filter(|share| share.is_finite()) {
        Some(share) if quality.samples > 0 => format!("{:.decimals$}", share * 100.0),
        _ => "–".into(),
    };
    Ok([
        format!("{:.1}", busy / seconds),
        format!("{:.2}", cost * 1e3 / seconds),
        format!("{:.2}", millis(bpf) / seconds),
        percent(Some(cost / busy), 3),
        format!("{:.0}", millis(warm.cpu + warm.bpf)),
        format!("{:.0}", mib(end.memory.total_bytes())),
        format!("{:.0}", mib(peak.total_bytes())),
        percent(quality.unmarked, 1),
        percent(quality.named, 1),
    ]
    .join(" | "))
}
