//! The `profiler` command. `docs/architecture.md` describes how its parts fit together.
#![deny(unsafe_code)]

pub mod cli;
pub mod collect;
