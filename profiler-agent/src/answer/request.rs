//! The checks and defaults that all requests share.

use std::fmt::Display;

use profiler_store::{FunctionPattern, ProfileType, Selection, StackFilter};
use prost_types::Timestamp;
use tonic::Status;

use super::{Context, failed};
use crate::api::{self, selection::Since};
use crate::collect::Measure;

pub const DEFAULT_RANGE_NANOS: i64 = 300_000_000_000;
pub const DEFAULT_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 10_000;

impl Context<'_> {
    /// `field` is the name of the selection in its request.
    pub fn selection(
        &self,
        field: &str,
        request: Option<api::Selection>,
    ) -> Result<Selection, Status> {
        let request = request.unwrap_or_default();
        let bad = |name: &str, problem: &dyn Display| invalid(&format!("{field}.{name}"), problem);
        let time = |name, time: Timestamp| match time.nanos {
            0..1_000_000_000 => Ok(api::unix_nanos(time)),
            _ => Err(bad(name, &"its nanos must be from 0 to 999,999,999")),
        };
        let end = request.end.map_or(Ok(self.now), |end| time("end", end))?;
        let start = match request.since {
            None => end.saturating_sub(DEFAULT_RANGE_NANOS),
            Some(Since::Start(start)) => time("start", start)?,
            Some(Since::Last(last)) => match api::nanos(last) {
                ..=0 => return Err(bad("last", &"it must be longer than zero")),
                last => end.saturating_sub(last),
            },
        };
        if start >= end {
            return Err(bad(
                "start",
                &"it must be before the end, which by default is now",
            ));
        }

        let pattern = |name, text: &str| {
            let parsed = (!text.is_empty()).then(|| text.parse::<FunctionPattern>());
            parsed.transpose().map_err(|error| bad(name, &error))
        };
        Ok(Selection {
            profile_type: self
                .profile_type(field, &request.profile_type)?
                .name()
                .into(),
            range: start..end,
            selector: (request.selector.parse()).map_err(|error| bad("selector", &error))?,
            filter: StackFilter {
                focus: pattern("focus", &request.focus)?,
                ignore: pattern("ignore", &request.ignore)?,
                ..StackFilter::default()
            },
        })
    }

    /// The type of this name, or without one the first.
    pub fn profile_type(&self, field: &str, name: &str) -> Result<ProfileType, Status> {
        let types = self.profile_types()?;
        if let Some(found) = types.iter().find(|of| name.is_empty() || of.name() == name) {
            return Ok(found.clone());
        }
        let names = Vec::from_iter(types.iter().map(ProfileType::name)).join(", ");
        let problem = match Measure::PROFILES.contains(&name) {
            true => format!(
                "{name} is not collected, only {names}. Start the agent with --profile {name}"
            ),
            false => format!("it must be one of: {names}"),
        };
        Err(invalid(&format!("{field}.profile_type"), problem))
    }

    /// CPU time first. A source without samples has that too, so that a new agent is no error.
    pub fn profile_types(&self) -> Result<Vec<ProfileType>, Status> {
        let mut types = self.source.profile_types().map_err(failed)?;
        types.sort_by_key(|of| (*of != ProfileType::CPU, !of.is_time(), of.clone()));
        if types.is_empty() {
            types.push(ProfileType::CPU);
        }
        Ok(types)
    }
}

pub fn limit(request: u32, default: u32) -> Result<usize, Status> {
    limit_up_to(request, default, MAX_LIMIT)
}

pub fn limit_up_to(request: u32, default: u32, most: u32) -> Result<usize, Status> {
    match request {
        0 => Ok(default as usize),
        _ if request <= most => Ok(request as usize),
        _ => Err(invalid("limit", format_args!("it must be at most {most}"))),
    }
}

pub fn invalid(field: &str, problem: impl Display) -> Status {
    Status::invalid_argument(format!("{field}: {problem}"))
}
