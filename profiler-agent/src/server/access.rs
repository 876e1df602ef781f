//! The flags that say who may ask what, and the credentials that they name.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use tokio::sync::watch;

use super::origin;
use super::rotation::Rotation;
use super::tls::Tls;
use crate::token::Token;

/// The credentials in force, which follow their files.
pub type Access = watch::Receiver<Credentials>;

#[derive(Clone, Default)]
pub struct Credentials {
    pub needs_token: bool,
    pub query_tokens: Vec<Token>,
    pub metrics_tokens: Vec<Token>,
    /// Only a gateway has any.
    pub write_tokens: Vec<Token>,
    pub tls: Option<Tls>,
    pub allowed_hosts: Vec<String>,
    /// Whether some file now holds what could not be used.
    pub is_stale: bool,
}

#[derive(clap::Args, Debug, PartialEq)]
pub struct AccessFlags {
    /// Tokens that may read everything, one a line [default: DATA_DIR/token, made on first start]
    #[arg(long, env = "PROFILER_QUERY_TOKEN_FILE", value_name = "FILE")]
    query_token_file: Option<PathBuf>,

    /// Tokens that may read /metrics and nothing else, one a line
    #[arg(long, env = "PROFILER_METRICS_TOKEN_FILE", value_name = "FILE")]
    metrics_token_file: Option<PathBuf>,

    /// Admit clients without a token
    #[arg(long, env = "PROFILER_NO_AUTH", value_parser = BoolishValueParser::new())]
    no_auth: bool,

    /// With --no-auth and no TLS, a name besides localhost by which clients may ask (repeatable)
    #[arg(long, env = "PROFILER_ALLOW_HOST", value_name = "NAME", value_delimiter = ',', value_parser = origin::parse_name)]
    allow_host: Vec<String>,

    /// Serve TLS with this certificate, in PEM, followed by any intermediate ones
    #[arg(long, env = "PROFILER_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The key of --tls-cert, in PEM
    #[arg(long, env = "PROFILER_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Also demand a client certificate from one of these authorities, except for health checks
    #[arg(long, env = "PROFILER_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Allow listening beyond loopback without TLS
    #[arg(long, env = "PROFILER_ALLOW_PLAINTEXT", value_parser = BoolishValueParser::new())]
    allow_plaintext: bool,
}

impl AccessFlags {
    /// These flags may come from different places, so clap cannot check them against each other.
    pub fn check(&self, address: SocketAddr) -> Result<()> {
        ensure!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "--tls-cert and --tls-key must be given together"
        );
        ensure!(
            self.tls_cert.is_some() || self.tls_client_ca.is_none(),
            "--tls-client-ca needs --tls-cert and --tls-key"
        );
        ensure!(
            !self.no_auth || self.query_token_file.is_none() && self.metrics_token_file.is_none(),
            "--no-auth cannot be used with --query-token-file or --metrics-token-file"
        );
        ensure!(
            self.allow_plaintext || !self.is_exposed(address),
            "{address} is beyond loopback, where tokens and stacks would travel in the clear: \
             give --tls-cert and --tls-key, or else --allow-plaintext"
        );
        Ok(())
    }

    fn is_exposed(&self, address: SocketAddr) -> bool {
        self.tls_cert.is_none() && !address.ip().to_canonical().is_loopback()
    }

    /// A gateway's file of write tokens, if it needs one: the one `given`, or else its own.
    pub fn write_tokens(&self, given: Option<PathBuf>, data_dir: &Path) -> Result<Option<PathBuf>> {
        if self.no_auth {
            ensure!(
                given.is_none(),
                "--no-auth cannot be used with --write-token-file"
            );
            return Ok(None);
        }
        let path = given.map_or_else(|| Token::own_file(data_dir.join("write-token")), Ok)?;
        log::info!("The token for exports is in {}", path.display());
        Ok(Some(path))
    }

    /// Reads the files, and starts to follow them.
    pub fn open(&self, data_dir: &Path, write_tokens: Option<PathBuf>) -> Result<Access> {
        let mut rotation = Rotation::default();
        rotation.credentials.allowed_hosts = self.allow_host.clone();
        if !self.no_auth {
            let provisioned = self.query_token_file.clone();
            let path = provisioned.map_or_else(|| Token::own_file(Token::path(data_dir)), Ok)?;
            rotation.follow("query tokens", [path], |files, credentials| {
                credentials.query_tokens = Token::all_in(&files[0])?;
                credentials.needs_token = true;
                credentials.check_tokens_differ()
            })?;
        }
        if let Some(path) = self.metrics_token_file.clone() {
            rotation.follow("metrics tokens", [path], |files, credentials| {
                credentials.metrics_tokens = Token::all_in(&files[0])?;
                credentials.check_tokens_differ()
            })?;
        }
        if let Some(path) = write_tokens {
            rotation.follow("write tokens", [path], |files, credentials| {
                credentials.write_tokens = Token::all_in(&files[0])?;
                credentials.check_tokens_differ()
            })?;
        }
        if self.tls_cert.is_some() {
            let paths = [&self.tls_cert, &self.tls_key, &self.tls_client_ca];
            let paths = paths.into_iter().flatten().cloned();
            rotation.follow("certificates", paths, |files, credentials| {
                credentials.tls = Some(Tls::new(&files[0], &files[1], files.get(2))?);
                Ok(())
            })?;
        }
        Ok(rotation.start()?)
    }

    pub fn announce(&self, address: SocketAddr, data_dir: &Path) {
        if !self.no_auth {
            let path = (self.query_token_file.clone()).unwrap_or_else(|| Token::path(data_dir));
            log::info!("The token is in {}", path.display());
        } else if self.tls_client_ca.is_none() {
            log::warn!("no token is needed: whoever reaches {address} can read every stack");
        }
        if self.is_exposed(address) {
            log::warn!("{address} is open to the network, and its traffic is not encrypted");
        }
        let scheme = self.tls_cert.as_ref().map_or("http", |_| "https");
        log::info!("Listening on {scheme}://{address}");
    }
}

impl Credentials {
    fn check_tokens_differ(&self) -> Result<()> {
        ensure!(
            !(self.metrics_tokens.iter()).any(|token| token.is_among(&self.query_tokens)),
            "a metrics token is also a query token, so it could read stacks: make them differ"
        );
        let mut readers = self.query_tokens.iter().chain(&self.metrics_tokens);
        ensure!(
            !readers.any(|token| token.is_among(&self.write_tokens)),
            "a write token is also a query or metrics token: make them differ"
        );
        Ok(())
    }
}
