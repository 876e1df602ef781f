//! The collector's account of itself.

use std::time::Duration;

use profiler_common::unwind::Ending;

use crate::bpf::Occupancy;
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
    /// Of processes, and of rules.
    pub tables: [Occupancy; 2],
}

impl Health {
    pub fn memory_bytes(&self) -> u64 {
        self.agent_memory_bytes + self.worker_memory_bytes + self.map_memory_bytes
    }
}

/// What the walker has counted.
#[derive(Clone, Default)]
pub(super) struct Totals {
    pub endings: [u64; Ending::ALL.len()],
    pub unwound_in_kernel: u64,
    pub lost_events: u64,
    pub losses: Losses,
    pub tables: [Occupancy; 2],
    pub runtimes: Vec<RuntimeCount>,
}

/// The samples that never reached the walker: for each measure, how many, and the kernel's weight.
#[derive(Clone, Default)]
pub(super) struct Losses {
    pub ring_full: Vec<(u64, u64)>,
    pub queue_full: Vec<(u64, u64)>,
}

impl Losses {
    pub fn since(&self, earlier: &Self, measure: usize) -> (u64, u64) {
        let sum = |losses: &Self| {
            let [ring, queue] = [&losses.ring_full, &losses.queue_full]
                .map(|all| all.get(measure).copied().unwrap_or_default());
            (ring.0 + queue.0, ring.1 + queue.1)
        };
        let (now, then) = (sum(self), sum(earlier));
        (now.0.saturating_sub(then.0), now.1.saturating_sub(then.1))
    }
}

impl Totals {
    pub fn samples(&self) -> u64 {
        self.endings.iter().sum()
    }

    pub fn to_health(&self) -> Health {
        let samples = |lost: &[(u64, u64)]| lost.iter().map(|(samples, _)| samples).sum();
        Health {
            samples: self.samples(),
            lost_samples: vec![
                ("ring_full", samples(&self.losses.ring_full)),
                ("queue_full", samples(&self.losses.queue_full)),
            ],
            lost_events: self.lost_events,
            endings: Ending::ALL
                .iter()
                .map(|ending| ending.name())
                .zip(self.endings)
                .collect(),
            unwound_in_kernel: self.unwound_in_kernel,
            runtimes: self.runtimes.clone(),
            tables: self.tables,
            ..Health::default()
        }
    }
}
