//! Health checks, which need no token: gRPC's, and `/healthz`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use crate::api::profiler_server::SERVICE_NAME;

/// The agent is unhealthy when it has stored nothing for this long.
const STALLED_AFTER: Duration = Duration::from_secs(60);
/// A request holds only a service's name, and anybody may send thousands at once.
const MAX_REQUEST_BYTES: usize = 1 << 10;

/// The routes, and a watchdog that keeps them true and ends when the heartbeat closes.
pub fn routes(mut heartbeat: watch::Receiver<i64>) -> (Router, impl Future<Output = ()>) {
    let (reporter, service) = tonic_health::server::health_reporter();
    let healthy = Arc::new(AtomicBool::new(true));
    let shared = healthy.clone();
    let healthz = async move || match shared.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the collector has stalled\n",
        ),
    };
    let service = service.max_decoding_message_size(MAX_REQUEST_BYTES);
    let router = Routes::new(service).into_axum_router();

    let watchdog = async move {
        let mut status = ServingStatus::Serving;
        loop {
            healthy.store(status == ServingStatus::Serving, Ordering::Relaxed);
            for name in ["", SERVICE_NAME] {
                reporter.set_service_status(name, status).await;
            }
            let reported = status;
            while status == reported {
                status = match timeout(STALLED_AFTER, heartbeat.changed()).await {
                    Ok(Ok(())) => ServingStatus::Serving,
                    Ok(Err(_closed)) => return,
                    Err(_elapsed) => ServingStatus::NotServing,
                };
            }
        }
    };
    (router.route("/healthz", get(healthz)), watchdog)
}
