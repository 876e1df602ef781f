//! One port for gRPC, `/metrics` and health checks: thin adapters over the history.

mod access;
mod auth;
mod connections;
mod grpc;
mod health;
mod local;
mod metrics;
mod queries;
mod rotation;
mod tls;
mod watch;

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use tokio::net::TcpListener;
use tonic::service::Routes;

pub use access::{Access, AccessFlags};
pub use connections::listen;
pub use local::LocalSocket;

use crate::api;
use crate::history::History;

/// Serves until the history's thread ends.
pub async fn serve(
    listener: TcpListener,
    local: Option<LocalSocket>,
    history: History,
    access: Access,
) -> Result<()> {
    let (open, watchdog) = health::routes(history.heartbeat());
    let guarded =
        guarded_routes(history, &access)?.layer(from_fn_with_state(access.clone(), auth::guard));
    // Whatever is not listed as open needs the token.
    let router = open.fallback_service(guarded);
    tokio::select! {
        Some(never) = async { Some(local?.accept(&router).await) } => match never {},
        never = connections::accept(listener, router.clone(), access) => match never {},
        () = watchdog => Ok(()),
    }
}

fn guarded_routes(history: History, access: &Access) -> Result<Router> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(api::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let router = Routes::new(grpc::service(history.clone()))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .into_axum_router()
        .route(
            "/metrics",
            get(metrics::scrape).with_state((history, access.clone())),
        );
    // gRPC clients read this status as UNIMPLEMENTED.
    let hint = "Not found. This port serves gRPC, /metrics and /healthz.\n";
    Ok(router.fallback((StatusCode::NOT_FOUND, hint)))
}
