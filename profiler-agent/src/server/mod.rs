//! One port for the page, gRPC, Connect, `/metrics` and health checks: adapters over an archive.

mod access;
mod archive;
mod auth;
mod connect;
mod connections;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod grpc;
mod health;
mod local;
mod metrics;
mod origin;
mod pace;
pub mod page;
mod pyroscope;
mod queries;
mod rotation;
mod tls;
mod watch;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use tokio::net::TcpListener;
use tonic::service::Routes;

pub use access::{Access, AccessFlags};
pub use archive::{Archive, Capacity};
pub use connections::listen;
pub use local::LocalSocket;

use crate::api;

/// Serves until the archive's heartbeat ends.
pub async fn serve(
    listener: TcpListener,
    local: Option<LocalSocket>,
    archive: Arc<dyn Archive>,
    access: Access,
    data_dir: &Path,
) -> Result<()> {
    let (open, watchdog) = health::routes(archive.heartbeat());
    let most = archive.capacity().connections;
    let guarded = guarded_routes(archive, &access, data_dir)?
        .layer(from_fn_with_state(access.clone(), auth::guard));
    // Whatever is not listed as open needs the token.
    let router = open.merge(page::open_routes()).fallback_service(guarded);
    tokio::select! {
        Some(never) = async { Some(local?.accept(&router).await) } => match never {},
        never = connections::accept(listener, router.clone(), access, most) => match never {},
        () = watchdog => Ok(()),
    }
}

fn guarded_routes(archive: Arc<dyn Archive>, access: &Access, data_dir: &Path) -> Result<Router> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(api::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let queries = queries::Queries::new(archive.clone());
    let services = Routes::new(grpc::service(queries.clone()));
    let router = pyroscope::add_services(services, queries.clone(), data_dir)
        .add_service((reflection().build_v1()?).max_decoding_message_size(grpc::MAX_REQUEST_BYTES))
        .add_service(
            (reflection().build_v1alpha()?).max_decoding_message_size(grpc::MAX_REQUEST_BYTES),
        )
        .into_axum_router()
        .merge(pyroscope::routes(queries.clone()));
    // gRPC clients read this status as UNIMPLEMENTED.
    let hint = "Not found. This port serves the page at /, gRPC, Connect, /metrics and /healthz.\n";
    let router = router.fallback((StatusCode::NOT_FOUND, hint));
    let router = router.layer(from_fn(connect::translate));
    let router = router.merge(archive.routes(access));
    Ok(router.merge(page::data_routes(queries)))
}
