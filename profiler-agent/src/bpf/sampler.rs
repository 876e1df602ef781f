//! The timers on every CPU, and reading what they produce in order of time.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray, RingBuf};

use aya_log::EbpfLogger;
use profiler_common::abi::{Counters, SleepRecord, kind, source};
use profiler_store::ProfileType;
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_getres};

use super::PerfPrograms;
use super::host::Lack;
use super::load::take_map;
use super::records::{Assembler, RawSample, split};
use super::side_band::{self, Change, Event};
use super::sweeper::Sweeper;
use crate::collect::Settings;
use crate::sys::{CpuTimer, PerfEvent, Plain, monotonic_nanos, own_thread_cpu_time};

const SECOND: u64 = 1_000_000_000;
/// A change of period costs half a sample, so it is made no more often than this many periods.
const PERIODS_PER_CHANGE: u64 = 100;
/// What the walker is reckoned to spend on each thread that a sweep takes up.
const NANOS_FOR_WALK: u64 = 20_000;

/// Samples and events, each ordered by time. No later batch has an event that is due before one of
/// these samples, or a sample of a thread that is due before one of that thread's events here.
#[derive(Default)]
pub struct Batch {
    pub samples: Vec<RawSample>,
    pub events: Vec<Event>,
    /// Nothing that happened before this is left for a later batch.
    pub until_nanos: u64,
}

pub struct Sampler {
    programs: PerfPrograms,
    /// By CPU. An offline one has none.
    timers: Vec<Option<CpuTimer>>,
    counter: Option<(PerfEvent, ProfileType)>,
    /// By CPU, where there is a counter.
    counting: Vec<Option<File>>,
    frequency: u32,
    pub(super) sweeper: Option<Sweeper>,
    /// The measure of each source, by its slot.
    slots: Vec<usize>,
    ring: RingBuf<MapData>,
    counters: PerCpuArray<MapData, Plain<Counters>>,
    logger: EbpfLogger<&'static dyn log::Log>,
    epoll: OwnedFd,
    assembler: Assembler,
    /// Events that were read ahead of the samples of their time.
    early: Vec<Event>,
    /// The records of timers that have been replaced.
    left_over: Vec<u64>,
    nominal_period: u64,
    period: u64,
    /// The most time that a tick stands for, at the present period or the one before it.
    max_weight_nanos: u64,
    next_change: u64,
    next_check: u64,
}

impl Sampler {
    pub(super) fn new(
        ebpf: &mut Ebpf,
        programs: PerfPrograms,
        cpus: u32,
        settings: &Settings,
    ) -> Result<Self> {
        let (period, mut measures) = (settings.period_nanos(), settings.measures.iter());
        let sampler = Self {
            programs,
            counter: measures
                .find_map(|measure| Some((measure.counter()?, measure.profile_type()))),
            counting: (0..cpus).map(|_| None).collect(),
            frequency: settings.frequency,
            sweeper: None,
            slots: settings.sources().map(|(_, measure)| measure).collect(),
            timers: (0..cpus).map(|_| None).collect(),
            ring: take_map(ebpf, "RECORDS")?.try_into()?,
            counters: take_map(ebpf, "COUNTERS")?.try_into()?,
            logger: EbpfLogger::init(ebpf)?,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            assembler: Assembler::default(),
            early: Vec::new(),
            left_over: Vec::new(),
            nominal_period: period,
            period,
            max_weight_nanos: max_weight_nanos(period),
            next_change: 0,
            next_check: 0,
        };
        sampler.wake_on(sampler.ring.as_fd())?;
        Ok(sampler)
    }

    /// Starts sampling. The rings fill from now on, so whatever empties them should be ready.
    pub fn start(&mut self) -> Result<()> {
        let now = monotonic_nanos();
        self.next_check = now + SECOND;
        self.change_period(now);
        for cpu in 0..self.timers.len() as u32 {
            self.start_timer(cpu).with_context(|| {
                Lack::new(
                    format!("cannot start a timer on CPU {cpu}"),
                    "That needs CONFIG_PERF_EVENTS, root or CAP_PERFMON, and no seccomp rule \
                     against perf_event_open()",
                )
            })?;
            self.start_counter(cpu)?;
        }
        Ok(())
    }

    /// An event keeps its program for life, so each timer is replaced. The new one starts first:
    /// hearing twice of a process does no harm.
    pub fn change_programs(&mut self, programs: PerfPrograms) {
        self.programs = programs;
        for cpu in 0..self.timers.len() {
            if let Some(old) = self.timers[cpu].take() {
                // One that fails is started at the next check.
                let _ = self.start_timer(cpu as u32);
                old.drain(&mut self.left_over);
                let _ = self.start_counter(cpu as u32);
            }
        }
    }

