//! The flags that turn on labels from Kubernetes.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ureq::http::Uri;

const HEADING: &str = "Kubernetes";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
pub struct KubernetesOptions {
    /// Label samples with this node's pods, which are watched through the Kubernetes API
    #[arg(long, env = "PROFILER_KUBERNETES_NODE", value_name = "NAME")]
    #[arg(value_parser = parse_node, help_heading = HEADING)]
    kubernetes_node: Option<String>,

    /// The API server [default: the one that Kubernetes gives a pod]
    #[arg(long, env = "PROFILER_KUBERNETES_API", value_name = "URL")]
    #[arg(value_parser = parse_api, help_heading = HEADING)]
    kubernetes_api: Option<Uri>,

    /// A folder with the files `token` and `ca.crt` [default: the pod's service account]
    #[arg(long, env = "PROFILER_KUBERNETES_CREDENTIALS", value_name = "DIR")]
    #[arg(help_heading = HEADING)]
    kubernetes_credentials: Option<PathBuf>,

    /// Give samples this label of their pod, as label_KEY (repeatable)
    #[arg(long, env = "PROFILER_POD_LABEL", value_name = "KEY")]
    #[arg(value_delimiter = ',', help_heading = HEADING)]
    pod_label: Vec<PodLabel>,
}

/// What to watch, and where.
pub struct Settings {
    pub node: String,
    pub api: Uri,
    pub credentials: PathBuf,
    pub pod_labels: Vec<PodLabel>,
}

impl KubernetesOptions {
    /// `None` unless a node is named.
    pub fn settings(&self) -> Result<Option<Settings>> {
        let Some(node) = self.kubernetes_node.clone() else {
            ensure!(
                *self == Self::default(),
                "--pod-label, --kubernetes-api and --kubernetes-credentials need --kubernetes-node"
            );
            return Ok(None);
        };
        Ok(Some(Settings {
            node,
            api: self.kubernetes_api.clone().map_or_else(api_of_pod, Ok)?,
            credentials: (self.kubernetes_credentials.clone()).unwrap_or(SERVICE_ACCOUNT.into()),
            pod_labels: self.pod_label.clone(),
        }))
    }
}

fn api_of_pod() -> Result<Uri> {
    let variable = |name| {
        env::var(name).with_context(|| format!("outside a pod, give --kubernetes-api: {name}"))
    };
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let port = variable("KUBERNETES_SERVICE_PORT")?;
    let url = match host.contains(':') {
        true => format!("https://[{host}]:{port}"),
        false => format!("https://{host}:{port}"),
    };
    parse_api(&url).with_context(|| format!("the pod's variables give the API server as {url:?}"))
}

fn parse_api(text: &str) -> Result<Uri> {
    let url: Uri = text.trim().parse()?;
    ensure!(
        url.scheme_str() == Some("https") && !text.contains(['?', '@']),
        "expected a URL such as https://HOST:6443"
    );
    Ok(url)
}

/// A wrong name would match no pod, and nothing would say why.
fn parse_node(text: &str) -> Result<String> {
    let name = text.trim();
    let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
    ensure!(
        !name.is_empty() && name.chars().all(is_allowed),
        "a node's name has only lower-case letters, digits, `-` and `.`"
    );
    Ok(name.into())
}

/// A label of pods that samples get too.
#[derive(Clone, Debug, PartialEq)]
pub struct PodLabel {
    pub key: String,
    /// With a prefix, so that a pod cannot replace a label such as `namespace`.
    pub name: Arc<str>,
}

impl FromStr for PodLabel {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const PUNCTUATION: [char; 4] = ['-', '_', '.', '/'];
        let key = text.trim();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || PUNCTUATION.contains(&c);
        ensure!(
            !key.is_empty() && key.chars().all(is_allowed),
            "expected the key of a label, such as team or app.kubernetes.io/version"
        );
        Ok(Self {
            key: key.into(),
            name: format!("label_{}", key.replace(PUNCTUATION, "_")).into(),
        })
    }
}
