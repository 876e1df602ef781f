//! The profile model, its storage, queries and file formats.
//!
//! Nothing here needs privileges, a kernel or a runtime. Every name in a profile comes from a
//! profiled program and is untrusted: each format escapes it for its own syntax.
#![forbid(unsafe_code)]

mod model;

pub use model::{Frame, Labels, Location, Module, Origin, Profile, Sample, Space, Weight, label};
