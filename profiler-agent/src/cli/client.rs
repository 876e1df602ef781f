//! How a command reaches an agent.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use profiler_store::Profile;
use profiler_store::format::{printable, read_pprof};
use prost::Message;
use tonic::client::Grpc;
use tonic::codegen::tokio_stream::StreamExt;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::destination::Destination;
use crate::answer::Question;
use crate::api::{self, profiler_server::SERVICE_NAME};
use crate::token::Token;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the agent gives a query, whose own error says more.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args, Debug)]
pub struct ClientArgs {
    #[command(flatten)]
    destination: Destination,

    /// The file that holds the agent's query token [default: the local agent's]
    #[arg(long, env = "PROFILER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl ClientArgs {
    /// Connects when the first call is made, and again after a failure.
    pub fn client(&self) -> Result<Client> {
        let (endpoint, server) = self.destination.endpoint()?;
        let token = match &self.token_file {
            Some(path) => Ok((Token::read(path)?, path.clone())),
            // The agent may need no token, so this is an error only once it asks for one.
            None => self.destination.local_token(),
        };
        Ok(Client {
            channel: endpoint.connect_timeout(CONNECT_TIMEOUT).connect_lazy(),
            server,
            token,
        })
    }
}

pub struct Client {
    channel: Channel,
    server: String,
    /// The token and its file, or why there is none.
    token: Result<(Token, PathBuf)>,
}

impl Client {
    pub async fn ask<Q: Question>(&self, question: Q) -> Result<Q::Answer> {
        let answer = self.call(Q::METHOD, question).await?.pop();
        answer.with_context(|| format!("{} gave no answer", self.server))
    }

    /// The selected samples, and what they rest on.
    pub async fn profile(&self, selection: api::Selection) -> Result<(Profile, api::Coverage)> {
        let selection = Some(selection);
        let pieces: Vec<api::PprofResponse> =
            self.call("Pprof", api::PprofRequest { selection }).await?;
        let coverage = pieces.first().and_then(|piece| piece.coverage.clone());
        let file = Vec::from_iter(pieces.into_iter().flat_map(|piece| piece.data));
        let profile = read_pprof(&file);
        let profile =
            profile.with_context(|| format!("cannot read the profile from {}", self.server))?;
        Ok((profile, coverage.unwrap_or_default()))
    }

    /// Every response to `message`. On the wire, one response is a stream of one.
    async fn call<M, R>(&self, method: &str, message: M) -> Result<Vec<R>>
    where
        M: Message + 'static,
        R: Message + Default + 'static,
    {
        let mut request = Request::new(message);
        if let Ok((token, _)) = &self.token {
            let mut value: AsciiMetadataValue = token.bearer().try_into()?;
            value.set_sensitive(true);
            request.metadata_mut().insert("authorization", value);
        }
        let path = format!("/{SERVICE_NAME}/{method}").try_into()?;
        let mut grpc = Grpc::new(self.channel.clone());
        grpc.ready().await?;
        let responses = async {
            let stream = grpc.server_streaming(request, path, ProstCodec::default());
            stream.await?.into_inner().collect::<Result<_, _>>().await
        };
        let responses = tokio::time::timeout(CALL_TIMEOUT, responses).await;
        let responses = responses.with_context(|| format!("{} does not answer", self.server))?;
        responses.map_err(|status| self.explain(&status))
    }

    fn explain(&self, status: &Status) -> anyhow::Error {
        let server = &self.server;
        // Only a failure on this side has a source.
        let causes = Vec::from_iter(
            anyhow::Chain::new(status)
                .skip(1)
                .map(|cause| cause.to_string()),
        );
        if !causes.is_empty() {
            return explain_failure(server, &causes);
        }
        match (status.code(), &self.token) {
            (Code::Unauthenticated, Ok((_, path))) => anyhow!(
                "{server} refused the token in {}: give the agent's own with --token-file",
                path.display()
            ),
            (Code::Unauthenticated, Err(why)) => anyhow!("{server} needs a token: {why}"),
            (code, _) => anyhow!(
                "{server} answered {code:?}: {}",
                printable(status.message())
            ),
        }
    }
}

/// The libraries hide the types of their errors, so these are told apart by their text.
fn explain_failure(server: &str, causes: &[String]) -> anyhow::Error {
    let says = |sign: &str| causes.iter().any(|cause| cause.contains(sign));
    let cause = printable(causes.last().map_or("", |cause| cause));
    if says("tcp connect error") || says("dns error") || server.starts_with("unix:") {
        return anyhow!(
            "no agent answers at {server}: {cause}. \
             Start one with `sudo profiler agent`, or give its address with --server"
        );
    }
    let remedy = if server.starts_with("http:") {
        "If it has TLS, start --server with https://"
    } else if says("corrupt message") {
        "If it has no TLS, start --server with http://"
    } else if says("not valid for name") {
        "Give a name that its certificate has with --server-name"
    } else if says("CaUsedAsEndEntity") {
        "Its certificate is an authority's: make one with CA:FALSE"
    } else if says("invalid peer certificate") {
        "Give the authority of its certificate with --ca-file"
    } else {
        // TLS 1.3 turns a client away after its handshake, so this may be no more than a broken pipe.
        "It may not trust the authority of --cert-file"
    };
    anyhow!("cannot talk to {server}: {cause}. {remedy}")
}
