//! Pyroscope's query API, for Grafana, Profiles Drilldown and profilecli: see docs/grafana.md.

#[cfg(feature = "fuzz")]
pub mod fuzz;
mod labels;
mod pprof;
mod render;
mod request;
mod series;
mod settings;
mod stacks;
#[cfg(test)]
mod tests;
mod tree;
mod view;
mod wire;

use std::path::Path;

use axum::http::header::ACCEPT;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

pub use render::routes;
pub use wire::DESCRIPTORS;

use super::grpc::{MAX_REQUEST_BYTES, Reply};
use super::queries::Queries;
use crate::answer::Context;
use wire::capabilities::v1::feature_flags_service_server::{
    FeatureFlagsService, FeatureFlagsServiceServer,
};
use wire::capabilities::v1::{FeatureFlag, GetFeatureFlagsRequest, GetFeatureFlagsResponse};
use wire::google::v1 as google;
use wire::querier::v1 as querier;
use wire::querier::v1::querier_service_server::{QuerierService, QuerierServiceServer};
use wire::settings::v1::settings_service_server::SettingsServiceServer;
use wire::types::v1 as types;

const FEATURES: [(&str, bool); 4] = [
    ("v2StorageLayer", false),
    ("pyroscopeRuler", false),
    ("pyroscopeRulerFunctions", false),
    ("utf8LabelNames", true),
];

pub fn add_services(routes: Routes, queries: Queries, data_dir: &Path) -> Routes {
    let querier = QuerierServiceServer::new(Querier(queries));
    let settings = SettingsServiceServer::new(settings::Settings::new(data_dir));
    routes
        .add_service(querier.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(settings.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(
            FeatureFlagsServiceServer::new(Features).max_decoding_message_size(MAX_REQUEST_BYTES),
        )
}

struct Querier(Queries);

impl Querier {
    async fn ask<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        answer: impl FnOnce(Q, &Context) -> Result<A, Status> + Send + 'static,
    ) -> Reply<A> {
        let answer = self.0.run(|context| answer(request.into_inner(), context));
        answer.await.map(Response::new)
    }
}

#[tonic::async_trait]
impl QuerierService for Querier {
    async fn profile_types(
        &self,
        request: Request<querier::ProfileTypesRequest>,
    ) -> Reply<querier::ProfileTypesResponse> {
        self.ask(request, |_, context| labels::profile_types(context))
            .await
    }

    async fn label_names(
        &self,
        request: Request<types::LabelNamesRequest>,
    ) -> Reply<types::LabelNamesResponse> {
        let accepted = request.metadata().get_all(ACCEPT.as_str());
        let takes_any = (accepted.iter().filter_map(|value| value.to_str().ok()))
            .any(|value| value.contains("allow-utf8-labelnames=true"));
        let answer = move |request, context: &Context| labels::names(request, takes_any, context);
        self.ask(request, answer).await
    }

    async fn label_values(
        &self,
        request: Request<types::LabelValuesRequest>,
    ) -> Reply<types::LabelValuesResponse> {
        self.ask(request, labels::values).await
    }

    async fn series(
        &self,
        request: Request<querier::SeriesRequest>,
    ) -> Reply<querier::SeriesResponse> {
        self.ask(request, labels::sets).await
    }

    async fn select_merge_stacktraces(
        &self,
        request: Request<querier::SelectMergeStacktracesRequest>,
    ) -> Reply<querier::SelectMergeStacktracesResponse> {
        self.ask(request, stacks::merge).await
    }

    async fn select_merge_profile(
        &self,
        request: Request<querier::SelectMergeProfileRequest>,
    ) -> Reply<google::Profile> {
        let answer = |request, context: &Context| pprof::message(&request, context);
        self.ask(request.map(Into::into), answer).await
    }

    async fn select_series(
        &self,
        request: Request<querier::SelectSeriesRequest>,
    ) -> Reply<querier::SelectSeriesResponse> {
        self.ask(request, series::select).await
    }

    async fn diff(&self, request: Request<querier::DiffRequest>) -> Reply<querier::DiffResponse> {
        self.ask(request, stacks::diff).await
    }

    async fn get_profile_stats(
        &self,
        request: Request<types::GetProfileStatsRequest>,
    ) -> Reply<types::GetProfileStatsResponse> {
        self.ask(request, |_, context| labels::stats(context)).await
    }

    async fn analyze_query(
        &self,
        _: Request<querier::AnalyzeQueryRequest>,
    ) -> Reply<querier::AnalyzeQueryResponse> {
        Ok(Response::new(querier::AnalyzeQueryResponse {}))
    }
}

struct Features;

#[tonic::async_trait]
impl FeatureFlagsService for Features {
    async fn get_feature_flags(
        &self,
        _: Request<GetFeatureFlagsRequest>,
    ) -> Reply<GetFeatureFlagsResponse> {
        let flags = FEATURES.map(|(name, enabled)| FeatureFlag {
            name: name.to_owned(),
            enabled,
        });
        Ok(Response::new(GetFeatureFlagsResponse {
            feature_flags: flags.into(),
        }))
    }
}
