//! How long each service has been held back by a cgroup's CPU limit, which no sample can show.
//!
//! Files are read only for a scrape, and only those of cgroups that samples came from.

mod residents;

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use profiler_store::CpuSeries;

pub use residents::{Residence, Residents};

/// How often a cgroup is asked whether it has a limit.
const ASK_EVERY: Duration = Duration::from_secs(60);

/// The counters of `cpu.stat`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Throttled {
    pub periods: u64,
    pub throttled_periods: u64,
    pub nanos: u64,
}

pub struct Throttling {
    residents: Arc<Residents>,
    /// The cgroups of the residents and their ancestors, as of the last update.
    cgroups: HashMap<Box<str>, Cgroup>,
    /// By the series of a service.
    totals: HashMap<Arc<str>, Throttled>,
}

struct Cgroup {
    asked: Instant,
    /// With a limit: the inode of `cpu.stat`, and what it said.
    reading: Option<(u64, Throttled)>,
    /// Since the update before.
    increase: Throttled,
}

impl Throttling {
    pub fn new(residents: Arc<Residents>) -> Self {
        Self {
            residents,
            cgroups: HashMap::default(),
            totals: HashMap::default(),
        }
    }

    /// The totals of each series of `series` that has met a limit.
    pub fn update(&mut self, series: &CpuSeries, now: Instant) -> Vec<(Arc<str>, Throttled)> {
        let residents = self.residents.take();
        let mut earlier = std::mem::take(&mut self.cgroups);
        let mut counted = HashSet::default();
        for resident in &residents {
            for path in lineage(&resident.cgroup) {
                if !self.cgroups.contains_key(path) {
                    let cgroup = self.look(path, earlier.remove(path), now);
                    self.cgroups.insert(path.into(), cgroup);
                }
            }
            // A container and its pod can be throttled at once, so only the tighter one counts.
            let cgroups = lineage(&resident.cgroup).map(|path| (path, &self.cgroups[path]));
            let limited = cgroups.filter(|(_, cgroup)| cgroup.reading.is_some());
            let tightest = limited.min_by_key(|(_, cgroup)| Reverse(cgroup.increase.nanos));
            let service = series.counted_as(&resident.service);
            if let Some((path, cgroup)) = tightest
                && counted.insert((service, path))
            {
                let total = self.totals.entry(service.clone()).or_default();
                *total = total.combine(cgroup.increase, u64::saturating_add);
            }
        }
        let kept = (series.services()).filter_map(|(service, _)| self.totals.remove_entry(service));
        let kept = Vec::from_iter(kept);
        self.totals = kept.iter().cloned().collect();
        kept
    }

    fn look(&self, path: &str, earlier: Option<Cgroup>, now: Instant) -> Cgroup {
        let directory = || self.residents.mount.join(path);
        let (asked, is_limited) = match &earlier {
            Some(known) if now < known.asked + ASK_EVERY => (known.asked, known.reading.is_some()),
            _ => (now, has_limit(&directory(), self.residents.hierarchy)),
        };
        let reading = is_limited.then(|| read_stat(&directory()).ok()).flatten();
        let increase = match (earlier.and_then(|known| known.reading), reading) {
            (Some((old_inode, old)), Some((inode, new))) if inode == old_inode => {
                new.combine(old, u64::saturating_sub)
            }
            // It was made again under the same name, as when a unit restarts.
            (Some(_), Some((_, new))) => new,
            // What came before the first look would be a spike.
            _ => Throttled::default(),
        };
        Cgroup {
            asked,
            reading,
            increase,
        }
    }
}

impl Throttled {
    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            periods: by(self.periods, other.periods),
            throttled_periods: by(self.throttled_periods, other.throttled_periods),
            nanos: by(self.nanos, other.nanos),
        }
    }
}

/// A cgroup and its ancestors below the root, innermost first.
fn lineage(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}

fn has_limit(directory: &Path, hierarchy: u32) -> bool {
    let file = match hierarchy {
        0 => "cpu.max",
        _ => "cpu.cfs_quota_us",
    };
    // No limit is `max` in the one, and `-1` in the other.
    fs::read(directory.join(file)).is_ok_and(|quota| quota.first().is_some_and(u8::is_ascii_digit))
}

fn read_stat(directory: &Path) -> io::Result<(u64, Throttled)> {
    let file = File::open(directory.join("cpu.stat"))?;
    let inode = file.metadata()?.ino();
    let text = io::read_to_string(file)?;
    let field = |name: &str| {
        let mut pairs = text.lines().filter_map(|line| line.split_once(' '));
        pairs.find(|pair| pair.0 == name)?.1.parse::<u64>().ok()
    };
    let version_2 = || Some(field("throttled_usec")?.saturating_mul(1000));
    let counters = Throttled {
        periods: field("nr_periods").unwrap_or(0),
        throttled_periods: field("nr_throttled").unwrap_or(0),
        nanos: field("throttled_time").or_else(version_2).unwrap_or(0),
    };
    Ok((inode, counters))
}

#[cfg(test)]
mod tests {
    use profiler_store::{Labels, label};

    use super::*;
    use crate::bpf::CgroupPath;

    #[test]
    fn each_limit_counts_once_from_the_first_look() {
        for hierarchy in [0, 3] {
            let mount = tempfile::tempdir().unwrap();
            let set = |path: &str, is_limited: bool, millis: u64| {
                let (file, unlimited, time) = match hierarchy {
                    0 => ("cpu.max", "max 100000", format!("usec {millis}000")),
                    _ => ("cpu.cfs_quota_us", "-1", format!("time {millis}000000")),
                };
                let directory = mount.path().join(path);
                fs::create_dir_all(&directory).unwrap();
                let quota = if is_limited { "20000" } else { unlimited };
                fs::write(directory.join(file), quota).unwrap();
                let stat = format!("nr_periods 9\nnr_throttled 4\nthrottled_{time}\n");
                fs::write(directory.join("cpu.stat"), stat).unwrap();
            };
            let residents = Arc::new(Residents::at(hierarchy, mount.path().into()));
            let labels = Labels::from([(label::SERVICE_NAME.into(), "api".into())]);
            let start = |path: &str| {
                let path = path.to_owned();
                let mut residence = residents.locate(&[CgroupPath { hierarchy, path }]).unwrap();
                residents.note(&mut residence, Some(&labels), true);
                residence
            };
            let processes = [start("/pod/a"), start("/pod/b")];
            let (mut throttling, began) = (Throttling::new(residents.clone()), Instant::now());
            let mut millis_at = |second: u64| {
                let now = began + Duration::from_secs(second);
                let totals = throttling.update(&CpuSeries::new(1, 0), now);
                totals.first().map(|(_, total)| total.nanos / 1_000_000)
            };

            set("pod", false, 0);
            set("pod/a", false, 0);
            assert_eq!(millis_at(0), None);
            set("pod", true, 5000);
            set("pod/a", true, 7000);
            assert_eq!([millis_at(59), millis_at(60)], [None, Some(0)]);
            set("pod", true, 5030);
            set("pod/a", true, 7020);
            assert_eq!(millis_at(61), Some(30));
            set("pod/a", true, 7025);
            assert_eq!(millis_at(62), Some(35));

            fs::rename(mount.path().join("pod/a"), mount.path().join("old")).unwrap();
            set("pod/a", true, 2);
            drop(processes);
            assert_eq!(millis_at(63), Some(37));
            set("pod", true, 9000);
            assert_eq!(millis_at(64), Some(37));
            assert!(throttling.cgroups.is_empty());
        }
    }
}
