//! The two requests that are made of the API server: list a node's pods, and watch them.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Deserialize;
use ureq::tls::Certificate;

use super::options::Settings;
use super::pod::{Metadata, Pod};
use crate::text::TextFile;
use crate::token::Token;
use crate::{http, pem};

const LIST_LIMIT: Duration = Duration::from_secs(60);
/// The server ends a watch after this long. That bounds how long a dead connection goes unnoticed.
const WATCH_SECONDS: std::ops::Range<u64> = 120..240;
const WATCH_GRACE: Duration = Duration::from_secs(15);

pub struct Api<'a> {
    http: ureq::Agent,
    settings: &'a Settings,
}

#[derive(Deserialize)]
pub struct PodList {
    pub metadata: Metadata,
    pub items: Vec<Pod>,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum Event {
    Added(Pod),
    Modified(Pod),
    Deleted(Pod),
    /// A pod with only a resource version, and `null` for its containers.
    Bookmark {
        metadata: Metadata,
    },
    Error(Status),
}

/// The server's reason for a refusal.
#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[serde(default)]
#[error("it answered {code}: {}", message.escape_debug())]
pub struct Status {
    code: u16,
    message: String,
}

impl<'a> Api<'a> {
    /// Reads the credentials, and contacts nobody.
    pub fn new(settings: &'a Settings) -> Result<Self> {
        let authorities =
            pem::certificates(&TextFile::read(&settings.credentials.join("ca.crt"))?)?;
        let roots = (authorities.iter()).map(|der| Certificate::from_der(der).to_owned());
        let http = http::client(roots.into()).build().into();
        let api = Self { http, settings };
        api.token().map(|_| api)
    }

    /// The kubelet replaces it before it expires.
    fn token(&self) -> Result<Token> {
        Token::read(&self.settings.credentials.join("token"))
    }

    /// Version 0 is answered from the server's cache, which is indexed by node and ignores paging.
    /// Any other can make each node's request read the whole cluster's pods from etcd. The answer
    /// may be a little old, and the watch that follows makes up for that.
    pub fn list(&self) -> Result<PodList> {
        let body = self.get(&[("resourceVersion", "0")], LIST_LIMIT)?;
        Ok(serde_json::from_reader(body)?)
    }

    /// The changes after `version`, as they happen.
    pub fn watch(
        &self,
        version: &str,
    ) -> Result<impl Iterator<Item = serde_json::Result<Event>> + use<>> {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let query = [
            ("watch", "true"),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds.to_string()),
        ];
        let body = self.get(&query, Duration::from_secs(seconds) + WATCH_GRACE)?;
        Ok(serde_json::Deserializer::from_reader(body).into_iter())
    }

    fn get(&self, query: &[(&str, &str)], limit: Duration) -> Result<impl BufRead + use<>> {
        let Settings { api, node, .. } = self.settings;
        let url = format!("{}/api/v1/pods", api.to_string().trim_end_matches('/'));
        // Finished pods can pile up by the thousand.
        let running = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        let request = (self.http.get(url).query("fieldSelector", running))
            .query_pairs(query.iter().copied())
            .header("Accept", "application/json")
            .header("Authorization", self.token()?.bearer());
        let response = request
            .config()
            .timeout_global(Some(limit))
            .build()
            .call()?;
        let status = response.status();
        let body = BufReader::new(response.into_body().into_reader());
        if !status.is_success() {
            bail!(Status {
                code: status.as_u16(),
                ..serde_json::from_reader(body).unwrap_or_default()
            });
        }
        Ok(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_does_not_break_the_watch() {
        let sent = r#"{"type":"BOOKMARK","object":{"kind":"Pod","apiVersion":"v1",
            "metadata":{"resourceVersion":"199"},"spec":{"containers":null},"status":{}}}"#;
        let Event::Bookmark { metadata } = serde_json::from_str(sent).unwrap() else {
            panic!("it is not a bookmark");
        };
        assert_eq!(metadata.resource_version, "199");
    }
}
