//! The listening socket, and limits on what a client can hold before it shows a token.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::Router;
use axum::body::Body;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::access::Access;
use super::auth::{Refusal, Standing};
use super::pace::{self, HangUp};

const MAX_STREAMS: u32 = 32;
const MAX_HEADER_BYTES: usize = 32 << 10;
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the usual scrape interval, so that Prometheus keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!(
                "cannot listen on {address}: the port is in use, perhaps by another agent. \
             Stop that program (`ss -ltnp` names it), or choose another port with --listen"
            ),
            _ => {
                anyhow!("cannot listen on {address}: {error}. Choose another address with --listen")
            }
        })
}

/// With `most` open, the oldest connection that has shown no token gives way to a new one.
pub async fn accept(
    listener: TcpListener,
    router: Router,
    access: Access,
    most: usize,
) -> Infallible {
    let mut open: Vec<(JoinHandle<()>, Standing)> = Vec::new();
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                open.retain(|(task, _)| !task.is_finished());
                if open.len() == most {
                    let mut standings = open.iter().map(|(_, standing)| standing);
                    let Some(at) = standings.position(|s| !s.is_admitted()) else {
                        log::debug!("connection from {peer}: {most} are open");
                        continue;
                    };
                    open.remove(at).0.abort();
                }
                let standing = Standing::default();
                let conversation = attend(stream, router.clone(), access.clone(), standing.clone());
                let task = tokio::spawn(async move {
                    if let Err(error) = conversation.await {
                        log::debug!("connection from {peer}: {error}");
                    }
                });
                open.push((task, standing));
                // A flood of connections must not keep those that are open from their turn.
                tokio::task::yield_now().await;
            }
            Err(error) => pause_after(error).await,
        }
    }
}

pub async fn pause_after(error: std::io::Error) {
    log::warn!("cannot accept a connection: {error}");
    sleep(Duration::from_secs(1)).await;
}

/// Serves a connection until it ends, or what it has shown is withdrawn.
async fn attend(
    stream: TcpStream,
    router: Router,
    access: Access,
    standing: Standing,
) -> Result<(), axum::BoxError> {
    stream.set_nodelay(true)?;
    let tls = access.borrow().tls.clone();
    let conversation = async {
        let Some(tls) = tls else {
            return converse(stream, router, &standing).await;
        };
        let stream = timeout(FIRST_REQUEST_TIMEOUT, tls.accept(stream)).await??;
        standing.certify(stream.get_ref().1.peer_certificates(), &access.borrow());
        converse(stream, router, &standing).await
    };
    let mut changes = access.clone();
    tokio::select! {
        result = conversation => result,
        Ok(_) = changes.wait_for(|now| standing.is_revoked(now)) => {
            Err("its token or its certificate's authority was withdrawn".into())
        }
    }
}

/// Speaks HTTP/1.1 or HTTP/2, whichever the client starts with.
pub async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    standing: &Standing,
) -> Result<(), axum::BoxError> {
    let mut http = Builder::new(TokioExecutor::new());
    (http.http1().timer(TokioTimer::new()))
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES);
    (http.http2().timer(TokioTimer::new()))
        .keep_alive_interval(IDLE_TIMEOUT)
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS);

    let (asked, hang_up) = (Notify::new(), HangUp::default());
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(standing.clone());
        request.extensions_mut().insert(hang_up.clone());
        asked.notify_one();
        let headers = request.headers().clone();
        let (request, is_late) = pace::watch_body(request.map(Body::new));
        let answer = router.call(request);
        async move {
            tokio::select! {
                biased;
                answer = answer => answer,
                () = is_late => Ok(Refusal::SlowBody.answer(&headers)),
            }
        }
    });
    tokio::select! {
        result = http.serve_connection(TokioIo::new(stream), service) => result,
        Err(silent) = timeout(FIRST_REQUEST_TIMEOUT, asked.notified()) => Err(silent.into()),
        () = hang_up.is_due() => Err("it left its answers unread".into()),
    }
}
