//! How each profiler is installed and run, and how its profile is read.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Result};
use clap::ValueEnum;
use fs_err as fs;
use nix::sys::signal::{Signal, kill};

use super::meter::{Meter, Usage};
use super::namespace::Namespace;
use super::quality::{self, Quality};
use super::workloads::{Workload, free_port};
use crate::cargo::cargo;
use crate::command::CommandExt;
use crate::runtimes::PY_SPY;
use crate::{folded, install};

const LIGHTSWITCH_VERSION: &str = "0.7.0";
const PROFILE_BEE_VERSION: &str = "0.3.13";

/// The most time that a profiler may need beyond the duration that it was given.
const GRACE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Profiler {
    Record,
    Agent,
    Lightswitch,
    ProfileBee,
    PySpy,
}

/// What one run needs to know.
pub struct Session<'a> {
    pub ours: &'a Path,
    pub peers: &'a Path,
    pub folder: &'a Path,
    pub pid: u32,
    pub frequency: u32,
    pub duration: Duration,
}

impl Profiler {
    pub fn install(self, peers: &Path) -> Result<()> {
        let mut cargo = cargo();
        cargo.args([
            "install",
            "--quiet",
            "--locked",
            "--no-default-features",
            "--root",
        ]);
        cargo.arg(peers);
        match self {
            Self::Record | Self::Agent => Ok(()),
            Self::PySpy => py_spy().map(drop),
            Self::Lightswitch => {
                install::go()?;
                install::packages(&["clang-19", "libclang-19-dev", "libelf-dev", "pkg-config"])?;
                let llvm = Path::new("/usr/lib/llvm-19");
                cargo
                    .arg(format!("lightswitch@{LIGHTSWITCH_VERSION}"))
                    .env("PATH", install::search_path_after([llvm.join("bin")])?)
                    .env("LIBCLANG_PATH", llvm.join("lib"))
                    .run()
            }
            Self::ProfileBee => cargo
                .arg(format!("profile-bee@{PROFILE_BEE_VERSION}"))
                .arg("--features=tui")
                .run(),
        }
    }

    /// Whether it names the program's own functions.
    pub fn can_profile(self, workload: Workload) -> bool {
        match self {
            Self::Record | Self::Agent => true,
            Self::Lightswitch | Self::ProfileBee => workload.runtime().is_none(),
            Self::PySpy => workload == Workload::Python,
        }
    }

    pub fn profile(self, session: &Session<'_>) -> Result<(Usage, Quality)> {
        match self {
            Self::Record => session.record(),
            Self::Agent => session.agent(),
            Self::Lightswitch => session.lightswitch(),
            Self::ProfileBee => session.profile_bee(),
            Self::PySpy => session.py_spy(),
        }
    }
}

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record => write!(f, "`profiler record`"),
            Self::Agent => write!(f, "`profiler agent`"),
            Self::Lightswitch => write!(f, "lightswitch {LIGHTSWITCH_VERSION}"),
            Self::ProfileBee => write!(f, "profile-bee {PROFILE_BEE_VERSION}"),
            Self::PySpy => f.write_str(&PY_SPY.replace('=', " ")),
        }
    }
}

fn py_spy() -> Result<PathBuf> {
    let prefix = install::conda_environment("py-spy", &[PY_SPY])?;
    Ok(prefix.join("bin/py-spy"))
}

