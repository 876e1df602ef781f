//! Pushing the history to an OTLP back end: see docs/export.md.
//!
//! ```text
//! store -> cursor -> one batch -> requests, one at a time -> gRPC or HTTP
//! ```
//!
//! The store is the only queue, so an outage costs no memory.

mod dictionary;
mod flags;
mod grpc;
mod headers;
mod http;
pub(crate) mod key;
mod metrics;
mod requests;
mod sender;
mod shape;
#[cfg(test)]
mod tests;
mod transport;

use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::Result;

pub(crate) use flags::ExportFlags;
pub use requests::{Piece, pieces};
pub(crate) use shape::{CONVENTIONS, type_name};
pub(crate) use transport::Backend;

use crate::history::SharedStore;
use sender::Sender;

pub mod otlp {
    #![allow(clippy::enum_variant_names, reason = "they are the protocol's names")]
    tonic::include_proto!("otlp");
}

pub const HTTP_PATH: &str = "/v1development/profiles";
pub const GRPC_METHOD: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";

/// How long a stopping agent waits for the answer to its last request.
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// A handle on the thread that exports. Each channel only ever closes.
pub(crate) struct Exporter {
    keep_running: mpsc::Sender<Infallible>,
    running: Receiver<Infallible>,
}

impl Exporter {
    /// Call this before the store takes its first samples.
    pub fn start(backend: Backend, store: SharedStore) -> Result<Self> {
        log::info!("Exporting to {}", backend.settings.url);
        let (keep_running, stop) = mpsc::channel();
        let (is_running, running) = mpsc::channel();
        let sender = Sender::new(backend, store, stop)?;
        sender.metrics.register()?;
        thread::Builder::new().name("export".to_owned()).spawn(|| {
            sender.run();
            drop(is_running);
        })?;
        Ok(Self {
            keep_running,
            running,
        })
    }

    /// Sends the last windows if that is quick. A machine that is going away has no next start.
    pub fn finish(self) {
        drop(self.keep_running);
        let _ = self.running.recv_timeout(STOP_LIMIT);
    }
}
