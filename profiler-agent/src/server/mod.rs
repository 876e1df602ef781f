//! One port for gRPC, `/metrics` and health checks: thin adapters over the history.

mod auth;
mod connections;
mod grpc;
mod health;
mod metrics;
mod queries;
mod watch;

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use tokio::net::TcpListener;
use tonic::service::Routes;

pub use connections::listen;

use crate::api;
use crate::history::History;
use crate::token::Token;

/// Serves until the history's thread ends. Without a token, everyone is admitted.
pub async fn serve(listener: TcpListener, history: History, token: Option<Token>) -> Result<()> {
    let (open, watchdog) = health::routes(history.heartbeat());
    let guarded = guarded_routes(history)?.layer(from_fn_with_state(token, auth::guard));
    // Whatever is not listed as open needs the token.
    let router = open.fallback_service(guarded);
    tokio::select! {
        never = connections::accept(listener, router) => match never {},
        () = watchdog => Ok(()),
    }
}

fn guarded_routes(history: History) -> Result<Router> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(api::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let router = Routes::new(grpc::service(history.clone()))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .into_axum_router()
        .route("/metrics", get(metrics::scrape).with_state(history));
    // gRPC clients read this status as UNIMPLEMENTED.
    let hint = "Not found. This port serves gRPC, /metrics and /healthz.\n";
    Ok(router.fallback((StatusCode::NOT_FOUND, hint)))
}
