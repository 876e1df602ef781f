//! The timers on every CPU, and reading what they produce in order of time.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray, RingBuf};
use aya::programs::ProgramFd;
use aya_log::EbpfLogger;
use profiler_common::abi::Counters;
use profiler_store::Weight;
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;

use super::host::Lack;
use super::load::take_map;
use super::records::{Assembler, RawSample};
use super::side_band::{self, Change, Event};
use crate::sys::{CpuTimer, Plain, monotonic_nanos};

const SECOND: u64 = 1_000_000_000;
/// A change of period costs half a sample, so it is made no more often than this many periods.
const PERIODS_PER_CHANGE: u64 = 100;

/// Samples and events, each ordered by time. No later batch has an event that is due before one of
/// these samples, or a sample of a thread that is due before one of that thread's events here.
#[derive(Default)]
pub struct Batch {
    pub samples: Vec<RawSample>,
    pub events: Vec<Event>,
}

pub struct Sampler {
    program: ProgramFd,
    /// By CPU. An offline one has none.
    timers: Vec<Option<CpuTimer>>,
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
    next_change: u64,
    next_check: u64,
}

impl Sampler {
    pub(super) fn new(ebpf: &mut Ebpf, program: ProgramFd, cpus: u32, period: u64) -> Result<Self> {
        let sampler = Self {
            program,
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
        }
        Ok(())
    }

    /// An event keeps its program for life, so each timer is replaced. The new one starts first:
    /// hearing twice of a process does no harm.
    pub fn change_program(&mut self, program: ProgramFd) {
        self.program = program;
        for cpu in 0..self.timers.len() {
            if let Some(old) = self.timers[cpu].take() {
                // One that fails is started at the next check.
                let _ = self.start_timer(cpu as u32);
                old.drain(&mut self.left_over);
            }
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

    /// Sleeps until a miss, a ring that is filling, or for a second.
    pub fn wait(&self) {
        let mut ready = [std::mem::MaybeUninit::uninit(); 16];
        let limit = Timespec {
            tv_sec: 1,
            tv_nsec: 0,
        };
        // A signal only ends the wait early.
        let _ = epoll::wait(&self.epoll, &mut ready, Some(&limit));
    }

    /// Takes everything there is, with the events of the processes that `is_wanted`.
    pub fn read(&mut self, is_wanted: impl Fn(u32) -> bool) -> Batch {
        let now = monotonic_nanos();
        let mut samples = Vec::new();
        while let Some(record) = self.ring.next() {
            samples.extend(self.assembler.add(&record));
        }
        samples.sort_by_key(|sample| sample.record.header.time_nanos);
        self.logger.flush();

        // Events come second, so that every sample's own have been written by now.
        let mut events = std::mem::take(&mut self.early);
        let mut words = std::mem::take(&mut self.left_over);
        for timer in self.timers.iter().flatten() {
            timer.drain(&mut words);
        }
        side_band::parse(bytemuck::cast_slice(&words), &is_wanted, &mut events);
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
            self.change_period(now);
        }
        Batch { samples, events }
    }

    /// The samples that found the ring full, since the start.
    pub fn lost(&self) -> Weight {
        let mut lost = Weight::default();
        for counters in self.counters() {
            lost += Weight {
                count: counters.lost_samples,
                nanos: counters.lost_nanos,
            };
        }
        lost
    }

    fn counters(&self) -> Vec<Counters> {
        let values = self.counters.get(&0, 0);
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
        let timer = match CpuTimer::start(cpu, self.period, self.program.as_fd()) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NODEV) => return Ok(false),
            timer => timer?,
        };
        self.wake_on(timer.as_fd())?;
        self.timers[cpu as usize] = Some(timer);
        Ok(true)
    }

    /// Gives a timer to each CPU that has come online. True if one had run without.
    fn restart_timers(&mut self, now: u64) -> bool {
        self.next_check = now + SECOND;
        let mut restarted = false;
        for (cpu, counters) in (0..).zip(self.counters()) {
            let is_ticking = counters.last_tick_nanos + 3 * self.period > now;
            let timer = self.timers[cpu as usize].as_ref();
            if !timer.is_some_and(|timer| is_ticking || timer.is_running()) {
                restarted |= self.start_timer(cpu).unwrap_or(false);
            }
        }
        restarted
    }
}
