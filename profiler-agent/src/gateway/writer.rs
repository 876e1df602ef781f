//! Inserts the rows of many exports at once, and tells each of them how that went.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashSet;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::Shared;
use super::known::Key;
use super::rows::Rows;

/// Between the starts of two inserts. Each makes a part, which ClickHouse must merge.
const SPACING: Duration = Duration::from_millis(500);
/// Less than an agent waits by default.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Job {
    pub rows: Rows,
    /// Its share of the gateway's memory, which also bounds the queue.
    pub _room: OwnedSemaphorePermit,
    /// Closes without a word unless ClickHouse has accepted the rows.
    pub accepted: oneshot::Sender<()>,
}

pub async fn write(shared: Arc<Shared>, mut queue: mpsc::UnboundedReceiver<Job>) {
    let mut jobs = Vec::new();
    while queue.recv_many(&mut jobs, usize::MAX).await > 0 {
        let started = Instant::now();
        // A sender that has given up will send it again.
        jobs.retain(|job| !job.accepted.is_closed());
        let inserted = timeout(PATIENCE, insert(&shared, &mut jobs)).await;
        let metrics = &shared.metrics;
        (metrics.insert_seconds).inc_by(started.elapsed().as_secs_f64());
        match inserted.context("ClickHouse does not answer").flatten() {
            Ok(samples) => {
                metrics.samples.inc_by(samples);
                for job in jobs.drain(..) {
                    let _ = job.accepted.send(());
                }
            }
            Err(error) => {
                jobs.clear();
                metrics.failed_inserts.inc();
                shared.complain("cannot insert", &error);
            }
        }
        sleep_until(started + SPACING).await;
    }
}

/// Returns the number of samples.
async fn insert(shared: &Arc<Shared>, jobs: &mut [Job]) -> Result<u64> {
    let (mut all, mut keys) = (Rows::default(), HashSet::default());
    {
        let known = shared.known.read().await;
        let mut is_new = |key| !known.has(key) && keys.insert(key);
        for Job { rows, .. } in jobs {
            (rows.series).retain(|row| is_new(Key::new(row.day, row.id)));
            (rows.stacks).retain(|row| is_new(Key::new(row.day, row.id)));
            (rows.locations).retain(|row| is_new(Key::new(row.day, row.id)));
            all.series.append(&mut rows.series);
            all.stacks.append(&mut rows.stacks);
            all.locations.append(&mut rows.locations);
            all.profiles.append(&mut rows.profiles);
        }
    }
    // A row goes in after all that it refers to, so a gateway may die between any two.
    let database = &shared.database;
    database.insert("locations", &all.locations).await?;
    database.insert("stacks", &all.stacks).await?;
    database.insert("series", &all.series).await?;
    if !keys.is_empty() {
        let mut known = shared.known.write().await;
        keys.into_iter().for_each(|key| known.add(key));
    }
    database.insert("profiles", &all.profiles).await?;
    let samples = all.profiles.iter().map(|row| row.samples);
    Ok(samples.fold(0, u64::saturating_add))
}
