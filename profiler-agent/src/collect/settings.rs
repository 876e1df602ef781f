//! What to collect.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::labels::LabelOptions;
use crate::symbolize::DebugOptions;

/// The highest sampling frequency, in samples a second on each CPU.
pub const MAX_FREQUENCY: u32 = 20_000;
/// The default of `record`.
pub const RECORD_FREQUENCY: u32 = 997;

#[derive(Clone, Debug)]
pub struct Settings {
    pub scope: Scope,
    /// Samples a second on each CPU, from 1 to [`MAX_FREQUENCY`].
    pub frequency: u32,
    /// Run even on a kernel whose version is known to freeze under a profiler.
    pub allow_unsafe_kernel: bool,
    /// Fill in [`Profile::ticks`](profiler_store::Profile::ticks).
    pub keeps_times: bool,
    pub labels: LabelOptions,
    pub debug: DebugOptions,
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            (1..=MAX_FREQUENCY).contains(&self.frequency),
            "the frequency must be from 1 to {MAX_FREQUENCY} Hz"
        );
        Ok(())
    }

    pub(crate) fn period_nanos(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }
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
