//! Running other programs, with errors that say which one failed.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::paths;

pub trait CommandExt {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;

    /// Like `run`, and returns the standard output without its last newline.
    fn read(&mut self) -> Result<String>;

    /// The command line, for messages.
    fn line(&self) -> String;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit());
        finish(self).map(drop)
    }

    fn read(&mut self) -> Result<String> {
        self.stdout(Stdio::piped());
        Ok(String::from_utf8(finish(self)?)?.trim_end().to_owned())
    }

    fn line(&self) -> String {
        let words = [self.get_program()].into_iter().chain(self.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        words.join(" ")
    }
}

fn finish(command: &mut Command) -> Result<Vec<u8>> {
    let output = command
        .spawn()
        .and_then(|child| child.wait_with_output())
        .with_context(|| format!("cannot run `{}`", command.line()))?;
    ensure!(
        output.status.success(),
        "`{}` failed ({})",
        command.line(),
        output.status
    );
    Ok(output.stdout)
}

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

/// The path that `rustc --print WHAT` gives.
pub fn rustc_path(what: &str) -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", what]).read()?.into())
}
