//! OTLP Profiles over HTTP and gRPC, which differ only in their framing.

use std::io::Read;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use flate2::bufread::MultiGzDecoder;
use http_body_util::{BodyExt, Full};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tonic::{Code, Status};

use super::decode::{Decoded, decode};
use super::rows::{DAY, now};
use super::writer::{Job, PATIENCE};
use super::{Shared, census};
use crate::export::otlp::{
    ExportProfilesPartialSuccess, ExportProfilesServiceRequest, ExportProfilesServiceResponse,
};
use crate::export::{GRPC_METHOD, HTTP_PATH};

const MAX_SENT_BYTES: usize = 8 << 20;
const MAX_INFLATED_BYTES: usize = 16 << 20;
const MAX_ENTRIES: usize = 1_000_000;
/// For all requests and rows that wait.
const ROOM_BYTES: usize = 256 << 20;
/// Before a gRPC message: whether it is compressed, and its length.
const FRAME_BYTES: usize = 5;
const PROTOBUF: &str = "application/x-protobuf";

#[derive(Clone)]
struct Intake {
    shared: Arc<Shared>,
    queue: mpsc::UnboundedSender<Job>,
    room: Arc<Semaphore>,
    decoders: Arc<Semaphore>,
}

pub fn routes(shared: Arc<Shared>, queue: mpsc::UnboundedSender<Job>) -> Router {
    let intake = Intake {
        shared,
        queue,
        room: Semaphore::new(ROOM_BYTES).into(),
        decoders: Semaphore::new(super::cores()).into(),
    };
    Router::new()
        .route(HTTP_PATH, post(over_http))
        .route(GRPC_METHOD, post(over_grpc))
        .with_state(intake)
}

