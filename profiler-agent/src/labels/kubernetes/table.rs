//! The pods that are known, by the UIDs in their cgroups' names.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use profiler_store::Labels;

use super::pod::Description;
use crate::labels::cgroup::Container;

/// Samples arrive late, and a pod that is deleted by force runs on for a while.
const MAX_GONE: usize = 256;

/// One thread writes and another reads. Neither holds the lock while it waits for anything.
#[derive(Default)]
pub struct Table {
    pods: Mutex<Pods>,
    revision: AtomicU64,
}

#[derive(Default)]
struct Pods {
    present: HashMap<String, Description>,
    /// The latest first.
    gone: VecDeque<(String, Description)>,
}

impl Table {
    /// It grows whenever some container's labels may have changed.
    pub fn revision(&self) -> u64 {
        self.revision.load(Acquire)
    }

    pub fn describe(&self, container: &Container, labels: &mut Labels) {
        let Some(uid) = &container.pod_uid else {
            return;
        };
        let pods = self.pods();
        let gone = || Some(&pods.gone.iter().find(|(gone, _)| gone == uid)?.1);
        if let Some(pod) = pods.present.get(uid).or_else(gone) {
            let own = pod.containers.iter().find(|(id, _)| *id == container.id);
            labels.extend(pod.labels.clone());
            labels.extend(own.into_iter().flat_map(|(_, own)| own.clone()));
        }
    }

    pub fn put(&self, uid: &str, pod: Description) {
        let present = &mut self.pods().present;
        if present.get(uid) != Some(&pod) {
            present.insert(uid.into(), pod);
            self.revision.fetch_add(1, Release);
        }
    }

    pub fn retire(&self, is_gone: impl Fn(&str) -> bool) {
        let Pods { present, gone } = &mut *self.pods();
        for pod in present.extract_if(|uid, _| is_gone(uid)) {
            gone.truncate(MAX_GONE - 1);
            gone.push_front(pod);
        }
    }

    fn pods(&self) -> MutexGuard<'_, Pods> {
        self.pods.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str) -> Description {
        Description {
            labels: [("pod".into(), name.into())].into(),
            containers: Vec::new(),
        }
    }

    fn knows(table: &Table, uid: usize) -> bool {
        let container = Container {
            pod_uid: Some(uid.to_string()),
            ..Container::default()
        };
        let mut labels = Labels::new();
        table.describe(&container, &mut labels);
        labels.contains_key("pod")
    }

    #[test]
    fn only_the_latest_deleted_pods_are_kept() {
        let table = Table::default();
        for uid in 0..1000 {
            table.put(&uid.to_string(), pod("job"));
            table.retire(|uid| uid != "0");
        }
        let known: Vec<_> = (1..1000).filter(|&uid| knows(&table, uid)).collect();
        assert_eq!(known, Vec::from_iter(1000 - MAX_GONE..1000));
        assert!(knows(&table, 0));
    }

    #[test]
    fn an_update_that_changes_no_label_is_no_revision() {
        let table = Table::default();
        let revisions = ["a", "a", "b"].map(|name| {
            table.put("uid", pod(name));
            table.revision()
        });
        assert_eq!(revisions, [1, 1, 2]);
    }
}
