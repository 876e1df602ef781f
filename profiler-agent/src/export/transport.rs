//! One attempt to deliver a request, and what its answer means under either protocol.

use std::time::Duration;

use anyhow::Result;
use axum::http::HeaderMap;
use profiler_store::format::printable;

use super::flags::{Protocol, Settings};
use super::headers::redact;
use super::otlp::{ExportProfilesServiceRequest, ExportProfilesServiceResponse};
use super::{grpc, http};
use crate::api;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Accepted {
        rejected_profiles: u64,
    },
    /// The same request may succeed later, and not before this.
    Retry(Duration),
    /// The fault is in this request, so the next may follow at once.
    Invalid,
    /// It must not be sent again, and the next would probably fare no better.
    Refused,
}

pub struct Answer {
    pub verdict: Verdict,
    /// Empty if all is well.
    pub message: String,
}

impl From<ExportProfilesServiceResponse> for Answer {
    fn from(response: ExportProfilesServiceResponse) -> Self {
        let partial = response.partial_success.unwrap_or_default();
        let rejected_profiles = partial.rejected_profiles.max(0) as u64;
        Self {
            verdict: Verdict::Accepted { rejected_profiles },
            message: match rejected_profiles {
                0 => partial.error_message,
                _ => format!("it rejected some profiles: {}", partial.error_message),
            },
        }
    }
}

pub trait Transport: Send {
    /// Fails if no answer came.
    fn send(
        &mut self,
        request: &ExportProfilesServiceRequest,
        headers: &HeaderMap,
    ) -> Result<Answer>;
}

pub struct Backend {
    pub(super) settings: Settings,
    /// Made anew after a failure, with the certificates of that moment.
    transport: Option<Box<dyn Transport>>,
}

impl Backend {
    pub(super) fn new(settings: Settings) -> Result<Self> {
        let transport = Some(transport(&settings)?);
        Ok(Self {
            settings,
            transport,
        })
    }

    /// The answer's message is fit for the log.
    pub(super) fn send(&mut self, request: &ExportProfilesServiceRequest) -> Answer {
        let mut headers = HeaderMap::new();
        let mut attempt = || -> Result<Answer> {
            headers = self.settings.headers.read()?;
            let kept = self.transport.take();
            let mut transport = kept.map_or_else(|| transport(&self.settings), Ok)?;
            let answer = transport.send(request, &headers)?;
            if matches!(answer.verdict, Verdict::Accepted { .. } | Verdict::Invalid) {
                self.transport = Some(transport);
            }
            Ok(answer)
        };
        let answer = attempt().unwrap_or_else(|error| Answer {
            verdict: Verdict::Retry(Duration::ZERO),
            message: format!("{error:#}"),
        });
        Answer {
            message: printable(&api::cut(&redact(answer.message.trim(), &headers))).into(),
            ..answer
        }
    }
}

fn transport(settings: &Settings) -> Result<Box<dyn Transport>> {
    Ok(match settings.protocol {
        Protocol::Http => Box::new(http::Client::new(settings)?),
        Protocol::Grpc => Box::new(grpc::Client::new(settings)?),
    })
}
