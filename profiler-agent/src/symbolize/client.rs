//! The agent's side: asking the worker, bounding its memory, and checking its answers.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use profiler_store::Frame;

use super::{MODULE_PATH, Query, debug_files};
use crate::process::{Module, OpenFile};
use crate::worker::{Request, Worker};

/// The worker keeps a module parsed, and its files mapped, for this long after the last question.
const KEPT_FOR: Duration = Duration::from_secs(30);
/// A worker that is left larger than this is replaced.
const RESTING_BYTES: u64 = 64 << 20;
const MAX_ADDRESSES_IN_QUERY: usize = 4096;
const MAX_FRAMES_AT_ADDRESS: usize = 256;
const MAX_TEXT_BYTES: usize = 4096;
const MAX_FAILED_MODULES: usize = 4096;

pub struct Client {
    worker: Worker,
    last_asked: HashMap<u32, Instant>,
    /// How often a module has killed the worker. After once its DWARF is left alone, then all of it.
    failures: HashMap<u32, u8>,
    /// Many addresses share a function or a file, and so the text of its name.
    texts: HashSet<Arc<str>>,
}

impl Client {
    pub fn new(worker: Worker) -> Self {
        Self {
            worker,
            last_asked: HashMap::default(),
            failures: HashMap::default(),
            texts: HashSet::default(),
        }
    }

    /// The frames at each address. They are empty where there is no name.
    pub fn frames(
        &mut self,
        module: &Module,
        file: &OpenFile,
        addresses: &[u64],
    ) -> Vec<Vec<Frame>> {
        let debug_files = debug_files::find(&module.info, file);
        let own = (MODULE_PATH.to_owned(), file.file.as_fd());
        let others = debug_files
            .iter()
            .map(|(path, file)| (path.clone(), file.as_fd()));
        let (paths, files): (Vec<_>, Vec<_>) = [own].into_iter().chain(others).unzip();

        let mut all = Vec::with_capacity(addresses.len());
        for addresses in addresses.chunks(MAX_ADDRESSES_IN_QUERY) {
            let mut answer: Vec<Vec<Frame>> = Vec::new();
            while let failures @ ..2 = self.failures.get(&module.id).copied().unwrap_or(0) {
                let query = Query {
                    module: module.id,
                    paths: paths.clone(),
                    reads_dwarf: failures == 0,
                    addresses: addresses.to_vec(),
                };
                match self.worker.ask(&Request::Names(query), &files) {
                    Ok(frames) => {
                        answer = frames;
                        break;
                    }
                    Err(error) => self.note_failure(module, failures, &error),
                }
            }
            answer.resize(addresses.len(), Vec::new());
            all.extend(answer.into_iter().map(|frames| self.check(frames)));
        }
        self.last_asked.insert(module.id, Instant::now());
        if self.worker.usage().resident_bytes() > RESTING_BYTES {
            self.worker.stop();
            self.last_asked.clear();
        }
        all
    }

    /// Frees what has not been needed for a while.
    pub fn tidy(&mut self) {
        let idle = self
            .last_asked
            .extract_if(|_, asked| asked.elapsed() > KEPT_FOR);
        let modules: Vec<_> = idle.map(|(module, _)| module).collect();
        if !modules.is_empty()
            && (self.last_asked.is_empty()
                || self
                    .worker
                    .ask::<()>(&Request::Forget { modules }, &[])
                    .is_err())
        {
            self.worker.stop();
        }
        self.texts.retain(|text| Arc::strong_count(text) > 1);
    }

    fn note_failure(&mut self, module: &Module, earlier: u8, error: &anyhow::Error) {
        let lost = if earlier == 0 { "lines" } else { "names" };
        log::warn!("no {lost} from {:?}: {error:#}", module.info.path);
        if self.failures.len() == MAX_FAILED_MODULES {
            self.failures.clear();
        }
        self.failures.insert(module.id, earlier + 1);
    }

    fn check(&mut self, mut frames: Vec<Frame>) -> Vec<Frame> {
        frames.retain(|frame| !frame.function.is_empty());
        frames.drain(..frames.len().saturating_sub(MAX_FRAMES_AT_ADDRESS));
        for frame in &mut frames {
            frame.function = self.intern(&frame.function);
            frame.file = frame.file.as_ref().map(|file| self.intern(file));
        }
        frames
    }

    fn intern(&mut self, text: &str) -> Arc<str> {
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }
}
