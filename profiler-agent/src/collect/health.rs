//! The collector's account of itself.

use std::time::Duration;

use profiler_common::unwind::Ending;
use profiler_store::Weight;

use crate::runtime::RuntimeCount;

/// Totals since the collector started. Every known reason is listed, even at zero.
#[derive(Clone, Debug, Default)]
pub struct Health {
    /// False once a stage of the pipeline has died.
    pub running: bool,
    /// Samples that reached a profile.
    pub samples: u64,
    /// Samples that did not, by reason (`snake_case`).
    pub lost_samples: Vec<(&'static str, u64)>,
    /// Process events that the kernel dropped. Each loss makes the agent reread `/proc`.
    pub lost_events: u64,
    /// Walks by how they ended (`snake_case`). Whole stacks are under `root`.
    pub endings: Vec<(&'static str, u64)>,
    /// Samples whose walk ended in the kernel. The agent finished the others.
    pub unwound_in_kernel: u64,
    pub runtimes: Vec<RuntimeCount>,
    /// The CPU time of the agent's process and of its workers.
    pub agent_cpu: Duration,
    pub worker_cpu: Duration,
    /// The resident memory of the same, and the memory of the BPF maps.
    pub agent_memory_bytes: u64,
    pub worker_memory_bytes: u64,
    pub map_memory_bytes: u64,
    pub worker_restarts: u64,
}

/// What the walker has counted.
#[derive(Clone, Default)]
pub(super) struct Totals {
    pub endings: [u64; Ending::ALL.len()],
    pub unwound_in_kernel: u64,
    pub lost_events: u64,
    pub losses: Losses,
    pub runtimes: Vec<RuntimeCount>,
}

/// The samples that never reached the walker.
#[derive(Clone, Copy, Default)]
pub(super) struct Losses {
    pub ring_full: Weight,
    pub queue_full: Weight,
}

impl Losses {
    pub fn since(&self, earlier: &Self) -> Weight {
        let sum =
            |losses: &Self, of: fn(Weight) -> u64| of(losses.ring_full) + of(losses.queue_full);
        let change = |of| sum(self, of).saturating_sub(sum(earlier, of));
        Weight {
            count: change(|weight| weight.count),
            nanos: change(|weight| weight.nanos),
        }
    }
}

impl Totals {
    pub fn samples(&self) -> u64 {
        self.endings.iter().sum()
    }

    pub fn to_health(&self) -> Health {
        Health {
            samples: self.samples(),
            lost_samples: vec![
                ("ring_full", self.losses.ring_full.count),
                ("queue_full", self.losses.queue_full.count),
            ],
            lost_events: self.lost_events,
            endings: Ending::ALL
                .iter()
                .map(|ending| ending.name())
                .zip(self.endings)
                .collect(),
            unwound_in_kernel: self.unwound_in_kernel,
            runtimes: self.runtimes.clone(),
            ..Health::default()
        }
    }
}
