//! The agent's side: asking the worker, bounding its memory, and checking its answers.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use profiler_inspect::names::{Callee, Goal};
use profiler_store::{Frame, Module};
use serde::de::DeserializeOwned;

use super::DebugOptions;
use super::debuginfod::OnProgress;
use super::finder::{Finder, Found};
use super::question::{ModuleKey, Named, Question, TailCalls, Within};
use crate::process::{Mounts, OpenFile};
use crate::worker::{Request, Worker};

/// The worker keeps a module parsed, and its files open, for this long after they were last sampled.
const MODULE_KEPT_FOR: Duration = Duration::from_secs(30);
/// But for no longer than this after the last question.
const UNASKED_KEPT_FOR: Duration = Duration::from_secs(15 * 60);
/// It keeps what it has inflated for this long.
const WORKER_KEPT_FOR: Duration = Duration::from_secs(60 * 60);
/// How often the debug files that a module lacks are looked for again.
const SEARCH_EVERY: Duration = Duration::from_secs(5 * 60);
/// A worker that is larger than this is replaced: between windows, and between modules.
const RESTING_BYTES: u64 = 64 << 20;
const WORKING_BYTES: u64 = 256 << 20;
/// Each holds a few descriptors.
const MAX_OPEN_MODULES: usize = 128;
const MAX_REMEMBERED_MODULES: usize = 16 << 10;
const MAX_SITES_IN_QUESTION: usize = 1024;
const MAX_FRAMES_AT_ADDRESS: usize = 256;
const MAX_TAIL_CALLS: usize = 64;
const MAX_EXPORTS: usize = 256;
const MAX_TEXT_BYTES: usize = 4096;

/// A module to be named.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub key: ModuleKey,
    pub info: &'a Arc<Module>,
    /// A saved profile has none.
    pub file: Option<&'a OpenFile>,
    /// Whether debuginfod may be asked about it.
    pub may_fetch: bool,
}

impl Subject<'_> {
    pub fn build_id(&self) -> Option<Vec<u8>> {
        hex::decode(&**self.info.build_id.as_ref()?).ok()
    }
}

struct Open {
    asked: Instant,
    used: Instant,
    /// Those that the worker's descriptors keep busy.
    mounts: Option<Mounts>,
}

pub struct Client {
    worker: Worker,
    pub(super) finder: Finder,
    /// The modules that are open in the worker.
    open: HashMap<ModuleKey, Open>,
    last_asked: Instant,
    searches: HashMap<ModuleKey, (Instant, Found)>,
    /// The modules for which a later search has found more.
    improved: HashSet<ModuleKey>,
    /// How often a module has killed the worker. After once its DWARF is left alone, then all of it.
    failures: HashMap<ModuleKey, u8>,
    /// Many addresses share a function or a file, and so the text of its name.
    texts: HashSet<Arc<str>>,
    reads_lines: bool,
}

impl Client {
    pub fn new(worker: Worker, options: &DebugOptions) -> Result<Self> {
        Ok(Self {
            worker,
            finder: Finder::new(options)?,
            open: HashMap::default(),
            last_asked: Instant::now(),
            searches: HashMap::default(),
            improved: HashSet::default(),
            failures: HashMap::default(),
            texts: HashSet::default(),
            reads_lines: true,
        })
    }

    /// One answer for each address. Each comes with whether it is in a call.
    pub fn name(&mut self, subject: &Subject, sites: &[(u64, bool)]) -> Vec<Named> {
        self.limit_worker(WORKING_BYTES);
        let addresses: Vec<_> = sites.iter().map(|&(address, _)| address).collect();
        let mut all = Vec::with_capacity(sites.len());
        for (n, sites) in sites.chunks(MAX_SITES_IN_QUESTION).enumerate() {
            let question = Question::Names {
                module: subject.key,
                sites: sites.to_vec(),
            };
            let rest = &addresses[n * MAX_SITES_IN_QUESTION..];
            let mut answer: Vec<Named> = self.ask(subject, rest, question).unwrap_or_default();
            answer.resize_with(sites.len(), Named::default);
            all.extend(answer.into_iter().map(|named| self.check(named)));
        }
        all
    }

