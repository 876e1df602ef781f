//! The command line: one file a subcommand.

mod agent;
mod client;
mod code;
mod config;
mod destination;
mod diff;
mod doctor;
pub(crate) mod duration;
mod gateway;
mod input;
pub mod output;
mod progress;
mod record;
mod report;
mod runtime;
mod screen;
mod show;
mod storage;
pub(crate) mod time;
mod top;
mod trace;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use log::Level;

#[derive(Parser)]
#[command(name = "profiler", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Args),
    #[command(name = crate::worker::SUBCOMMAND, hide = true)]
    Worker,
    /// Profile without end, and serve the result over gRPC and to Prometheus
    Agent(agent::Args),
    /// Gather a fleet's profiles in ClickHouse, and serve them as an agent serves its own
    Gateway(gateway::Args),
    /// Show the hottest functions or stacks of an agent or a saved profile
    Top(top::Args),
    Trace(trace::Args),
    Doctor(doctor::Args),
    /// Show an agent's history or a saved profile in any format, and name frames after the fact
    Report(report::Args),
    /// Show what changed between two time ranges, selectors or saved profiles
    Diff(diff::Args),
    /// Print a script that completes these commands in a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Record(args) => record::run(args),
            Self::Worker => crate::worker::serve().map(|()| ExitCode::SUCCESS),
            Self::Agent(args) => agent::run(args),
            Self::Gateway(args) => gateway::run(args),
            Self::Top(args) => top::run(args),
            Self::Trace(args) => trace::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Report(args) => report::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "profiler", &mut script);
                output::print(&script)?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }

    /// What is logged unless `PROFILER_LOG` says otherwise.
    fn log_filter(&self) -> &'static str {
        match self {
            Self::Agent(_) | Self::Gateway(_) => "info",
            _ => "warn",
        }
    }
}

pub fn main() -> ExitCode {
    let command = Cli::try_parse().map(|cli| cli.command);
    let result = command.map_err(anyhow::Error::from).and_then(|command| {
        start_logging(command.log_filter());
        command.run()
    });
    result.unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        Ok(usage) => usage.exit(),
        Err(error) => {
            // With standard error closed there is nowhere left to complain.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    })
}

fn start_logging(default_filter: &str) {
    let variables = env_logger::Env::new().filter_or("PROFILER_LOG", default_filter);
    env_logger::Builder::from_env(variables)
        // Its traces spell out whole requests, with their secrets.
        .filter_module("ureq_proto", log::LevelFilter::Off)
        .format(|out, record| match record.level() {
            Level::Error => writeln!(out, "error: {}", record.args()),
            Level::Warn => writeln!(out, "warning: {}", record.args()),
            Level::Info => writeln!(out, "{}", record.args()),
            Level::Debug | Level::Trace => writeln!(out, "{}: {}", record.target(), record.args()),
        })
        .init();
}
