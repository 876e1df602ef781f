//! OTLP over gRPC.

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::http::HeaderMap;
use axum::http::uri::PathAndQuery;
use tokio::runtime::{Builder, Runtime};
use tonic::client::Grpc;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};
use tonic_prost::ProstCodec;
use tonic_types::StatusExt;

use super::GRPC_METHOD;
use super::flags::Settings;
use super::otlp::{ExportProfilesServiceRequest, ExportProfilesServiceResponse};
use super::transport::{Answer, Transport, Verdict};
use crate::http;

pub struct Client {
    endpoint: Endpoint,
    timeout: Duration,
    /// Made by the first request, on the thread that sends.
    connection: Option<(Grpc<Channel>, Runtime)>,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut endpoint = Endpoint::from(settings.url.clone()).user_agent(http::USER_AGENT)?;
        if settings.is_secure() {
            let tls = http::grpc_tls(settings.ca_file.as_deref(), settings.identity())?;
            endpoint = endpoint.tls_config(tls).context("cannot set up TLS")?;
        }
        Ok(Self {
            endpoint,
            timeout: settings.timeout,
            connection: None,
        })
    }

    fn connect(&self) -> Result<(Grpc<Channel>, Runtime)> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let channel = runtime.block_on(async { self.endpoint.connect_lazy() });
        let grpc = Grpc::new(channel).send_compressed(CompressionEncoding::Gzip);
        Ok((grpc.accept_compressed(CompressionEncoding::Gzip), runtime))
    }
}

impl Transport for Client {
    fn send(
        &mut self,
        request: &ExportProfilesServiceRequest,
        headers: &HeaderMap,
    ) -> Result<Answer> {
        let (grpc, runtime) = match self.connection {
            Some(ref mut connection) => connection,
            None => self.connection.insert(self.connect()?),
        };
        let mut request = Request::new(request.clone());
        *request.metadata_mut() = MetadataMap::from_headers(headers.clone());
        request.set_timeout(self.timeout);
        let call = async {
            grpc.ready()
                .await
                .map_err(|error| Status::from_error(error.into()))?;
            let path = PathAndQuery::from_static(GRPC_METHOD);
            grpc.unary(request, path, ProstCodec::default()).await
        };
        let reply: Result<Response<ExportProfilesServiceResponse>, _> = runtime
            .block_on(async { tokio::time::timeout(self.timeout, call).await })
            .context("it does not answer")?;
        match reply {
            Ok(response) => Ok(response.into_inner().into()),
            // Only a failure on this side has a source, and its code is then just a guess.
            Err(status) if status.source().is_some() => {
                bail!("{}", anyhow::Chain::new(&status).last().unwrap_or(&status))
            }
            Err(status) => Ok(Answer {
                verdict: verdict(&status),
                message: format!("it answered {:?}: {}", status.code(), status.message()),
            }),
        }
    }
}

pub fn verdict(status: &Status) -> Verdict {
    let asked = status.get_details_retry_info();
    let delay = asked.as_ref().and_then(|info| info.retry_delay);
    match status.code() {
        Code::ResourceExhausted if asked.is_none() => Verdict::Refused,
        Code::ResourceExhausted
        | Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss
        | Code::Unauthenticated
        | Code::PermissionDenied => Verdict::Retry(delay.unwrap_or_default()),
        Code::InvalidArgument => Verdict::Invalid,
        _ => Verdict::Refused,
    }
}
