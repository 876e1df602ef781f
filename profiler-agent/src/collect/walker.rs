//! The thread that follows processes, finishes walks and sums stacks.

use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex};

use super::finish::Finisher;
use super::health::{Losses, Totals};
use super::reader::Delivery;
use super::rules::Rules;
use super::settings::Measures;
use super::sleepers::Sleepers;
use super::stack::Stack;
use super::thrift::Orders;
use super::window::Owner;
use super::{Measure, Settings, Site, Window};
use crate::bpf::{Batch, Change, Event, Members, RawSample};
use crate::labels::Labeller;
use crate::process::{Modules, Opener, Processes};
use crate::runtime::Runtimes;
use crate::sys;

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
    measures: Measures,
    sleepers: Sleepers,
    totals: Totals,
    shared_totals: Arc<Mutex<Totals>>,
}

impl Walker {
    pub fn new(
        settings: &Settings,
        window: Window,
        mut rules: Rules,
        labeller: Labeller,
        runtimes: Runtimes,
        members: Option<&Members>,
        shared_totals: Arc<Mutex<Totals>>,
    ) -> Self {
        let own = std::process::id();
        Self {
            processes: Processes::default(),
            modules: Modules::new(&mut rules.worker),
            rules,
            labeller,
            runtimes,
            window,
            launcher: members
                .filter(|members| !members.contains(own))
                .map(|_| own),
            table_versions: 0,
            sleepers: Sleepers::new(settings.period_nanos()),
            measures: Measures::new(settings),
            totals: Totals::default(),
            shared_totals,
        }
    }

    pub fn run(mut self, queue: &Receiver<Delivery>, windows: &Sender<Window>) {
        let mut reported = Losses::default();
        for mut delivery in queue {
            let until_nanos = delivery.batch.until_nanos;
            self.take_batch(std::mem::take(&mut delivery.batch));
            delivery
                .orders
                .into_iter()
                .for_each(|orders| self.shed(orders));
            let blocks = &mut self.rules.blocks;
            (self.processes).sweep(until_nanos, |pid| blocks.remove_process(pid));
            self.totals.tables = blocks.occupancy();
            self.totals.losses.clone_from(&delivery.losses);
            self.totals.runtimes.clone_from(&self.runtimes.tally.0);
            if let Ok(mut shared) = self.shared_totals.lock() {
                shared.clone_from(&self.totals);
            }
            if delivery.ends_window {
                self.sleepers
                    .end_window(until_nanos, &mut self.window, &mut self.modules);
                let lost = self
                    .measures
                    .all
                    .iter()
                    .enumerate()
                    .map(|(number, measure)| {
                        let (samples, weight) = delivery.losses.since(&reported, number);
                        measure.weigh(samples, weight)
                    });
                let window = self.window.end(lost.collect(), &self.modules);
                reported.clone_from(&delivery.losses);
                if windows.send(window).is_err() {
                    return;
                }

                self.modules.end_window();
            }
        }
    }

    fn shed(&mut self, orders: Orders) {
        self.runtimes.perf_maps.is_shed = orders.shedding.caches;
        if orders.empties_caches {
            self.processes.forget_code();
            self.modules.forget_unused();
            self.runtimes.forget_names();
            sys::release_free_memory();
        }
    }

    fn take_batch(
        &mut self,
        Batch {
            samples, events, ..
        }: Batch,
    ) {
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
            Change::Slept(record) => self.sleepers.update(record, &mut self.window),
            Change::Swept => self.sleepers.end_sweep(event.time_nanos),
            Change::Unloaded { addresses, name } => self.window.retire_kernel_code(addresses, name),
            _ => {}
        }
        self.processes.apply(event);
    }

    fn take_sample(&mut self, sample: RawSample) {
        let record = sample.record;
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
        if let Some(labels) = labels {
            let measure = self.measures.of(record.header.source);
            let owner = Owner {
                measure,
                labels,
                ending: outcome.ending,
                pid: record.pid,
                tid: record.tid,
            };
            match &self.measures.all[measure] {
                Measure::OffCpu => self
                    .sleepers
                    .begin(&record, self.window.hold_stack(), owner),
                measure => {
                    let weight = measure.weigh(1, record.weight);
                    self.window
                        .add_stack(&owner, weight, record.header.time_nanos);
                }
            }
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
