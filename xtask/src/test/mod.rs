//! The test suites, and the order in which they run.

mod deploy;
mod dist;
mod live;

use anyhow::Result;
use clap::Subcommand;

pub use live::soak;

use crate::arch::Arch;
use crate::cargo::cargo;
use crate::command::{CommandExt, stage};
use crate::{cross, guest, install};

/// A shell script that computes for a few tenths of a second.
const BUSY_SCRIPT: &str = "i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done";

#[derive(Subcommand)]
pub enum Suite {
    /// The tests that need no privileges: `cargo test`
    Unit,
    /// Unwind rules for the files of other compilers, linkers and architectures
    Toolchains,
    /// The privileged tests, on this machine's kernel
    Host {
        /// Run only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// The privileged tests, in QEMU
    Guest {
        /// Boot only this architecture
        #[arg(long)]
        arch: Option<Arch>,
        #[command(flatten)]
        settings: guest::Settings,
        /// Run only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// The tests of Python, Java and Node.js, on every supported version
    Runtimes {
        /// Run only the tests whose names, after `runtimes::`, start with one of these
        filters: Vec<String>,
    },
    /// Run the systemd unit and the Helm chart's pod in QEMU, and check the Compose file
    Deploy(deploy::Options),
    /// Profile a program with each form in which users get the profiler
    Dist,
}

/// Runs one suite, or all of them.
pub fn run(suite: Option<Suite>) -> Result<()> {
    if let Some(suite) = suite {
        return suite.run();
    }
    Suite::Unit.run()?;
    Suite::Toolchains.run()?;
    live::check_host()?;
    // Before the host's tests, so that those can read what the guests recorded.
    Suite::Guest {
        arch: None,
        settings: guest::Settings::default(),
        filters: Vec::new(),
    }
    .run()?;
    Suite::Host {
        filters: Vec::new(),
    }
    .run()?;
    Suite::Deploy(deploy::Options::default()).run()?;
    Suite::Dist.run()
}

impl Suite {
    fn run(self) -> Result<()> {
        match self {
            Self::Unit => stage("unit tests", || cargo().arg("test").run()),
            Self::Toolchains => stage("tests with other toolchains", toolchains),
            Self::Host { filters } => stage("tests on the host", || live::on_host(&filters)),
            Self::Guest {
                arch,
                settings,
                filters,
            } => Arch::one_or_all(arch).into_iter().try_for_each(|arch| {
                stage(&format!("tests in the {arch} guest"), || {
                    live::in_guest(arch, settings, &filters)
                })
            }),
            Self::Runtimes { filters } => {
                stage("tests of every runtime", || live::every_runtime(&filters))
            }
            Self::Deploy(options) => stage("deployment checks", || deploy::run(options)),
            Self::Dist => stage("distribution checks", dist::run),
        }
    }
}

fn toolchains() -> Result<()> {
    install::go()?;
    install::packages(&["clang", "lld", "llvm", "mold", "musl-tools", "python3"])?;
    let mut test = cargo();
    test.args(["test", "--test=toolchains"]);
    for arch in Arch::one_or_all(None) {
        cross::install_compilers(arch)?;
    }
    test.run()
}
