//! `profiler trace`: exact calls and durations of named functions.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;
use profiler_store::format::Format;
use rustix::process::Resource;

use super::duration::parse_duration;
use super::output::{self, OutputArgs, Owner};
use super::record::{Gatherer, Launcher, Session, sudo_caller};
use crate::bpf::Members;
use crate::collect::Scope;
use crate::server::page;
use crate::symbolize::{Choice, DebugOptions};
use crate::trace::{Tracer, write_table};

/// Count the calls of functions exactly, by caller, and time them
#[derive(clap::Args, Debug)]
#[command(group = ArgGroup::new("functions").required(true).multiple(true))]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Args {
    /// Trace the functions of this name, in which `*` and `?` are wildcards (repeatable)
    #[arg(short, long, value_name = "NAME", group = "functions", value_parser = NonEmptyStringValueParser::new())]
    function: Vec<String>,

    /// Trace every function of the program and of its own libraries, for the exact call graph
    #[arg(long, group = "functions")]
    own_code: bool,

    /// Trace this process and its descendants (repeatable)
    #[arg(short, long, value_delimiter = ',', group = "target")]
    pid: Vec<u32>,

    /// Stop after this long, such as `30s` or `2m` [default: at the target's end, or Ctrl-C]
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    debug: DebugOptions,

    /// The command to run, as the user who called sudo. Its exit status is passed on
    #[arg(trailing_var_arg = true, group = "target")]
    command: Vec<OsString>,
}

impl Gatherer for Tracer {
    const DOING: &'static str = "Tracing";
    const RESULT: &'static str = "counts";

    fn members(&self) -> Option<&Members> {
        Some(self.members())
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let caller = sudo_caller();
    let outputs = args.output.check(caller.as_ref().map(Owner::from))?;
    ensure!(
        !outputs.has(Format::Firefox),
        "the firefox format needs the time of each sample, and a trace has only sums"
    );
    let shows_histograms = !args.function.is_empty();
    let choice = Choice {
        patterns: args
            .function
            .iter()
            .map(|name| name.trim().into())
            .collect(),
        own_code: args.own_code,
    };
    // The tracer raises this limit, and some programs break above the usual one.
    let descriptors = rustix::process::getrlimit(Resource::Nofile);
    let tracer = Tracer::start(choice, &args.pid, &args.debug)?;
    let announcer = tracer.announcer();

    let mut session = Session::start(tracer, args.duration)?;
    let mut exit_code = ExitCode::SUCCESS;
    if args.command.is_empty() {
        session.watch(&Scope::Processes(args.pid))?;
    } else {
        let spares_stdout = outputs.uses_stdout();
        let launcher = Launcher::new(&args.command, caller, descriptors, announcer, spares_stdout);
        let runs = session.run_command(launcher, 1)?;
        if runs.count == 0 {
            return Ok(runs.exit_code);
        }
        exit_code = runs.exit_code;
    }
    let (tracer, _signals) = session.end();
    let outcome = tracer.finish()?;
    if !outcome.has_functions {
        log::error!("{}", outcome.remarks.join("\n"));
        let has_failed = exit_code != ExitCode::SUCCESS;
        return Ok(if has_failed {
            exit_code
        } else {
            ExitCode::FAILURE
        });
    }

    let calls = &outcome.calls;
    let written = outputs.write_with(|format, out| match format {
        Format::Table | Format::Gprof => write_table(calls, shows_histograms, out),
        Format::Svg => Format::CallGraph.write(&calls.profile, out),
        Format::CallGraph | Format::Dot | Format::Callgrind => format.write(&calls.profile, out),
        Format::Html => page::write_profile(&calls.by_count(), out),
        format => format.write(&calls.by_count(), out),
    });
    if !outputs.uses_stdout() {
        let mut table = Vec::new();
        write_table(calls, shows_histograms, &mut table)?;
        output::print(&table)?;
    }
    written?;
    let (total, called) = (calls.profile.total().count, calls.functions.len());
    let mut verdict = format!(
        "Calls: {total}. Functions called: {called} of {} traced.\n",
        calls.traced
    );
    verdict.extend(
        outcome
            .remarks
            .iter()
            .map(|remark| format!("note: {remark}\n")),
    );
    verdict.extend(
        outputs
            .files()
            .map(|path| format!("Wrote {}\n", path.display())),
    );
    if outcome.is_slow_to_drop() {
        verdict += "Removing the probes, which this kernel does one by one.\n";
    }
    // With standard error closed, the counts still stand.
    let _ = io::stderr().write_all(verdict.as_bytes());
    Ok(exit_code)
}