async fn over_http(State(intake): State<Intake>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let answer = async {
        let (sent, room) = intake.read(body).await?;
        let content_type = header(&head.headers, CONTENT_TYPE.as_str());
        if !content_type.starts_with(PROTOBUF) && !content_type.starts_with("application/protobuf")
        {
            return Err(Status::unimplemented(format!(
                "the Content-Type must be {PROTOBUF}"
            )));
        }
        let is_gzip = is_gzip(header(&head.headers, CONTENT_ENCODING.as_str()))?;
        intake.store(sent, is_gzip, room).await
    };
    let (code, body) = match intake.count(answer.await) {
        Ok(response) => (StatusCode::OK, response.encode_to_vec()),
        Err(status) => {
            let code = match status.code() {
                Code::InvalidArgument => StatusCode::BAD_REQUEST,
                Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
                Code::Unimplemented => StatusCode::UNSUPPORTED_MEDIA_TYPE,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            let body = tonic_types::Status {
                code: status.code().into(),
                message: status.message().to_owned(),
                details: Vec::new(),
            };
            (code, body.encode_to_vec())
        }
    };
    (code, [(CONTENT_TYPE, PROTOBUF)], body).into_response()
}

/// Not through tonic, which would inflate and decode on the network's thread.
async fn over_grpc(State(intake): State<Intake>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let answer = async {
        let (sent, room) = intake.read(body).await?;
        let is_compressed = match sent.split_first_chunk::<FRAME_BYTES>() {
            Some(([flag, length @ ..], rest))
                if u32::from_be_bytes(*length) as usize == rest.len() =>
            {
                *flag != 0
            }
            _ => return Err(Status::invalid_argument("the body is not one gRPC message")),
        };
        let is_gzip = is_compressed && is_gzip(header(&head.headers, "grpc-encoding"))?;
        intake.store(sent.slice(FRAME_BYTES..), is_gzip, room).await
    };
    let message = match intake.count(answer.await) {
        Ok(response) => response.encode_to_vec(),
        Err(status) => return status.into_http(),
    };
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let mut trailers = HeaderMap::new();
    trailers.insert(Status::GRPC_STATUS, HeaderValue::from(0));
    let body = Full::<Bytes>::from(frame).with_trailers(async { Some(Ok(trailers)) });
    ([(CONTENT_TYPE, "application/grpc")], Body::new(body)).into_response()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

fn is_gzip(encoding: &str) -> Result<bool, Status> {
    match encoding {
        "" | "identity" => Ok(false),
        "gzip" => Ok(true),
        _ => Err(Status::unimplemented("the only compression is gzip")),
    }
}

fn too_large(limit: usize, when: &str) -> Status {
    let mebibytes = limit >> 20;
    Status::resource_exhausted(format!("an export may take {mebibytes} MiB {when}"))
}

fn malformed(problem: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("malformed export: {problem:#}"))
}

fn unavailable() -> Status {
    Status::unavailable("the database has not accepted it: send it again later")
}

type Answer = Result<ExportProfilesServiceResponse, Status>;

impl Intake {
    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Status> {
        let room = self.room.clone().try_acquire_many_owned(bytes as u32);
        room.map_err(|_| Status::unavailable("too many exports are waiting: send it again later"))
    }

    async fn read(&self, mut body: Body) -> Result<(Bytes, OwnedSemaphorePermit), Status> {
        let (mut sent, mut room) = (Vec::new(), self.reserve(0)?);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Status::unavailable("the request broke off"))?;
            let Some(data) = frame.data_ref() else {
                continue;
            };
            if sent.len() + data.len() > MAX_SENT_BYTES {
                return Err(too_large(MAX_SENT_BYTES, "as it is sent"));
            }
            room.merge(self.reserve(data.len())?);
            sent.extend_from_slice(data);
        }
        Ok((sent.into(), room))
    }

    async fn store(&self, sent: Bytes, is_gzip: bool, room: OwnedSemaphorePermit) -> Answer {
        let retention = self.shared.retention().ok_or_else(unavailable)?;
        let turn = self.decoders.clone().acquire_owned().await;
        let shared = self.shared.clone();
        let decoded = tokio::task::spawn_blocking(move || {
            let _held = (turn, room);
            let request = parse(sent, is_gzip)?;
            let kept = now().saturating_sub(retention)..now() + DAY;
            decode(&request, kept, &shared.known.blocking_read()).map_err(malformed)
        });
        let Decoded {
            rows,
            bytes,
            rejected,
        } = decoded.await.map_err(|_| unavailable())??;

        if !rows.profiles.is_empty() {
            let (accepted, acceptance) = oneshot::channel();
            let job = Job {
                rows,
                _room: self.reserve(bytes)?,
                accepted,
            };
            self.queue.send(job).map_err(|_| unavailable())?;
            let answered = timeout(PATIENCE, acceptance).await.ok();
            answered.and_then(Result::ok).ok_or_else(unavailable)?;
        }
        let partial_success = (rejected > 0).then(|| ExportProfilesPartialSuccess {
            rejected_profiles: rejected,
            error_message: "they are older than the retention, or over a day ahead".to_owned(),
        });
        Ok(ExportProfilesServiceResponse { partial_success })
    }

    fn count(&self, answer: Answer) -> Answer {
        let outcome = match &answer {
            Ok(response) if response.partial_success.is_some() => "partial",
            Ok(_) => "accepted",
            Err(status) if status.code() == Code::Unavailable => "deferred",
            Err(status) => {
                log::debug!("refused an export: {}", status.message());
                "refused"
            }
        };
        (self.shared.metrics.exports.with_label_values(&[outcome])).inc();
        answer
    }
}

fn parse(mut message: Bytes, is_gzip: bool) -> Result<ExportProfilesServiceRequest, Status> {
    if is_gzip {
        let mut inflated = Vec::with_capacity(message.len() * 4);
        let mut gzip = MultiGzDecoder::new(&*message).take(MAX_INFLATED_BYTES as u64 + 1);
        match gzip.read_to_end(&mut inflated) {
            Ok(..=MAX_INFLATED_BYTES) => message = inflated.into(),
            Ok(_) => return Err(too_large(MAX_INFLATED_BYTES, "once it is inflated")),
            Err(error) => return Err(malformed(format!("bad gzip: {error}"))),
        }
    }
    if census::entries(&message).map_err(malformed)? > MAX_ENTRIES {
        let problem = format!("an export may have {MAX_ENTRIES} samples and other entries");
        return Err(Status::resource_exhausted(problem));
    }
    Message::decode(message).map_err(malformed)
}
