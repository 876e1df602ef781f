//! Which services have been sampled in which cgroups of the CPU controller.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashSet;
use profiler_store::{Labels, label};

use crate::bpf::CgroupPath;

/// If nobody scrapes, residents without a process are dropped once there are this many.
const SWEEP_FROM: usize = 1024;

/// The labeller adds to it, and scrapes read it.
pub struct Residents {
    /// Zero for cgroup v2.
    pub(super) hierarchy: u32,
    /// Where that hierarchy's root is.
    pub(super) mount: PathBuf,
    all: Mutex<HashSet<Arc<Resident>>>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Resident {
    pub cgroup: Arc<str>,
    pub service: Arc<str>,
}

/// One process's cgroup. It keeps the process's services among the residents.
pub struct Residence {
    cgroup: Arc<str>,
    held: Vec<Arc<Resident>>,
}

impl Residents {
    pub fn under(host_root: &Path) -> Self {
        // Hierarchies have the same numbers in every namespace.
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let version_1 = own.lines().find_map(|line| {
            let (number, rest) = line.split_once(':')?;
            let mut controllers = rest.split_once(':')?.0.split(',');
            controllers
                .any(|name| name == "cpu")
                .then(|| number.parse().ok())?
        });
        let mount = version_1.map_or("sys/fs/cgroup", |_| "sys/fs/cgroup/cpu");
        Self::at(version_1.unwrap_or(0), host_root.join(mount))
    }

    pub(super) fn at(hierarchy: u32, mount: PathBuf) -> Self {
        Self {
            hierarchy,
            mount,
            all: Mutex::default(),
        }
    }

    /// `None` in the root cgroup, which can have no limit.
    pub fn locate(&self, cgroups: &[CgroupPath]) -> Option<Residence> {
        let found = cgroups.iter().find(|at| at.hierarchy == self.hierarchy)?;
        Some(Residence {
            cgroup: found.path.trim_start_matches('/').into(),
            held: Vec::new(),
        })
    }

    /// Notes a new set of a process's labels. With `is_only`, its earlier ones no longer hold.
    pub fn note(&self, residence: &mut Residence, labels: Option<&Labels>, is_only: bool) {
        if is_only {
            residence.held.clear();
        }
        let Some(service) = labels.and_then(|labels| labels.get(label::SERVICE_NAME)) else {
            return;
        };
        if residence.held.iter().any(|held| held.service == *service) {
            return;
        }
        let resident = Arc::new(Resident {
            cgroup: residence.cgroup.clone(),
            service: service.clone(),
        });
        let mut all = self.lock();
        if all.len() >= SWEEP_FROM.max(all.capacity()) {
            all.retain(has_process);
            let kept = all.len();
            all.reserve(kept);
        }
        let resident = all.get(&resident).cloned().unwrap_or(resident);
        all.insert(resident.clone());
        residence.held.push(resident);
    }

    /// Those that have had a process at some time since the previous call.
    pub(super) fn take(&self) -> Vec<Arc<Resident>> {
        let mut all = self.lock();
        let mut taken = Vec::from_iter(all.extract_if(|resident| !has_process(resident)));
        taken.extend(all.iter().cloned());
        taken
    }

    fn lock(&self) -> MutexGuard<'_, HashSet<Arc<Resident>>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn has_process(resident: &Arc<Resident>) -> bool {
    Arc::strong_count(resident) > 1
}
