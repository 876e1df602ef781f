//! Running queries within limits, off the network's thread, for every protocol on the port.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use profiler_store::{Budget, QueryError};
use tokio::sync::Semaphore;
use tonic::Status;

use super::Archive;
use crate::answer::{Context, failed};
use crate::history::Unavailable;
use crate::sys;

const MAX_WAITING: usize = 64;
/// From a request's arrival, so with its wait.
const TIME_LIMIT: Duration = Duration::from_secs(30);

impl From<Unavailable> for Status {
    fn from(error: Unavailable) -> Self {
        Self::unavailable(error.to_string())
    }
}

#[derive(Clone)]
pub struct Queries {
    pub archive: Arc<dyn Archive>,
    gate: Gate,
}

impl Queries {
    pub fn new(archive: Arc<dyn Archive>) -> Self {
        let capacity = archive.capacity();
        let gate = Gate::new(capacity.queries, capacity.query_bytes);
        Self { archive, gate }
    }

    /// Runs `query` on the archive as it is now. Dropping the future stops it.
    pub async fn run<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Context) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let prepare = async {
            let source = self.archive.source().await?;
            Ok(move |budget: &Budget| query(&Context::new(&*source, budget)))
        };
        self.gate.pass(prepare).await
    }
}

#[derive(Clone)]
struct Gate {
    admitted: Arc<Semaphore>,
    running: Arc<Semaphore>,
    memory_bytes: usize,
}

struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Gate {
    fn new(max_running: usize, memory_bytes: usize) -> Self {
        Self {
            memory_bytes,
            admitted: Semaphore::new(max_running + MAX_WAITING).into(),
            running: Semaphore::new(max_running).into(),
        }
    }

    /// Waits for a turn, and then runs on a thread the work that `prepare` gives.
    async fn pass<T, W>(
        &self,
        prepare: impl Future<Output = Result<W, Status>>,
    ) -> Result<T, Status>
    where
        T: Send + 'static,
        W: FnOnce(&Budget) -> Result<T, Status> + Send + 'static,
    {
        let _admitted = self.admitted.try_acquire().map_err(|_| {
            Status::resource_exhausted(format!("{MAX_WAITING} queries are waiting: try again"))
        })?;
        let budget = Budget {
            deadline: Some(Instant::now() + TIME_LIMIT),
            memory_bytes: Some(self.memory_bytes),
            ..Budget::default()
        };
        let _cancel = CancelOnDrop(budget.cancelled.clone());
        let run = async {
            let turn = self.running.clone().acquire_owned().await;
            let work = prepare.await?;
            let (reply, answer) = tokio::sync::oneshot::channel();
            tokio::task::spawn_blocking(move || {
                // The client may have left.
                let _ = reply.send(work(&budget));
                sys::release_free_memory();
                drop(turn);
            });
            answer
                .await
                .map_err(|_| Status::internal("the query failed"))?
        };
        let answer = tokio::time::timeout(TIME_LIMIT, run).await;
        answer.map_err(|_| failed(QueryError::Timeout))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_RUNNING: usize = 2;

    #[tokio::test]
    async fn crowd_is_refused_and_work_stops_when_its_clients_leave() {
        let gate = Gate::new(MAX_RUNNING, 0);
        let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
        let clients = (0..MAX_RUNNING + MAX_WAITING).map(|_| {
            let (gate, started) = (gate.clone(), started.clone());
            let endless = move |budget: &Budget| {
                started.send(()).unwrap();
                while !budget.cancelled.load(Ordering::Relaxed) {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Ok(())
            };
            tokio::spawn(async move { gate.pass(async { Ok(endless) }).await })
        });
        let clients: Vec<_> = clients.collect();
        for _ in 0..MAX_RUNNING {
            starts.recv().await;
        }
        while gate.admitted.available_permits() > 0 {
            tokio::task::yield_now().await;
        }
        let quick = || gate.pass(async { Ok(|_: &Budget| Ok(7)) });
        assert_eq!(
            quick().await.unwrap_err().code(),
            tonic::Code::ResourceExhausted
        );
        assert!(starts.is_empty());

        clients.iter().for_each(|client| client.abort());
        for client in clients {
            assert!(client.await.unwrap_err().is_cancelled());
        }
        assert_eq!(quick().await.unwrap(), 7);
    }
}
