//! Telling the kernel which processes to sample.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};

use crate::process::procfs;
use crate::sys::SharedWords;

const CGROUP1_MAGIC: u64 = 0x0027_e0eb;
const CGROUP2_MAGIC: u64 = 0x6367_7270;

/// The PIDs in scope. BPF adds each member's children. A member stays one until its PID is reused.
#[derive(Clone)]
pub struct Members(pub(super) Arc<SharedWords>);

impl Members {
    pub fn contains(&self, pid: u32) -> bool {
        let word = self.0.get(pid as usize / 64);
        word.is_some_and(|word| word.load(Relaxed) >> (pid % 64) & 1 != 0)
    }

    /// Neither allocates nor locks, so a forked child can add itself.
    pub fn add(&self, pid: u32) {
        if let Some(word) = self.0.get(pid as usize / 64) {
            word.fetch_or(1 << (pid % 64), Relaxed);
        }
    }

    /// The members that exist now, but for this process and its workers.
    pub fn others(&self) -> std::io::Result<impl Iterator<Item = u32>> {
        let own = std::process::id();
        let is_other = move |&pid: &u32| {
            pid != own && procfs::Stat::read(pid).is_some_and(|stat| stat.parent != own)
        };
        Ok(procfs::processes()?
            .filter(|&pid| self.contains(pid))
            .filter(is_other))
    }

    /// Adds running processes and their descendants. Any thread's ID stands for its process.
    pub(super) fn add_trees(&self, ids: &[u32]) -> Result<()> {
        for &id in ids {
            self.add(procfs::process_of(id).with_context(|| format!("there is no process {id}"))?);
        }
        // BPF sees the forks of members only, so look again after adding any.
        let mut is_growing = !ids.is_empty();
        while std::mem::take(&mut is_growing) {
            for pid in procfs::processes()?.filter(|&pid| !self.contains(pid)) {
                if procfs::Stat::read(pid).is_some_and(|stat| self.contains(stat.parent)) {
                    self.add(pid);
                    is_growing = true;
                }
            }
        }
        Ok(())
    }
}

/// The hierarchy and the ID of the cgroup at `directory`.
pub fn identify_cgroup(directory: &Path) -> Result<(u32, u64)> {
    let shown = directory.display();
    let metadata =
        fs::metadata(directory).with_context(|| format!("cannot read cgroup {shown}"))?;
    let hierarchy = match rustix::fs::statfs(directory)?.f_type as u64 {
        CGROUP2_MAGIC if metadata.is_dir() => 0,
        CGROUP1_MAGIC if metadata.is_dir() => version_1_hierarchy(metadata.dev())
            .with_context(|| format!("cannot tell which cgroup hierarchy holds {shown}"))?,
        _ => bail!("{shown} is not a cgroup. Give a directory under /sys/fs/cgroup"),
    };
    Ok((hierarchy, metadata.ino()))
}

/// A mount's options name its controllers, and `/proc/self/cgroup` numbers each set of them.
fn version_1_hierarchy(device: u64) -> Option<u32> {
    let device = format!(
        "{}:{}",
        rustix::fs::major(device),
        rustix::fs::minor(device)
    );
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let mount = mounts
        .lines()
        .find(|line| line.split(' ').nth(2) == Some(&device))?;
    let options: Vec<_> = mount.rsplit(' ').next()?.split(',').collect();
    fs::read_to_string("/proc/self/cgroup")
        .ok()?
        .lines()
        .find_map(|line| {
            let (number, rest) = line.split_once(':')?;
            let controller = rest.split([',', ':']).next()?;
            options.contains(&controller).then(|| number.parse().ok())?
        })
}
