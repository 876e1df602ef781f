//! A container's names, from the files that its runtime keeps on the host.
//!
//! These files also hold the container's arguments and environment. The types below have no field
//! for either, so the parser passes over them.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use profiler_store::{Labels, label};
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::cgroup::Container;
use super::set;
use crate::process::OpenFile;

const MAX_FILE_BYTES: u64 = 4 << 20;

const DOCKER_ROOTS: &[&str] = &["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"];
const CONTAINERD_ROOTS: &[&str] = &[
    "/run/containerd",
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
];
const CONTAINERD_NAMESPACES: &[&str] = &["k8s.io", "default"];
/// CRI-O and Podman share these.
const STORAGE_ROOTS: &[&str] = &["/run/containers/storage", "/var/lib/containers/storage"];
const STORAGE_DRIVERS: &[&str] = &["overlay", "btrfs", "zfs", "vfs"];

/// The host's file system.
pub struct StateFiles(OwnedFd);

/// The files that one user's runtimes keep.
struct Search<'a> {
    root: &'a OwnedFd,
    id: &'a str,
    /// A user's links must not lead to the files of another.
    owner: Option<u32>,
}

impl StateFiles {
    pub fn under(root: &Path) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let opened = rustix::fs::open(root, flags, Mode::empty());
        Ok(Self(opened.with_context(|| {
            format!("cannot open the host's root, {}", root.display())
        })?))
    }

    /// Empty if no runtime knows the container.
    pub fn read(&self, container: &Container) -> Labels {
        let system = Search {
            root: &self.0,
            id: &container.id,
            owner: None,
        };
        let rootless = |user| {
            let data = format!("{}/.local/share", system.home_of(user)?);
            let owner = Some(user);
            let search = Search { owner, ..system };
            (search.docker(&format!("{data}/docker")))
                .or_else(|| search.podman(&format!("{data}/containers/storage")))
        };
        let names = (DOCKER_ROOTS.iter().find_map(|root| system.docker(root)))
            .or_else(|| system.docker(&system.json::<Daemon>("/etc/docker/daemon.json")?.root?))
            .or_else(|| {
                CONTAINERD_ROOTS
                    .iter()
                    .find_map(|root| system.containerd(root))
            })
            .or_else(|| STORAGE_ROOTS.iter().find_map(|root| system.cri_o(root)))
            .or_else(|| STORAGE_ROOTS.iter().find_map(|root| system.podman(root)))
            .or_else(|| rootless(container.user?));
        names.map(Names::into_labels).unwrap_or_default()
    }
}

impl Search<'_> {
    fn docker(&self, root: &str) -> Option<Names> {
        let state: Docker = self.json(&format!("{root}/containers/{}/config.v2.json", self.id))?;
        let marked = state.config.labels.unwrap_or_default().into_names();
        let name = state.name.trim_start_matches('/');
        Some(Names {
            container: marked.container.or_else(|| Some(name.into())),
            image: state.config.image,
            ..marked
        })
    }

    fn containerd(&self, root: &str) -> Option<Names> {
        CONTAINERD_NAMESPACES.iter().find_map(|namespace| {
            self.bundle(&format!(
                "{root}/io.containerd.runtime.v2.task/{namespace}/{}",
                self.id
            ))
        })
    }

    fn cri_o(&self, root: &str) -> Option<Names> {
        STORAGE_DRIVERS.iter().find_map(|driver| {
            self.bundle(&format!("{root}/{driver}-containers/{}/userdata", self.id))
        })
    }

    /// Podman's bundles lie among CRI-O's, and hold no names.
    fn bundle(&self, folder: &str) -> Option<Names> {
        let bundle: Bundle = self.json(&format!("{folder}/config.json"))?;
        let names = bundle.annotations?.into_names();
        (names.container.is_some() || names.pod.is_some()).then_some(names)
    }

    fn podman(&self, root: &str) -> Option<Names> {
        // The second list has those that were started with `--rm`.
        let lists = ["containers.json", "volatile-containers.json"];
        let paths = (STORAGE_DRIVERS.iter())
            .flat_map(|driver| lists.map(|list| format!("{root}/{driver}-containers/{list}")));
        let mut all = paths
            .filter_map(|path| self.json::<Vec<Stored>>(&path))
            .flatten();
        let stored = all.find(|stored| stored.id == self.id)?;
        let metadata = serde_json::from_str::<StoredMetadata>(&stored.metadata);
        Some(Names {
            container: stored.names.into_iter().next(),
            image: metadata.ok().and_then(|metadata| metadata.image),
            ..Names::default()
        })
    }

    fn home_of(&self, user: u32) -> Option<String> {
        let lines = self.open("/etc/passwd")?.split(b'\n');
        lines.map_while(Result::ok).find_map(|line| {
            let line = String::from_utf8_lossy(&line);
            let mut fields = line.split(':');
            (fields.nth(2)?.parse() == Ok(user)).then(|| fields.nth(2).map(String::from))?
        })
    }

    fn json<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        let parsed = serde_json::from_reader(self.open(path)?);
        // The error's own text could quote the file.
        let complain = |_: &_| log::debug!("{path:?} is too large, or not in the form expected");
        parsed.inspect_err(complain).ok()
    }

    fn open(&self, path: &str) -> Option<impl BufRead + use<>> {
        let file = OpenFile::open_in(self.root, Path::new(path)).inspect_err(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                log::debug!("cannot read {path:?}: {error}");
            }
        });
        let file = file.ok()?;
        let owner = file.metadata().ok()?.uid();
        (self.owner.is_none_or(|user| user == owner))
            .then(|| BufReader::new(file.take(MAX_FILE_BYTES)))
    }
}

