//! Processes and their executable mappings through time.
//!
//! Events and samples are applied in order of time, so a sample meets the mappings of its own
//! moment. A process that was running before the agent is read from `/proc` when first sampled.

mod mapping;
mod module;
mod open;
pub mod procfs;
mod table;

use std::sync::Arc;

use foldhash::HashMap;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

pub use mapping::{AddressSpace, Mapping};
pub use module::{Module, Modules};
pub use open::{Mounts, OpenFile, Opener, Version, find_executable, root_of};
pub use table::KernelTable;

use crate::bpf::{Change, Event, RawSample};
use crate::labels::ProcessLabels;
use crate::runtime::{PerfMap, Runtime};

/// Samples of a process go on for a moment after its exit record, and its children may need it.
const KEPT_AFTER_EXIT_NANOS: u64 = 2_000_000_000;
const SWEEP_EVERY_NANOS: u64 = 1_000_000_000;
const MAX_ANCESTORS: usize = 32;

#[derive(Default)]
pub struct Processes {
    by_pid: HashMap<u32, Process>,
    next_sweep_nanos: u64,
}

#[derive(Default)]
pub struct Process {
    /// Zero when unknown.
    pub parent: u32,
    /// `None` until an `exec` or `/proc` gives it. Shared with a parent until either changes it.
    pub space: Option<Arc<AddressSpace>>,
    /// The sampler's token for the program that `space` describes.
    image: Option<u64>,
    /// Still the copy of its parent that `fork` made.
    pub is_forked: bool,
    /// Zero when unknown.
    pub mount_namespace: u64,
    /// When to look whether it still exists.
    check_after_nanos: Option<u64>,
    /// Its first thread has ended. If others go on, no later record marks their end.
    has_exited: bool,
    /// A stack of its has reached beyond the copy that a miss brings.
    pub outgrows_copies: bool,
    pub table: KernelTable,
    pub labels: ProcessLabels,
    pub runtime: Runtime,
    /// Present once a sample has been in generated code.
    pub perf_map: Option<Box<PerfMap>>,
}

impl Processes {
    pub fn apply(
        &mut self,
        Event {
            time_nanos,
            pid,
            change,
        }: Event,
    ) {
        match change {
            Change::Forked { parent } => {
                let child = Process {
                    parent,
                    space: self
                        .by_pid
                        .get(&parent)
                        .and_then(|parent| parent.space.clone()),
                    is_forked: true,
                    ..Process::default()
                };
                self.by_pid.insert(pid, child);
            }
            Change::Executed => {
                let process = self.by_pid.entry(pid).or_default();
                *process = Process {
                    parent: process.parent,
                    space: Some(Arc::default()),
                    ..Process::default()
                };
            }
            Change::Mapped(mapping) => {
                if let Some(process) = self.by_pid.get_mut(&pid)
                    && let Some(space) = &mut process.space
                {
                    Arc::make_mut(space).map(mapping);
                    process.space.take_if(|space| space.is_overgrown());
                }
            }
            Change::Exited => {
                if let Some(process) = self.by_pid.get_mut(&pid) {
                    process.has_exited = true;
                    process.check_after_nanos = Some(time_nanos + KEPT_AFTER_EXIT_NANOS);
                }
            }
            Change::Unloaded { .. } | Change::Slept(_) | Change::Swept => {}
            Change::Lost(_) => {
                for process in self.by_pid.values_mut() {
                    process.space = None;
                    process.is_forked = false;
                    process.check_after_nanos = Some(time_nanos + KEPT_AFTER_EXIT_NANOS);
                }
            }
        }
    }

    /// Takes out the process of a sample, brought up to date, until [`Self::put_back`].
    pub fn take(&mut self, sample: &RawSample) -> Process {
        let record = &sample.record;
        let mut process = self.by_pid.remove(&record.pid).unwrap_or_else(|| Process {
            // No event has told of it, so its exit record may have gone by too.
            check_after_nanos: Some(record.header.time_nanos + KEPT_AFTER_EXIT_NANOS),
            ..Process::default()
        });
        // Within `exec`, the token changes a little after the record is written.
        if !sample.has_user_stack() {
            return process;
        }
        if process
            .image
            .replace(record.image)
            .is_some_and(|known| known != record.image)
        {
            process = Process {
                image: Some(record.image),
                check_after_nanos: process.check_after_nanos,
                has_exited: process.has_exited,
                ..Process::default()
            };
        }
        let resume = sample.resume.as_ref().map(|resume| &resume.record);
        if let Some(namespace) = resume.map(|resume| resume.mount_namespace) {
            process.mount_namespace = namespace;
        }
        if process.space.is_none() {
            // A child that has already gone on to `exec` had the mappings of its parent.
            let start_stack = resume.map(|resume| resume.start_stack);
            let parent = (process.is_forked && resume.is_some()).then_some(process.parent);
            let mut tasks = [record.tid, record.pid].into_iter().chain(parent);
            let read = tasks.find_map(|task| AddressSpace::read(task, start_stack));
            process.space = read.map(Arc::new);
        }
        process
    }

    pub fn put_back(&mut self, pid: u32, process: Process) {
        self.by_pid.insert(pid, process);
    }

    /// Processes through which the files of `process` may still be reached after it has gone: its
    /// ancestors, then others in its mount namespace.
    pub fn relatives(&self, parent: u32, mount_namespace: u64) -> impl Iterator<Item = u32> {
        let ancestors =
            std::iter::successors(Some(parent), |pid| Some(self.by_pid.get(pid)?.parent));
        let neighbours = self.by_pid.iter().filter(move |(_, other)| {
            other.mount_namespace == mount_namespace && !other.has_exited
        });
        (ancestors.take_while(|&pid| pid != 0).take(MAX_ANCESTORS))
            .chain(neighbours.map(|(&pid, _)| pid).take(MAX_ANCESTORS))
    }

    /// Frees the mappings and perf maps of all processes. A sample brings back those of its own.
    pub fn forget_code(&mut self) {
        for process in self.by_pid.values_mut() {
            (process.space, process.perf_map, process.is_forked) = (None, None, false);
        }
    }

    /// Forgets the processes that have ended, and tells of each. Calls in between sweeps cost nothing.
    pub fn sweep(&mut self, now_nanos: u64, mut on_end: impl FnMut(u32)) {
        if now_nanos < self.next_sweep_nanos {
            return;
        }
        self.next_sweep_nanos = now_nanos + SWEEP_EVERY_NANOS;
        self.by_pid.retain(|&pid, process| {
            if process
                .check_after_nanos
                .is_none_or(|after| now_nanos < after)
            {
                return true;
            }
            process.check_after_nanos.take_if(|_| !process.has_exited);
            let exists = Pid::from_raw(pid as i32)
                .is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH));
            if !exists {
                on_end(pid);
            }
            exists
        });
    }
}
