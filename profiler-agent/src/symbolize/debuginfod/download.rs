//! Asking each server in turn for a file.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ureq::http::{StatusCode, Uri};
use ureq::tls::RootCerts;

use super::Artifact;
use super::cache::Cache;

/// A server may have to unpack a large package before it answers.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const FILE_LIMIT: Duration = Duration::from_secs(10 * 60);
/// A server that cannot be reached is left alone for this long, so that each file does not wait anew.
const REST: Duration = Duration::from_secs(60);

pub struct Downloader {
    http: ureq::Agent,
    /// Each with the time at which it last could not be reached.
    servers: Vec<(Uri, Option<Instant>)>,
    cache: Arc<Cache>,
    received_bytes: Arc<AtomicU64>,
}

impl Downloader {
    pub fn new(servers: &[Uri], cache: Arc<Cache>, received_bytes: Arc<AtomicU64>) -> Self {
        let config = crate::http::client(RootCerts::PlatformVerifier)
            .timeout_per_read(Some(SILENCE_LIMIT))
            .timeout_global(Some(FILE_LIMIT));
        Self {
            http: config.build().into(),
            servers: servers.iter().map(|url| (url.clone(), None)).collect(),
            cache,
            received_bytes,
        }
    }

    /// Afterwards the cache has the file, if any server had.
    pub fn fetch(&mut self, artifact: &Artifact) {
        for n in 0..self.servers.len() {
            let (server, failed) = &self.servers[n];
            if failed.is_some_and(|failed| failed.elapsed() < REST)
                || self.cache.is_missing(server, artifact)
            {
                continue;
            }
            match self.fetch_from(server, artifact) {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => {
                    // The URL may hold a password.
                    let (id, host) = (hex::encode(&artifact.id), server.host().unwrap_or_default());
                    log::warn!("cannot fetch the build ID {id} from {host}: {error:#}");
                    self.servers[n].1 = error.is::<ureq::Error>().then(Instant::now);
                }
            }
        }
    }

    fn fetch_from(&self, server: &Uri, artifact: &Artifact) -> Result<bool> {
        let (id, kind) = (hex::encode(&artifact.id), artifact.kind.name());
        let url = format!(
            "{}/buildid/{id}/{kind}",
            server.to_string().trim_end_matches('/')
        );
        let response = self.http.get(url).call()?;
        match response.status() {
            StatusCode::OK => {
                let body = response.into_body();
                self.cache.check_size(body.content_length().unwrap_or(0))?;
                self.cache
                    .store(artifact, Counted(body.into_reader(), &self.received_bytes))?;
                Ok(true)
            }
            StatusCode::NOT_FOUND => self.cache.note_missing(server, artifact).map(|()| false),
            status if status.is_redirection() => {
                bail!("it answered {status}, and redirects are not followed")
            }
            status => bail!("it answered {status}"),
        }
    }
}

struct Counted<'a, R>(R, &'a AtomicU64);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        self.1.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}