impl Session<'_> {
    fn record(&self) -> Result<(Usage, Quality)> {
        let mut record = self.our_command("record");
        record.arg(format!("--duration={}s", self.duration.as_secs()));
        self.folded_run(&mut record)
    }

    /// The agent writes no file. It answers one query before it is stopped.
    fn agent(&self) -> Result<(Usage, Quality)> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let data = self.folder.join("data");
        let mut agent = self.our_command("agent");
        agent.args(["--listen", &address, "--data-dir"]).arg(&data);
        let mut meter = Meter::start(&mut agent, &self.log())?;
        meter.watch(self.duration, || false)?;

        let mut top = Command::new(self.ours)
            .args(["top", "--server", &format!("http://{address}")])
            .arg(format!("--since={}s", (self.duration + GRACE).as_secs()))
            .arg("--token-file")
            .arg(data.join("token"))
            .stdout(Stdio::piped())
            .start()?;
        meter.watch(GRACE, || !matches!(top.try_wait(), Ok(None)))?;
        kill(meter.pid(), Signal::SIGTERM)?;
        let usage = meter.finish(GRACE)?;

        let answer = io::read_to_string(top.stdout.take().expect("it is piped"))?;
        let mut counts = answer
            .lines()
            .filter_map(|line| line.split_once(" samples, "));
        let samples = counts.find_map(|(count, _)| count.parse().ok());
        let samples = samples.with_context(|| format!("`top` counted no samples:\n{answer}"))?;
        Ok((usage, Quality::without_stacks(samples)))
    }

    fn lightswitch(&self) -> Result<(Usage, Quality)> {
        let namespace = Namespace::new(self.pid, self.folder)?;
        let mut command = namespace.command(&self.peers.join("bin/lightswitch"));
        command
            .arg(format!("--pids={}", self.pid))
            .arg(format!("--sample-freq={}", self.frequency))
            .arg(format!("--duration={}", self.duration.as_secs()))
            .args(["--profile-format=pprof", "--profile-path"])
            .arg(self.folder)
            .arg("--cache-dir-base")
            .arg(self.folder);
        let usage = self.run_to_end(&mut command)?;
        let traces = Command::new("go")
            .args([
                "tool",
                "pprof",
                "-traces",
                "-symbolize=none",
                "-sample_index=samples",
            ])
            .arg(self.folder.join("profile.pb"))
            .read()?;
        Ok((usage, Quality::of(&quality::parse_pprof_traces(&traces))))
    }

    fn profile_bee(&self) -> Result<(Usage, Quality)> {
        let namespace = Namespace::new(self.pid, self.folder)?;
        let mut command = namespace.command(&self.peers.join("bin/probee"));
        command
            .arg(format!("--pid={}", self.pid))
            .arg(format!("--frequency={}", self.frequency))
            .arg(format!("--time={}", self.duration.as_millis()))
            .arg("--dwarf=true");
        self.folded_run(&mut command)
    }

    /// It has no native frames in this mode, so its stacks are not judged.
    fn py_spy(&self) -> Result<(Usage, Quality)> {
        let mut command = Command::new(py_spy()?);
        command
            .args(["record", "--nonblocking", "--format=raw"])
            .arg(format!("--pid={}", self.pid))
            .arg(format!("--rate={}", self.frequency))
            .arg(format!("--duration={}", self.duration.as_secs()));
        let (usage, quality) = self.folded_run(&mut command)?;
        Ok((usage, Quality::without_stacks(quality.samples)))
    }

    fn our_command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(self.ours);
        command.arg(subcommand).arg(format!("--pid={}", self.pid));
        command.arg(format!("--frequency={}", self.frequency));
        command
    }

    /// For a profiler that writes `process;root;...;leaf COUNT` to the file after `-o`.
    fn folded_run(&self, command: &mut Command) -> Result<(Usage, Quality)> {
        let profile = self.folder.join("profile.folded");
        let usage = self.run_to_end(command.arg("-o").arg(&profile))?;
        let mut stacks = folded::parse(&fs::read_to_string(profile)?)?;
        for stack in &mut stacks {
            stack.frames.remove(0);
        }
        Ok((usage, Quality::of(&stacks)))
    }

    fn run_to_end(&self, command: &mut Command) -> Result<Usage> {
        Meter::start(command, &self.log())?.finish(self.duration + GRACE)
    }

    fn log(&self) -> PathBuf {
        self.folder.join("profiler.log")
    }
}
