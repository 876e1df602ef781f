//! Measures a profiler from outside: its whole process tree, and its part of the kernel.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use super::bpf_usage::Programs;
use crate::command::{Background, CommandExt};

/// The most time that a profiler may need beyond the duration that it was given.
pub const GRACE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub struct Usage {
    /// User and system time of all the processes.
    pub cpu: Duration,
    pub bpf: Duration,
    /// At the moment when the sum of its parts was highest.
    pub peak: Memory,
    readings: Vec<Reading>,
}

/// The times are since the start.
#[derive(Clone, Copy)]
pub struct Reading {
    pub elapsed: Duration,
    pub cpu: Duration,
    pub bpf: Duration,
    pub memory: Memory,
}

impl Usage {
    /// The share of one CPU that it took, with BPF, between two times since its start.
    pub fn rate(&self, from: Duration, until: Duration) -> Option<f64> {
        let at = |time| {
            self.readings
                .iter()
                .rfind(|reading| reading.elapsed <= time)
        };
        let (first, last) = (at(from)?, at(until)?);
        let taken = (last.cpu + last.bpf).checked_sub(first.cpu + first.bpf)?;
        Some(taken.div_duration_f64(last.elapsed - first.elapsed))
    }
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
    started: Instant,
    readings: Vec<Reading>,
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
            started: Instant::now(),
            readings: Vec::new(),
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.root.id().cast_signed())
    }

    pub fn latest(&self) -> Result<Reading> {
        self.readings
            .last()
            .copied()
            .context("the profiler ended at once")
    }

    pub fn peak(&self) -> Memory {
        let all = self.readings.iter().map(|reading| reading.memory);
        all.max_by_key(|memory| memory.total_bytes())
            .unwrap_or_default()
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
            peak: self.peak(),
            readings: self.readings,
        })
    }

    /// Leaves the process unreaped.
    fn has_exited(&self) -> Result<bool> {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        Ok(waitid(Id::Pid(self.pid()), flags)? != WaitStatus::StillAlive)
    }

    fn poll(&mut self) -> Result<()> {
        let pids = process_tree(self.root.id());
        let mut shared = SharedCode::default();
        let resident = pids
            .iter()
            .filter_map(|&pid| self.resident(pid, &mut shared));
        let memory = Memory {
            resident_bytes: resident.sum::<u64>().saturating_sub(shared.repeated_bytes),
            map_bytes: self.programs.observe(&pids)?,
        };
        self.readings.push(Reading {
            elapsed: self.started.elapsed(),
            cpu: tree_cpu(self.root.id()),
            bpf: self.programs.run_time()?,
            memory,
        });
        Ok(())
    }

    /// The most that `pid` is known to have held since the last poll.
    fn resident(&mut self, pid: u32, shared: &mut SharedCode) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).ok()?;
        let high_water = field(&status, "VmHWM")?;
        // At first sight, a process may be a fork that still shows its parent's memory.
        let Some(seen) = self.high_water.get_mut(&pid) else {
            self.high_water.insert(pid, 0);
            return None;
        };
        let earlier = std::mem::replace(seen, high_water);
        shared.add(pid, &smaps);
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

/// The pages of files that several of a profiler's processes have mapped, which take memory once.
#[derive(Default)]
struct SharedCode {
    frames: HashSet<u64>,
    repeated_bytes: u64,
}

impl SharedCode {
    fn add(&mut self, pid: u32, smaps: &str) -> Option<()> {
        const IS_PRESENT_FILE_PAGE: u64 = 1 << 63 | 1 << 61;
        const FRAME: u64 = (1 << 55) - 1;
        let page_bytes = field(smaps, "KernelPageSize")? * 1024;
        let pagemap = fs::File::open(format!("/proc/{pid}/pagemap")).ok()?;
        let executable = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let is_code =
            |line: &&str| line.ends_with(&*executable.to_string_lossy()) || line.contains(".so");
        for line in smaps.lines().filter(is_code) {
            let (start, end) = line.split_once(' ')?.0.split_once('-')?;
            let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).ok());
            let (first, end) = (start? / page_bytes, end? / page_bytes);
            let mut entries = vec![0; (end - first) as usize * 8];
            pagemap.read_exact_at(&mut entries, first * 8).ok()?;
            for entry in entries
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_ne_bytes)
            {
                // Without privileges, every frame is shown as zero.
                let is_known =
                    entry & IS_PRESENT_FILE_PAGE == IS_PRESENT_FILE_PAGE && entry & FRAME != 0;
                if is_known && !self.frames.insert(entry & FRAME) {
                    self.repeated_bytes += page_bytes;
                }
            }
        }
        Some(())
    }
}

/// Of a process and its descendants so far, whether they still run or have been waited for.
pub fn tree_cpu(pid: u32) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let of_process = |pid: u32| {
        let own = clock_getcpuclockid(Pid::from_raw(pid.cast_signed()))
            .ok()?
            .now()
            .ok()?;
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let children = stat.rsplit_once(") ")?.1.split(' ').skip(13).take(2);
        let ticks = children
            .filter_map(|ticks| ticks.parse::<u32>().ok())
            .sum::<u32>();
        Some(Duration::from(own) + TICK * ticks)
    };
    process_tree(pid).into_iter().filter_map(of_process).sum()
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
