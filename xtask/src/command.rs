//! Running other programs, with errors that say which one failed.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

pub trait CommandExt {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;

    /// Like `run`, and returns the standard output without its last newline.
    fn read(&mut self) -> Result<String>;

    /// Starts a program that runs beside this one.
    fn start(&mut self) -> Result<Background>;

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

    fn start(&mut self) -> Result<Background> {
        spawn(self).map(Background)
    }

    fn line(&self) -> String {
        let words = [self.get_program()].into_iter().chain(self.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        words.join(" ")
    }
}

/// A process that is killed when this is dropped.
pub struct Background(Child);

impl Deref for Background {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Background {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn spawn(command: &mut Command) -> Result<Child> {
    let child = command.spawn();
    child.with_context(|| format!("cannot run `{}`", command.line()))
}

fn finish(command: &mut Command) -> Result<Vec<u8>> {
    let output = spawn(command)?.wait_with_output()?;
    ensure!(
        output.status.success(),
        "`{}` failed ({})",
        command.line(),
        output.status
    );
    Ok(output.stdout)
}

/// Runs `command` as root: through sudo if need be, which keeps the variables set on it.
pub fn as_root(command: Command) -> Command {
    if geteuid().is_root() {
        return command;
    }
    let mut sudo = Command::new("sudo");
    let mut path = None;
    for (name, value) in command.get_envs() {
        let Some(value) = value else { continue };
        if name == "PATH" {
            path = Some([name, value].join("=".as_ref()));
        } else {
            sudo.arg(format!("--preserve-env={}", name.display()));
            sudo.env(name, value);
        }
    }
    // sudo replaces PATH even when asked to preserve it.
    sudo.arg("env").args(path);
    if let Some(folder) = command.get_current_dir() {
        sudo.current_dir(folder);
    }
    sudo.arg(command.get_program()).args(command.get_args());
    sudo
}

/// Copies files and folders, with their modes and links, into the folder `to`.
pub fn copy_into(to: &Path, sources: &[PathBuf]) -> Result<()> {
    fs_err::create_dir_all(to)?;
    sources
        .iter()
        .try_for_each(|source| Command::new("cp").arg("-RH").arg(source).arg(to).run())
}

/// Runs one stage of a task under a heading, and says how long it took.
pub fn stage<T>(title: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("==> {title}");
    let start = Instant::now();
    let value = work().context(title.to_owned())?;
    eprintln!("==> {title}: done in {} s", start.elapsed().as_secs());
    Ok(value)
}
