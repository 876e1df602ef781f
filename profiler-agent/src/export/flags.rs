//! The flags that say where to export, and how.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tonic::transport::Uri;

use super::Backend;
use super::headers::Headers;
use crate::cli::duration::parse_duration;
use crate::http::is_loopback;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    /// Protobuf in a POST, usually to port 4318
    Http,
    /// Usually to port 4317
    Grpc,
}

/// The URL and the headers are checked later, since clap's errors would quote their secrets.
#[derive(clap::Args, Debug, PartialEq)]
pub struct ExportFlags {
    /// Push profiles to this OTLP back end, as in https://HOST:4318
    #[arg(
        long,
        env = "PROFILER_EXPORT_URL",
        value_name = "URL",
        hide_env_values = true
    )]
    export_url: Option<String>,

    /// How to speak to --export-url
    #[arg(
        long,
        env = "PROFILER_EXPORT_PROTOCOL",
        value_name = "NAME",
        default_value = "http"
    )]
    export_protocol: Protocol,

    /// A header for each export (repeatable). Other users can read a command line
    #[arg(long, env = "PROFILER_EXPORT_HEADER", value_name = "NAME=VALUE")]
    #[arg(value_delimiter = '\n', hide_env_values = true)]
    export_header: Vec<String>,

    /// A file with a header on each line, which is read for each export
    #[arg(long, env = "PROFILER_EXPORT_HEADERS_FILE", value_name = "FILE")]
    export_headers_file: Option<PathBuf>,

    /// The authorities, in PEM, that may have signed the back end's certificate [default: the system's]
    #[arg(long, env = "PROFILER_EXPORT_CA_FILE", value_name = "FILE")]
    export_ca_file: Option<PathBuf>,

    /// The certificate, in PEM, for a back end that asks for one
    #[arg(long, env = "PROFILER_EXPORT_CERT_FILE", value_name = "FILE")]
    export_cert_file: Option<PathBuf>,

    /// The key of --export-cert-file
    #[arg(long, env = "PROFILER_EXPORT_KEY_FILE", value_name = "FILE")]
    export_key_file: Option<PathBuf>,

    /// How long the back end may take to answer
    #[arg(
        long,
        env = "PROFILER_EXPORT_TIMEOUT",
        value_name = "DURATION",
        default_value = "30s"
    )]
    #[arg(value_parser = parse_duration)]
    export_timeout: Duration,

    /// Drop unsent samples that are older than this [default: send all that is held]
    #[arg(long, env = "PROFILER_EXPORT_MAX_AGE", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    export_max_age: Option<Duration>,
}

/// The flags, once checked.
pub struct Settings {
    pub url: Uri,
    pub protocol: Protocol,
    pub headers: Headers,
    pub ca_file: Option<PathBuf>,
    /// The files of a certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
    pub timeout: Duration,
    pub max_age: Option<Duration>,
}

impl Settings {
    pub fn is_secure(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    pub fn identity(&self) -> Option<(&Path, &Path)> {
        (self.identity.as_ref()).map(|(chain, key)| (&**chain, &**key))
    }
}

impl ExportFlags {
    /// Reads every file that the flags name, and contacts nobody. `None` if export is off.
    pub fn backend(&self) -> Result<Option<Backend>> {
        let has_headers = !self.export_header.is_empty() || self.export_headers_file.is_some();
        let has_tls = self.export_ca_file.is_some() || self.export_cert_file.is_some();
        ensure!(
            self.export_cert_file.is_some() == self.export_key_file.is_some(),
            "--export-cert-file and --export-key-file need each other"
        );
        let Some(url) = &self.export_url else {
            ensure!(
                !has_headers && !has_tls,
                "the export's headers and certificates need --export-url"
            );
            return Ok(None);
        };
        let settings = Settings {
            url: parse_url(url)?,
            protocol: self.export_protocol,
            headers: Headers::new(&self.export_header, self.export_headers_file.clone())?,
            ca_file: self.export_ca_file.clone(),
            identity: (self.export_cert_file.clone()).zip(self.export_key_file.clone()),
            timeout: self.export_timeout,
            max_age: self.export_max_age,
        };
        if !settings.is_secure() {
            ensure!(
                !has_tls,
                "the export's certificates need https:// in --export-url"
            );
            if !settings.url.host().is_some_and(is_loopback) {
                log::warn!(
                    "{} is not https: stacks and headers travel in the clear",
                    settings.url
                );
            }
        }
        Backend::new(settings).map(Some)
    }
}

fn parse_url(text: &str) -> Result<Uri> {
    let url = text.trim().parse::<Uri>().ok();
    let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let url = url.context("--export-url must be https://HOST:PORT or http://HOST:PORT")?;
    ensure!(
        !text.contains(['@', '?']),
        "--export-url is logged, so it may hold no password or query: use --export-headers-file"
    );
    Ok(url)
}