    /// `None` if `from` is an import that the module does not export.
    pub fn tail_calls(
        &mut self,
        subject: &Subject,
        from: Callee,
        to: Option<Goal>,
    ) -> Option<TailCalls> {
        let question = Question::TailCalls {
            module: subject.key,
            from,
            to,
        };
        let answer: Option<Option<TailCalls>> = self.ask(subject, &[], question);
        let mut calls = answer.unwrap_or(Some(TailCalls::default()))?;
        calls.jumps.truncate(MAX_TAIL_CALLS);
        calls
            .jumps
            .iter_mut()
            .for_each(|(_, frames)| self.check_frames(frames));
        Some(calls)
    }

    /// Whether the module's names may now be better than those given before. It never waits.
    pub fn has_improved(&mut self, subject: &Subject) -> bool {
        if let Some((when, found)) = self.searches.get(&subject.key) {
            let has_come = (self.finder.debuginfod.as_mut())
                .is_some_and(|server| found.awaited.iter().any(|file| !server.is_pending(file)));
            if has_come || found.is_lacking && when.elapsed() > SEARCH_EVERY {
                self.search(subject);
            }
        }
        self.improved.remove(&subject.key)
    }

    /// Waits for the files that debuginfod has for these modules.
    pub fn fetch(&mut self, subjects: &[Subject], on_progress: &mut OnProgress) {
        if self.finder.debuginfod.is_none() {
            return;
        }
        // A debug file names its supplement only once it has come, so there are two rounds.
        'all: for subject in subjects
            .iter()
            .chain(subjects)
            .filter(|subject| subject.may_fetch)
        {
            let awaited = self.search(subject).map(|found| found.awaited.clone());
            for file in awaited.unwrap_or_default() {
                if let Some(server) = &mut self.finder.debuginfod
                    && server
                        .wait(&file, subject.info.name(), on_progress)
                        .is_break()
                {
                    break 'all;
                }
            }
        }
        self.forget_idle(Duration::ZERO);
    }

    /// Keeps a module parsed that is still sampled, since it will have new addresses now and then.
    pub fn keep(&mut self, subject: &Subject) {
        if let Some(open) = self.open.get_mut(&subject.key)
            && open.asked.elapsed() < UNASKED_KEPT_FOR
            && open.mounts == subject.file.map(OpenFile::mounts)
        {
            open.used = Instant::now();
        }
    }

    /// Whether to read DWARF from now on.
    pub fn read_lines(&mut self, reads_lines: bool) {
        self.reads_lines = reads_lines;
        self.stop();
    }

    /// Frees what has not been needed for a while.
    pub fn tidy(&mut self) {
        self.forget_idle(MODULE_KEPT_FOR);
        self.limit_worker(RESTING_BYTES);
        if self.last_asked.elapsed() > WORKER_KEPT_FOR {
            self.stop();
        }
        if self.searches.len().max(self.failures.len()) > MAX_REMEMBERED_MODULES {
            self.searches.clear();
            self.improved.clear();
            self.failures.clear();
        }
        self.texts.retain(|text| Arc::strong_count(text) > 1);
    }

    fn search(&mut self, subject: &Subject) -> Option<&Found> {
        self.open.remove(&subject.key);
        self.attempt(subject, &[], |_| Ok(()))?;
        Some(&self.searches.get(&subject.key)?.1)
    }

    pub(super) fn ask<T: DeserializeOwned>(
        &mut self,
        subject: &Subject,
        addresses: &[u64],
        question: Question,
    ) -> Option<T> {
        let request = Request::Names(question);
        self.attempt(subject, addresses, |worker| worker.ask(&request, &[]))
    }

