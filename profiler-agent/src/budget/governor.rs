//! Deciding what to shed, a step at a time, and when to take it back.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytesize::ByteSize;

use super::Budgets;

/// A step needs this long to show its effect.
const REVIEW_EVERY: Duration = Duration::from_secs(2);
/// Shares of the memory budget: shedding starts above the first, and may end below the second.
const MEMORY_HIGH: f64 = 0.8;
const MEMORY_LOW: f64 = 0.7;
/// Below this share of the CPU budget, twice the frequency still fits.
const CPU_LOW: f64 = 0.4;
/// So many seconds of the CPU budget may be spent ahead, as on the first minute's new programs.
const BURST_SECONDS: f64 = 60.0;
/// How long use must stay low before recovery. It doubles whenever a recovery does not last.
const LEAST_CALM: Duration = Duration::from_secs(10);
const MOST_CALM: Duration = Duration::from_secs(600);
/// How long memory may be over the budget with nothing left to shed.
const GRACE: Duration = Duration::from_secs(60);

/// What is being done without, in the order in which it goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shedding {
    pub lines: bool,
    pub caches: bool,
    /// How often the frequency has been halved.
    pub halvings: u32,
}

#[derive(Clone, Copy)]
pub struct Use {
    pub time: Instant,
    pub memory_bytes: u64,
    /// Since the start.
    pub cpu: Duration,
}

#[derive(Clone)]
pub struct Governor {
    pub memory_bytes: u64,
    pub cores: f64,
    pub shedding: Shedding,
    frequency: u32,
    last: Use,
    /// CPU seconds that have been spent ahead of the budget.
    debt: f64,
    calm_since: Instant,
    calm_needed: Duration,
    /// When a step was last taken back, if none has been taken since.
    recovered: Option<Instant>,
    /// When memory last was within the budget, or there last was something to shed.
    coped: Instant,
}

impl Governor {
    pub fn new(budgets: &Budgets, frequency: u32, start: Use) -> Self {
        Self {
            memory_bytes: budgets.memory_bytes(),
            cores: budgets.cores(frequency),
            shedding: Shedding::default(),
            frequency,
            last: start,
            debt: 0.0,
            calm_since: start.time,
            calm_needed: LEAST_CALM,
            recovered: None,
            coped: start.time,
        }
    }

    /// Samples a second on each CPU, as things are.
    pub fn frequency(&self) -> f64 {
        f64::from(self.frequency) / f64::from(1 << self.shedding.halvings)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.last.time + REVIEW_EVERY
    }

    /// Brings `shedding` up to date, and returns whether caches are to be emptied now. An error
    /// means that the agent must stop.
    pub fn review(&mut self, now: Use) -> Result<bool> {
        let last = std::mem::replace(&mut self.last, now);
        let seconds = (now.time - last.time).as_secs_f64();
        let cores = now.cpu.saturating_sub(last.cpu).as_secs_f64() / seconds;
        let burst = self.cores * BURST_SECONDS;
        self.debt = (self.debt + (cores - self.cores) * seconds).clamp(0.0, burst);
        let memory = now.memory_bytes as f64 / self.memory_bytes as f64;
        let (lacks_memory, before) = (memory > MEMORY_HIGH, self.shedding);

        if memory > MEMORY_LOW || cores > self.cores * CPU_LOW {
            self.calm_since = now.time;
        }
        if lacks_memory || self.debt >= burst {
            self.shed(lacks_memory, now.time);
        } else if now.time >= self.calm_since + self.calm_needed {
            self.recover(now.time);
        }
        if self.shedding != before {
            log::warn!(
                "using {} of the {} of --memory-budget, and {:.2}% of a core of the {:.2}% of \
                 --cpu-budget: {self}",
                ByteSize(now.memory_bytes),
                ByteSize(self.memory_bytes),
                cores * 100.0,
                self.cores * 100.0,
            );
        }

        if memory <= 1.0 || self.shedding != before {
            self.coped = now.time;
        } else if now.time >= self.coped + GRACE {
            bail!(
                "the agent uses {} with nothing left to shed: raise --memory-budget from {}",
                ByteSize(now.memory_bytes),
                ByteSize(self.memory_bytes),
            );
        }
        Ok(lacks_memory && self.shedding.caches)
    }

