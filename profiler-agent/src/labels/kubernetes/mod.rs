//! Labels from the Kubernetes API. A thread follows this node's pods, and no sample waits for it.

pub(super) mod api;
mod options;
mod pod;
mod table;

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use foldhash::HashSet;
use profiler_store::Labels;

pub use options::KubernetesOptions;

use super::cgroup::Container;
use super::{Answer, Source};
use api::{Api, Event};
use options::Settings;
use pod::Pod;
use table::Table;

/// The jitter, of up to as much again, keeps a cluster's agents from all coming back at once.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();
/// A watch that ends sooner was cut short.
const STEADY: Duration = Duration::from_secs(30);

pub struct Kubernetes(Arc<Table>);

impl Kubernetes {
    /// Fails only if the credentials cannot be read.
    pub fn start(settings: Settings) -> Result<Self> {
        Api::new(&settings).context("no credentials for Kubernetes (--kubernetes-credentials)")?;
        let table = Arc::default();
        let watcher = Watcher {
            settings,
            table: Arc::downgrade(&table),
            news: String::new(),
        };
        let thread = thread::Builder::new().name("kubernetes".into());
        thread.spawn(move || watcher.run())?;
        Ok(Self(table))
    }
}

impl Source for Kubernetes {
    fn describe(&mut self, container: &Container, labels: &mut Labels) -> Answer {
        self.0.describe(container, labels);
        Answer::Final
    }

    fn revision(&self) -> u64 {
        self.0.revision()
    }
}

struct Watcher {
    settings: Settings,
    /// The thread ends once nobody reads this.
    table: Weak<Table>,
    /// What was logged last, so that an outage takes one line and not one for each attempt.
    news: String,
}

impl Watcher {
    fn run(mut self) {
        let mut delays = RETRIES.build();
        while self.table.strong_count() > 0 {
            let started = Instant::now();
            if let Err(error) = self.follow() {
                let api = &self.settings.api;
                let news = format!("new pods lack labels until {api} can be watched: {error:#}");
                tell(&mut self.news, log::Level::Warn, news);
            }
            if started.elapsed() > STEADY {
                delays = RETRIES.build();
            }
            thread::sleep(delays.next().unwrap_or_default());
        }
    }

    /// Lists the pods, and follows their changes until a watch breaks. That is routine: a server
    /// restarts, or answers 410 because it no longer has the changes that were asked for. A new
    /// list is the one way back that always works, even if etcd was restored.
    fn follow(&mut self) -> Result<()> {
        let api = Api::new(&self.settings)?;
        let mut version = self.list(&api)?;
        loop {
            let started = Instant::now();
            let events = api.watch(&version)?;
            let news = format!("Watching the pods of the node {}", self.settings.node);
            tell(&mut self.news, log::Level::Info, news);
            for event in events {
                let Some(table) = self.table.upgrade() else {
                    return Ok(());
                };
                match self.apply(event, &table) {
                    Ok(latest) => version = latest,
                    Err(error) => {
                        log::debug!("the watch of pods has ended: {error:#}");
                        return Ok(());
                    }
                }
            }
            if started.elapsed() < STEADY {
                return Ok(());
            }
        }
    }

    /// Returns the version to watch from, as does [`Self::apply`].
    fn list(&self, api: &Api) -> Result<String> {
        let list = api.list()?;
        if let Some(table) = self.table.upgrade() {
            let listed: HashSet<_> = list.items.iter().map(Pod::uid).collect();
            table.retire(|uid| !listed.contains(uid));
            list.items.iter().for_each(|pod| self.put(pod, &table));
        }
        Ok(list.metadata.resource_version)
    }

    fn apply(&self, event: serde_json::Result<Event>, table: &Table) -> Result<String> {
        let pod = match event? {
            Event::Added(pod) | Event::Modified(pod) => {
                self.put(&pod, table);
                pod
            }
            Event::Deleted(pod) => {
                table.retire(|uid| uid == pod.uid());
                pod
            }
            Event::Bookmark { metadata } => return Ok(metadata.resource_version),
            Event::Error(status) => bail!(status),
        };
        Ok(pod.metadata.resource_version)
    }

    fn put(&self, pod: &Pod, table: &Table) {
        table.put(pod.uid(), pod.describe(&self.settings.pod_labels));
    }
}

fn tell(last: &mut String, level: log::Level, news: String) {
    if *last != news {
        log::log!(level, "{news}");
        *last = news;
    }
}
