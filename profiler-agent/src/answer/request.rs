//! The checks and defaults that all requests share.

use std::fmt::Display;

use profiler_store::{FunctionPattern, ProfileType, Selection, StackFilter};
use prost_types::Timestamp;
use tonic::Status;

use super::{Context, failed};
use crate::api::{self, selection::Since};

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
        let mut selection = Selection {
            range: start..end,
            selector: (request.selector.parse()).map_err(|error| bad("selector", &error))?,
            filter: StackFilter {
                focus: pattern("focus", &request.focus)?,
                ignore: pattern("ignore", &request.ignore)?,
                ..StackFilter::default()
            },
            ..Selection::default()
        };
        if !request.profile_type.is_empty() {
            let types = self.profile_types()?;
            let names: Vec<&str> = types.iter().map(ProfileType::name).collect();
            if !names.contains(&&*request.profile_type) {
                let problem = format!("it must be one of: {}", names.join(", "));
                return Err(bad("profile_type", &problem));
            }
            selection.profile_type = request.profile_type;
        }
        Ok(selection)
    }

    /// CPU time is always among them, so that a new agent is no error.
    pub fn profile_types(&self) -> Result<Vec<ProfileType>, Status> {
        let mut types = self.source.profile_types().map_err(failed)?;
        types.retain(|other| *other != ProfileType::CPU);
        types.insert(0, ProfileType::CPU);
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
