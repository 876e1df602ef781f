//! Development tasks, run as `cargo xtask TASK`. docs/development.md describes them.

mod arch;
mod bench;
mod bpf;
mod cargo;
mod command;
mod cross;
mod folded;
mod fuzz;
mod guest;
mod install;
mod lint;
mod package;
mod paths;
mod release;
mod runtimes;
mod test;

use std::ffi::OsString;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;

use crate::arch::Arch;
use crate::command::{CommandExt, as_root};
use crate::guest::Guest;

/// Builds, tests, packages and benchmarks the profiler.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the agent and start it, through sudo if need be
    Run {
        /// Flags for `profiler agent`
        #[arg(last = true)]
        flags: Vec<OsString>,
    },
    /// Install what the tests need and run them all, or one suite
    Test {
        #[command(subcommand)]
        suite: Option<test::Suite>,
    },
    /// Run the agent against churn, queries and a failing back end, and check that it levels off
    Soak {
        /// How long. Levels are compared from 15m on
        #[arg(long, default_value = "30m")]
        duration: humantime::Duration,
        /// An executable to test, in place of a release build
        #[arg(long, value_name = "FILE")]
        executable: Option<PathBuf>,
    },
    /// Check formatting and run clippy
    Lint,
    /// Fuzz the parsers, one target at a time
    Fuzz(fuzz::Settings),
    /// Rebuild the committed BPF objects
    Bpf {
        /// Build only this architecture's object
        #[arg(long)]
        arch: Option<Arch>,
    },
    /// Make a tarball and a .deb of the static executable
    Package {
        #[arg(long, default_value_t = Arch::HOST)]
        arch: Arch,
    },
    /// Measure the profiler
    Bench {
        #[command(subcommand)]
        benchmark: bench::Benchmark,
    },
    /// Run a command as root in QEMU, with `profiler` on its PATH
    Guest {
        #[arg(long, default_value_t = Arch::HOST)]
        arch: Arch,
        #[command(flatten)]
        settings: guest::Settings,
        /// What the guest's root holds
        #[arg(long, value_enum, default_value_t)]
        root: guest::Root,
        /// A file or folder to copy into /payload, which is on the PATH; repeatable
        #[arg(long, value_name = "PATH")]
        copy: Vec<PathBuf>,
        /// Neither build `profiler` nor copy it in
        #[arg(long)]
        no_profiler: bool,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Run { flags } => {
            let mut agent = Command::new(release::native()?);
            agent.arg("agent").args(flags);
            // sudo would drop the settings that come from the environment.
            agent.envs(
                std::env::vars_os()
                    .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PROFILER_")),
            );
            let mut agent = as_root(agent);
            Err(agent.exec()).with_context(|| format!("cannot run `{}`", agent.line()))
        }
        Task::Test { suite } => test::run(suite),
        Task::Soak {
            duration,
            executable,
        } => test::soak(duration, &executable.map_or_else(release::native, Ok)?),
        Task::Bench { benchmark } => bench::run(benchmark),
        Task::Lint => lint::run(),
        Task::Fuzz(settings) => fuzz::run(&settings),
        Task::Bpf { arch } => bpf::build(&Arch::one_or_all(arch)),
        Task::Package { arch } => {
            let packages = package::build(arch)?;
            println!("{}\n{}", packages.tarball.display(), packages.deb.display());
            Ok(())
        }
        Task::Guest {
            arch,
            settings,
            root,
            copy: mut payload,
            no_profiler,
            command,
        } => {
            if !no_profiler {
                payload.push(release::portable(arch)?);
            }
            let guest = Guest {
                arch,
                root,
                settings,
                payload,
            };
            guest.run(&command, &guest::out_dir(arch))
        }
    }
}

fn main() -> ExitCode {
    match perform(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
