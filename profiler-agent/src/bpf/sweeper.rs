//! Visits every thread now and then, to find those that are off their CPUs.

use std::fs::File;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::programs::Iter;
use aya::{Btf, Ebpf};

use super::load::{explain, program};

const PROGRAM: &str = "sweep";
/// Until the next sweep, a sleep that was not sampled has one that was to stand for it.
const PERIODS_BETWEEN: u64 = 20;
const NANOS_BETWEEN: (u64, u64) = (100_000_000, 1_000_000_000);
/// With very many threads, sweeps are spaced out so that they take one part in this of a CPU.
const REST_RATIO: u64 = 200;

pub struct Sweeper {
    ebpf: Arc<Mutex<Ebpf>>,
    nanos_between: u64,
    pub next_nanos: u64,
}

impl Sweeper {
    pub(super) fn load(ebpf: &mut Ebpf) -> Result<()> {
        let types = Btf::from_sys_fs().context("cannot read the kernel's types")?;
        let sweep = <&mut Iter>::try_from(program(ebpf, PROGRAM)?)?;
        sweep.load("task", &types).map_err(explain)
    }

    pub(super) fn new(ebpf: Arc<Mutex<Ebpf>>, period_nanos: u64) -> Self {
        Self {
            ebpf,
            nanos_between: (PERIODS_BETWEEN * period_nanos).clamp(NANOS_BETWEEN.0, NANOS_BETWEEN.1),
            next_nanos: 0,
        }
    }

    /// Reading the file runs the sweep. `None` while another thread is loading a program.
    pub fn begin(&self) -> Option<File> {
        let mut ebpf = self.ebpf.try_lock().ok()?;
        let sweep = <&mut Iter>::try_from(ebpf.program_mut(PROGRAM)?).ok()?;
        let link = sweep.attach().ok()?;
        sweep.take_link(link).ok()?.into_file().ok()
    }

    /// The gap varies, so that no program's cycle stays in step with it.
    pub fn rest(&mut self, now_nanos: u64, cpu_nanos: u64) {
        let gap = self.nanos_between.max(cpu_nanos * REST_RATIO);
        self.next_nanos = now_nanos + fastrand::u64(gap * 3 / 4..gap * 5 / 4);
    }
}
