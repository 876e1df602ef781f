//! Formatting, clippy and the check of dependencies, with warnings as errors.

use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::bpf::cargo_for_bpf;
use crate::cargo::cargo;
use crate::command::{CommandExt, stage};
use crate::{install, paths};

const DENY_WARNINGS: [&str; 2] = ["--", "-Dwarnings"];

pub fn run() -> Result<()> {
    stage("rustfmt", || {
        cargo().args(["fmt", "--all", "--check"]).run()
    })?;
    stage("clippy", || {
        // `--all-targets` leaves out a test that has `test = false`, and overrides `--test`.
        for targets in ["--all-targets", "--test=live"] {
            // The fuzz targets are not among the default members.
            cargo()
                .args(["clippy", "--workspace", "--exclude=profiler-ebpf", targets])
                .args(DENY_WARNINGS)
                .run()?;
        }
        Ok(())
    })?;
    stage("licences and duplicate crates", dependencies)?;
    stage("the page's types, lints and formatting", || {
        let page = paths::root().join("profiler-agent/ui");
        install::node_modules(&page)?;
        install::tool("npm")?
            .args(["run", "lint"])
            .current_dir(page)
            .run()
    })?;
    for (parent, folder) in [("profiler-agent", "tests/flamegraph"), ("xtask", "src")] {
        stage(&format!("eslint on {parent}/{folder}"), || {
            let page = paths::root().join("profiler-agent/ui");
            install::tool("node")?
                .arg(page.join("node_modules/.bin/eslint"))
                .args(["--max-warnings=0", folder, "--config"])
                .arg(page.join("eslint.config.js"))
                .current_dir(paths::root().join(parent))
                .run()
        })?;
    }
    stage("ruff", || {
        let ruff = install::python_package("ruff-0.17.8", &["ruff==0.17.8"])?.join("bin/ruff");
        let mut check = Command::new(ruff);
        check.args(["check", "--no-cache", "profiler-agent", "xtask"]);
        check.current_dir(paths::root()).run()
    })?;
    for module in ["dashboards", "clients"] {
        stage(&format!("go vet on tests/{module}"), || {
            install::go()?;
            install::tool("go")?
                .args(["vet", "./..."])
                .current_dir(paths::root().join("profiler-agent/tests").join(module))
                .run()
        })?;
    }
    for arch in Arch::ALL {
        stage(&format!("clippy on the {arch} BPF program"), || {
            cargo_for_bpf("clippy", arch)?.args(DENY_WARNINGS).run()
        })?;
    }
    Ok(())
}

/// `deny.toml` has the rules, which cover both architectures whichever this is.
fn dependencies() -> Result<()> {
    if Arch::HOST != Arch::X86_64 {
        eprintln!("NOT RUN: conda-forge has cargo-deny only for an x86-64 host");
        return Ok(());
    }
    install::conda_program("cargo-deny", "cargo-deny=0.19")?;
    cargo()
        .args(["deny", "--locked", "check", "licenses", "bans", "sources"])
        .env("PATH", install::search_path()?)
        .run()
}
