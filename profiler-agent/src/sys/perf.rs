//! One CPU's perf events: the timer, which also has the ring of process events, and any counter.

use std::fs::File;
use std::io::{self, Read};
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perf_event_open_sys::bindings::{self as perf, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::SharedWords;

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head) / 8;
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail) / 8;
/// A mapping with the longest path, after the record of a loss.
const MAX_RECORD_BYTES: u64 = libc::PATH_MAX as u64 + 128;

pub struct CpuTimer {
    event: File,
    ring: SharedWords,
    ticks: bool,
}

impl CpuTimer {
    /// A power of two, and a multiple of every page size.
    pub const RING_BYTES: usize = 128 << 10;

    /// Starts running `program` on `cpu`, every `period_nanos`. Without one, it never ticks.
    pub fn start(cpu: u32, period_nanos: u64, program: Option<BorrowedFd>) -> io::Result<Self> {
        let mut attr = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            type_: perf::PERF_TYPE_SOFTWARE,
            config: perf::PERF_COUNT_SW_CPU_CLOCK.into(),
            ..Default::default()
        };
        attr.sample_period = program.map_or(0, |_| period_nanos);
        attr.sample_type = perf::PERF_SAMPLE_TIME.into();
        attr.read_format = perf::PERF_FORMAT_TOTAL_TIME_RUNNING.into();
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr.wakeup_watermark = Self::RING_BYTES as u32 / 4;
        attr.set_disabled(1);
        attr.set_use_clockid(1);
        attr.set_watermark(1);
        attr.set_sample_id_all(1);
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_ksymbol(1);

        let event = open(attr, cpu)?;
        let ring = SharedWords::map(event.as_fd(), rustix::param::page_size() + Self::RING_BYTES)?;
        enable(&event, program)?;
        Ok(Self {
            event,
            ring,
            ticks: program.is_some(),
        })
    }

    /// Discards the part of the current period that has passed.
    pub fn set_period(&self, nanos: u64) -> io::Result<()> {
        if !self.ticks {
            return Ok(());
        }
        // SAFETY: the request reads one `u64` through its argument.
        check(unsafe { libc::ioctl(self.event.as_raw_fd(), perf::PERIOD as _, &nanos) }).map(drop)
    }

    /// False once the CPU has been offline: the kernel does not restart its events.
    pub fn is_running(&self) -> bool {
        let time_running = || {
            let mut values = [0u64; 2];
            let read = (&self.event).read_exact(bytemuck::bytes_of_mut(&mut values));
            read.map_or(0, |()| values[1])
        };
        let first = time_running();
        // A board's clock may tick more slowly than we can ask.
        (0..100).any(|_| time_running() > first)
    }

    /// Appends the ring's records, which are whole words, to `words`.
    ///
    /// If later ones may have found no room, returns the time of the last. The kernel tells of a loss
    /// only with the next record that fits, which comes after the samples that needed the lost ones.
    pub fn drain(&self, words: &mut Vec<u64>) -> Option<u64> {
        let data = &self.ring[self.ring.len() - Self::RING_BYTES / 8..];
        let (tail, head) = (self.ring[TAIL].load(Relaxed), self.ring[HEAD].load(Acquire));
        let places = (tail / 8..head / 8).map(|place| place as usize % (Self::RING_BYTES / 8));
        words.extend(places.map(|place| data[place].load(Relaxed)));
        self.ring[TAIL].store(head, Release);
        let is_full = head - tail + MAX_RECORD_BYTES > Self::RING_BYTES as u64;
        words.last().copied().filter(|_| is_full)
    }
}

impl AsFd for CpuTimer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

/// A `type` and a `config` of `perf_event_open`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PerfEvent {
    pub kind: u32,
    pub number: u64,
}

impl PerfEvent {
    /// Runs `program` until the file is closed: at each software event, or `frequency` times a
    /// second for one of the hardware.
    pub fn start(self, cpu: u32, frequency: u32, program: BorrowedFd) -> io::Result<File> {
        let is_hardware = self.kind != perf::PERF_TYPE_SOFTWARE;
        let mut attr = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            type_: self.kind,
            config: self.number,
            ..Default::default()
        };
        attr.sample_period = if is_hardware { frequency.into() } else { 1 };
        attr.set_freq(is_hardware.into());
        attr.set_disabled(1);
        let event = open(attr, cpu)?;
        enable(&event, Some(program))?;
        Ok(event)
    }
}

fn open(mut attr: perf_event_attr, cpu: u32) -> io::Result<File> {
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is a whole, initialized structure that states its own size.
    let fd = check(unsafe { perf_event_open(&mut attr, -1, cpu as i32, -1, flags) })?;
    // SAFETY: the call just returned this descriptor, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

fn enable(event: &File, program: Option<BorrowedFd>) -> io::Result<()> {
    // SAFETY: both calls take plain numbers, and the descriptors are open.
    unsafe {
        if let Some(program) = program {
            check(ioctls::SET_BPF(
                event.as_raw_fd(),
                program.as_raw_fd() as u32,
            ))?;
        }
        check(ioctls::ENABLE(event.as_raw_fd(), 0)).map(drop)
    }
}

fn check(result: i32) -> io::Result<i32> {
    match result {
        0.. => Ok(result),
        _ => Err(io::Error::last_os_error()),
    }
}
