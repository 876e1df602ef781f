//! Unary Connect, which Grafana and browsers speak, as a translation to gRPC and back.
//!
//! So each service is written once, for tonic, and its descriptors give it a JSON form.

use std::io::{self, Read, Write};
use std::sync::LazyLock;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::header::{ACCEPT_ENCODING, ALLOW, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http_body_util::BodyExt;
use prost::Message;
use prost_reflect::{
    DescriptorPool, DeserializeOptions, DynamicMessage, MessageDescriptor, MethodDescriptor,
};
use serde_json::json;
use tokio::sync::{Mutex, Semaphore};
use tonic::{Code, Status};

use super::grpc::MAX_REQUEST_BYTES;
use super::pyroscope;
use crate::{api, sys};

/// Of the binary form, which takes some forty times as much memory on its way to JSON.
const MAX_JSON_REPLY_BYTES: usize = 4 << 20;
/// Of the replies that wait to be encoded.
const MAX_WAITING_BYTES: usize = 128 << 20;
const MIN_GZIP_BYTES: usize = 1 << 10;
/// Before a gRPC message: whether it is compressed, and its length.
const FRAME_BYTES: usize = 5;

static SERVICES: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut pool = DescriptorPool::new();
    for set in [api::DESCRIPTORS, pyroscope::DESCRIPTORS] {
        (pool.decode_file_descriptor_set(set)).expect("the build has checked the descriptors");
    }
    pool
});

#[derive(Clone, Copy, PartialEq)]
enum Codec {
    Proto,
    Json,
}

/// Takes the requests for `/PACKAGE.SERVICE/METHOD` that are not gRPC, and passes on all others.
pub async fn translate(request: Request, next: Next) -> Response {
    let names = (request.uri().path().strip_prefix('/')).and_then(|path| path.split_once('/'));
    let names = names.filter(|(service, method)| service.contains('.') && !method.contains('/'));
    let Some((service, method)) = names else {
        return next.run(request).await;
    };
    let content_type = header(request.headers(), CONTENT_TYPE.as_str())
        .split(';')
        .next();
    let codec = match &*content_type.unwrap_or_default().trim().to_ascii_lowercase() {
        "application/grpc" | "application/grpc+proto" => return next.run(request).await,
        _ if request.method() != Method::POST => {
            return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response();
        }
        "application/proto" => Codec::Proto,
        "application/json" => Codec::Json,
        _ => {
            let accepted = [("accept-post", "application/json, application/proto")];
            return (StatusCode::UNSUPPORTED_MEDIA_TYPE, accepted).into_response();
        }
    };
    let found = unary_method(service, method);
    let answer = async {
        let (method, limit) = (found?, time_limit(request.headers())?);
        let answer = tokio::time::timeout(limit, call(method, codec, request, next)).await;
        answer.map_err(|_| Status::deadline_exceeded("Connect-Timeout-Ms has passed"))?
    };
    answer.await.unwrap_or_else(failure)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

pub fn unary_method(service: &str, name: &str) -> Result<MethodDescriptor, Status> {
    let found = SERVICES.get_service_by_name(service);
    match found.and_then(|service| service.methods().find(|method| method.name() == name)) {
        Some(method) if !method.is_server_streaming() => Ok(method),
        Some(_) => Err(format!("{name} streams its answer: call it with gRPC")),
        None => Err(format!("this agent does not answer {service}/{name}")),
    }
    .map_err(Status::unimplemented)
}

fn time_limit(headers: &HeaderMap) -> Result<Duration, Status> {
    match header(headers, "connect-timeout-ms") {
        "" => Ok(Duration::MAX),
        millis => (millis.parse().map(Duration::from_millis))
            .map_err(|_| Status::invalid_argument("Connect-Timeout-Ms must be a whole number")),
    }
}

async fn call(
    method: MethodDescriptor,
    codec: Codec,
    request: Request,
    next: Next,
) -> Result<Response, Status> {
    let (mut head, body) = request.into_parts();
    let takes_gzip = takes_gzip(&head.headers);
    let mut message = read(&head.headers, body).await?;
    if codec == Codec::Json {
        message = from_json(method.input(), &message)
            .map_err(|error| Status::invalid_argument(format!("bad JSON: {error}")))?;
    }
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONTENT_ENCODING);
    (head.headers).insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let reply = unframe(next.run(Request::from_parts(head, frame.into())).await).await?;
    if codec == Codec::Json && reply.len() > MAX_JSON_REPLY_BYTES {
        return Err(Status::resource_exhausted(
            "the answer is too large for JSON: ask for less, or for application/proto",
        ));
    }

    // One at a time, since this is outside the limits on queries.
    static TURN: Mutex<()> = Mutex::const_new(());
    static WAITING: Semaphore = Semaphore::const_new(MAX_WAITING_BYTES);
    let _room = (WAITING.try_acquire_many(reply.len().min(MAX_WAITING_BYTES) as u32))
        .map_err(|_| Status::resource_exhausted("too many answers are waiting: try again"))?;
    let turn = TURN.lock().await;
    let response = tokio::task::spawn_blocking(move || {
        let response = match codec {
            Codec::Proto => respond("application/proto", reply, takes_gzip),
            Codec::Json => to_json(method.output(), reply)
                .and_then(|text| respond("application/json", text.into(), takes_gzip)),
        };
        sys::release_free_memory();
        drop(turn);
        response
    });
    Ok(response.await.map_err(io::Error::other)??)
}

