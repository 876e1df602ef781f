//! The check of the token, for every protocol on the port.

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::connections::Standing;
use crate::token::Token;

const REFUSAL: &str = "the token is missing or wrong: send the contents of DATA_DIR/token \
                       as `Authorization: Bearer TOKEN`";

pub async fn guard(State(token): State<Option<Token>>, request: Request, next: Next) -> Response {
    let admits = |token: Token| offered(request.headers()).is_some_and(|text| token.admits(&text));
    if token.is_none_or(admits) {
        if let Some(standing) = request.extensions().get::<Standing>() {
            standing.admit();
        }
        return next.run(request).await;
    }
    let content_type = request.headers().get(CONTENT_TYPE);
    if content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
        return tonic::Status::unauthenticated(REFUSAL).into_http();
    }
    let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="profiler""#)];
    (StatusCode::UNAUTHORIZED, challenge, format!("{REFUSAL}\n")).into_response()
}

/// A bearer token, or the password of basic authentication under any user name.
fn offered(headers: &HeaderMap) -> Option<Vec<u8>> {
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
