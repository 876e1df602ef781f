//! What to collect.

use std::path::PathBuf;

/// The highest sampling frequency, in samples a second on each CPU.
pub const MAX_FREQUENCY: u32 = 20_000;

#[derive(Clone, Debug)]
pub struct Settings {
    pub scope: Scope,
    /// Samples a second on each CPU, from 1 to [`MAX_FREQUENCY`].
    pub frequency: u32,
}

/// The processes to sample. The kernel does the filtering.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Machine,
    /// These processes and their descendants, present and future.
    Processes(Vec<u32>),
    /// The members of the cgroup at this directory, and of those below it.
    Cgroup(PathBuf),
}
