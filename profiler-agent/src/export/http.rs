//! OTLP over HTTP.

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, Request};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::HTTP_PATH;
use super::flags::Settings;
use super::otlp::{ExportProfilesServiceRequest, ExportProfilesServiceResponse};
use super::transport::{Answer, Transport, Verdict};
use crate::http;

const MAX_ANSWER_BYTES: u64 = 64 << 10;

pub struct Client {
    agent: ureq::Agent,
    url: String,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        let config = http::client_from_files(settings.ca_file.as_deref(), settings.identity())?;
        let base = settings.url.to_string();
        Ok(Self {
            agent: config.timeout_global(Some(settings.timeout)).build().into(),
            url: format!(
                "{}{HTTP_PATH}",
                base.trim_end_matches('/').trim_end_matches(HTTP_PATH)
            ),
        })
    }
}

impl Transport for Client {
    fn send(
        &mut self,
        request: &ExportProfilesServiceRequest,
        headers: &HeaderMap,
    ) -> Result<Answer> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&request.encode_to_vec())?;
        let mut request = Request::post(&self.url).body(gzip.finish()?)?;
        let all = request.headers_mut();
        all.clone_from(headers);
        all.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-protobuf"),
        );
        all.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        let (head, body) = self.agent.run(request)?.into_parts();
        // The status decides, whatever becomes of the body.
        let body = body.into_with_config().limit(MAX_ANSWER_BYTES);
        let body = body.read_to_vec().unwrap_or_default();

        let verdict = match head.status.as_u16() {
            200..300 => match ExportProfilesServiceResponse::decode(&*body) {
                Ok(response) => return Ok(response.into()),
                Err(_) => Verdict::Accepted {
                    rejected_profiles: 0,
                },
            },
            401 | 403 | 408 | 429 | 502..=504 => {
                Verdict::Retry(retry_after(&head.headers).unwrap_or_default())
            }
            400 | 413 => Verdict::Invalid,
            _ => Verdict::Refused,
        };
        let cause = match tonic_types::Status::decode(&*body) {
            Ok(status) => status.message,
            Err(_) => String::from_utf8_lossy(&body).into(),
        };
        let message = format!("it answered {}: {cause}", head.status);
        Ok(Answer { verdict, message })
    }
}

/// Seconds, or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => (httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now()))
        .ok(),
    }
}
