//! The flags that shape labels.

use std::path::PathBuf;

use profiler_store::Labels;

use super::kubernetes::KubernetesOptions;
use super::rules::{Rules, StaticLabel};
use super::set;

#[derive(clap::Args, Clone, Debug, PartialEq)]
pub struct LabelOptions {
    /// Give every sample this label (repeatable)
    #[arg(
        long,
        env = "PROFILER_LABEL",
        value_name = "NAME=VALUE",
        value_delimiter = ','
    )]
    label: Vec<StaticLabel>,

    /// Change labels or drop samples, as in 'set service_name=cart if {process="java"}'. The
    /// actions are set, rename, remove, drop and keep (repeatable)
    #[arg(long, env = "PROFILER_RELABEL", value_name = "RULE")]
    relabel: Vec<Rules>,

    /// Where the host's files are, for the names of containers. In a container: /proc/1/root
    #[arg(
        long,
        env = "PROFILER_HOST_ROOT",
        value_name = "DIR",
        default_value = "/"
    )]
    pub(super) host_root: PathBuf,

    #[command(flatten)]
    pub(super) kubernetes: KubernetesOptions,
}

impl Default for LabelOptions {
    fn default() -> Self {
        Self {
            label: Vec::new(),
            relabel: Vec::new(),
            host_root: "/".into(),
            kubernetes: KubernetesOptions::default(),
        }
    }
}

impl LabelOptions {
    /// `None` if a rule drops the samples with these labels.
    pub(super) fn apply(&self, mut labels: Labels) -> Option<Labels> {
        for label in &self.label {
            set(&mut labels, &label.name, &label.value);
        }
        (self.relabel.iter()).try_fold(labels, |labels, rules| rules.apply(labels))
    }
}
