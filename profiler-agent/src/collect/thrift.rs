//! Measuring the pipeline for the governor of the budgets, and carrying out what it decides.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Collector, Health};
use crate::budget::{Budgets, Governor, Shedding, Use};
use crate::symbolize::Namer;
use crate::sys;

/// However little is left, a worker with an ordinary file is not killed for its size.
const LEAST_WORKER_BYTES: u64 = 64 << 20;

pub struct Thrift {
    pub governor: Governor,
    /// What naming has cost the threads that drain. Their other work is not collecting.
    pub naming_cpu: Duration,
}

impl Collector {
    /// From now on, each drain keeps it within the budgets.
    pub(super) fn keep_within(&mut self, budgets: &Budgets, frequency: u32) {
        let health = self.health();
        self.limit_workers(&health, budgets.memory_bytes());
        let start = self.measure_use(&health, Duration::ZERO);
        let thrift = Thrift {
            governor: Governor::new(budgets, frequency, start),
            naming_cpu: Duration::ZERO,
        };
        self.thrift = Some(thrift.into());
    }

    /// What it sheds, if it has budgets.
    pub fn governor(&self) -> Option<Governor> {
        Some(self.thrift.as_ref()?.lock().ok()?.governor.clone())
    }

    pub(super) fn review(&self, namer: &mut Namer, naming_cpu: Duration) -> Result<()> {
        let Some(Ok(mut thrift)) = self.thrift.as_ref().map(|thrift| thrift.lock()) else {
            return Ok(());
        };
        thrift.naming_cpu += naming_cpu;
        if !thrift.governor.is_due(Instant::now()) {
            return Ok(());
        }
        let (health, before) = (self.health(), thrift.governor.shedding);
        self.limit_workers(&health, thrift.governor.memory_bytes);
        let used = self.measure_use(&health, thrift.naming_cpu);
        let empties_caches = thrift.governor.review(used)?;

        let shedding = thrift.governor.shedding;
        if shedding.lines != before.lines {
            namer.read_lines(!shedding.lines);
        }
        if empties_caches {
            namer.empty_caches();
        }
        if empties_caches || shedding != before {
            self.control.shed(Orders {
                shedding,
                empties_caches,
            });
        }
        Ok(())
    }

    fn measure_use(&self, health: &Health, naming_cpu: Duration) -> Use {
        let threads = self.threads.iter().filter_map(sys::thread_cpu_time);
        Use {
            time: Instant::now(),
            memory_bytes: health.memory_bytes(),
            cpu: threads.sum::<Duration>() + naming_cpu + health.worker_cpu,
        }
    }

    /// Each worker may grow into what the rest of the agent leaves of the budget.
    fn limit_workers(&self, health: &Health, budget_bytes: u64) {
        for worker in &self.workers {
            let others = health
                .memory_bytes()
                .saturating_sub(worker.resident_bytes());
            worker.limit_to(budget_bytes.saturating_sub(others).max(LEAST_WORKER_BYTES));
        }
    }
}

/// For the reader, which passes them on to the walker.
#[derive(Clone, Copy)]
pub struct Orders {
    pub shedding: Shedding,
    pub empties_caches: bool,
}
