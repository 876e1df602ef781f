//! How a command reaches an agent.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use profiler_store::format::printable;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Code, Request, Response, Status};

use crate::api::{self, profiler_client::ProfilerClient};
use crate::token::{DEFAULT_DATA_DIR, Token};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args, Debug)]
pub struct ClientArgs {
    /// The agent to ask
    #[arg(long, env = "PROFILER_SERVER", value_name = "URL", value_parser = parse_server)]
    #[arg(default_value_t = format!("http://{}", api::DEFAULT_ADDRESS))]
    server: String,

    /// The file that holds the agent's token [default: the local agent's]
    #[arg(long, env = "PROFILER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

fn parse_server(text: &str) -> Result<String> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = format!("{scheme}{text}");
    ensure!(
        url.parse::<Uri>()?.scheme_str() == Some("http"),
        "only http:// is supported"
    );
    Ok(url)
}

impl ClientArgs {
    /// Connects when the first call is made, and again after a failure.
    pub fn client(&self) -> Result<Client> {
        let endpoint = Endpoint::from_shared(self.server.clone())?;
        let token = match &self.token_file {
            Some(path) => Ok((Token::read(path)?, path.clone())),
            // The agent may need no token, so this is an error only once it asks for one.
            None => local_token(endpoint.uri()),
        };
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(CALL_TIMEOUT);
        Ok(Client {
            stub: ProfilerClient::new(endpoint.connect_lazy()),
            server: self.server.clone(),
            token,
        })
    }
}

/// The token of this machine's agent, which is never sent to another machine.
fn local_token(server: &Uri) -> Result<(Token, PathBuf)> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    ensure!(local, "give it with --token-file");
    let data_dir = std::env::var_os("PROFILER_DATA_DIR").unwrap_or(DEFAULT_DATA_DIR.into());
    let path = Token::path(data_dir.as_ref());
    match Token::read(&path) {
        Ok(token) => Ok((token, path)),
        Err(error) => Err(anyhow!(
            "{error:#}. Run this with sudo, or give --token-file"
        )),
    }
}

pub struct Client {
    stub: ProfilerClient<Channel>,
    server: String,
    /// The token and its file, or why there is none.
    token: Result<(Token, PathBuf)>,
}

impl Client {
    /// Sends `message` with the token through `method`, and explains a failure.
    pub async fn call<M, R>(
        &self,
        message: M,
        method: impl AsyncFnOnce(
            &mut ProfilerClient<Channel>,
            Request<M>,
        ) -> Result<Response<R>, Status>,
    ) -> Result<R> {
        let mut request = Request::new(message);
        if let Ok((token, _)) = &self.token {
            let mut value: AsciiMetadataValue = token.bearer().try_into()?;
            value.set_sensitive(true);
            request.metadata_mut().insert("authorization", value);
        }
        let response = method(&mut self.stub.clone(), request).await;
        response
            .map(Response::into_inner)
            .map_err(|status| self.explain(&status))
    }

    fn explain(&self, status: &Status) -> anyhow::Error {
        let server = &self.server;
        // Only a failure on this side has a source.
        if let Some(cause) = anyhow::Chain::new(status).skip(1).last() {
            return anyhow!(
                "no agent answers at {server}: {cause}. \
                 Start one with `sudo profiler agent`, or give its address with --server"
            );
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
