//! What to collect.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use profiler_common::abi::source;

use super::Measure;
use crate::budget::Budgets;
use crate::labels::LabelOptions;
use crate::symbolize::DebugOptions;

/// The highest sampling frequency, in samples a second on each CPU.
pub const MAX_FREQUENCY: u32 = 20_000;
/// The default of `record`.
pub const RECORD_FREQUENCY: u32 = 997;

#[derive(Clone, Debug)]
pub struct Settings {
    pub scope: Scope,
    /// No two may have a source in common.
    pub measures: Vec<Measure>,
    /// Samples a second on each CPU, from 1 to [`MAX_FREQUENCY`].
    pub frequency: u32,
    /// Run even on a kernel whose version is known to freeze under a profiler.
    pub allow_unsafe_kernel: bool,
    /// Fill in [`Profile::ticks`](profiler_store::Profile::ticks).
    pub keeps_times: bool,
    pub labels: LabelOptions,
    pub debug: DebugOptions,
    /// Without them nothing is shed, and the fixed limits are those of the default budgets.
    pub budgets: Option<Budgets>,
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            (1..=MAX_FREQUENCY).contains(&self.frequency),
            "the frequency must be from 1 to {MAX_FREQUENCY} Hz"
        );
        Ok(())
    }

    /// The sources of samples, each with its measure's place among the others.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (u16, usize)> {
        let measures = self.measures.iter().enumerate();
        measures.flat_map(|(n, measure)| measure.sources().iter().map(move |&source| (source, n)))
    }

    pub(crate) fn period_nanos(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }
}

/// The measures in use, for those who handle their samples.
#[derive(Clone)]
pub(super) struct Measures {
    pub all: Vec<Measure>,
    pub period_nanos: u64,
    by_source: [usize; source::COUNT],
}

impl Measures {
    pub fn new(settings: &Settings) -> Self {
        let mut by_source = [0; source::COUNT];
        for (source, measure) in settings.sources() {
            by_source[usize::from(source)] = measure;
        }
        Self {
            all: settings.measures.clone(),
            period_nanos: settings.period_nanos(),
            by_source,
        }
    }

    /// The place in `all` of a source's measure.
    pub fn of(&self, source: u16) -> usize {
        self.by_source[usize::from(source)]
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