    /// Sets the timers to the frequency that was asked for, halved so many times.
    pub fn slow_down(&mut self, halvings: u32) {
        let period = (SECOND / u64::from(self.frequency)) << halvings;
        if std::mem::replace(&mut self.nominal_period, period) != period {
            self.max_weight_nanos = self.max_weight_nanos.max(max_weight_nanos(period));
            self.change_period(monotonic_nanos());
        }
    }

    /// Makes [`Self::wait`] return whenever `fd` is readable.
    pub fn wake_on(&self, fd: BorrowedFd) -> rustix::io::Result<()> {
        epoll::add(
            &self.epoll,
            fd,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN,
        )
    }

    /// Sleeps until a miss, a ring that is filling, the next sweep, or for a second.
    pub fn wait(&self) {
        let mut ready = [std::mem::MaybeUninit::uninit(); 16];
        let sweep = self.sweeper.as_ref().map(|sweeper| sweeper.next_nanos);
        let limit = sweep.map_or(SECOND, |at| {
            at.saturating_sub(monotonic_nanos()).min(SECOND)
        });
        let limit = Timespec {
            tv_sec: (limit / SECOND) as _,
            tv_nsec: (limit % SECOND) as _,
        };
        // A signal only ends the wait early.
        let _ = epoll::wait(&self.epoll, &mut ready, Some(&limit));
    }

    /// Takes everything there is, with the events of the processes that `is_wanted`.
    pub fn read(&mut self, is_wanted: impl Fn(u32) -> bool) -> Batch {
        let (mut samples, mut events) = (Vec::new(), std::mem::take(&mut self.early));
        self.sweep(&mut samples, &mut events);
        let now = monotonic_nanos();
        self.empty_ring(&mut samples, &mut events);
        samples.sort_by_key(|sample| sample.record.header.time_nanos);
        let records = samples.iter_mut().map(|sample| &mut sample.record);
        for tick in records.filter(|record| record.header.source == source::TIMER) {
            tick.weight = tick.weight.min(self.max_weight_nanos);
        }
        self.logger.flush();

        // Events come second, so that every sample's own have been written by now.
        let mut words = std::mem::take(&mut self.left_over);
        let timers = self.timers.iter().flatten();
        let overflows = Vec::from_iter(timers.filter_map(|timer| timer.drain(&mut words)));
        side_band::parse(bytemuck::cast_slice(&words), &is_wanted, &mut events);
        events.extend(overflows.into_iter().map(|time_nanos| Event {
            time_nanos,
            pid: 0,
            change: Change::Lost(0),
        }));
        if now >= self.next_check && self.restart_timers(now) {
            events.push(Event {
                time_nanos: now,
                pid: 0,
                change: Change::Lost(1),
            });
        }
        events.sort_by_key(|event| event.time_nanos);
        let seen = samples
            .last()
            .map_or(now, |last| last.record.header.time_nanos.max(now));
        self.early = events.split_off(events.partition_point(|event| event.time_nanos <= seen));

        if now >= self.next_change {
            self.max_weight_nanos = max_weight_nanos(self.nominal_period);
            self.change_period(now);
        }
        Batch {
            samples,
            events,
            until_nanos: now,
        }
    }

    fn empty_ring(&mut self, samples: &mut Vec<RawSample>, events: &mut Vec<Event>) {
        while let Some(record) = self.ring.next() {
            match split::<SleepRecord>(&record) {
                Some((sleep, _)) if sleep.header.kind == kind::SLEEP => {
                    events.push(event_of(sleep))
                }
                _ => samples.extend(self.assembler.add(&record)),
            }
        }
    }