    fn shed(&mut self, lacks_memory: bool, now: Instant) {
        if let Some(recovered) = self.recovered.take() {
            self.calm_needed = match now < recovered + MOST_CALM {
                true => (self.calm_needed * 2).min(MOST_CALM),
                false => LEAST_CALM,
            };
        }
        let shedding = &mut self.shedding;
        if !shedding.lines {
            shedding.lines = true;
        } else if lacks_memory && !shedding.caches {
            // For lack of CPU this step is left out: caches save some.
            shedding.caches = true;
        } else if shedding.halvings < self.frequency.ilog2() {
            shedding.halvings += 1;
        }
    }

    fn recover(&mut self, now: Instant) {
        match &mut self.shedding {
            Shedding { lines: false, .. } => return,
            Shedding {
                halvings: halvings @ 1..,
                ..
            } => *halvings -= 1,
            Shedding {
                caches: step @ true,
                ..
            }
            | Shedding { lines: step, .. } => *step = false,
        }
        self.recovered = Some(now);
    }
}

impl fmt::Display for Governor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match (self.shedding.lines, self.shedding.caches) {
            (false, _) => "shedding nothing",
            (true, false) => "shedding lines",
            (true, true) => "shedding lines and caches",
        })?;
        write!(out, ", at {:.1} Hz", self.frequency())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn governor() -> Governor {
        let start = Use {
            time: Instant::now(),
            memory_bytes: 0,
            cpu: Duration::ZERO,
        };
        Governor::new(&Budgets::default(), 19, start)
    }

    /// Ten seconds at these shares of the two budgets.
    fn spend(governor: &mut Governor, memory: f64, cpu: f64) -> Result<String> {
        governor.review(Use {
            time: governor.last.time + Duration::from_secs(10),
            memory_bytes: (governor.memory_bytes as f64 * memory) as u64,
            cpu: governor.last.cpu + Duration::from_secs_f64(governor.cores * cpu * 10.0),
        })?;
        Ok(governor.to_string())
    }

    #[test]
    fn memory_is_shed_in_order_and_comes_back_in_reverse() {
        let mut governor = governor();
        let steps = [0.79, 0.9, 0.9, 0.9, 0.75, 0.5, 0.5, 0.5];
        assert_eq!(
            steps.map(|memory| spend(&mut governor, memory, 0.0).unwrap()),
            [
                "shedding nothing, at 19.0 Hz",
                "shedding lines, at 19.0 Hz",
                "shedding lines and caches, at 19.0 Hz",
                "shedding lines and caches, at 9.5 Hz",
                "shedding lines and caches, at 9.5 Hz",
                "shedding lines and caches, at 19.0 Hz",
                "shedding lines, at 19.0 Hz",
                "shedding nothing, at 19.0 Hz",
            ]
        );
    }

    #[test]
    fn burst_of_cpu_is_let_through_and_lasting_use_is_brought_within_the_budget() {
        let mut governor = governor();
        spend(&mut governor, 0.1, 6.0).unwrap();
        assert_eq!(governor.shedding, Shedding::default());
        for _ in 0..100 {
            let cpu = 3.0 * governor.frequency() / 19.0;
            spend(&mut governor, 0.1, cpu).unwrap();
        }
        assert_eq!(governor.to_string(), "shedding lines, at 4.8 Hz");
    }

    #[test]
    fn recovery_that_does_not_last_is_tried_ever_less_often() {
        let mut governor = governor();
        let mut tries = 0;
        for _ in 0..360 {
            let has_lines = !governor.shedding.lines;
            spend(&mut governor, if has_lines { 0.9 } else { 0.5 }, 0.0).unwrap();
            tries += u32::from(has_lines);
        }
        assert!((5..15).contains(&tries), "{tries} in an hour");
    }

    #[test]
    fn agent_stops_only_a_minute_after_it_has_shed_everything_in_vain() {
        let mut governor = governor();
        (0..100).for_each(|_| drop(spend(&mut governor, 0.95, 9.0).unwrap()));
        assert_eq!(governor.to_string(), "shedding lines and caches, at 1.2 Hz");
        (0..5).for_each(|_| drop(spend(&mut governor, 1.1, 0.0).unwrap()));
        let error = spend(&mut governor, 1.1, 0.0).unwrap_err();
        assert!(error.to_string().contains("raise --memory-budget"));
    }
}
