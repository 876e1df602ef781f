//! How each profiler is installed and run, and how its profile is read.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use fs_err as fs;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::agent::Agent;
use super::meter::{GRACE, Meter, Usage};
use super::namespace::Namespace;
use super::quality::{self, Quality};
use super::workloads::Workload;
use crate::cargo::cargo;
use crate::command::CommandExt;
use crate::folded::{self, Stack};
use crate::install;
use crate::runtimes::PY_SPY;

const LIGHTSWITCH_VERSION: &str = "0.7.0";
const PROFILE_BEE_VERSION: &str = "0.3.13";

/// `$0` is the PID, and the frequency and the seconds follow. Its cache goes in the current folder.
const PERF: &str = "export HOME=$PWD; perf record --quiet --call-graph dwarf -e cpu-clock -p $0 -F $1 -- sleep $2 && \
                    perf script --no-inline -F ip,sym >perf.txt";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Profiler {
    Record,
    Agent,
    Lightswitch,
    ProfileBee,
    Perf,
    PySpy,
}

/// Our executable, and the folder where the peers are installed.
#[derive(Clone, Copy)]
pub struct Tools<'a> {
    pub ours: &'a Path,
    pub peers: &'a Path,
}

pub struct Run {
    pub usage: Usage,
    pub stacks: Vec<Stack>,
    pub quality: Quality,
    /// The share of one CPU in the second half of the run.
    pub warm_rate: Option<f64>,
}

impl Run {
    pub fn bpf_micros(&self) -> Option<f64> {
        let total = Some(self.usage.bpf).filter(|time| !time.is_zero())?;
        Some(total.as_secs_f64() * 1e6 / self.quality.samples as f64)
    }
}

/// What one run needs to know.
pub struct Session<'a> {
    pub tools: Tools<'a>,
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
            Self::Perf => install::packages(&["linux-perf"]),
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
            Self::Lightswitch | Self::ProfileBee | Self::Perf => workload.runtime().is_none(),
            Self::PySpy => workload == Workload::Python,
        }
    }

    pub fn is_ours(self) -> bool {
        matches!(self, Self::Record | Self::Agent)
    }

    pub fn profile(self, session: &Session<'_>) -> Result<Run> {
        let (usage, stacks) = match self {
            Self::Record => session.record(),
            Self::Agent => session.agent(),
            Self::Lightswitch => session.lightswitch(),
            Self::ProfileBee => session.profile_bee(),
            Self::Perf => session.perf(),
            Self::PySpy => session.py_spy(),
        }?;
        let mut quality = Quality::of(&stacks);
        if self == Self::PySpy {
            // It has no native frames in this mode, so its stacks are not judged.
            quality = Quality::without_stacks(quality.samples);
        }
        // perf leaves all of its work to the report.
        let warm_rate = usage.rate(session.duration / 2, session.duration);
        let warm_rate = warm_rate.filter(|_| self != Self::Perf);
        Ok(Run {
            usage,
            stacks,
            quality,
            warm_rate,
        })
    }
}

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record => write!(f, "`profiler record`"),
            Self::Agent => write!(f, "`profiler agent`"),
            Self::Lightswitch => write!(f, "lightswitch {LIGHTSWITCH_VERSION}"),
            Self::ProfileBee => write!(f, "profile-bee {PROFILE_BEE_VERSION}"),
            Self::Perf => write!(f, "perf"),
            Self::PySpy => f.write_str(&PY_SPY.replace('=', " ")),
        }
    }
}

fn py_spy() -> Result<PathBuf> {
    let prefix = install::conda_environment("py-spy", &[PY_SPY])?;
    Ok(prefix.join("bin/py-spy"))
}

impl Session<'_> {
    fn record(&self) -> Result<(Usage, Vec<Stack>)> {
        let mut record = self.our_command("record");
        record.arg(format!("--duration={}s", self.duration.as_secs()));
        self.folded_run(&mut record)
    }

    fn agent(&self) -> Result<(Usage, Vec<Stack>)> {
        self.announce_start()?;
        let mut agent = Agent::start(self.our_command("agent"), self.folder)?;
        agent.meter.watch(self.duration, || false)?;
        agent.finish()
    }

    fn perf(&self) -> Result<(Usage, Vec<Stack>)> {
        let mut shell = Command::new("sh");
        shell.args(["-c", PERF]).current_dir(self.folder);
        let numbers = [
            self.pid.into(),
            self.frequency.into(),
            self.duration.as_secs(),
        ];
        let usage = self.run_to_end(shell.args(numbers.map(|number| number.to_string())))?;
        let text = fs::read_to_string(self.folder.join("perf.txt"))?;
        Ok((usage, quality::parse_perf_script(&text)))
    }

    fn lightswitch(&self) -> Result<(Usage, Vec<Stack>)> {
        let namespace = Namespace::new(self.pid, self.folder)?;
        let mut command = namespace.command(&self.tools.peers.join("bin/lightswitch"));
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
        Ok((usage, quality::parse_pprof_traces(&traces)))
    }

    fn profile_bee(&self) -> Result<(Usage, Vec<Stack>)> {
        let namespace = Namespace::new(self.pid, self.folder)?;
        let mut command = namespace.command(&self.tools.peers.join("bin/probee"));
        command
            .arg(format!("--pid={}", self.pid))
            .arg(format!("--frequency={}", self.frequency))
            .arg(format!("--time={}", self.duration.as_millis()))
            .arg("--dwarf=true");
        self.folded_run(&mut command)
    }

    fn py_spy(&self) -> Result<(Usage, Vec<Stack>)> {
        let mut command = Command::new(py_spy()?);
        command
            .args(["record", "--nonblocking", "--format=raw"])
            .arg(format!("--pid={}", self.pid))
            .arg(format!("--rate={}", self.frequency))
            .arg(format!("--duration={}", self.duration.as_secs()));
        self.folded_run(&mut command)
    }

    fn our_command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(self.tools.ours);
        command.arg(subcommand).arg(format!("--pid={}", self.pid));
        command.arg(format!("--frequency={}", self.frequency));
        command
    }

    /// For a profiler that writes `process;root;...;leaf COUNT` to the file after `-o`.
    fn folded_run(&self, command: &mut Command) -> Result<(Usage, Vec<Stack>)> {
        let profile = self.folder.join("profile.folded");
        let usage = self.run_to_end(command.arg("-o").arg(&profile))?;
        Ok((usage, folded::read_without_processes(&profile)?))
    }

    fn run_to_end(&self, command: &mut Command) -> Result<Usage> {
        self.announce_start()?;
        Meter::start(command, &self.folder.join("profiler.log"))?.finish(self.duration + GRACE)
    }

    /// `clock.c` starts to count, and other programs ignore it.
    fn announce_start(&self) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid.cast_signed()), Signal::SIGURG)?)
    }
}
