//! `profiler record`: one profile, with no agent.

mod command;
mod samples;
mod session;
mod verdict;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use profiler_store::format::Format;
use rustix::process::Resource;

use super::code::CodeArgs;
use super::duration::parse_duration;
use super::output::{self, OutputArgs, Owner};
use crate::annotate::Region;
use crate::collect::{Collector, MAX_FREQUENCY, Measure, RECORD_FREQUENCY, Scope, Settings};
use crate::labels::LabelOptions;
use crate::symbolize::DebugOptions;
pub(super) use command::{Launcher, sudo_caller};
use samples::Samples;
pub(super) use session::{Gatherer, Session};

/// Profile a command, running processes, a cgroup or, with none of those, the whole machine
#[derive(clap::Args, Debug)]
pub struct Args {
    /// Profile this process and its descendants (repeatable)
    #[arg(short, long, value_delimiter = ',', conflicts_with_all = ["cgroup", "command"])]
    pid: Vec<u32>,

    /// Profile the processes in this cgroup and below it
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    cgroup: Option<PathBuf>,

    /// Stop after this long, such as `30s` or `2m` [default: at the target's end, or Ctrl-C]
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,

    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = RECORD_FREQUENCY)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_FREQUENCY)))]
    frequency: u32,

    /// What to profile: CPU time, time off the CPU, their sum, or memory touched for the first time
    #[arg(long, value_name = "TYPE", default_value = "cpu", value_parser = Measure::PROFILES)]
    profile: String,

    /// Profile a perf event or a tracepoint, such as `cache-misses` or `syscalls:sys_enter_write`
    #[arg(short, long, value_name = "NAME", conflicts_with = "profile", value_parser = Measure::of_event)]
    event: Option<Measure>,

    /// Run the command N times, to gather enough samples from a brief one
    #[arg(long, value_name = "N", requires = "command", value_parser = value_parser!(u32).range(1..))]
    repeat: Option<u32>,

    /// Run even on a kernel version that is known to freeze under a profiler
    #[arg(long)]
    allow_unsafe_kernel: bool,

    /// Fold the frames of the loader, libraries, runtimes and the kernel into their callers
    #[arg(long)]
    own_code: bool,

    #[command(flatten)]
    region: Region,

    #[command(flatten)]
    labels: LabelOptions,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    code: CodeArgs,

    #[command(flatten)]
    debug: DebugOptions,

    /// The command to run, as the user who called sudo. Its exit status is passed on
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let caller = sudo_caller();
    let outputs = args.output.check(caller.as_ref().map(Owner::from))?;
    args.code.check(&outputs)?;
    let scope = match args.cgroup {
        Some(directory) => Scope::Cgroup(directory),
        None if args.pid.is_empty() && args.command.is_empty() => Scope::Machine,
        None => Scope::Processes(args.pid.clone()),
    };
    // The collector raises this limit, and some programs break above the usual one.
    let descriptors = rustix::process::getrlimit(Resource::Nofile);
    let collector = Collector::start(Settings {
        scope: scope.clone(),
        measures: args
            .event
            .map_or_else(|| Measure::all_in(&args.profile), |event| vec![event]),
        frequency: args.frequency,
        allow_unsafe_kernel: args.allow_unsafe_kernel,
        keeps_times: outputs.has(Format::Html) || outputs.has(Format::Firefox),
        labels: args.labels,
        debug: args.debug.clone(),
        budgets: None,
    })?;

    let mut session = Session::start(Samples::new(&collector), args.duration)?;
    let mut runs = None;
    if let Some(members) = collector.members().filter(|_| !args.command.is_empty()) {
        let members = members.clone();
        let launcher = Launcher::new(
            &args.command,
            caller,
            descriptors,
            move |pid| members.add(pid),
            outputs.uses_stdout(),
        );
        let ran = session.run_command(launcher, args.repeat.unwrap_or(1))?;
        if ran.count == 0 {
            return Ok(ran.exit_code);
        }
        runs = Some(ran);
    } else {
        session.watch(&scope)?;
    }
    let (samples, signals) = session.end();
    let profile = samples.finish(signals, !args.debug.debuginfod.is_empty())?;
    let health = collector.health();
    drop(collector);

    // A recording cannot be made again, so a region that is not found leaves all of it.
    let (region, found) = match args.region.cut(&profile) {
        Ok(region) => (region, Ok(())),
        Err(error) => (
            None,
            Err(error.context("the whole profile is given, since the region is not found")),
        ),
    };
    let mut verdict = verdict::describe(&profile, region.as_ref(), &health, runs.as_ref());
    let profile = region.map_or(profile, |(part, _)| part);
    let profile = if args.own_code {
        profile.own_code()
    } else {
        profile
    };
    let written = outputs.write(&profile);
    let shown = args.code.print(&profile, &args.debug);
    // Without the view that was asked for, the table is all that may be left of the recording.
    let needs_table = args.code.is_empty() || shown.is_err();
    if needs_table && !outputs.uses_stdout() && !profile.samples.is_empty() {
        let mut table = Vec::new();
        Format::Table.write(&profile, &mut table)?;
        output::print(&table)?;
    }
    written?;
    verdict.extend(
        outputs
            .files()
            .map(|path| format!("Wrote {}\n", path.display())),
    );
    // With standard error closed, the profile still stands.
    let _ = io::stderr().write_all(verdict.as_bytes());
    found.and(shown)?;
    Ok(runs.map_or(ExitCode::SUCCESS, |runs| runs.exit_code))
}
