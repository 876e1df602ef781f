use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

const DOCKER_PATH: &str = "var/lib/docker/containers/ID/config.v2.json";
const DOCKER: &str = r#"{"Args": ["secret"], "Name": "/web", "Image": "sha256:77",
    "Config": {"Env": ["KEY=secret"], "Image": "nginx:1.27", "Labels": null}}"#;
const DOCKER_LABELS: &str = "container=web image=nginx version=1.27";
const PODMAN: &str = r#"[{"id": "other"}, {"id": "ID", "names": ["db"],
    "metadata": "{\"image-name\":\"docker.io/library/redis:7\",\"name\":\"db\"}"}]"#;
const PODMAN_LABELS: &str = "container=db image=docker.io/library/redis version=7";

struct Host(TempDir);

fn id() -> String {
    "5e".repeat(32)
}

impl Host {
    fn with(files: &[(&str, &str)]) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        for (path, text) in files {
            fs::write(host.place(path), text.replace("ID", &id())).unwrap();
        }
        host
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path.replace("ID", &id()));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn labels(&self, user: Option<u32>) -> String {
        let files = StateFiles::under(self.0.path()).unwrap();
        let labels = files.read(&Container {
            id: id(),
            user,
            pod_uid: None,
        });
        let pairs = labels.iter().map(|(name, value)| format!("{name}={value}"));
        pairs.collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn each_runtime_names_its_containers() {
    let compose = r#"{"Name": "/shop-web-2", "Config": {"Image": "shop-web", "Labels": {
        "com.docker.compose.service": "web", "com.docker.compose.container-number": "2"}}}"#;
    let built_by_compose = r#"{"Name": "/once", "Config": {"Labels": {
        "com.docker.compose.service": "web"}}}"#;
    let sandbox = r#"{"Name": "/k8s_POD_cart-0_shop", "Config": {"Labels": {
        "io.kubernetes.container.name": "POD", "io.kubernetes.pod.name": "cart-0"}}}"#;
    let containerd = r#"{"process": {"env": ["KEY=secret"]}, "annotations": {
        "io.kubernetes.cri.container-name": "api", "io.kubernetes.cri.sandbox-name": "cart-0",
        "io.kubernetes.cri.image-name": "cart:v2", "io.kubernetes.cri.sandbox-namespace": "shop"}}"#;
    let cri_o = r#"{"annotations": {
        "io.kubernetes.container.name": "api", "io.kubernetes.pod.name": "cart-0",
        "io.kubernetes.cri-o.ImageName": "cart:v2", "io.kubernetes.pod.namespace": "shop"}}"#;
    let in_pod = "container=api image=cart namespace=shop pod=cart-0 version=v2";
    for (path, text, expected) in [
        (DOCKER_PATH, DOCKER, DOCKER_LABELS),
        (
            DOCKER_PATH,
            compose,
            "container=shop-web-2 image=shop-web workload=web",
        ),
        (DOCKER_PATH, built_by_compose, "container=once"),
        (DOCKER_PATH, sandbox, "pod=cart-0"),
        (
            "run/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json",
            containerd,
            in_pod,
        ),
        (
            "run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json",
            containerd,
            in_pod,
        ),
        (
            "run/containers/storage/overlay-containers/ID/userdata/config.json",
            cri_o,
            in_pod,
        ),
        (
            "var/lib/containers/storage/vfs-containers/volatile-containers.json",
            PODMAN,
            PODMAN_LABELS,
        ),
    ] {
        assert_eq!(Host::with(&[(path, text)]).labels(None), expected, "{path}");
    }
}

#[test]
fn a_bundle_without_names_does_not_end_the_search() {
    let host = Host::with(&[
        (
            "var/lib/containers/storage/overlay-containers/ID/userdata/config.json",
            r#"{"annotations": {"io.container.manager": "libpod"}}"#,
        ),
        (
            "var/lib/containers/storage/overlay-containers/containers.json",
            PODMAN,
        ),
    ]);
    assert_eq!(host.labels(None), PODMAN_LABELS);
}

#[test]
fn dockers_own_configuration_says_where_its_state_is() {
    let host = Host::with(&[
        ("etc/docker/daemon.json", r#"{"data-root": "/big/docker"}"#),
        ("big/docker/containers/ID/config.v2.json", DOCKER),
    ]);
    assert_eq!(host.labels(None), DOCKER_LABELS);
}

#[test]
fn rootless_state_counts_only_if_it_is_that_users_own() {
    let own = rustix::process::geteuid().as_raw();
    let passwd = format!(
        "a:x:{own}:9::/home/a:/bin/sh\nb:x:{}:9::/home/a:/bin/sh\n",
        own + 1
    );
    for (path, text, expected) in [
        ("docker/containers/ID/config.v2.json", DOCKER, DOCKER_LABELS),
        (
            "containers/storage/overlay-containers/containers.json",
            PODMAN,
            PODMAN_LABELS,
        ),
    ] {
        let path = format!("home/a/.local/share/{path}");
        let host = Host::with(&[("etc/passwd", &passwd), (&path, text)]);
        assert_eq!(host.labels(Some(own)), expected);
        assert_eq!(host.labels(Some(own + 1)), "");
        assert_eq!(host.labels(None), "");
    }
}

#[test]
fn only_small_regular_files_inside_the_root_are_read() {
    let padded = " ".repeat(MAX_FILE_BYTES as usize) + DOCKER;
    assert_eq!(Host::with(&[(DOCKER_PATH, &padded)]).labels(None), "");

    let host = Host::with(&[]);
    rustix::fs::mkfifoat(rustix::fs::CWD, host.place(DOCKER_PATH), Mode::RWXU).unwrap();
    assert_eq!(host.labels(None), "");

    let (host, outside) = (Host::with(&[]), Host::with(&[(DOCKER_PATH, DOCKER)]));
    symlink(outside.place(DOCKER_PATH), host.place(DOCKER_PATH)).unwrap();
    assert_eq!(host.labels(None), "");
}

#[test]
fn an_image_is_split_into_repository_and_version() {
    for (reference, expected) in [
        ("nginx", ("nginx", "")),
        ("localhost:5000/a/b", ("localhost:5000/a/b", "")),
        ("localhost:5000/a/b:1.2", ("localhost:5000/a/b", "1.2")),
        ("a:1.2@sha256:0123456789abcdef", ("a", "1.2")),
        ("a@sha256:0123456789abcdef", ("a", "0123456789ab")),
        ("sha256:0123456789abcdef", ("", "0123456789ab")),
    ] {
        assert_eq!(split_image(reference), expected);
    }
}

#[test]
fn a_damaged_file_never_gives_its_arguments_or_environment() {
    let host = Host::with(&[]);
    let mut random = fastrand::Rng::with_seed(4);
    let mut named = 0;
    for _ in 0..1000 {
        let mut bytes = DOCKER.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.choice(*b"\"{}[]:,\\ a\xff\0").unwrap();
        }
        fs::write(host.place(DOCKER_PATH), bytes).unwrap();
        let labels = host.labels(None);
        assert!(!labels.contains("secret"), "{labels}");
        named += usize::from(!labels.is_empty());
    }
    assert!(named > 10);
}
