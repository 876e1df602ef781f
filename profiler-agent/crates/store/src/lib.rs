//! The profile model, its storage, queries and file formats.
//!
//! Nothing here needs privileges, a kernel or a runtime. Every name in a profile comes from a
//! profiled program and is untrusted: each format escapes it for its own syntax.
#![forbid(unsafe_code)]

mod budget;
mod builder;
mod filter;
pub mod format;
mod history;
mod intern;
mod kind;
mod model;
mod own_code;
pub mod query;
mod saved;
mod selection;
mod selector;
mod series;
mod source;
mod stacks;
mod summary;
mod trie;
mod units;

pub use budget::{Budget, QueryError};
pub use builder::ProfileBuilder;
pub use filter::{FunctionPattern, PatternError, StackFilter};
pub use history::{
    Batch, Closed, Cursor, FORMAT_VERSION, Limits, OpenError, Snapshot, Status, Store,
};
pub use kind::CodeKind;
pub use model::{
    Frame, Labels, Location, Module, Origin, Profile, ProfileType, Sample, Space, Tick, Weight,
    label,
};
pub use query::{HotFunction, HotFunctions};
pub use saved::Saved;
pub use selection::{Coverage, Selection, WINDOW_NANOS, window_start};
pub use selector::{Condition, Selector, SelectorError};
pub use series::CpuSeries;
pub use source::{Held, Hottest, Source, Step, Visitor};
pub use stacks::{Call, Stack, Stacks};
pub use summary::{Blame, Summary};
pub use trie::Trie;
pub use units::Scale;
