//! When to send, when to try again, and when to give a request up.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use profiler_store::{Batch, Cursor, WINDOW_NANOS, window_start};

use super::metrics::Metrics;
use super::requests::{Piece, pieces};
use super::transport::{Backend, Verdict};
use crate::history::{SharedStore, now_unix_nanos};
use crate::sys;

/// Every agent's window closes at the same moment, so each waits a random time in this range.
const JITTER_MILLIS: std::ops::Range<u64> = 500..5500;
/// A backlog goes out at about a quarter of what Pyroscope allows a tenant.
const BYTES_PER_SECOND: f64 = 1e6;
const MIN_PAUSE: Duration = Duration::from_millis(100);
/// The jitter makes each delay up to twice as long.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times()
    .with_jitter();
/// The longest that a back end can ask us to stay away.
const MAX_DELAY: Duration = Duration::from_secs(3600);
/// How long a stopping agent still starts requests.
const FLUSH_TIME: Duration = Duration::from_secs(2);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// The agent is stopping. What is left waits for its next start.
pub struct Stopped;

pub struct Sender {
    backend: Backend,
    store: SharedStore,
    cursor: Cursor,
    pub metrics: Metrics,
    backoff: ExponentialBackoff,
    stop: Receiver<Infallible>,
    stopping_since: Option<Instant>,
    last_complaint: Option<Instant>,
    /// Whether the log's last word on the export is a complaint.
    has_complained: bool,
}

impl Sender {
    /// It stops when `stop` closes.
    pub fn new(backend: Backend, store: SharedStore, stop: Receiver<Infallible>) -> Result<Self> {
        let cursor = store.lock().cursor("export");
        Ok(Self {
            backend,
            store,
            cursor,
            metrics: Metrics::new()?,
            backoff: BACKOFF.build(),
            stop,
            stopping_since: None,
            last_complaint: None,
            has_complained: false,
        })
    }

    pub fn run(mut self) {
        // What an earlier run has left need not wait for a window to close.
        let mut until_close = Duration::ZERO;
        while self.stopping_since.is_none() {
            self.pause(until_close + Duration::from_millis(fastrand::u64(JITTER_MILLIS)));
            if self.catch_up().is_err() {
                return;
            }
            sys::release_free_memory();
            let now = now_unix_nanos();
            until_close = Duration::from_nanos(now.abs_diff(window_start(now) + WINDOW_NANOS));
        }
    }

    /// Deals with every closed window.
    pub fn catch_up(&mut self) -> Result<(), Stopped> {
        loop {
            let closed = self.store.lock().closed();
            let next = self.cursor.next(&closed);
            if let Ok(None) = next {
                self.metrics.set_waiting_since(None);
                self.metrics.gone.inc_by(self.cursor.take_missed(&closed));
            }
            // Holding it would make the store copy its head.
            drop(closed);
            match next {
                Ok(Some(batch)) => self.send_batch(&batch)?,
                Ok(None) => return Ok(()),
                Err(error) => {
                    self.complain(&error.to_string());
                    self.back_off(Duration::ZERO)?;
                }
            }
        }
    }

    fn send_batch(&mut self, batch: &Batch) -> Result<(), Stopped> {
        self.metrics.set_waiting_since(Some(batch.range.end));
        let samples = batch.profile.total().count;
        for (done, piece) in (1..).zip(pieces(batch)).skip(batch.pieces_done as usize) {
            let verdict = self.deliver(batch, &piece)?;
            self.cursor.note(batch, done);
            match verdict {
                Some(Verdict::Refused) => self.back_off(Duration::ZERO)?,
                Some(_) => thread::sleep(pace(batch, &piece, samples)),
                None => {}
            }
        }
        self.cursor.finish(batch);
        Ok(())
    }

    /// The back end's last word on `piece`, or `None` if that grew too old to send.
    fn deliver(&mut self, batch: &Batch, piece: &Piece) -> Result<Option<Verdict>, Stopped> {
        loop {
            self.pause(Duration::ZERO);
            if (self.stopping_since).is_some_and(|since| since.elapsed() > FLUSH_TIME) {
                return Err(Stopped);
            }
            let age = now_unix_nanos().saturating_sub(batch.range.start).max(0);
            let max_age = self.backend.settings.max_age;
            if max_age.is_some_and(|most| Duration::from_nanos(age as u64) > most) {
                self.metrics.too_old.inc_by(piece.samples);
                return Ok(None);
            }
            let answer = self.backend.send(&piece.request);
            self.metrics.requests.inc();
            if !answer.message.is_empty() {
                self.complain(&answer.message);
            } else if std::mem::take(&mut self.has_complained) {
                log::info!("The export works again");
            }
            match answer.verdict {
                Verdict::Accepted { rejected_profiles } => {
                    self.count_accepted(piece, rejected_profiles);
                    self.backoff = BACKOFF.build();
                }
                Verdict::Invalid | Verdict::Refused => {
                    self.metrics.failures.inc();
                    self.metrics.refused.inc_by(piece.samples);
                }
                Verdict::Retry(delay) => {
                    self.metrics.failures.inc();
                    self.back_off(delay)?;
                    continue;
                }
            }
            return Ok(Some(answer.verdict));
        }
    }

    /// A back end does not say which profiles it rejected, so each counts as an equal share.
    fn count_accepted(&self, piece: &Piece, rejected_profiles: u64) {
        let profiles = piece.request.resource_profiles.len() as u64;
        let rejected_profiles = rejected_profiles.min(profiles);
        let rejected = piece.samples * rejected_profiles / profiles;
        self.metrics.rejected_profiles.inc_by(rejected_profiles);
        self.metrics.partial.inc_by(rejected);
        self.metrics.sent.inc_by(piece.samples - rejected);
    }

    fn back_off(&mut self, asked: Duration) -> Result<(), Stopped> {
        let delay = self.backoff.next().unwrap_or_default();
        self.pause(asked.min(MAX_DELAY) + delay);
        self.stopping_since.map_or(Ok(()), |_| Err(Stopped))
    }

    /// Ends at once when the agent is stopping.
    fn pause(&mut self, time: Duration) {
        if let Err(RecvTimeoutError::Disconnected) = self.stop.recv_timeout(time) {
            self.stopping_since.get_or_insert_with(Instant::now);
        }
    }

    fn complain(&mut self, problem: &str) {
        let url = &self.backend.settings.url;
        if (self.last_complaint).is_some_and(|last| last.elapsed() < COMPLAINT_INTERVAL) {
            return log::debug!("export to {url}: {problem}");
        }
        log::warn!("export to {url}: {problem}");
        (self.last_complaint, self.has_complained) = (Some(Instant::now()), true);
    }
}

/// The pause after a piece of a batch of `samples`. However large that is, its pauses take less
/// time than it covers, or a busy host would never catch up.
pub fn pace(batch: &Batch, piece: &Piece, samples: u64) -> Duration {
    let by_size = Duration::from_secs_f64(piece.bytes as f64 / BYTES_PER_SECOND).max(MIN_PAUSE);
    let length = Duration::from_nanos(batch.range.end.abs_diff(batch.range.start));
    let share = length.mul_f64(piece.samples as f64 / samples.max(1) as f64);
    by_size.min(share / 2).mul_f64(0.5 + fastrand::f64())
}
