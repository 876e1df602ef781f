//! The threads that are off their CPUs, each with the stack that its time goes to.
//!
//! Time is given out in whole periods, from a random phase. So a profile of sleeping looks as if
//! the timer had sampled it, and its counts can be added to those of CPU time.

use std::sync::Arc;

use foldhash::HashMap;
use profiler_common::abi::{SampleRecord, SleepRecord, source};
use profiler_common::unwind::Ending;
use profiler_store::{Frame, Location, Module, Space, Weight};

use super::Window;
use super::window::{HeldStack, Owner};
use crate::process::Modules;
use crate::sys;

pub struct Sleepers {
    by_tid: HashMap<u32, Sleeper>,
    period_nanos: u64,
    /// The leaf frames for sleeping, and for waiting for a CPU.
    states: [Arc<Location>; 2],
    last_sweep_nanos: u64,
}

struct Sleeper {
    stack: HeldStack,
    owner: Owner,
    since_nanos: u64,
    counted_until_nanos: u64,
    /// Zero while it is not known to be runnable.
    runnable_from_nanos: u64,
    /// How many sleeps it stands for. After a sweep, every sleep stands for itself.
    multiple: u64,
    /// Time that has yet to make up a period.
    remainder_nanos: u64,
    /// For a stack that was read where it lies, when that was done.
    read_nanos: u64,
    last_seen_nanos: u64,
}

impl Sleepers {
    pub fn new(period_nanos: u64) -> Self {
        Self {
            by_tid: HashMap::default(),
            period_nanos,
            states: ["[sleeping]", "[waiting for CPU]"].map(state_named),
            last_sweep_nanos: 0,
        }
    }

    pub fn begin(&mut self, sample: &SampleRecord, stack: HeldStack, owner: Owner) {
        let since_nanos = sample.header.time_nanos;
        let is_swept = sample.header.source == source::SWEEP;
        let sleeper = Sleeper {
            stack,
            owner,
            since_nanos,
            counted_until_nanos: since_nanos,
            runnable_from_nanos: u64::from(sample.is_runnable) * since_nanos,
            multiple: sample.weight,
            remainder_nanos: fastrand::u64(..self.period_nanos),
            read_nanos: if is_swept { sys::monotonic_nanos() } else { 0 },
            last_seen_nanos: since_nanos,
        };
        self.by_tid.insert(sample.tid, sleeper);
    }

    /// A sleep has ended, or a sweep has found it going on.
    pub fn update(&mut self, record: &SleepRecord, window: &mut Window) {
        let (sleep, now_nanos) = (&record.sleep, record.header.time_nanos);
        let sleeper = self.by_tid.get_mut(&sleep.tid);
        let Some(sleeper) = sleeper.filter(|known| known.since_nanos == sleep.since_nanos) else {
            return;
        };
        sleeper.counted_until_nanos = sleeper.counted_until_nanos.max(sleep.left_nanos);
        if sleeper.runnable_from_nanos == 0 {
            sleeper.runnable_from_nanos = sleep.woken_nanos;
        }
        if record.ended_nanos == 0 {
            sleeper.count_until(now_nanos, self.period_nanos, &self.states, window);
            (sleeper.multiple, sleeper.last_seen_nanos) = (1, now_nanos);
            return;
        }
        if record.ended_nanos < sleeper.read_nanos {
            sleeper.stack.keep_only_kernel();
            sleeper.owner.ending = Ending::WokeEarly;
        }
        sleeper.count_until(record.ended_nanos, self.period_nanos, &self.states, window);
        self.by_tid.remove(&sleep.tid);
    }

    /// Forgets the sleeps that a whole sweep has not found. The record of their end was lost.
    pub fn end_sweep(&mut self, now_nanos: u64) {
        let before = std::mem::replace(&mut self.last_sweep_nanos, now_nanos);
        self.by_tid
            .retain(|_, sleeper| sleeper.last_seen_nanos >= before);
    }

    /// Those who sleep on have their time so far, and keep their files for later windows.
    pub fn end_window(&mut self, now_nanos: u64, window: &mut Window, modules: &mut Modules) {
        for sleeper in self.by_tid.values_mut() {
            sleeper.count_until(now_nanos, self.period_nanos, &self.states, window);
            (sleeper.stack.modules()).for_each(|module| modules.keep_open(module));
        }
    }
}

impl Sleeper {
    fn count_until(
        &mut self,
        end_nanos: u64,
        period_nanos: u64,
        states: &[Arc<Location>; 2],
        window: &mut Window,
    ) {
        let woken_nanos = match self.runnable_from_nanos {
            0 => end_nanos,
            known => known.min(end_nanos),
        };
        for (state, until_nanos) in states.iter().zip([woken_nanos, end_nanos]) {
            let from_nanos = self.counted_until_nanos;
            self.counted_until_nanos = from_nanos.max(until_nanos);
            let nanos = (self.counted_until_nanos - from_nanos).saturating_mul(self.multiple);
            let nanos = nanos.saturating_add(self.remainder_nanos);
            self.remainder_nanos = nanos % period_nanos;
            let count = nanos / period_nanos;
            if count > 0 {
                let leaf = window.add_named(state.clone());
                window.push(leaf);
                window.push_held(&self.stack);
                let nanos = count * period_nanos;
                window.add_stack(&self.owner, Weight { count, nanos }, from_nanos);
            }
        }
    }
}

fn state_named(name: &str) -> Arc<Location> {
    let (path, build_id) = ("[kernel]".into(), None);
    Arc::new(Location {
        space: Space::Kernel,
        module: Arc::new(Module { path, build_id }),
        address: 0,
        frames: vec![Frame::named(name.into())],
    })
}
