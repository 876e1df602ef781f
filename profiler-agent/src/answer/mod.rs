//! The API's requests, answered from any source: the agent's history, or a file that a client read.
//!
//! Every response is cut to the size that a gRPC client accepts.

mod diff;
mod graphs;
mod lists;
mod request;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use profiler_store::{Budget, Coverage, Labels, QueryError, Source};
use prost::Message;
use tonic::{Code, Status};

pub use diff::diff;
pub use request::{DEFAULT_RANGE_NANOS, invalid};

use crate::api;
use crate::history::now_unix_nanos;

/// What the lists of one response may take, of a client's 4 MiB.
const LIST_BYTES: usize = (4 << 20) - (64 << 10);

/// A request that has one response.
pub trait Question: Message + Default + 'static {
    /// Its method in `profiler.v1.Profiler`.
    const METHOD: &str;
    type Answer: Message + Default + 'static;

    fn answer(self, context: &Context) -> Result<Self::Answer, Status>;
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub source: &'a dyn Source,
    pub budget: &'a Budget,
    pub now: i64,
    pub list_bytes: usize,
}

impl<'a> Context<'a> {
    pub fn new(source: &'a dyn Source, budget: &'a Budget) -> Self {
        Self {
            source,
            budget,
            now: now_unix_nanos(),
            list_bytes: LIST_BYTES,
        }
    }

    /// As the field of a response.
    pub fn coverage(&self, coverage: &Coverage) -> Option<api::Coverage> {
        let std::ops::Range { start, end } = coverage.range;
        // Data from after now exists only if the clock has been set back.
        let last = (start.saturating_add_unsigned(coverage.observed_nanos)).max(self.now);
        Some(api::Coverage {
            start: Some(api::timestamp(start)),
            end: Some(api::timestamp(end.min(last))),
            observed: Some(api::duration(coverage.observed_nanos)),
            lost: Some(coverage.lost.into()),
            truncated: Some(coverage.truncated.into()),
            unnamed: Some(coverage.unnamed.into()),
            damaged_blocks: coverage.damaged_blocks,
            profile_type: Some((&coverage.profile_type).into()),
        })
    }
}

pub fn failed(error: QueryError) -> Status {
    let code = match error {
        QueryError::Cancelled => Code::Cancelled,
        QueryError::Timeout => Code::DeadlineExceeded,
        QueryError::Memory(_) => Code::ResourceExhausted,
        QueryError::Io(_) => Code::Unavailable,
    };
    Status::new(code, error.to_string())
}

/// What a message takes as an element of a repeated field.
fn field_bytes(message: &impl Message) -> usize {
    let length = message.encoded_len();
    1 + prost::length_delimiter_len(length) + length
}

/// As many of the first messages as fit in `bytes`.
fn fit<M: Message>(bytes: usize, messages: impl Iterator<Item = M>) -> Vec<M> {
    let mut used = 0;
    let fits = |message: &M| {
        used += field_bytes(message);
        used <= bytes
    };
    messages.take_while(fits).collect()
}

fn labels(labels: &Labels) -> BTreeMap<String, String> {
    let pairs = labels.iter();
    pairs
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}
