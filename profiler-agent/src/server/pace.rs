//! Limits on clients that are slow to send a request, or to read its answer.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use http_body_util::BodyExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

/// A request's body has this long, and a second more for each [`MIN_BYTES_A_SECOND`] that has come.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_BYTES_A_SECOND: u32 = 64 << 10;
const MAX_UNREAD_BYTES: usize = 128 << 20;

/// The request, and a future that ends only if its body comes too slowly.
pub fn watch_body(request: Request) -> (Request, impl Future<Output = ()>) {
    let (progress, mut deadline) = watch::channel(Instant::now() + BODY_TIMEOUT);
    // The sender goes with the body, which a handler drops once it has read it.
    let request = request.map(|body| match body.is_end_stream() {
        true => body,
        false => Body::new(body.inspect_frame(move |frame| {
            let bytes = frame.data_ref().map_or(0, Bytes::len) as u64;
            progress.send_modify(|end| *end += Duration::from_secs(bytes) / MIN_BYTES_A_SECOND);
        })),
    });
    let is_late = async move {
        loop {
            let end = *deadline.borrow_and_update();
            match timeout_at(end, deadline.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_dropped)) => std::future::pending().await,
                Err(_elapsed) => return,
            }
        }
    };
    (request, is_late)
}

/// Closes a connection. Each of its requests carries this.
#[derive(Clone, Default)]
pub struct HangUp(Arc<Notify>);

impl HangUp {
    pub async fn is_due(&self) {
        self.0.notified().await;
    }

    /// Counts the pieces of `response` as unread for as long as they are in memory.
    pub fn if_unread(self, mut response: Response) -> Response {
        if response.body().is_end_stream() {
            return response;
        }
        // The wrapper hides the body's length.
        if let Some(length) = response.body().size_hint().exact() {
            response.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        let count = move |bytes: Bytes| {
            let number = unread().add(bytes.len(), self.clone());
            Bytes::from_owner(Piece { bytes, number })
        };
        response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&count))))
    }
}

/// The pieces of answers that the kernel has not yet taken, on all connections.
struct Unread {
    /// With their sizes, oldest first.
    pieces: BTreeMap<u64, (usize, HangUp)>,
    bytes: usize,
    last_number: u64,
}

fn unread() -> MutexGuard<'static, Unread> {
    static UNREAD: Mutex<Unread> = Mutex::new(Unread {
        pieces: BTreeMap::new(),
        bytes: 0,
        last_number: 0,
    });
    UNREAD.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Unread {
    /// Makes room by closing the connections of the oldest pieces.
    fn add(&mut self, bytes: usize, connection: HangUp) -> u64 {
        self.bytes += bytes;
        while self.bytes > MAX_UNREAD_BYTES
            && let Some((_, (freed, slowest))) = self.pieces.pop_first()
        {
            self.bytes -= freed;
            slowest.0.notify_one();
        }
        self.last_number += 1;
        self.pieces.insert(self.last_number, (bytes, connection));
        self.last_number
    }
}

struct Piece {
    bytes: Bytes,
    number: u64,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let mut unread = unread();
        if let Some((bytes, _)) = unread.pieces.remove(&self.number) {
            unread.bytes -= bytes;
        }
    }
}
