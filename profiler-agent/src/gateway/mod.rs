//! The gateway: a fleet's exports go into ClickHouse, and the agent's API is answered from there.
//! docs/fleet.md describes it.
//!
//! ```text
//! OTLP -> receive -> decode -> writer -> ClickHouse -> scan, spell -> source -> the shared queries
//!                                         ^      |
//!                                         rollup, naming
//! ```

mod census;
mod choice;
mod database;
mod decode;
mod dictionary;
mod known;
mod metrics;
mod naming;
mod plan;
mod receive;
mod rollup;
mod rows;
mod scan;
mod schema;
mod source;
mod spell;
mod upkeep;
mod writer;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use foldhash::HashMap;
use profiler_store::format::printable;
use profiler_store::{Source, window_start};
use rustix::process::{Resource, getrlimit};
use tokio::sync::{RwLock, mpsc, watch};
use tonic::Status;

pub use database::{Database, Login};

use crate::api;
use crate::history::now_unix_nanos;
use crate::server::{Access, Archive, Capacity};
use crate::symbolize::DebugOptions;
use database::Parameters;
use known::Known;
use metrics::Metrics;
use rows::SECOND;
use source::Fleet;
use upkeep::Duties;

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);
/// Descriptors that are not for clients.
const SPARE_FILES: u64 = 256;
const MAX_CONNECTIONS: u64 = 16_384;

/// What the gateway's tasks have in common. Nothing in it must outlive the process.
struct Shared {
    database: Database,
    duties: watch::Sender<Duties>,
    known: RwLock<Known>,
    metrics: Metrics,
    complaints: Mutex<HashMap<&'static str, Instant>>,
}

impl Shared {
    /// In seconds. `None` until the schema is ready.
    fn retention(&self) -> Option<u32> {
        self.duties.borrow().retention
    }

    /// The first time that is kept.
    fn oldest(&self) -> u32 {
        rows::now().saturating_sub(self.retention().unwrap_or_default())
    }

    /// Warns of each `trouble` once a minute at most.
    fn complain(&self, trouble: &'static str, error: &anyhow::Error) {
        let mut recent = self
            .complaints
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        recent.retain(|_, last| last.elapsed() < COMPLAINT_INTERVAL);
        let level = match recent.contains_key(trouble) {
            true => log::Level::Debug,
            false => log::Level::Warn,
        };
        recent.entry(trouble).or_insert_with(Instant::now);
        log::log!(level, "{trouble}: {}", printable(&format!("{error:#}")));
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub struct Gateway {
    shared: Arc<Shared>,
    queue: mpsc::UnboundedSender<writer::Job>,
    heartbeat: watch::Receiver<i64>,
    can_name: bool,
    connections: usize,
}

impl Gateway {
    /// Starts its tasks on the current runtime. They wait for [`Self::keep_up`].
    pub fn start(database: Database, debug: DebugOptions) -> Result<Self> {
        let shared = Arc::new(Shared {
            database,
            duties: watch::Sender::default(),
            known: RwLock::default(),
            metrics: Metrics::new()?,
            complaints: Mutex::default(),
        });
        let can_name = debug.has_sources();
        let (queue, jobs) = mpsc::unbounded_channel();
        tokio::spawn(writer::write(shared.clone(), jobs));
        tokio::spawn(rollup::keep_current(shared.clone()));
        tokio::spawn(naming::keep_naming(shared.clone(), debug));

        let unsettled =
            || window_start(now_unix_nanos() - i64::from(rollup::SETTLE_SECONDS) * SECOND);
        let (beat, heartbeat) = watch::channel(unsettled());
        tokio::spawn(async move {
            while beat.send(unsettled()).is_ok() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        crate::sys::raise_descriptor_limit()?;
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let files = files.saturating_sub(SPARE_FILES);
        Ok(Self {
            shared,
            queue,
            heartbeat,
            can_name,
            connections: files.clamp(SPARE_FILES, MAX_CONNECTIONS) as usize,
        })
    }

    /// Waits for the database whenever it is away. It ends only if that can never be used.
    pub async fn keep_up(&self, retention: Option<Duration>) -> Result<Infallible> {
        upkeep::keep_up(&self.shared, retention, self.can_name).await
    }

    /// Runs a brief question to the database.
    async fn ask<T>(&self, question: impl Future<Output = Result<T>>) -> Result<T, Status> {
        let answer = async {
            self.shared
                .retention()
                .context("the database is not ready: see the gateway's log")?;
            let answer = tokio::time::timeout(writer::PATIENCE, question).await;
            answer.context("ClickHouse does not answer")?
        };
        (answer.await).map_err(|error| Status::unavailable(format!("{error:#}")))
    }
}

#[tonic::async_trait]
impl Archive for Gateway {
    async fn source(&self) -> Result<Box<dyn Source>, Status> {
        let fleet = Fleet::open(self.shared.database.clone(), self.shared.oldest());
        Ok(Box::new(self.ask(fleet).await?))
    }

    fn heartbeat(&self) -> watch::Receiver<i64> {
        self.heartbeat.clone()
    }

    async fn storage(&self) -> Result<api::Storage, Status> {
        let (database, none) = (&self.shared.database, Parameters::default());
        let sql = format!(
            "SELECT time FROM profiles WHERE time >= {} GROUP BY time ORDER BY time LIMIT 1",
            self.shared.oldest()
        );
        let oldest = self.ask(database.all::<u32>(&sql, &none)).await?.pop();
        let oldest = oldest.map(|time| api::timestamp(i64::from(time) * SECOND));
        let retention = self.shared.retention().map(u64::from);
        Ok(api::Storage {
            folder: format!("clickhouse:{}", database.name),
            format_version: schema::VERSION,
            oldest,
            oldest_window: oldest,
            retention: retention.map(|seconds| api::duration(seconds * SECOND as u64)),
            ..Default::default()
        })
    }

    fn routes(&self, access: &Access) -> Router {
        let (shared, access) = (self.shared.clone(), access.clone());
        let scrape = async move || match shared.metrics.render(access.borrow().is_stale) {
            Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"))),
        };
        receive::routes(self.shared.clone(), self.queue.clone()).route("/metrics", get(scrape))
    }

    fn capacity(&self) -> Capacity {
        Capacity {
            connections: self.connections,
            // They mostly wait for the database.
            queries: 4,
            query_bytes: 256 << 20,
        }
    }
}
