//! The profile model, its storage, queries and file formats.
//!
//! Nothing here needs privileges, a kernel or a runtime. Every name in a profile comes from a
//! profiled program and is untrusted: each format escapes it for its own syntax.
#![forbid(unsafe_code)]

mod block;
mod builder;
pub mod format;
mod functions;
mod intern;
mod memory;
mod model;
mod selection;
mod selector;
mod series;
mod stacks;
mod summary;

pub use builder::ProfileBuilder;
pub use functions::{HotFunction, HotFunctions};
pub use memory::{MemoryStore, Retention, Snapshot};
pub use model::{Frame, Labels, Location, Module, Origin, Profile, Sample, Space, Weight, label};
pub use selection::{Selected, Selection, WINDOW_NANOS, window_start};
pub use selector::{Selector, SelectorError};
pub use series::CappedSeries;
pub use stacks::{Call, Stack, Stacks};
pub use summary::{Blame, Summary};
