//! The web page: its routes, and the same page as one file that holds its data.

mod document;
mod file;
pub(super) mod requests;
mod sign_in;
mod stacks;

use std::io::{self, Write};
use std::sync::LazyLock;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::json;
use tonic::Code;

pub use file::{write_diff, write_profile};
pub use sign_in::print_link;

use super::queries::Queries;
use document::Document;
use requests::Request;

const MAX_REQUEST_BYTES: usize = 256 << 10;

/// The page itself, which holds no data and needs no token.
pub fn open_routes() -> Router {
    // Anybody may ask for it thousands of times, and never read it.
    static PAGE: LazyLock<Document> = LazyLock::new(Document::served);
    let page = async || {
        let headers = [
            (CACHE_CONTROL, "no-cache"),
            (REFERRER_POLICY, "no-referrer"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        let policy = format!("{}; frame-ancestors 'none'", PAGE.policy);
        (
            headers,
            [(CONTENT_SECURITY_POLICY, policy)],
            Html(PAGE.html.as_str()),
        )
    };
    Router::new().route("/", get(page))
}

/// What the page asks. These routes change with it, and are no part of the API.
pub fn data_routes(queries: Queries) -> Router {
    Router::new()
        .route("/page/info", post(answer::<requests::Info>))
        .route("/page/labels", post(answer::<requests::Labels>))
        .route("/page/stacks", post(answer::<requests::Paths>))
        .route("/page/timeline", post(answer::<requests::Series>))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(queries)
}

async fn answer<R: Request>(State(queries): State<Queries>, Json(request): Json<R>) -> Response {
    let body = queries.run(|context| Ok(pack(&request.answer(context)?)?));
    let headers = [
        (CONTENT_TYPE, "application/json"),
        (CONTENT_ENCODING, "gzip"),
        (CACHE_CONTROL, "no-store"),
    ];
    match body.await {
        Ok(body) => (headers, body).into_response(),
        Err(status) => {
            let code = match status.code() {
                Code::InvalidArgument => StatusCode::BAD_REQUEST,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            (code, Json(json!({"message": status.message()}))).into_response()
        }
    }
}

/// Gzipped JSON.
fn pack(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(2));
    gzip.write_all(&serde_json::to_vec(value)?)?;
    gzip.finish()
}
