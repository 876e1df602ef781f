//! What back ends can take of a profile: few series, few labels, and stacks of a bounded depth.

use std::sync::Arc;

use profiler_store::{Labels, Profile, ProfileBuilder, ProfileType, label};

use super::dictionary::text;
use super::otlp;
use crate::api;

/// Pyroscope keeps the 1,000 locations at the root end. One of them may be the truncation's.
pub const MAX_DEPTH: usize = 999;
pub const TOO_DEEP: &str = "too deep to export";
/// Pyroscope allows 30, those that it adds included.
const MAX_LABELS: usize = 20;
/// Those that back ends and collectors look for. Other labels keep the names that selectors use.
pub const CONVENTIONS: [(&str, &str); 2] = [
    (label::SERVICE_NAME, "service.name"),
    (label::CONTAINER_ID, "container.id"),
];
/// These stay when there are too many labels.
const ESSENTIAL: [&str; 13] = [
    label::SERVICE_NAME,
    label::PROCESS,
    label::BUILD_ID,
    label::HOST,
    label::ARCH,
    label::SYSTEMD_UNIT,
    label::CONTAINER_ID,
    label::CONTAINER,
    label::IMAGE,
    label::VERSION,
    label::POD,
    label::NAMESPACE,
    label::WORKLOAD,
];

/// Pyroscope refuses a hyphen in it.
pub fn type_name(profile_type: &ProfileType) -> String {
    profile_type.name().replace('-', "_")
}

/// The same weights, with the samples of each series together. So are the stacks that begin alike,
/// since each request must spell out all the locations that it uses.
pub fn by_series(profile: &Profile) -> Profile {
    let mut cut = Profile {
        label_sets: profile
            .label_sets
            .iter()
            .map(|set| series(set).into())
            .collect(),
        ..profile.clone()
    };
    for sample in &mut cut.samples {
        if sample.stack.len() > MAX_DEPTH + usize::from(sample.truncated.is_none()) {
            sample.stack.truncate(MAX_DEPTH);
            sample.truncated.get_or_insert_with(|| TOO_DEEP.into());
        }
    }
    let mut builder = ProfileBuilder::new();
    builder.add(&cut);
    let mut merged = builder.build();
    merged.samples.sort_by(|a, b| {
        let by_stack = || a.stack.iter().rev().cmp(b.stack.iter().rev());
        a.labels.cmp(&b.labels).then_with(by_stack)
    });
    merged
}

fn series(labels: &Labels) -> Labels {
    let mut names: Vec<&Arc<str>> = labels.keys().collect();
    names.retain(|name| !matches!(&***name, label::PID | label::THREAD));
    names.sort_by_key(|name| !ESSENTIAL.contains(&&***name));
    let kept = names.into_iter().take(MAX_LABELS);
    kept.map(|name| (name.clone(), labels[name].clone()))
        .collect()
}

pub fn resource(series: &Labels) -> otlp::Resource {
    let attributes = series.iter().map(|(name, value)| {
        let convention = CONVENTIONS.iter().find(|(ours, _)| **ours == **name);
        otlp::KeyValue {
            key: api::cut(convention.map_or(name, |(_, theirs)| theirs)),
            value: Some(otlp::AnyValue {
                value: Some(text(value)),
            }),
            ..Default::default()
        }
    });
    otlp::Resource {
        attributes: attributes.collect(),
    }
}
