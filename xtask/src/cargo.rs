//! Calling cargo and rustc.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::CommandExt;
use crate::paths;

/// Cargo, at the root of the workspace.
pub fn cargo() -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(paths::root());
    // `cargo run` describes this package in the environment. Build scripts that watch those
    // variables would rerun at every switch between `cargo xtask` and plain `cargo`.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Makes a build report what it made, for [`executable`].
pub const REPORT_ARTIFACTS: &str = "--message-format=json-render-diagnostics";

/// Runs a build that has [`REPORT_ARTIFACTS`], and returns the executable of the named target.
pub fn executable(build: &mut Command, target: &str) -> Result<PathBuf> {
    build
        .read()?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == target)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("`{}` made no executable `{target}`", build.line()))
}

/// The path that `rustc --print WHAT` gives.
pub fn rustc_path(what: &str) -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", what]).read()?.into())
}

/// The compiler's release, such as `1.95.0`.
pub fn rust_version() -> Result<String> {
    let banner = Command::new("rustc").arg("--version").read()?;
    let version = banner.split(' ').nth(1);
    Ok(version.context("rustc printed no version")?.to_owned())
}
