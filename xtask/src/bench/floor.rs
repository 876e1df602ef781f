//! The least that any BPF sampler can cost: a timer on each CPU, with a program that does nothing.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::bpf_usage::{load_empty_program, own_field};

pub struct Floor {
    program: OwnedFd,
    _timers: Vec<OwnedFd>,
}

impl Floor {
    pub fn start(frequency: u32) -> Result<Self> {
        let program = load_empty_program().context("cannot load an empty BPF program")?;
        let cpus = 0..std::thread::available_parallelism()?.get() as i32;
        let timers = cpus.map(|cpu| start_timer(cpu, frequency, &program));
        Ok(Self {
            _timers: timers.collect::<Result<_>>()?,
            program,
        })
    }

    pub fn micros_a_sample(&self) -> Result<f64> {
        let nanos = own_field(&self.program, "run_time_ns")? as f64;
        Ok(nanos / own_field(&self.program, "run_cnt")? as f64 / 1e3)
    }
}

fn start_timer(cpu: i32, frequency: u32, program: &OwnedFd) -> Result<OwnedFd> {
    let mut attr = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: perf::PERF_TYPE_SOFTWARE,
        config: perf::PERF_COUNT_SW_CPU_CLOCK.into(),
        ..Default::default()
    };
    attr.sample_period = 1_000_000_000 / u64::from(frequency);
    // SAFETY: `attr` states its own size, the new descriptor has no other owner, and the request
    // takes a plain number.
    unsafe {
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        let fd = perf_event_open(&mut attr, -1, cpu, -1, flags);
        ensure!(fd >= 0, "no timer: {}", io::Error::last_os_error());
        let timer = OwnedFd::from_raw_fd(fd);
        let is_set = ioctls::SET_BPF(fd, program.as_raw_fd() as u32) == 0;
        ensure!(is_set, "no program: {}", io::Error::last_os_error());
        Ok(timer)
    }
}
