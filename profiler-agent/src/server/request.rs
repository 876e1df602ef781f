//! The checks and defaults that all requests share.

use profiler_store::Selection;
use prost_types::Timestamp;
use tonic::Status;

use crate::api::{self, selection::Since};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const DEFAULT_RANGE_NANOS: i64 = 300 * NANOS_PER_SECOND;
const DEFAULT_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 10_000;

pub fn selection(request: Option<api::Selection>, now: i64) -> Result<Selection, Status> {
    let request = request.unwrap_or_default();
    let end = request.end.map_or(Ok(now), |end| time("end", end))?;
    let start = match request.since {
        None => end.saturating_sub(DEFAULT_RANGE_NANOS),
        Some(Since::Start(start)) => time("start", start)?,
        Some(Since::Last(last)) => match nanos(last.seconds, last.nanos) {
            ..=0 => return Err(invalid("last", "it must be longer than zero")),
            last => end.saturating_sub(last),
        },
    };
    if start >= end {
        return Err(invalid(
            "start",
            "it must be before the end, which by default is now",
        ));
    }
    let selector = request.selector.parse();
    Ok(Selection {
        range: start..end,
        selector: selector.map_err(|error| invalid("selector", error))?,
    })
}

pub fn limit(request: u32) -> Result<usize, Status> {
    match request {
        0 => Ok(DEFAULT_LIMIT as usize),
        1..=MAX_LIMIT => Ok(request as usize),
        _ => Err(Status::invalid_argument(format!(
            "limit: it must be at most {MAX_LIMIT}"
        ))),
    }
}

fn time(field: &str, time: Timestamp) -> Result<i64, Status> {
    if !(0..NANOS_PER_SECOND).contains(&time.nanos.into()) {
        return Err(invalid(field, "its nanos must be from 0 to 999,999,999"));
    }
    Ok(nanos(time.seconds, time.nanos))
}

/// Saturates, so that the years 1 and 9999 can stand for "ever".
fn nanos(seconds: i64, nanos: i32) -> i64 {
    seconds
        .saturating_mul(NANOS_PER_SECOND)
        .saturating_add(nanos.into())
}

fn invalid(field: &str, problem: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("selection.{field}: {problem}"))
}

pub fn timestamp(unix_nanos: i64) -> Timestamp {
    Timestamp {
        seconds: unix_nanos.div_euclid(NANOS_PER_SECOND),
        nanos: unix_nanos.rem_euclid(NANOS_PER_SECOND) as i32,
    }
}
