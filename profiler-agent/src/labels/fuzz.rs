//! See [`crate::fuzz`].

use std::path::Path;

use profiler_store::Labels;

use super::cgroup::{Container, Placement};
use super::kubernetes::api::Event;
use super::rules::{Rules, StaticLabel};
use super::state_files::StateFiles;
use crate::bpf::CgroupPath;

/// A line for each hierarchy.
pub fn cgroup_path(text: &str) {
    let paths = (0..).zip(text.lines()).map(|(hierarchy, path)| CgroupPath {
        hierarchy,
        path: path.into(),
    });
    let placement = Placement::of(&Vec::from_iter(paths));
    placement.service();
    // It becomes a part of paths.
    let id = placement.container.unwrap_or_default().id;
    assert!(id.bytes().all(|byte| byte.is_ascii_hexdigit()));
}

pub fn container_state(root: &Path, id: &str) {
    let files = StateFiles::under(root).expect("the folder exists");
    files.read(&Container {
        id: id.into(),
        ..Container::default()
    });
}

pub fn pod_event(bytes: &[u8]) {
    if let Ok(Event::Added(pod)) = serde_json::from_slice(bytes) {
        pod.describe(&[]);
    }
}

pub fn relabel_rules(text: &str, labels: Labels) {
    let _ = text.parse::<StaticLabel>();
    if let Ok(rules) = text.parse::<Rules>() {
        rules.apply(labels);
    }
}
