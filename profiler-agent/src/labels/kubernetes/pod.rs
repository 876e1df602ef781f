//! A pod as the API describes it, and the labels that it gives.
//!
//! A pod also holds its containers' arguments and environment. The types below have no field for
//! either, so the parser passes over them.

use std::collections::BTreeMap;
use std::ops::Range;

use profiler_store::{Labels, label};
use serde::Deserialize;

use super::options::PodLabel;
use crate::labels::set;
use crate::labels::state_files::set_image;

/// A CronJob ends the names of its Jobs with their time, in minutes since 1970. These are the
/// years 2019 to 2084, and leave out a date such as 20270102.
const SCHEDULED_MINUTES: Range<u64> = 26_000_000..60_000_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub resource_version: String,
    name: String,
    namespace: String,
    uid: String,
    labels: BTreeMap<String, String>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    /// On the API's copy of a static pod: the UID by which the kubelet knows it.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror_of: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
    ephemeral_containers: Vec<ContainerSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerSpec {
    name: String,
    image: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    /// `RUNTIME://ID`
    #[serde(rename = "containerID")]
    id: String,
    last_state: LastState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LastState {
    terminated: Terminated,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminated {
    #[serde(rename = "containerID")]
    id: String,
}

/// All that is kept of a pod.
#[derive(Debug, PartialEq)]
pub struct Description {
    pub labels: Labels,
    /// By ID. A container that was restarted is here twice.
    pub containers: Vec<(String, Labels)>,
}

impl Pod {
    /// The UID in the name of its cgroup.
    pub fn uid(&self) -> &str {
        // Anybody can write the annotation, so it must not claim the UUID of an ordinary pod.
        let mirror_of = self.metadata.annotations.mirror_of.as_deref();
        (mirror_of.filter(|hash| !hash.contains('-'))).unwrap_or(&self.metadata.uid)
    }

    pub fn describe(&self, chosen: &[PodLabel]) -> Description {
        let mut labels = Labels::new();
        set(&mut labels, label::POD, &self.metadata.name);
        set(&mut labels, label::NAMESPACE, &self.metadata.namespace);
        set(&mut labels, label::WORKLOAD, self.workload().unwrap_or(""));
        let application = self.label("app.kubernetes.io/name");
        set(&mut labels, label::SERVICE_NAME, application);
        for PodLabel { key, name } in chosen {
            set(&mut labels, name, self.label(key));
        }
        Description {
            labels,
            containers: self.containers(),
        }
    }

    fn label(&self, key: &str) -> &str {
        self.metadata.labels.get(key).map_or("", |value| value)
    }

    /// Told from names alone, so that no right to read ReplicaSets or Jobs is needed.
    fn workload(&self) -> Option<&str> {
        let owner = (self.metadata.owner_references.iter()).find(|owner| owner.controller)?;
        let (stem, suffix) = owner.name.rsplit_once('-').unwrap_or_default();
        let is_generated = match &*owner.kind {
            "Node" => return self.metadata.name.strip_suffix(&format!("-{}", owner.name)),
            // By a Deployment, or by a Rollout of Argo's.
            "ReplicaSet" => ["pod-template-hash", "rollouts-pod-template-hash"]
                .iter()
                .any(|key| !suffix.is_empty() && self.label(key) == suffix),
            "Job" => (suffix.parse()).is_ok_and(|minute| SCHEDULED_MINUTES.contains(&minute)),
            _ => false,
        };
        Some(if is_generated { stem } else { &owner.name })
    }

    fn containers(&self) -> Vec<(String, Labels)> {
        let (spec, status) = (&self.spec, &self.status);
        let mut found = Vec::new();
        for (specs, statuses) in [
            (&spec.containers, &status.container_statuses),
            (&spec.init_containers, &status.init_container_statuses),
            (
                &spec.ephemeral_containers,
                &status.ephemeral_container_statuses,
            ),
        ] {
            for status in statuses {
                let mut labels = Labels::new();
                set(&mut labels, label::CONTAINER, &status.name);
                // The status may name the image by any of its tags, or by its ID alone.
                if let Some(spec) = specs.iter().find(|spec| spec.name == status.name) {
                    set_image(&mut labels, &spec.image);
                }
                let ids = [&status.id, &status.last_state.terminated.id];
                let ids = ids.into_iter().filter_map(|id| id.split_once("://"));
                found.extend(ids.map(|(_, id)| (id.to_owned(), labels.clone())));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_workload_is_the_controller_without_what_was_generated() {
        for (kind, owner, expected) in [
            ("ReplicaSet", "my-cart-7d4b9c", "my-cart"),
            ("ReplicaSet", "made-by-hand", "made-by-hand"),
            ("ReplicaSet", "plain", "plain"),
            ("StatefulSet", "db-7d4b9c", "db-7d4b9c"),
            ("Job", "backup-29981520", "backup"),
            ("Job", "migrate-20270102", "migrate-20270102"),
            ("Job", "step-2", "step-2"),
            ("Node", "node-1", "etcd"),
        ] {
            let pod = json!({"metadata": {
                "name": "etcd-node-1",
                "labels": {"pod-template-hash": "7d4b9c"},
                "ownerReferences": [
                    {"kind": "ConfigMap", "name": "no-controller"},
                    {"kind": kind, "name": owner, "controller": true},
                ],
            }});
            assert_eq!(Pod::deserialize(pod).unwrap().workload(), Some(expected));
        }
        assert_eq!(Pod::default().workload(), None);
    }

    #[test]
    fn a_pod_cannot_claim_to_mirror_an_ordinary_one() {
        for (claim, expected) in [("9f86d081", "9f86d081"), ("0b1c9f6e-7d2a", "own")] {
            let annotations = json!({"kubernetes.io/config.mirror": claim});
            let pod = json!({"metadata": {"uid": "own", "annotations": annotations}});
            assert_eq!(Pod::deserialize(pod).unwrap().uid(), expected);
        }
    }
}
