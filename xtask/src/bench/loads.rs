//! What runs beside the agent in `bench daemon`.

use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use fs_err as fs;

use super::workloads::{Running, Workload, compile, cpp_source};
use crate::command::{Background, CommandExt};

const MIX: [Workload; 4] = [
    Workload::Redis,
    Workload::Python,
    Workload::Java,
    Workload::Node,
];
const BUILD: &str = "while :; do clang++ -O2 -c unit.cpp && g++ -O1 -fPIC -c unit.cpp && \
                     g++ -shared -o unit.so unit.o || exit; done";
/// The start of an ELF note that holds a build ID of 20 bytes.
const BUILD_ID_NOTE: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
const DEFAULT_FREQUENCY: u32 = 19;
const MANY_CORES: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Load {
    Idle,
    /// Redis, Python, Java, Node.js and a C++ build
    Mixed,
    /// The same, at the frequency that gives the samples of 256 cores
    ManyCores,
    Processes100,
    Processes1000,
    /// Copies of GCC's C++ compiler, each with a build ID of its own
    Binaries10,
    Binaries100,
    Execs200,
    Execs2000,
}

impl Load {
    pub fn install(self) -> Result<()> {
        Workload::Clang.install()?;
        match self {
            Self::Mixed | Self::ManyCores => MIX.into_iter().try_for_each(Workload::install),
            _ => Ok(()),
        }
    }

    /// Where it is not the default: the frequency, and how many cores each one then stands for.
    pub fn frequency(self) -> Result<Option<(u32, f64)>> {
        let cores = std::thread::available_parallelism()?.get() as u32;
        let factor = (MANY_CORES / cores).max(1);
        Ok((self == Self::ManyCores).then(|| (DEFAULT_FREQUENCY * factor, factor.into())))
    }

    pub fn start(self, duration: Duration, folder: &Path) -> Result<Running> {
        let crowd = |words: [&str; 2]| -> Result<Running> {
            let crowd = compile("crowd", include_str!("crowd.c"), folder)?;
            Ok(Running(vec![Command::new(crowd).args(words).start()?]))
        };
        match self {
            Self::Idle => Ok(Running(vec![Command::new("sleep").arg("inf").start()?])),
            Self::Mixed | Self::ManyCores => mix(duration, folder),
            Self::Processes100 => crowd(["processes", "100"]),
            Self::Processes1000 => crowd(["processes", "1000"]),
            Self::Binaries10 => compilers(10, duration, folder),
            Self::Binaries100 => compilers(100, duration, folder),
            Self::Execs200 => crowd(["execs", "200"]),
            Self::Execs2000 => crowd(["execs", "2000"]),
        }
    }
}

fn mix(duration: Duration, folder: &Path) -> Result<Running> {
    let mut all = Vec::new();
    for workload in MIX {
        all.append(&mut workload.start(duration, folder)?.0);
    }
    fs::write(folder.join("unit.cpp"), cpp_source(3))?;
    let mut build = Command::new("sh");
    build.args(["-c", BUILD]);
    all.push(build.current_dir(folder).env("TMPDIR", folder).start()?);
    Ok(Running(all))
}

fn compilers(count: u32, duration: Duration, folder: &Path) -> Result<Running> {
    let source = folder.join("long.cpp");
    fs::write(&source, cpp_source(duration.as_secs() * 10))?;
    let mut gcc = Command::new("g++");
    let preprocessed = folder.join("long.ii");
    gcc.arg("-E")
        .arg(source)
        .arg("-o")
        .arg(&preprocessed)
        .run()?;
    let mut bytes = fs::read(Command::new("g++").arg("-print-prog-name=cc1plus").read()?)?;
    let mut notes = bytes.windows(BUILD_ID_NOTE.len());
    let id = notes.position(|note| note == BUILD_ID_NOTE);
    let id = id.context("cc1plus has no build ID")? + BUILD_ID_NOTE.len();
    let copy = |number: u32| folder.join(format!("cc1plus-{number}"));
    for number in 0..count {
        bytes[id..][..4].copy_from_slice(&number.to_le_bytes());
        fs::write(copy(number), &bytes)?;
        fs::set_permissions(copy(number), PermissionsExt::from_mode(0o755))?;
    }
    let start = |number: u32| -> Result<Background> {
        Command::new(copy(number))
            .arg0("cc1plus")
            .args(["-quiet", "-O2", "-fpreprocessed", "-o", "/dev/null"])
            .arg(&preprocessed)
            .stdout(Stdio::null())
            .start()
    };
    Ok(Running((0..count).map(start).collect::<Result<_>>()?))
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle => "idle",
            Self::Mixed => "mixed",
            Self::ManyCores => "mixed, as 256 cores",
            Self::Processes100 => "100 processes",
            Self::Processes1000 => "1,000 processes",
            Self::Binaries10 => "10 large binaries",
            Self::Binaries100 => "100 large binaries",
            Self::Execs200 => "200 execs a second",
            Self::Execs2000 => "2,000 execs a second",
        })
    }
}
