//! The service `profiler.v1.Profiler`.

use std::sync::Arc;

use profiler_store::Profile;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::{answers, request};
use crate::api::{
    self,
    profiler_server::{Profiler, ProfilerServer},
};
use crate::history::{History, now_unix_nanos};

/// Each running query holds a thread and a merged profile. The others wait.
const MAX_RUNNING_QUERIES: usize = 2;
const MAX_REQUEST_BYTES: usize = 64 << 10;

pub fn service(history: History) -> ProfilerServer<Queries> {
    let slots = Arc::new(Semaphore::new(MAX_RUNNING_QUERIES));
    ProfilerServer::new(Queries { history, slots }).max_decoding_message_size(MAX_REQUEST_BYTES)
}

pub struct Queries {
    history: History,
    slots: Arc<Semaphore>,
}

impl Queries {
    /// Merges the selected samples and gives them to `answer`, off the network's thread.
    async fn run<T: Send + 'static>(
        &self,
        selection: Option<api::Selection>,
        answer: impl FnOnce(&Profile, api::Coverage) -> T + Send + 'static,
    ) -> Result<Response<T>, Status> {
        let slot = self.slots.clone().acquire_owned().await;
        let selection = request::selection(selection, now_unix_nanos())?;
        let snapshot = self.history.snapshot().await;
        let snapshot = snapshot.map_err(|error| Status::unavailable(error.to_string()))?;
        let now = now_unix_nanos();
        let query = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            let selected = snapshot.select(&selection);
            drop(snapshot);
            answer(
                &selected.profile,
                answers::coverage(&selection, &selected, now),
            )
        });
        let response = query
            .await
            .map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(response))
    }
}

#[tonic::async_trait]
impl Profiler for Queries {
    async fn hot_stacks(
        &self,
        request: Request<api::HotStacksRequest>,
    ) -> Result<Response<api::HotStacksResponse>, Status> {
        let api::HotStacksRequest { selection, limit } = request.into_inner();
        let limit = request::limit(limit)?;
        self.run(selection, move |profile, coverage| {
            answers::hot_stacks(profile, coverage, limit)
        })
        .await
    }

    async fn hot_functions(
        &self,
        request: Request<api::HotFunctionsRequest>,
    ) -> Result<Response<api::HotFunctionsResponse>, Status> {
        let api::HotFunctionsRequest { selection, limit } = request.into_inner();
        let limit = request::limit(limit)?;
        self.run(selection, move |profile, coverage| {
            answers::hot_functions(profile, coverage, limit)
        })
        .await
    }
}