    /// Runs `job` on a worker that has all the files for `addresses`, with less if that kills it.
    fn attempt<T>(
        &mut self,
        subject: &Subject,
        addresses: &[u64],
        job: impl Fn(&mut Worker) -> Result<T>,
    ) -> Option<T> {
        if self.open.len() >= MAX_OPEN_MODULES && !self.open.contains_key(&subject.key) {
            self.forget_idle(Duration::ZERO);
        }
        while let failures @ ..2 = self.failures.get(&subject.key).copied().unwrap_or(0) {
            self.last_asked = Instant::now();
            let (now, was_open) = (self.last_asked, self.open.contains_key(&subject.key));
            let open = self.open.entry(subject.key).or_insert_with(|| Open {
                asked: now,
                used: now,
                mounts: subject.file.map(OpenFile::mounts),
            });
            (open.asked, open.used) = (now, now);
            let was_alone = !was_open && self.open.len() == 1;
            let prepared = match was_open {
                true if addresses.is_empty() => Ok(()),
                true => self
                    .finder
                    .supply(subject, addresses, &mut self.worker)
                    .map(drop),
                false => self.open_module(subject, addresses, failures == 0 && self.reads_lines),
            };
            match prepared.and_then(|()| job(&mut self.worker)) {
                Ok(answer) => return Some(answer),
                // Otherwise the worker may have died earlier, or of what other modules hold.
                Err(error) if was_alone => {
                    let lost = if failures == 0 { "lines" } else { "names" };
                    log::warn!("no {lost} from {:?}: {error:#}", subject.info.path);
                    self.failures.insert(subject.key, failures + 1);
                }
                Err(_) => {}
            }
            self.stop();
        }
        None
    }

    fn open_module(
        &mut self,
        subject: &Subject,
        addresses: &[u64],
        reads_dwarf: bool,
    ) -> Result<()> {
        let question = Question::Open {
            module: subject.key,
            build_id: subject.build_id(),
            reads_dwarf,
        };
        let own = subject.file.map(|own| own.file.as_fd());
        self.worker
            .ask::<()>(&Request::Names(question), own.as_slice())?;
        let found = self.finder.supply(subject, addresses, &mut self.worker)?;
        let count = found.count;
        let earlier = self.searches.insert(subject.key, (Instant::now(), found));
        if earlier.is_some_and(|(_, earlier)| earlier.count < count) {
            self.improved.insert(subject.key);
        }
        Ok(())
    }

    pub(super) fn forget_idle(&mut self, limit: Duration) {
        let idle = self.open.extract_if(|_, open| open.used.elapsed() >= limit);
        let modules: Vec<_> = idle.map(|(module, _)| module).collect();
        if !modules.is_empty()
            && self
                .worker
                .ask::<()>(&Request::Names(Question::Forget { modules }), &[])
                .is_err()
        {
            self.stop();
        }
    }

    fn limit_worker(&mut self, bytes: u64) {
        let is_too_large = |client: &Self| client.worker.usage().resident_bytes() > bytes;
        if is_too_large(self) {
            self.forget_idle(Duration::ZERO);
            if is_too_large(self) {
                self.stop();
            }
        }
    }

    pub(super) fn stop(&mut self) {
        self.worker.stop();
        self.open.clear();
    }

    fn check(&mut self, mut named: Named) -> Named {
        self.check_frames(&mut named.frames);
        if matches!(&named.within, Within::Function { exports, .. } if exports.len() > MAX_EXPORTS)
        {
            named.within = Within::Unknown;
        }
        named
            .callee
            .take_if(|callee| matches!(callee, Callee::Import(i) if i.name.len() > MAX_TEXT_BYTES));
        named
    }

    fn check_frames(&mut self, frames: &mut Vec<Frame>) {
        frames.retain(|frame| !frame.function.is_empty());
        frames.drain(..frames.len().saturating_sub(MAX_FRAMES_AT_ADDRESS));
        frames.shrink_to_fit();
        for frame in frames {
            frame.function = self.intern(&frame.function);
            frame.file = frame.file.as_ref().map(|file| self.intern(file));
        }
    }

    pub fn intern(&mut self, text: &str) -> Arc<str> {
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }
}
