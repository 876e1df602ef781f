//! The thread that follows processes, finishes walks and sums stacks.

use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex};

use profiler_store::{Tick, Weight};

use super::finish::Finisher;
use super::health::{Losses, Totals};
use super::reader::Delivery;
use super::rules::Rules;
use super::stack::Stack;
use super::{Site, Window};
use crate::bpf::{Batch, BlockStore, Change, Event, Members, RawSample};
use crate::history::now_unix_nanos;
use crate::labels::Labeller;
use crate::process::{Modules, Opener, Processes};
use crate::runtime::Runtimes;
use crate::sys;
use crate::worker::Worker;

pub struct Walker {
    processes: Processes,
    modules: Modules,
    rules: Rules,
    labeller: Labeller,
    runtimes: Runtimes,
    window: Window,
    /// Until its `exec`, a child of this process is ourselves on the way to starting a command.
    launcher: Option<u32>,
    table_versions: u32,
    /// What turns a sample's time into Unix time, if times are kept.
    clock_offset: Option<i64>,
    /// The time of the latest sample or event.
    now_nanos: u64,
    totals: Totals,
    shared_totals: Arc<Mutex<Totals>>,
}

impl Walker {
    pub fn new(
        blocks: BlockStore,
        mut worker: Worker,
        labeller: Labeller,
        runtimes: Runtimes,
        members: Option<&Members>,
        shared_totals: Arc<Mutex<Totals>>,
    ) -> Self {
        let own = std::process::id();
        Self {
            processes: Processes::default(),
            modules: Modules::new(&mut worker),
            rules: Rules::new(blocks, worker),
            labeller,
            runtimes,
            window: Window::starting_now(),
            launcher: members
                .filter(|members| !members.contains(own))
                .map(|_| own),
            table_versions: 0,
            clock_offset: None,
            now_nanos: 0,
            totals: Totals::default(),
            shared_totals,
        }
    }

    pub fn keeping_times(mut self, keeps: bool) -> Self {
        self.clock_offset = keeps.then(|| now_unix_nanos() - sys::monotonic_nanos() as i64);
        self
    }

    pub fn run(mut self, queue: &Receiver<Delivery>, windows: &Sender<Window>) {
        let mut reported = Losses::default();
        for mut delivery in queue {
            self.take_batch(std::mem::take(&mut delivery.batch));
            self.processes.sweep(self.now_nanos);
            self.totals.losses = delivery.losses;
            self.totals.runtimes.clone_from(&self.runtimes.tally.0);
            if let Ok(mut shared) = self.shared_totals.lock() {
                shared.clone_from(&self.totals);
            }
            if delivery.ends_window {
                let window = self
                    .window
                    .end(delivery.losses.since(&reported), &self.modules);
                reported = delivery.losses;
                if windows.send(window).is_err() {
                    return;
                }

                self.modules.end_window();
            }
        }
    }

    fn take_batch(&mut self, Batch { samples, events }: Batch) {
        let mut events = events.into_iter().peekable();
        for sample in samples {
            let time_nanos = sample.record.header.time_nanos;
            while let Some(event) = events.next_if(|event| event.time_nanos <= time_nanos) {
                self.take_event(event);
            }
            self.take_sample(sample);
        }
        events.for_each(|event| self.take_event(event));
    }

    fn take_event(&mut self, event: Event) {
        match &event.change {
            Change::Lost(count) => self.totals.lost_events += count,
            Change::Unloaded { addresses, name } => self.window.retire_kernel_code(addresses, name),
            _ => {}
        }
        self.now_nanos = self.now_nanos.max(event.time_nanos);
        self.processes.apply(event);
    }

    fn take_sample(&mut self, sample: RawSample) {
        let record = sample.record;
        self.now_nanos = self.now_nanos.max(record.header.time_nanos);
        let mut process = self.processes.take(&sample);
        if process.is_forked && self.launcher == Some(process.parent) {
            return self.processes.put_back(record.pid, process);
        }

        let kernel_sites = sample.kernel_frames().iter().enumerate();
        // All but the first are return addresses.
        let kernel_sites = kernel_sites.map(|(n, address)| address.wrapping_sub((n > 0).into()));
        kernel_sites.for_each(|address| self.window.push(Site::Kernel(address)));
        let mut finisher = Finisher::new(
            &sample,
            Opener {
                pid: record.pid,
                tid: record.tid,
                parent: process.parent,
                mount_namespace: process.mount_namespace,
                time_nanos: record.header.time_nanos,
                executable: sample.executable.as_ref(),
                others: &self.processes,
            },
            &mut process,
            (&mut self.modules, &mut self.rules),
            Stack::new(&sample, &mut self.runtimes, &mut self.window),
        );
        let outcome = finisher.finish();
        let executable = finisher.missing_executable();

        let labels = self
            .labeller
            .labels(&mut process.labels, &sample, executable);
        let weight = Weight {
            count: 1,
            nanos: record.weight_nanos,
        };
        if let Some(labels) = labels {
            let tick = self.clock_offset.map(|offset| Tick {
                sample: 0,
                pid: record.pid,
                tid: record.tid,
                unix_nanos: offset + record.header.time_nanos as i64,
                nanos: weight.nanos,
            });
            self.window.add_stack(labels, outcome.ending, weight, tick);
            self.totals.endings[outcome.ending as usize] += 1;
            self.totals.unwound_in_kernel += u64::from(outcome.is_from_kernel);
        } else {
            // It was walked all the same, so that the kernel stops sending copies of its stack.
            self.window.discard_stack();
        }

        process.table.set_runtime(process.runtime.state());
        let (placement, blocks) = (process.labels.placement, &mut self.rules.blocks);
        process
            .table
            .write(&record, placement, &mut self.table_versions, blocks);
        self.processes.put_back(record.pid, process);
    }
}
