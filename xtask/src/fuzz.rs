//! Fuzzing the parsers with libFuzzer. The targets are in `profiler-agent/fuzz`.

use std::env;
use std::process::Command;

use anyhow::{Result, ensure};
use fs_err as fs;

use crate::arch::Arch;
use crate::cargo::cargo;
use crate::command::{CommandExt, stage};
use crate::runtimes::{self, Versions};
use crate::{cross, install, paths};

const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
/// An input that takes more seconds or MiB than these is a finding.
const LIMITS: [&str; 3] = ["-timeout=20", "-rss_limit_mb=2048", "-malloc_limit_mb=512"];
/// The dev profile checks for overflow, and optimizes the parsers of files. These are safe Rust, in
/// which a sanitizer would find nothing.
const BUILD: [&str; 3] = ["--dev", "--sanitizer=none", "--features=link"];

#[derive(clap::Args)]
pub struct Settings {
    /// How long each target runs
    #[arg(long, default_value_t = 180, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Names of files in profiler-agent/fuzz/targets [default: all]
    targets: Vec<String>,
    /// Flags for libFuzzer
    #[arg(last = true)]
    flags: Vec<String>,
}

pub fn run(settings: &Settings) -> Result<()> {
    install::cargo_program(CARGO_FUZZ)?;
    let listed = cargo_fuzz("list")?.read()?;
    let mut targets = Vec::from_iter(listed.lines());
    for name in &settings.targets {
        let known = targets.join(", ");
        ensure!(
            targets.contains(&&**name),
            "no target {name}: there are {known}"
        );
    }
    targets.retain(|&name| settings.targets.is_empty() || settings.targets.contains(&name.into()));
    // For libFuzzer and the seeds.
    Arch::ALL
        .into_iter()
        .try_for_each(cross::install_compilers)?;
    install::go()?;

    let mut failed = Vec::new();
    for target in targets {
        if let Err(error) = stage(&format!("fuzz {target}"), || fuzz(target, settings)) {
            eprintln!("error: {error:#}");
            failed.push(target);
        }
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

fn fuzz(target: &str, settings: &Settings) -> Result<()> {
    let folder = paths::target().join("fuzz");
    let corpus = folder.join("corpus").join(target);
    fs::create_dir_all(&corpus)?;
    let mut command = cargo_fuzz("run")?;
    if target == "runtime" {
        let programs = runtimes::install_supported(Versions::OldestAndNewest)?;
        command.env("PROFILER_TEST_RUNTIMES", env::join_paths(programs)?);
    }
    command.args(BUILD).arg("--target-dir").arg(&folder);
    command.env("PROFILER_FUZZ_CORPUS", &corpus);
    command.arg(target).arg(&corpus).arg("--").args(LIMITS);
    command.arg(format!("-max_total_time={}", settings.seconds));
    command.arg("-dict=profiler-agent/fuzz/extremes.dict");
    command.args(&settings.flags).run()
}

fn cargo_fuzz(action: &str) -> Result<Command> {
    let mut command = cargo();
    command.args(["fuzz", action, "--fuzz-dir=profiler-agent/fuzz/.cargo-fuzz"]);
    command.env("PATH", install::search_path()?);
    command.env("RUSTC_BOOTSTRAP", "1");
    Ok(command)
}
