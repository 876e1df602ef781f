//! The check of tokens and client certificates, for every protocol on the port.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use tonic::Status;

use super::access::{Access, Credentials};
use super::pace::{self, HangUp};
use super::tls::Tls;
use super::{connect, origin};
use crate::export::{GRPC_METHOD, HTTP_PATH};
use crate::token::Token;

/// What a connection has shown. Each of its requests carries this.
#[derive(Clone, Default)]
pub struct Standing(Arc<Mutex<Shown>>);

#[derive(Default)]
struct Shown {
    /// It came by the local socket, and needs to show nothing.
    is_owner: bool,
    is_admitted: bool,
    /// Empty unless a trusted authority signed it.
    chain: Vec<CertificateDer<'static>>,
    query_tokens: Vec<Token>,
}

#[derive(Clone, Copy)]
pub enum Refusal {
    NoCertificate,
    NoToken,
    MetricsOnly,
    WritesOnly,
    ReadsOnly,
    OtherPage,
    OtherName,
    SlowBody,
}

impl Standing {
    pub fn owner() -> Self {
        let standing = Self::default();
        standing.shown().is_owner = true;
        standing
    }

    fn shown(&self) -> MutexGuard<'_, Shown> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_admitted(&self) -> bool {
        self.shown().is_admitted
    }

    /// Notes a handshake's chain. The authorities may have changed since the handshake began.
    pub fn certify(&self, chain: Option<&[CertificateDer<'static>]>, now: &Credentials) {
        let chain = chain.filter(|chain| now.trusts(chain));
        self.shown().chain = chain.unwrap_or_default().to_vec();
    }

    /// Whether something that it has shown is no longer good. A stream must not outlive that.
    pub fn is_revoked(&self, now: &Credentials) -> bool {
        let shown = self.shown();
        let mut tokens = shown.query_tokens.iter();
        tokens.any(|token| !token.is_among(&now.query_tokens))
            || !shown.chain.is_empty() && !now.trusts(&shown.chain)
    }

    fn admit(&self, request: &Request, now: &Credentials) -> Result<(), Refusal> {
        let mut shown = self.shown();
        if shown.is_owner {
            return Ok(());
        }
        if origin::is_from_other_page(request.headers()) {
            return Err(Refusal::OtherPage);
        }
        // A page that has pointed its own name here has neither a token nor our certificate.
        let is_open = !now.needs_token && now.tls.is_none();
        if is_open && origin::is_by_other_name(request, &now.allowed_hosts) {
            return Err(Refusal::OtherName);
        }
        if now.tls.as_ref().is_some_and(Tls::is_mutual) && shown.chain.is_empty() {
            return Err(Refusal::NoCertificate);
        }
        if now.needs_token {
            let offered = offered(request.headers()).ok_or(Refusal::NoToken)?;
            let matches = |token: &&Token| token.admits(&offered);
            let is_export = [GRPC_METHOD, HTTP_PATH].contains(&request.uri().path());
            if now.write_tokens.iter().any(|token| matches(&token)) {
                if !is_export {
                    return Err(Refusal::WritesOnly);
                }
            } else if let Some(token) = now.query_tokens.iter().find(matches) {
                if is_export {
                    return Err(Refusal::ReadsOnly);
                }
                if !token.is_among(&shown.query_tokens) {
                    shown.query_tokens.push(token.clone());
                }
            } else {
                (now.metrics_tokens.iter().find(matches)).ok_or(Refusal::NoToken)?;
                let reads = matches!(*request.method(), Method::GET | Method::HEAD);
                if !reads || request.uri().path() != "/metrics" {
                    return Err(Refusal::MetricsOnly);
                }
            }
        }
        shown.is_admitted = now.needs_token || !shown.chain.is_empty();
        Ok(())
    }
}

impl Credentials {
    fn trusts(&self, chain: &[CertificateDer]) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.trusts(chain))
    }
}

pub async fn guard(
    State(access): State<Access>,
    Extension(standing): Extension<Standing>,
    Extension(hang_up): Extension<HangUp>,
    request: Request,
    next: Next,
) -> Response {
    let verdict = standing.admit(&request, &access.borrow());
    match verdict {
        Ok(()) => {
            let mut response = next.run(request).await;
            origin::forbid_embedding(response.headers_mut());
            hang_up.if_unread(response)
        }
        Err(refusal) => refusal.answer(request.headers()),
    }
}

impl Refusal {
    /// In the protocol of the request: gRPC, Connect or plain HTTP.
    pub fn answer(self, request: &HeaderMap) -> Response {
        let (http, status) = match self {
            Self::NoToken => (
                StatusCode::UNAUTHORIZED,
                Status::unauthenticated(
                    "the token is missing or wrong: send it as `Authorization: Bearer TOKEN`. \
                     The agent's own is in DATA_DIR/token",
                ),
            ),
            Self::NoCertificate => (
                StatusCode::FORBIDDEN,
                Status::permission_denied("this agent needs a client certificate"),
            ),
            Self::MetricsOnly => (
                StatusCode::FORBIDDEN,
                Status::permission_denied("this token may read only /metrics"),
            ),
            Self::WritesOnly => (
                StatusCode::FORBIDDEN,
                Status::permission_denied("this token may only export"),
            ),
            Self::ReadsOnly => (
                StatusCode::FORBIDDEN,
                Status::permission_denied("an export needs a gateway's write token"),
            ),
            Self::OtherPage => (
                StatusCode::FORBIDDEN,
                Status::permission_denied("a web page of another origin may not ask"),
            ),
            Self::OtherName => (
                StatusCode::FORBIDDEN,
                Status::permission_denied(
                    "with --no-auth, ask by an IP address or as localhost, \
                     or add this name with --allow-host",
                ),
            ),
            Self::SlowBody => (
                StatusCode::REQUEST_TIMEOUT,
                Status::deadline_exceeded(format!(
                    "the request's body came too slowly: it has {:?}",
                    pace::BODY_TIMEOUT
                )),
            ),
        };
        let starts = |header, start: &[u8]| {
            (request.get(header)).is_some_and(|value| value.as_bytes().starts_with(start))
        };
        if starts(CONTENT_TYPE, b"application/grpc") {
            return status.into_http();
        }
        if starts(CONTENT_TYPE, b"application/proto") || starts(CONTENT_TYPE, b"application/json") {
            return connect::failure(status);
        }
        // A browser would answer the challenge with a dialog, over a page that asks for itself.
        let challenges = http == StatusCode::UNAUTHORIZED && !starts(AUTHORIZATION, b"Bearer");
        let challenge = challenges.then_some([(WWW_AUTHENTICATE, r#"Basic realm="profiler""#)]);
        (http, challenge, format!("{}\n", status.message())).into_response()
    }
}

/// A bearer token, or the password of basic authentication under any user name.
pub fn offered(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let mut pair = BASE64_STANDARD.decode(value.trim()).ok()?;
            let colon = pair.iter().position(|&byte| byte == b':')?;
            Some(pair.split_off(colon + 1))
        }
        _ => None,
    }
}
