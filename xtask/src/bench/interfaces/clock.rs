//! Timing a command, and repeating what is quick.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fs_err as fs;

use crate::bench::meter::cpu_of_reaped_children;
use crate::bench::table::median_and_range;
use crate::command::CommandExt;

const MAX_ROUNDS: usize = 3;
/// No further round begins after this.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Times {
    /// Of the command and of all that it waited for, in milliseconds.
    pub cpu: f64,
    pub wall: f64,
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Runs `command`, which must succeed, and discards its output.
pub fn time(command: &mut Command) -> Result<Times> {
    let log = tempfile::NamedTempFile::new()?;
    command.stdout(Stdio::null()).stderr(log.reopen()?);
    let (before, start) = (cpu_of_reaped_children()?, Instant::now());
    let status = command.start()?.wait()?;
    let times = Times {
        wall: millis(start.elapsed()),
        cpu: millis(cpu_of_reaped_children()? - before),
    };
    let complaints = fs::read_to_string(log.path())?;
    (status.success().then_some(times))
        .with_context(|| format!("`{}` failed ({status}): {complaints}", command.line()))
}

/// Of as many rounds as fit.
pub fn median(mut round: impl FnMut() -> Result<f64>) -> Result<f64> {
    let (start, mut values) = (Instant::now(), Vec::new());
    while values.len() < MAX_ROUNDS && start.elapsed() < PATIENCE {
        values.push(round()?);
    }
    Ok(median_and_range(&mut values).0)
}
