//! Files from debuginfod servers, fetched one at a time on a thread of their own.

mod cache;
mod download;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::DebugOptions;
use cache::Cache;
use download::Downloader;

const MAX_PENDING: usize = 1024;
/// A file that did not come is not asked for again for this long.
const RETRY_AFTER: Duration = Duration::from_secs(4 * 60);
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

/// A file on a server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Artifact {
    pub id: Vec<u8>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Executable,
    DebugInfo,
}

impl Kind {
    /// As in the protocol's paths.
    fn name(self) -> &'static str {
        match self {
            Self::Executable => "executable",
            Self::DebugInfo => "debuginfo",
        }
    }
}

/// A wait for a file.
pub struct Progress<'a> {
    /// The name of the module that needs it. It is untrusted.
    pub module: &'a str,
    /// Of all files so far.
    pub received_bytes: u64,
}

/// Called several times a second during a wait. It can end this and all later waits.
pub type OnProgress<'a> = dyn FnMut(Progress) -> ControlFlow<()> + 'a;

pub struct Debuginfod {
    cache: Arc<Cache>,
    requests: Sender<Artifact>,
    finished: Receiver<Artifact>,
    received_bytes: Arc<AtomicU64>,
    pending: HashSet<Artifact>,
    tried: HashMap<Artifact, Instant>,
}

impl Debuginfod {
    /// `None` unless a server is configured.
    pub fn start(options: &DebugOptions) -> Result<Option<Self>> {
        if options.debuginfod.is_empty() {
            return Ok(None);
        }
        let cache = Arc::new(Cache::open(options)?);
        let received_bytes = Arc::<AtomicU64>::default();
        let mut downloader =
            Downloader::new(&options.debuginfod, cache.clone(), received_bytes.clone());
        let (requests, queue) = mpsc::channel();
        let (report, finished) = mpsc::channel();
        std::thread::Builder::new()
            .name("debuginfod".into())
            .spawn(move || {
                queue.into_iter().try_for_each(|artifact| {
                    downloader.fetch(&artifact);
                    report.send(artifact)
                })
            })?;
        Ok(Some(Self {
            cache,
            requests,
            finished,
            received_bytes,
            pending: HashSet::default(),
            tried: HashMap::default(),
        }))
    }

    /// The path of the file if it is here. If not, this may start fetching it. It never waits.
    pub fn find(&mut self, artifact: &Artifact) -> Option<PathBuf> {
        if self.is_pending(artifact) {
            return None;
        }
        let found = self.cache.find(artifact);
        self.tried.retain(|_, tried| tried.elapsed() < RETRY_AFTER);
        if found.is_none()
            && !self.tried.contains_key(artifact)
            && self.pending.len() < MAX_PENDING
            && self.requests.send(artifact.clone()).is_ok()
        {
            self.pending.insert(artifact.clone());
        }
        found
    }

    /// Whether it was on its way when last looked for.
    pub fn was_requested(&self, artifact: &Artifact) -> bool {
        self.pending.contains(artifact)
    }

    pub fn is_pending(&mut self, artifact: &Artifact) -> bool {
        while self.note_finished(Duration::ZERO).is_ok() {}
        self.was_requested(artifact)
    }

    pub fn wait(
        &mut self,
        artifact: &Artifact,
        module: &str,
        on_progress: &mut OnProgress,
    ) -> ControlFlow<()> {
        while self.is_pending(artifact) {
            on_progress(Progress {
                module,
                received_bytes: self.received_bytes.load(Relaxed),
            })?;
            if self.note_finished(PROGRESS_EVERY) == Err(mpsc::RecvTimeoutError::Disconnected) {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    /// For a file that is not what was asked for.
    pub fn discard(&mut self, artifact: &Artifact) {
        log::warn!(
            "debuginfod sent a wrong file for the build ID {}",
            hex::encode(&artifact.id)
        );
        self.cache.remove(artifact);
        self.tried.insert(artifact.clone(), Instant::now());
    }

    fn note_finished(&mut self, limit: Duration) -> Result<(), mpsc::RecvTimeoutError> {
        let artifact = self.finished.recv_timeout(limit)?;
        self.pending.remove(&artifact);
        self.tried.insert(artifact, Instant::now());
        Ok(())
    }
}
