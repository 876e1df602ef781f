//! The thread that empties the kernel's rings into a bounded queue.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use foldhash::HashSet;

use rustix::event::EventfdFlags;

use super::health::Losses;
use super::settings::Measures;
use super::thrift::Orders;
use crate::bpf::{Batch, Change, Event, Members, PerfPrograms, RawSample, Sampler};
use crate::process::find_executable;

const MAX_SEEN: usize = 4096;
/// An event, with a typical path.
const EVENT_BYTES: usize = size_of::<Event>() + 128;

/// How other threads steer the reader.
pub struct Control {
    bell: OwnedFd,
    wants_cut: AtomicBool,
    wants_stop: AtomicBool,
    next_program: Mutex<Option<PerfPrograms>>,
    next_orders: Mutex<Option<Orders>>,
}

impl Control {
    pub fn new() -> Result<Self> {
        Ok(Self {
            bell: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            wants_cut: false.into(),
            wants_stop: false.into(),
            next_program: Mutex::default(),
            next_orders: Mutex::default(),
        })
    }

    /// Ends the window after every sample that has been taken so far.
    pub fn cut(&self) {
        self.wants_cut.store(true, SeqCst);
        self.ring();
    }

    pub fn stop(&self) {
        self.wants_stop.store(true, SeqCst);
        self.ring();
    }

    pub fn change_programs(&self, program: PerfPrograms) {
        if let Ok(mut next) = self.next_program.lock() {
            *next = Some(program);
        }
        self.ring();
    }

    pub fn shed(&self, orders: Orders) {
        if let Ok(mut next) = self.next_orders.lock() {
            *next = Some(orders);
        }
        self.ring();
    }

    fn ring(&self) {
        // It fails only when the counter is full, and then the bell is ringing already.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

/// One entry of the queue, which gives back its room when dropped.
pub struct Delivery {
    pub batch: Batch,
    /// Since the start, and up to date when the window ends.
    pub losses: Losses,
    pub ends_window: bool,
    pub orders: Option<Orders>,
    bytes: usize,
    queued_bytes: Arc<AtomicUsize>,
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.queued_bytes.fetch_sub(self.bytes, SeqCst);
    }
}

pub struct Reader {
    sampler: Sampler,
    measures: Measures,
    members: Option<Members>,
    control: Arc<Control>,
    queued_bytes: Arc<AtomicUsize>,
    /// At three quarters of it, samples lose their copies of the stack. Past it, they are dropped.
    queue_bytes: usize,
    losses: Losses,
    /// Events dropped here, of which the walker has yet to be told.
    dropped_events: u64,
    /// The PIDs and images whose executables have been found.
    seen: HashSet<(u32, u64)>,
}

impl Reader {
    /// Starts the sampler.
    pub fn start(
        mut sampler: Sampler,
        measures: Measures,
        members: Option<Members>,
        control: Arc<Control>,
        queue_bytes: usize,
    ) -> Result<Self> {
        sampler.wake_on(control.bell.as_fd())?;
        sampler.start()?;
        Ok(Self {
            sampler,
            members,
            control,
            queued_bytes: Arc::default(),
            queue_bytes,
            losses: Losses {
                queue_full: vec![(0, 0); measures.all.len()],
                ..Losses::default()
            },
            measures,
            dropped_events: 0,
            seen: HashSet::default(),
        })
    }

    pub fn run(mut self, queue: &Sender<Delivery>) {
        let own_pid = std::process::id();
        loop {
            self.sampler.wait();
            // It fails only when the bell has not rung.
            let _ = rustix::io::read(&self.control.bell, &mut [0; 8]);
            if self.control.wants_stop.load(SeqCst) {
                return;
            }
            if let Ok(Some(program)) = self.control.next_program.lock().map(|mut next| next.take())
            {
                self.sampler.change_programs(program);
            }
            let orders = (self.control.next_orders.lock()).map_or(None, |mut next| next.take());
            if let Some(orders) = orders {
                self.sampler.slow_down(orders.shedding.halvings);
            }
            let ends_window = self.control.wants_cut.swap(false, SeqCst);
            // A command that we start joins the scope just after its fork.
            let members = self.members.as_ref();
            let is_wanted =
                |pid| members.is_none_or(|members| members.contains(pid) || pid == own_pid);
            let mut batch = self.sampler.read(is_wanted);
            if ends_window {
                self.losses.ring_full = self.sampler.lost();
            }
            let bytes = self.fit_in_queue(&mut batch);
            self.hold_executables(&mut batch);
            if bytes == 0 && !ends_window && orders.is_none() {
                continue;
            }
            self.queued_bytes.fetch_add(bytes, SeqCst);
            let delivery = Delivery {
                batch,
                losses: self.losses.clone(),
                ends_window,
                orders,
                bytes,
                queued_bytes: self.queued_bytes.clone(),
            };
            if queue.send(delivery).is_err() {
                return;
            }
        }
    }

    /// A brief program may have ended, and its file have gone, by the time that the walker is free.
    fn hold_executables(&mut self, batch: &mut Batch) {
        if self.seen.len() > MAX_SEEN {
            self.seen.clear();
        }
        for sample in &mut batch.samples {
            let record = &sample.record;
            if record.table_version == 0
                && sample.resume.is_some()
                && self.seen.insert((record.pid, record.image))
            {
                sample.executable = find_executable(record.tid);
            }
        }
    }

    /// Sheds what there is no room for, and returns the size of the rest.
    fn fit_in_queue(&mut self, batch: &mut Batch) -> usize {
        let queued = self.queued_bytes.load(SeqCst);
        if queued > self.queue_bytes {
            self.dropped_events += std::mem::take(&mut batch.events).len() as u64;
            for sample in batch.samples.drain(..) {
                let record = &sample.record;
                let lost = &mut self.losses.queue_full[self.measures.of(record.header.source)];
                *lost = (lost.0 + 1, lost.1 + record.weight);
            }
            return 0;
        }
        if queued > self.queue_bytes / 4 * 3 {
            batch
                .samples
                .iter_mut()
                .for_each(|sample| sample.resume = None);
        }
        if self.dropped_events > 0 {
            let change = Change::Lost(std::mem::take(&mut self.dropped_events));
            batch.events.insert(
                0,
                Event {
                    time_nanos: 0,
                    pid: 0,
                    change,
                },
            );
        }
        batch.samples.iter().map(RawSample::bytes).sum::<usize>() + batch.events.len() * EVENT_BYTES
    }
}
