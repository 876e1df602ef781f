//! Measures a profiler from outside: its whole process tree, and its part of the kernel.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;

use super::bpf_usage::Programs;
use crate::command::{Background, CommandExt};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub struct Usage {
    /// User and system time of all the processes.
    pub cpu: Duration,
    pub bpf: Duration,
    /// At the moment when the sum of its parts was highest.
    pub peak: Memory,
}

#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub resident_bytes: u64,
    pub map_bytes: u64,
}

impl Memory {
    pub fn total_bytes(self) -> u64 {
        self.resident_bytes + self.map_bytes
    }
}

pub struct Meter {
    root: Background,
    log: PathBuf,
    /// Every process seen, with its highest resident size so far.
    high_water: HashMap<u32, u64>,
    programs: Programs,
    peak: Memory,
}

impl Meter {
    /// Starts a profiler, with its output in the file `log`.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        // A worker that outlives the profiler becomes our child, and is still counted.
        set_child_subreaper(true)?;
        let output = fs::File::create(log)?;
        command.stdin(Stdio::null());
        command.stdout(output.try_clone()?).stderr(output);
        Ok(Self {
            root: command.start()?,
            log: log.to_owned(),
            high_water: HashMap::new(),
            programs: Programs::default(),
            peak: Memory::default(),
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.root.id().cast_signed())
    }

    /// Watches until `done` says so, the profiler exits or `limit` has passed.
    pub fn watch(&mut self, limit: Duration, mut done: impl FnMut() -> bool) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < limit && !done() && !self.has_exited()? {
            self.poll()?;
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Watches until the profiler exits, which must be with success and within `limit`.
    pub fn finish(mut self, limit: Duration) -> Result<Usage> {
        self.watch(limit, || false)?;
        // Nothing but the profiler's processes is reaped between the two readings.
        let before = cpu_of_reaped_children()?;
        let status = self.root.try_wait()?;
        ensure!(
            status.is_some_and(|status| status.success()),
            "the profiler {}:\n{}",
            status.map_or("did not finish".to_owned(), |status| format!(
                "failed ({status})"
            )),
            fs_err::read_to_string(&self.log)?
        );
        for &pid in self.high_water.keys() {
            // This fails for those that the profiler reaped, whose time is part of its own.
            let _ = waitpid(Pid::from_raw(pid.cast_signed()), None);
        }
        Ok(Usage {
            cpu: cpu_of_reaped_children()? - before,
            bpf: self.programs.run_time()?,
            peak: self.peak,
        })
    }

    /// Leaves the process unreaped.
    fn has_exited(&self) -> Result<bool> {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        Ok(waitid(Id::Pid(self.pid()), flags)? != WaitStatus::StillAlive)
    }

    fn poll(&mut self) -> Result<()> {
        let pids = process_tree(self.root.id());
        let memory = Memory {
            resident_bytes: pids.iter().filter_map(|&pid| self.resident(pid)).sum(),
            map_bytes: self.programs.observe(&pids)?,
        };
        if memory.total_bytes() > self.peak.total_bytes() {
            self.peak = memory;
        }
        Ok(())
    }

    /// The most that `pid` is known to have held since the last poll.
    fn resident(&mut self, pid: u32) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).ok()?;
        let high_water = field(&status, "VmHWM")?;
        // At first sight, a process may be a fork that still shows its parent's memory.
        let Some(seen) = self.high_water.get_mut(&pid) else {
            self.high_water.insert(pid, 0);
            return None;
        };
        let earlier = std::mem::replace(seen, high_water);
        let kib = if high_water > earlier {
            high_water
        } else {
            field(&status, "VmRSS")?
        };
        Some(kib.saturating_add_signed(kernel_buffer_correction_kib(&smaps)) * 1024)
    }
}

/// Mapped BPF maps count as maps, not again as resident memory. Perf rings count in full,
/// although some kernels leave them out of the resident size.
fn kernel_buffer_correction_kib(smaps: &str) -> i64 {
    let sum = |marker, name| {
        let mappings = smaps.split(marker).skip(1);
        let sizes = mappings.filter_map(|mapping| field(mapping, name));
        sizes.sum::<u64>().cast_signed()
    };
    let (map, ring) = ("anon_inode:bpf-map", "anon_inode:[perf_event]");
    sum(ring, "Size") - sum(ring, "Rss") - sum(map, "Rss")
}

fn process_tree(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    let children: String = (threads.into_iter().flatten().flatten())
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let children = children.split(' ').filter_map(|child| child.parse().ok());
    children.flat_map(process_tree).chain([pid]).collect()
}

pub fn cpu_of_reaped_children() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.try_into()?))
}

/// The number on the first `NAME: NUMBER` line of a file in `/proc`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mapped_maps_are_left_out_and_perf_rings_count_in_full() {
        let smaps = "1000-2000 rw-s 0 00:0f 9 anon_inode:bpf-map\nSize: 900 kB\nRss: 100 kB\n\
                     3000-4000 rw-p 0 00:00 0 [heap]\nSize: 7000 kB\nRss: 5000 kB\n\
                     5000-6000 rw-s 0 00:0f 9 anon_inode:[perf_event]\nSize: 36 kB\nRss: 4 kB\n";
        assert_eq!(kernel_buffer_correction_kib(smaps), 32 - 100);
    }

    #[test]
    fn memory_and_cpu_of_a_child_that_is_never_awaited_are_counted() -> Result<()> {
        // dd holds one 64 MiB block, and its parent exits without waiting for it.
        let script = "dd if=/dev/zero bs=64M count=8 | (sleep 3; cat >/dev/null) & sleep 2";
        let log = tempfile::NamedTempFile::new()?;
        let meter = Meter::start(Command::new("sh").args(["-c", script]), log.path())?;
        let usage = meter.finish(Duration::from_secs(60))?;
        let mib = usage.peak.resident_bytes >> 20;
        assert!((64..96).contains(&mib), "{mib} MiB");
        assert!(usage.cpu > Duration::from_millis(30), "{:?}", usage.cpu);
        Ok(())
    }
}