#[derive(Default)]
struct Names {
    container: Option<String>,
    /// With its tag or digest.
    image: Option<String>,
    pod: Option<String>,
    namespace: Option<String>,
    workload: Option<String>,
}

impl Names {
    fn into_labels(self) -> Labels {
        // The name of every pod's sandbox, under Docker and CRI-O.
        let container = self.container.filter(|name| name != "POD");
        let mut labels = Labels::new();
        for (name, value) in [
            (label::CONTAINER, container.as_deref()),
            (label::POD, self.pod.as_deref()),
            (label::NAMESPACE, self.namespace.as_deref()),
            (label::WORKLOAD, self.workload.as_deref()),
        ] {
            set(&mut labels, name, value.unwrap_or_default());
        }
        set_image(&mut labels, self.image.as_deref().unwrap_or_default());
        labels
    }
}

pub fn set_image(labels: &mut Labels, reference: &str) {
    let (image, version) = split_image(reference);
    set(labels, label::IMAGE, image);
    set(labels, label::VERSION, version);
}

/// `REPOSITORY[:TAG][@sha256:DIGEST]` as the repository, and the tag or else the digest's start.
fn split_image(reference: &str) -> (&str, &str) {
    let (name, digest) = match reference.strip_prefix("sha256:") {
        Some(id) => ("", id),
        None => reference.split_once("@sha256:").unwrap_or((reference, "")),
    };
    match name.rsplit_once(':') {
        // Before a slash, it would be a registry's port.
        Some((repository, tag)) if !tag.contains('/') => (repository, tag),
        _ => (name, digest.get(..12).unwrap_or_default()),
    }
}

/// Docker's `daemon.json`.
#[derive(Deserialize)]
struct Daemon {
    #[serde(rename = "data-root")]
    root: Option<String>,
}

/// Docker's `config.v2.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Docker {
    name: String,
    config: DockerConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerConfig {
    image: Option<String>,
    labels: Option<Marks>,
}

/// The `config.json` of the OCI runtime specification.
#[derive(Deserialize)]
struct Bundle {
    annotations: Option<Marks>,
}

/// An entry of Podman's `containers.json`.
#[derive(Deserialize)]
struct Stored {
    id: String,
    #[serde(default)]
    names: Vec<String>,
    /// JSON, in a string.
    #[serde(default)]
    metadata: String,
}

#[derive(Deserialize)]
struct StoredMetadata {
    #[serde(rename = "image-name")]
    image: Option<String>,
}

/// The annotations and Docker labels that hold names.
#[derive(Default, Deserialize)]
struct Marks {
    #[serde(rename = "io.kubernetes.cri.container-name")]
    containerd_container: Option<String>,
    #[serde(rename = "io.kubernetes.cri.image-name")]
    containerd_image: Option<String>,
    #[serde(rename = "io.kubernetes.cri.sandbox-name")]
    containerd_pod: Option<String>,
    #[serde(rename = "io.kubernetes.cri.sandbox-namespace")]
    containerd_namespace: Option<String>,
    #[serde(rename = "io.kubernetes.container.name")]
    kubelet_container: Option<String>,
    #[serde(rename = "io.kubernetes.pod.name")]
    kubelet_pod: Option<String>,
    #[serde(rename = "io.kubernetes.pod.namespace")]
    kubelet_namespace: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.ImageName")]
    cri_o_image: Option<String>,
    #[serde(rename = "nerdctl/name")]
    nerdctl_container: Option<String>,
    #[serde(rename = "com.docker.compose.service")]
    compose_service: Option<String>,
    #[serde(rename = "com.docker.compose.container-number")]
    compose_number: Option<String>,
    #[serde(rename = "com.docker.swarm.service.name")]
    swarm_service: Option<String>,
}

impl Marks {
    fn into_names(self) -> Names {
        Names {
            container: (self.containerd_container)
                .or(self.kubelet_container)
                .or(self.nerdctl_container),
            image: self.containerd_image.or(self.cri_o_image),
            pod: self.containerd_pod.or(self.kubelet_pod),
            namespace: self.containerd_namespace.or(self.kubelet_namespace),
            // An image that Compose built names its service too, whoever runs it, but has no number.
            workload: (self.swarm_service).or(self.compose_number.and(self.compose_service)),
        }
    }
}

#[cfg(test)]
mod tests;
