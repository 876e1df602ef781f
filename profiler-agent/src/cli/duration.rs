//! Durations as flags take them.

use std::time::Duration;

use anyhow::{Result, bail};

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    };
    if duration.is_zero() {
        bail!("it must be longer than zero");
    }
    Ok(duration)
}