async fn read(headers: &HeaderMap, body: Body) -> Result<Vec<u8>, Status> {
    let too_large =
        || Status::resource_exhausted(format!("a request may take {MAX_REQUEST_BYTES} bytes"));
    let body = to_bytes(body, MAX_REQUEST_BYTES).await;
    let body = body.map_err(|_| too_large())?;
    match header(headers, CONTENT_ENCODING.as_str()) {
        "" | "identity" => Ok(body.into()),
        "gzip" if body.is_empty() => Ok(Vec::new()),
        "gzip" => {
            let mut message = Vec::new();
            let mut inflated = GzDecoder::new(&*body).take(MAX_REQUEST_BYTES as u64 + 1);
            match inflated.read_to_end(&mut message) {
                Ok(..=MAX_REQUEST_BYTES) => Ok(message),
                Ok(_) => Err(too_large()),
                Err(error) => Err(Status::invalid_argument(format!("bad gzip: {error}"))),
            }
        }
        _ => Err(Status::unimplemented("the only Content-Encoding is gzip")),
    }
}

/// Unknown fields, and unknown names of an enum's values, count as unset.
pub fn from_json(message: MessageDescriptor, text: &[u8]) -> serde_json::Result<Vec<u8>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut text = serde_json::Deserializer::from_slice(text);
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    let message = DynamicMessage::deserialize_with_options(message, &mut text, &options)?;
    text.end().map(|()| message.encode_to_vec())
}

fn to_json(message: MessageDescriptor, bytes: Bytes) -> io::Result<Vec<u8>> {
    let message = DynamicMessage::decode(message, bytes)?;
    Ok(serde_json::to_vec(&message)?)
}

/// The one message of a gRPC response, or its error.
async fn unframe(response: Response) -> Result<Bytes, Status> {
    let (head, body) = response.into_parts();
    let body = body.collect().await;
    let body = body.map_err(|error| Status::from_error(error.into()))?;
    match Status::from_header_map(body.trailers().unwrap_or(&head.headers)) {
        Some(status) if status.code() == Code::Ok => Ok(body.to_bytes().slice(FRAME_BYTES..)),
        Some(status) => Err(status),
        None => Err(Status::internal("the service gave no status")),
    }
}

pub fn takes_gzip(headers: &HeaderMap) -> bool {
    let mut offers = header(headers, ACCEPT_ENCODING.as_str()).split(',');
    offers.any(|offer| {
        let (name, quality) = offer.split_once(";q=").unwrap_or((offer, "1"));
        name.trim() == "gzip" && quality.trim().parse() != Ok(0.0)
    })
}

pub fn respond(content_type: &'static str, body: Bytes, takes_gzip: bool) -> io::Result<Response> {
    let content_type = [(CONTENT_TYPE, content_type)];
    if !takes_gzip || body.len() < MIN_GZIP_BYTES {
        return Ok((content_type, body).into_response());
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&body)?;
    Ok((content_type, [(CONTENT_ENCODING, "gzip")], gzip.finish()?).into_response())
}

/// An error is JSON, whatever the request was.
pub fn failure(status: Status) -> Response {
    let (code, http) = match status.code() {
        Code::Cancelled => ("canceled", 499),
        Code::Ok | Code::Unknown => ("unknown", 500),
        Code::InvalidArgument => ("invalid_argument", 400),
        Code::DeadlineExceeded => ("deadline_exceeded", 504),
        Code::NotFound => ("not_found", 404),
        Code::AlreadyExists => ("already_exists", 409),
        Code::PermissionDenied => ("permission_denied", 403),
        Code::ResourceExhausted => ("resource_exhausted", 429),
        Code::FailedPrecondition => ("failed_precondition", 400),
        Code::Aborted => ("aborted", 409),
        Code::OutOfRange => ("out_of_range", 400),
        Code::Unimplemented => ("unimplemented", 501),
        Code::Internal => ("internal", 500),
        Code::Unavailable => ("unavailable", 503),
        Code::DataLoss => ("data_loss", 500),
        Code::Unauthenticated => ("unauthenticated", 401),
    };
    let http = StatusCode::from_u16(http).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let body = json!({"code": code, "message": status.message()});
    (http, Json(body)).into_response()
}
