//! Which agent a command asks, and how each end proves itself over TLS.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use tonic::transport::{ClientTlsConfig, Endpoint, Uri};

use crate::token::{self, DEFAULT_DATA_DIR, Token};
use crate::{api, http};

#[derive(clap::Args, Debug)]
pub struct Destination {
    /// The agent to ask, as in https://HOST:4747 [default: the local agent]
    #[arg(long, env = "PROFILER_SERVER", value_name = "URL", value_parser = parse_server)]
    server: Option<Uri>,

    /// The authorities, in PEM, that may have signed the agent's certificate [default: the system's]
    #[arg(long, env = "PROFILER_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// The certificate, in PEM, for an agent that asks for one
    #[arg(
        long,
        env = "PROFILER_CERT_FILE",
        value_name = "FILE",
        requires = "key_file"
    )]
    cert_file: Option<PathBuf>,

    /// The key of --cert-file
    #[arg(
        long,
        env = "PROFILER_KEY_FILE",
        value_name = "FILE",
        requires = "cert_file"
    )]
    key_file: Option<PathBuf>,

    /// The name to expect in the agent's certificate [default: the host of --server]
    #[arg(long, env = "PROFILER_SERVER_NAME", value_name = "NAME")]
    server_name: Option<String>,
}

fn parse_server(text: &str) -> Result<Uri> {
    let server: Uri = text.parse()?;
    ensure!(
        server.host().is_some() && matches!(server.scheme_str(), None | Some("http" | "https")),
        "it must be https://HOST:PORT or http://HOST:PORT"
    );
    Ok(server)
}

fn data_dir() -> PathBuf {
    std::env::var_os("PROFILER_DATA_DIR").map_or(DEFAULT_DATA_DIR.into(), PathBuf::from)
}

impl Destination {
    /// The endpoint, and its name for messages.
    pub fn endpoint(&self) -> Result<(Endpoint, String)> {
        let socket = token::socket_path(&data_dir());
        let url = match self.server.is_none() && UnixStream::connect(&socket).is_ok() {
            true => format!("unix:{}", socket.display()),
            false => self.url()?,
        };
        let mut endpoint = Endpoint::from_shared(url.clone())?;
        if url.starts_with("https:") {
            endpoint = (endpoint.tls_config(self.tls()?)).context("cannot set up TLS")?;
        }
        Ok((endpoint, url))
    }

    /// The token of this machine's agent, which is never sent to another machine.
    pub fn local_token(&self) -> Result<(Token, PathBuf)> {
        ensure!(self.is_local(), "give it with --token-file");
        let path = Token::path(&data_dir());
        match Token::read(&path) {
            Ok(token) => Ok((token, path)),
            Err(error) => Err(anyhow!(
                "{error:#}. Run this with sudo and without --server, or give --token-file"
            )),
        }
    }

    fn is_local(&self) -> bool {
        self.server
            .as_ref()
            .and_then(Uri::host)
            .is_none_or(http::is_loopback)
    }

    /// A token crosses the network in the clear only if `http://` was spelled out.
    fn url(&self) -> Result<String> {
        let wants_tls =
            self.ca_file.is_some() || self.cert_file.is_some() || self.server_name.is_some();
        let server = self.server.as_ref();
        let text = server.map_or(api::DEFAULT_ADDRESS.to_string(), Uri::to_string);
        let text = text.trim_end_matches('/');
        Ok(match server.and_then(Uri::scheme_str) {
            Some(scheme) => {
                ensure!(
                    scheme == "https" || !wants_tls,
                    "--ca-file, --cert-file and --server-name need https://, not {text}"
                );
                text.to_owned()
            }
            None if self.is_local() && !wants_tls => format!("http://{text}"),
            None => format!("https://{text}"),
        })
    }

    fn tls(&self) -> Result<ClientTlsConfig> {
        let identity = self.cert_file.as_deref().zip(self.key_file.as_deref());
        let tls = http::grpc_tls(self.ca_file.as_deref(), identity)?;
        Ok(match &self.server_name {
            Some(name) => tls.domain_name(name),
            None => tls,
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Words {
        #[command(flatten)]
        destination: Destination,
    }

    fn url(words: &str) -> Result<String> {
        let words = ["top"].into_iter().chain(words.split_whitespace());
        Words::try_parse_from(words)?.destination.url()
    }

    #[test]
    fn plaintext_is_the_default_only_on_loopback() {
        for (words, expected) in [
            ("", "http://127.0.0.1:4747"),
            ("--ca-file ca.pem", "https://127.0.0.1:4747"),
            ("--server [::1]:9", "http://[::1]:9"),
            ("--server localhost:9", "http://localhost:9"),
            ("--server node.invalid:9", "https://node.invalid:9"),
            ("--server http://node.invalid:9", "http://node.invalid:9"),
        ] {
            assert_eq!(url(words).unwrap(), expected);
        }
        assert!(url("--server http://localhost:9 --ca-file ca.pem").is_err());
        assert!(url("--server ftp://localhost:9").is_err());
    }
}
