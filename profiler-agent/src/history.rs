//! The thread that moves the collector's samples into windows. It owns both, and others ask it.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use profiler_store::{
    CpuSeries, ProfileType, Snapshot, Status, Store, WINDOW_NANOS, Weight, window_start,
};
use tokio::sync::{oneshot, watch};

use crate::budget::{Budgets, Governor};
use crate::collect::{Collector, Health};
use crate::sys;
use crate::throttling::{Throttled, Throttling};

const QUEUE_LENGTH: usize = 256;
/// How long a question waits for the collector.
const PATIENCE: Duration = Duration::from_secs(8);

pub fn now_unix_nanos() -> i64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// The running totals of the agent.
pub struct Totals {
    pub health: Health,
    pub governor: Option<Governor>,
    pub lost: Weight,
    pub store: Status,
}

/// The running totals of the profiled programs.
pub struct Usage {
    pub services: Vec<(Arc<str>, Weight)>,
    /// By service and function.
    pub functions: Vec<([Arc<str>; 2], Weight)>,
    pub throttling: Vec<(Arc<str>, Throttled)>,
}

#[derive(Debug, thiserror::Error)]
#[error("the collector is not answering")]
pub struct Unavailable;

/// The store, which the exporter reads without making the collector drain.
#[derive(Clone)]
pub struct SharedStore(Arc<Mutex<Store>>);

impl SharedStore {
    pub fn new(store: Store) -> Self {
        Self(Mutex::new(store).into())
    }

    pub fn lock(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type Question = Box<dyn FnOnce(&mut Keeper) + Send>;

/// A handle on the thread, which ends when the last handle is dropped or the collector fails.
/// Either way it saves the open window.
#[derive(Clone)]
pub struct History {
    questions: SyncSender<Question>,
    heartbeat: watch::Receiver<i64>,
    /// The most memory for one query's sums.
    pub query_bytes: usize,
}

impl History {
    pub fn start(
        collector: Collector,
        store: SharedStore,
        series: CpuSeries,
        budgets: &Budgets,
    ) -> io::Result<(Self, JoinHandle<Result<()>>)> {
        let (questions, queue) = mpsc::sync_channel(QUEUE_LENGTH);
        let (beat, heartbeat) = watch::channel(window_start(now_unix_nanos()));
        let keeper = Keeper {
            throttling: Throttling::new(collector.residents.clone()),
            collector,
            store,
            series,
            lost: Weight::default(),
        };
        let thread = thread::Builder::new().name("history".to_owned());
        let thread = thread.spawn(move || keeper.run(&queue, &beat))?;
        Ok((
            Self {
                questions,
                heartbeat,
                query_bytes: budgets.query_bytes(),
            },
            thread,
        ))
    }

    /// The start of the open window. It is sent at least once a window while all is well, and closes
    /// when the thread ends.
    pub fn heartbeat(&self) -> watch::Receiver<i64> {
        self.heartbeat.clone()
    }

    /// Every window, up to this moment.
    pub async fn snapshot(&self) -> Result<Snapshot, Unavailable> {
        self.ask(|keeper| keeper.store.lock().snapshot()).await
    }

    /// The totals, up to this moment.
    pub async fn totals(&self) -> Result<Totals, Unavailable> {
        self.ask(|keeper| keeper.totals()).await
    }

    /// All that `/metrics` shows, as of one moment.
    pub async fn metrics(&self) -> Result<(Totals, Usage), Unavailable> {
        self.ask(|keeper| (keeper.totals(), keeper.usage())).await
    }

    async fn ask<T: Send + 'static>(&self, read: fn(&mut Keeper) -> T) -> Result<T, Unavailable> {
        let (reply, answer) = oneshot::channel();
        // The asker may have given up by then.
        let question = Box::new(move |keeper: &mut Keeper| drop(reply.send(read(keeper))));
        self.questions.try_send(question).map_err(|_| Unavailable)?;
        let answer = tokio::time::timeout(PATIENCE, answer).await;
        answer.ok().and_then(Result::ok).ok_or(Unavailable)
    }
}

struct Keeper {
    collector: Collector,
    store: SharedStore,
    series: CpuSeries,
    throttling: Throttling,
    lost: Weight,
}

impl Keeper {
    fn run(mut self, queue: &Receiver<Question>, beat: &watch::Sender<i64>) -> Result<()> {
        // Opening the store may have turned a journal into a block.
        sys::release_free_memory();
        let ended = self.serve(queue, beat);
        self.store.lock().close_windows()?;
        ended
    }

    fn serve(&mut self, queue: &Receiver<Question>, beat: &watch::Sender<i64>) -> Result<()> {
        let mut drained_until = now_unix_nanos();
        loop {
            // The clamp keeps the beat when the clock is set back.
            let wait = window_start(drained_until) + WINDOW_NANOS - now_unix_nanos();
            let wait = Duration::from_nanos(wait.clamp(0, WINDOW_NANOS) as u64);
            let first = match queue.recv_timeout(wait) {
                Ok(question) => Some(question),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return self.drain().map(drop),
            };
            // One drain serves all who are waiting.
            let waiting = queue.try_iter().take(QUEUE_LENGTH);
            let questions: Vec<Question> = first.into_iter().chain(waiting).collect();
            drained_until = self.drain()?;
            beat.send_replace(window_start(drained_until));
            questions.into_iter().for_each(|question| question(self));
        }
    }

    /// Returns the time up to which it has stored all samples.
    fn drain(&mut self) -> Result<i64> {
        let profiles = self.collector.drain()?;
        ensure!(self.collector.health().running, "the collector has stopped");
        let mut store = self.store.lock();
        let (held, mut until) = (store.status().memory_bytes, 0);
        for profile in profiles {
            store.append(&profile.profile_type, &profile)?;
            if profile.profile_type == ProfileType::CPU {
                self.series.add(&profile);
                self.lost += profile.lost;
            }
            until = profile.end_unix_nanos();
        }
        if store.status().memory_bytes < held {
            sys::release_free_memory();
        }
        Ok(until)
    }

    fn usage(&mut self) -> Usage {
        self.series.mark_scraped();
        let (services, functions) = (self.series.services(), self.series.functions());
        Usage {
            services: services.map(|(name, time)| (name.clone(), time)).collect(),
            functions: functions
                .map(|(names, time)| (names.map(Arc::clone), time))
                .collect(),
            throttling: self.throttling.update(&self.series, Instant::now()),
        }
    }

    fn totals(&self) -> Totals {
        Totals {
            health: self.collector.health(),
            governor: self.collector.governor(),
            lost: self.lost,
            store: self.store.lock().status(),
        }
    }
}
