//! What a port serves: an agent's history, or the database behind a gateway.

use axum::Router;
use axum::routing::get;
use profiler_store::Source;
use tokio::sync::watch;
use tonic::Status;

use super::{Access, metrics};
use crate::api;
use crate::history::History;

#[derive(Clone, Copy)]
pub struct Capacity {
    pub connections: usize,
    /// Those that run at once.
    pub queries: usize,
    /// What each of them may hold.
    pub query_bytes: usize,
}

#[tonic::async_trait]
pub trait Archive: Send + Sync {
    /// What is held now, for one request.
    async fn source(&self) -> Result<Box<dyn Source>, Status>;

    /// The start of the oldest window that may still grow. It is sent at least once a window while
    /// all is well, and closes at the end.
    fn heartbeat(&self) -> watch::Receiver<i64>;

    async fn storage(&self) -> Result<api::Storage, Status>;

    /// `/metrics`, and any other routes of its own. They need a token.
    fn routes(&self, access: &Access) -> Router;

    fn capacity(&self) -> Capacity;
}

#[tonic::async_trait]
impl Archive for History {
    async fn source(&self) -> Result<Box<dyn Source>, Status> {
        Ok(Box::new(self.snapshot().await?))
    }

    fn heartbeat(&self) -> watch::Receiver<i64> {
        self.heartbeat()
    }

    async fn storage(&self) -> Result<api::Storage, Status> {
        Ok(self.totals().await?.store.into())
    }

    fn routes(&self, access: &Access) -> Router {
        let scrape = get(metrics::scrape).with_state((self.clone(), access.clone()));
        Router::new().route("/metrics", scrape)
    }

    /// Clients must not use up the descriptors and the CPUs that the collector needs.
    fn capacity(&self) -> Capacity {
        Capacity {
            connections: 256,
            queries: 2,
            query_bytes: self.query_bytes,
        }
    }
}
