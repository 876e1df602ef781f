//! Between the store's types and the API's.

use std::sync::Arc;

use profiler_store::{self as store, query};
use prost_types::{Duration, Timestamp};

use crate::api;

/// Longer names are cut, so that no program can crowd the others out of a response.
pub const MAX_NAME_BYTES: usize = 1024;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub fn timestamp(unix_nanos: i64) -> Timestamp {
    Timestamp {
        seconds: unix_nanos.div_euclid(NANOS_PER_SECOND),
        nanos: unix_nanos.rem_euclid(NANOS_PER_SECOND) as i32,
    }
}

pub fn duration(nanos: u64) -> Duration {
    Duration {
        seconds: (nanos / NANOS_PER_SECOND as u64) as i64,
        nanos: (nanos % NANOS_PER_SECOND as u64) as i32,
    }
}

/// Saturates, so that the years 1 and 9999 can stand for "ever".
pub fn unix_nanos(Timestamp { seconds, nanos }: Timestamp) -> i64 {
    self::nanos(Duration { seconds, nanos })
}

pub fn nanos(duration: Duration) -> i64 {
    (duration.seconds.saturating_mul(NANOS_PER_SECOND)).saturating_add(duration.nanos.into())
}

pub fn cut(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}

impl From<store::Weight> for api::Weight {
    fn from(weight: store::Weight) -> Self {
        Self {
            samples: weight.count,
            value: weight.nanos,
        }
    }
}

impl api::Weight {
    /// An absent weight is zero.
    pub fn to_store(weight: Option<Self>) -> store::Weight {
        let Self { samples, value } = weight.unwrap_or_default();
        store::Weight {
            count: samples,
            nanos: value,
        }
    }
}

impl From<&store::ProfileType> for api::ProfileType {
    fn from(of: &store::ProfileType) -> Self {
        Self {
            name: of.name().into(),
            unit: of.unit().into(),
        }
    }
}

impl api::Coverage {
    /// An absent type is CPU time.
    pub fn type_of(coverage: Option<&Self>) -> store::ProfileType {
        let named = coverage.and_then(|coverage| coverage.profile_type.as_ref());
        named
            .and_then(|of| store::ProfileType::new(&of.name, &of.unit))
            .unwrap_or_default()
    }
}

impl From<&store::Call> for api::Frame {
    fn from(call: &store::Call) -> Self {
        let origin = match call.origin {
            store::Origin::Physical => api::Origin::Unspecified,
            store::Origin::Inlined => api::Origin::Inlined,
            store::Origin::Restored => api::Origin::Restored,
        };
        Self {
            function: cut(&call.name),
            module: cut(&call.module.path),
            kernel: call.space == store::Space::Kernel,
            origin: origin.into(),
        }
    }
}

impl From<api::Frame> for store::Call {
    fn from(frame: api::Frame) -> Self {
        Self {
            origin: match frame.origin() {
                api::Origin::Unspecified => store::Origin::Physical,
                api::Origin::Inlined => store::Origin::Inlined,
                api::Origin::Restored => store::Origin::Restored,
            },
            space: if frame.kernel {
                store::Space::Kernel
            } else {
                store::Space::User
            },
            name: frame.function.into(),
            module: Arc::new(store::Module {
                path: frame.module.into(),
                build_id: None,
            }),
        }
    }
}

impl From<&store::HotFunction> for api::Function {
    fn from(function: &store::HotFunction) -> Self {
        let source = function.source.as_ref();
        Self {
            file: source.map(|source| cut(&source.file)).unwrap_or_default(),
            line: source.map_or(0, |source| source.line),
            frame: Some((&function.call).into()),
            self_weight: Some(function.self_weight.into()),
            total_weight: Some(function.total_weight.into()),
            own_weight: Some(function.own_weight.into()),
        }
    }
}

impl From<api::Function> for store::HotFunction {
    fn from(function: api::Function) -> Self {
        Self {
            source: (!function.file.is_empty()).then(|| query::SourceLine {
                file: function.file.into(),
                line: function.line,
            }),
            call: function.frame.unwrap_or_default().into(),
            self_weight: api::Weight::to_store(function.self_weight),
            total_weight: api::Weight::to_store(function.total_weight),
            own_weight: api::Weight::to_store(function.own_weight),
        }
    }
}

impl From<api::HotFunctionsResponse> for store::HotFunctions {
    fn from(response: api::HotFunctionsResponse) -> Self {
        Self {
            profile_type: api::Coverage::type_of(response.coverage.as_ref()),
            overall: response.functions.into_iter().map(Into::into).collect(),
            own: response.own_functions.into_iter().map(Into::into).collect(),
            count: response.function_count as usize,
            total: api::Weight::to_store(response.total),
        }
    }
}

impl From<api::Grouping> for query::Grouping {
    fn from(grouping: api::Grouping) -> Self {
        match grouping {
            api::Grouping::Unspecified => Self::Function,
            api::Grouping::Line => Self::Line,
            api::Grouping::Module => Self::Module,
        }
    }
}

impl From<api::Measure> for query::Measure {
    fn from(measure: api::Measure) -> Self {
        match measure {
            api::Measure::Unspecified => Self::Rate,
            api::Measure::Share => Self::Share,
            api::Measure::Amount => Self::Amount,
        }
    }
}

impl From<query::Shift> for api::Shift {
    fn from(shift: query::Shift) -> Self {
        Self {
            before: shift.before,
            after: shift.after,
            significant: shift.significant,
        }
    }
}

impl From<query::Change> for api::Change {
    fn from(change: query::Change) -> Self {
        Self {
            before: Some(change.weights[0].into()),
            after: Some(change.weights[1].into()),
            rate: Some(change.rate.into()),
            share: Some(change.share.into()),
            amount: Some(change.amount.into()),
        }
    }
}

impl From<store::Status> for api::Storage {
    fn from(status: store::Status) -> Self {
        Self {
            folder: status.folder.unwrap_or_default().display().to_string(),
            format_version: store::FORMAT_VERSION,
            oldest: status.oldest_unix_nanos.map(timestamp),
            oldest_window: status.oldest_window_unix_nanos.map(timestamp),
            retention: status.limit_age.try_into().ok(),
            retention_bytes: status.limit_bytes,
            disk_bytes: status.disk_bytes,
            memory_bytes: status.memory_bytes,
            written_bytes: status.written_bytes,
            blocks: status.blocks as u64,
            damaged_blocks: status.damaged_blocks as u64,
            problem: status.problem.unwrap_or_default(),
        }
    }
}
