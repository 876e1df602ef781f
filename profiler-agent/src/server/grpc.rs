//! The service `profiler.v1.Profiler`.

use tonic::codegen::{BoxStream, tokio_stream};
use tonic::{Request, Response, Status};

use super::queries::Queries;
use super::watch::{Watchers, Windows};
use crate::answer::{Question, failed};
use crate::api::{
    self,
    profiler_server::{Profiler, ProfilerServer},
};

pub const MAX_REQUEST_BYTES: usize = 64 << 10;

pub type Reply<T> = Result<Response<T>, Status>;

pub fn service(queries: Queries) -> ProfilerServer<Service> {
    let service = Service {
        queries,
        watchers: Watchers::new(),
    };
    ProfilerServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES)
}

pub struct Service {
    queries: Queries,
    watchers: Watchers,
}

impl Service {
    async fn ask<Q: Question>(&self, request: Request<Q>) -> Reply<Q::Answer> {
        let question = request.into_inner();
        let answer = self.queries.run(|context| question.answer(context));
        answer.await.map(Response::new)
    }
}

#[tonic::async_trait]
impl Profiler for Service {
    type PprofStream = BoxStream<api::PprofResponse>;
    type WatchStream = Windows;

    async fn hot_stacks(
        &self,
        request: Request<api::HotStacksRequest>,
    ) -> Reply<api::HotStacksResponse> {
        self.ask(request).await
    }

    async fn hot_functions(
        &self,
        request: Request<api::HotFunctionsRequest>,
    ) -> Reply<api::HotFunctionsResponse> {
        self.ask(request).await
    }

    async fn calls(&self, request: Request<api::CallsRequest>) -> Reply<api::CallsResponse> {
        self.ask(request).await
    }

    async fn flame_graph(
        &self,
        request: Request<api::FlameGraphRequest>,
    ) -> Reply<api::FlameGraphResponse> {
        self.ask(request).await
    }

    async fn time_series(
        &self,
        request: Request<api::TimeSeriesRequest>,
    ) -> Reply<api::TimeSeriesResponse> {
        self.ask(request).await
    }

    async fn diff(&self, request: Request<api::DiffRequest>) -> Reply<api::DiffResponse> {
        self.ask(request).await
    }

    async fn label_names(
        &self,
        request: Request<api::LabelNamesRequest>,
    ) -> Reply<api::LabelNamesResponse> {
        self.ask(request).await
    }

    async fn label_values(
        &self,
        request: Request<api::LabelValuesRequest>,
    ) -> Reply<api::LabelValuesResponse> {
        self.ask(request).await
    }

    async fn pprof(&self, request: Request<api::PprofRequest>) -> Reply<Self::PprofStream> {
        let request = request.into_inner();
        let pieces = self.queries.run(|context| request.answer(context)).await?;
        let pieces = tokio_stream::iter(pieces.into_iter().map(Ok));
        Ok(Response::new(Box::pin(pieces)))
    }

    async fn watch(&self, request: Request<api::WatchRequest>) -> Reply<Windows> {
        let windows = self
            .watchers
            .add(self.queries.clone(), request.into_inner());
        windows.await.map(Response::new)
    }

    async fn status(&self, request: Request<api::StatusRequest>) -> Reply<api::StatusResponse> {
        let selection = request.into_inner().selection;
        let status = self.queries.run(|context| {
            let selection = context.selection("selection", selection)?;
            let coverage =
                (context.source).totals_by(&selection, &[], None, context.budget, &mut |_| Ok(()));
            let coverage = coverage.map_err(failed)?;
            let types = context.profile_types()?;
            Ok(api::StatusResponse {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                now: Some(api::timestamp(context.now)),
                profile_types: types.iter().map(Into::into).collect(),
                storage: None,
                total: Some(coverage.total.into()),
                coverage: context.coverage(&coverage),
            })
        });
        let mut status = status.await?;
        status.storage = Some(self.queries.archive.storage().await?);
        Ok(Response::new(status))
    }
}
