//! The command line: one file a subcommand.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "profiler", version, about)]
struct Cli {}

pub fn main() -> ExitCode {
    Cli::parse();
    ExitCode::SUCCESS
}