    /// Sweeps, if it is time to. One that fails leaves its work to the next.
    fn sweep(&mut self, samples: &mut Vec<RawSample>, events: &mut Vec<Event>) {
        let due = |sweeper: &mut Sweeper| monotonic_nanos() >= sweeper.next_nanos;
        let Some(mut sweeper) = self.sweeper.take_if(due) else {
            return;
        };
        let cpu_nanos = || own_thread_cpu_time().as_nanos() as u64;
        let (started, before) = (cpu_nanos(), samples.len());
        if let Some(mut output) = sweeper.begin() {
            // Each read goes on for a few hundred threads, whose samples fit in the ring.
            let (mut bytes, mut piece) = (Vec::new(), [0; 4096]);
            let is_whole = loop {
                match output.read(&mut piece) {
                    Ok(0) => break true,
                    Ok(length) => bytes.extend(&piece[..length]),
                    Err(_) => break false,
                }
                self.empty_ring(samples, events);
            };
            let records = bytes.chunks_exact(size_of::<SleepRecord>());
            events.extend(records.map(bytemuck::pod_read_unaligned).map(event_of));
            events.extend(is_whole.then(|| Event {
                time_nanos: monotonic_nanos(),
                pid: 0,
                change: Change::Swept,
            }));
        }
        let walking = (samples.len() - before) as u64 * NANOS_FOR_WALK;
        sweeper.rest(monotonic_nanos(), cpu_nanos() - started + walking);
        self.sweeper = Some(sweeper);
    }

    /// For each measure, the samples that found the ring full since the start, and their weight.
    pub fn lost(&self) -> Vec<(u64, u64)> {
        let mut lost = vec![(0, 0); self.slots.last().map_or(0, |last| last + 1)];
        for (slot, &measure) in (0..).zip(&self.slots) {
            for counters in self.counters(slot) {
                lost[measure].0 += counters.lost_samples;
                lost[measure].1 += counters.lost_weight;
            }
        }
        lost
    }

    fn counters(&self, slot: u32) -> Vec<Counters> {
        let values = self.counters.get(&slot, 0);
        values.map_or_else(
            |_| Vec::new(),
            |values| values.iter().map(|value| value.0).collect(),
        )
    }

    /// Keeps the timers from falling into step with a periodic program: the period is always 1 to
    /// 3% off the nominal one, above and below by turns.
    fn change_period(&mut self, now: u64) {
        let nominal = self.nominal_period;
        let deviation = fastrand::u64(nominal / 100..=nominal * 3 / 100);
        self.period = match self.period < nominal {
            true => nominal + deviation,
            false => nominal - deviation,
        };
        self.next_change = now + (PERIODS_PER_CHANGE * nominal).max(SECOND);
        for timer in self.timers.iter().flatten() {
            // One that fails has stopped, and is restarted at the next check.
            let _ = timer.set_period(self.period);
        }
    }

    /// True if there now is a timer, and false if the CPU is offline.
    fn start_timer(&mut self, cpu: u32) -> Result<bool> {
        self.timers[cpu as usize] = None;
        let timer = match CpuTimer::start(
            cpu,
            self.period,
            self.programs.timer.as_ref().map(AsFd::as_fd),
        ) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NODEV) => return Ok(false),
            timer => timer?,
        };
        self.wake_on(timer.as_fd())?;
        self.timers[cpu as usize] = Some(timer);
        Ok(true)
    }

    fn start_counter(&mut self, cpu: u32) -> Result<()> {
        self.counting[cpu as usize] = None;
        if let (Some((event, profile_type)), Some(program), Some(_)) = (
            &self.counter,
            &self.programs.counter,
            &self.timers[cpu as usize],
        ) {
            let started = event.start(cpu, self.frequency, program.as_fd()).with_context(|| {
                Lack::new(
                    format!("this machine cannot sample the event {}", profile_type.name()),
                    "`perf list` shows those that it has. Most virtual machines have no hardware events",
                )
            });
            self.counting[cpu as usize] = Some(started?);
        }
        Ok(())
    }

    /// Gives a timer to each CPU that has come online. True if one had run without.
    fn restart_timers(&mut self, now: u64) -> bool {
        self.next_check = now + SECOND;
        let mut restarted = false;
        for (cpu, counters) in (0..).zip(self.counters(0)) {
            let is_ticking = counters.last_tick_nanos + 3 * self.period > now;
            let timer = self.timers[cpu as usize].as_ref();
            if !timer.is_some_and(|timer| is_ticking || timer.is_running()) {
                restarted |= self.start_timer(cpu).unwrap_or(false);
                let _ = self.start_counter(cpu);
            }
        }
        restarted
    }
}

/// A changed period starts afresh, and a throttled timer waits for the scheduler's next tick.
pub(super) fn max_weight_nanos(period_nanos: u64) -> u64 {
    let tick = Duration::try_from(clock_getres(ClockId::MonotonicCoarse)).unwrap_or_default();
    period_nanos * 21 / 10 + tick.as_nanos() as u64
}

fn event_of(sleep: SleepRecord) -> Event {
    Event {
        time_nanos: sleep.header.time_nanos,
        pid: 0,
        change: Change::Slept(sleep),
    }
}
