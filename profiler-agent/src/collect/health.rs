//! The collector's account of itself.

use std::time::Duration;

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
    /// The CPU time of the agent's process and of its workers.
    pub agent_cpu: Duration,
    pub worker_cpu: Duration,
    /// The resident memory of the same, and the memory of the BPF maps.
    pub agent_memory_bytes: u64,
    pub worker_memory_bytes: u64,
    pub map_memory_bytes: u64,
    pub worker_restarts: u64,
}
