//! What the path of a process's cgroup says of it.

use super::systemd::Unit;
use crate::bpf::CgroupPath;

const ID_DIGITS: usize = 64;
/// A static pod's is a bare hash, and any other's a UUID.
const MIN_POD_UID_DIGITS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The innermost, where containers are nested.
    pub container: Option<Container>,
    /// In a container, only a unit inside it, or one that exists to run it.
    pub unit: Option<Unit>,
    containers: usize,
    unit_depth: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    /// 64 hexadecimal digits.
    pub id: String,
    /// The user whose rootless runtime may have started it.
    pub user: Option<u32>,
    /// Of the innermost Kubernetes pod around it.
    pub pod_uid: Option<String>,
}

impl Placement {
    /// Hierarchies can disagree: a runtime may leave one alone, and systemd uses only the upper
    /// levels of some. So the one that says most decides.
    pub fn of(cgroups: &[CgroupPath]) -> Self {
        let all = cgroups
            .iter()
            .map(|at| (Self::parse(&at.path), at.hierarchy));
        let best = all.max_by_key(|(placement, hierarchy)| {
            let is_service = placement.service().is_some();
            let is_version_2 = *hierarchy == 0;
            (
                placement.containers,
                is_service,
                placement.unit_depth,
                is_version_2,
            )
        });
        best.map(|(placement, _)| placement).unwrap_or_default()
    }

    pub fn service(&self) -> Option<String> {
        self.unit.as_ref()?.service()
    }

    fn parse(path: &str) -> Self {
        let mut found = Self::default();
        let (mut user, mut pod_uid) = (None, None);
        // The cgroups below a unit are its own business, unless it runs another systemd.
        let mut may_be_unit = true;
        for (depth, directory) in path.split('/').enumerate() {
            pod_uid = pod_in(directory).or(pod_uid);
            if let Some((runtime, id)) = container_in(directory) {
                // With `--cgroups=split`, Podman keeps a container inside the service that runs it.
                if runtime != "libpod-payload-" {
                    (found.unit, found.unit_depth) = (None, 0);
                }
                found.container = Some(Container {
                    id: id.into(),
                    user,
                    pod_uid: pod_uid.map(|uid| uid.replace('_', "-")),
                });
                found.containers += 1;
                may_be_unit = true;
            } else if let Some(unit) = Unit::of(directory, user.is_some()).filter(|_| may_be_unit) {
                may_be_unit = unit.manager_of().is_some();
                user = user.or(unit.manager_of());
                (found.unit, found.unit_depth) = (Some(unit), depth);
            } else if directory.ends_with(".slice") {
                may_be_unit = true;
            }
        }
        found
    }
}

/// What comes before a container's ID in the name of its cgroup, and that ID.
///
/// Every runtime ends the name with it: `ID`, `crio-ID`, `docker-ID.scope`, `SLICE:cri-containerd:ID`.
fn container_in(directory: &str) -> Option<(&str, &str)> {
    let name = directory.strip_suffix(".scope").unwrap_or(directory);
    let (runtime, id) = name.split_at_checked(name.len().checked_sub(ID_DIGITS)?)?;
    let is_id = id.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
    // conmon watches a container from outside, in a cgroup that has the container's ID.
    let is_runtime =
        runtime.is_empty() || runtime.ends_with(['-', ':']) && !runtime.contains("conmon");
    (is_id && is_runtime).then_some((runtime, id))
}

/// The UID in the name of a pod's cgroup: `podUID`, or `kubepods-podUID.slice` with `_` for `-`.
fn pod_in(directory: &str) -> Option<&str> {
    let uid = match directory.split_once(".slice") {
        Some((slice, _)) => slice.rsplit_once("-pod")?.1,
        None => directory.strip_prefix("pod")?,
    };
    let is_allowed = |c: char| c.is_ascii_hexdigit() || matches!(c, '-' | '_');
    (uid.len() >= MIN_POD_UID_DIGITS && uid.chars().all(is_allowed)).then_some(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "3f9c0e1d2b4a45c8a7e6f5d4c3b2a1903f9c0e1d2b4a45c8a7e6f5d4c3b2a190";
    const USER: &str = "/user.slice/user-1000.slice/user@1000.service";

    fn expand(path: &str) -> String {
        let path = path
            .replace("OUTER", &"ab".repeat(32))
            .replace("USER", USER);
        let path = path.replace("UID_", "0b1c9f6e_7d2a_4c3b_9e8f_a1b2c3d4e5f6");
        let path = path.replace("UID", "0b1c9f6e-7d2a-4c3b-9e8f-a1b2c3d4e5f6");
        path.replace("ID", ID)
    }

    fn place(paths: &[(u32, &str)]) -> Placement {
        let cgroups = paths.iter().map(|&(hierarchy, path)| CgroupPath {
            hierarchy,
            path: expand(path),
        });
        Placement::of(&cgroups.collect::<Vec<_>>())
    }

    fn unit(placement: &Placement) -> &str {
        placement.unit.as_ref().map_or("", |unit| &unit.name)
    }

    #[test]
    fn each_runtime_and_driver_gives_the_container_and_no_unit() {
        for path in [
            "/docker/ID",
            "/system.slice/docker-ID.scope",
            "/system.slice/docker.service/docker/ID",
            "USER/user.slice/docker-ID.scope",
            "/default/ID",
            "/system.slice/nerdctl-ID.scope",
            "/kubepods/burstable/podUID/ID",
            "/kubepods/podUID/crio-ID",
            "/kubepods.slice/kubepods-podUID_.slice/cri-containerd-ID.scope",
            "/kubepods.slice/kubepods-podUID_.slice/crio-ID.scope/container",
            "/system.slice/containerd.service/kubepods-podUID_.slice:cri-containerd:ID",
            "/libpod_parent/libpod-ID",
            "/machine.slice/libpod-ID.scope/container",
            "/machine.slice/machine-libpod_pod_OUTER.slice/libpod-ID.scope",
            "USER/user.slice/libpod-ID.scope/container",
            "/docker/OUTER/kubelet/kubepods/besteffort/podUID/ID",
            "/system.slice/docker-OUTER.scope/kubelet.slice/kubelet-kubepods.slice/cri-containerd-ID.scope",
        ] {
            let placement = place(&[(0, path)]);
            let expected = Container {
                id: ID.into(),
                user: path.starts_with("USER").then_some(1000),
                pod_uid: path.contains("podUID").then(|| expand("UID")),
            };
            assert_eq!(placement.container, Some(expected), "{path}");
            assert_eq!(placement.unit, None, "{path}");
        }
    }

    #[test]
    fn monitors_and_health_checks_are_neither_containers_nor_services() {
        for path in [
            "/machine.slice/libpod-conmon-ID.scope",
            "/kubepods.slice/kubepods-podUID_.slice/crio-conmon-ID.scope",
            "/kubepods/podUID/crio-conmon-ID",
            "/libpod_parent/conmon",
            "/system.slice/ID.service",
            "/kubepods/podUID",
        ] {
            let placement = place(&[(0, path)]);
            assert_eq!(
                (placement.service(), placement.container),
                (None, None),
                "{path}"
            );
        }
    }

    #[test]
    fn the_unit_is_the_innermost_that_a_systemd_made() {
        for (path, expected) in [
            ("/system.slice/nginx.service", "nginx.service"),
            (
                "/system.slice/system-getty.slice/getty@tty1.service",
                "getty@tty1.service",
            ),
            ("/system.slice/batch.service/jobs/7", "batch.service"),
            ("/system.slice/batch.service/job.scope", "batch.service"),
            ("/system.slice/web.service/libpod-payload-ID", "web.service"),
            (
                "/system.slice/docker-ID.scope/system.slice/kubelet.service",
                "kubelet.service",
            ),
            ("/docker/ID/init.scope", "init.scope"),
            (
                "/lxc.payload.db/system.slice/mariadb.service",
                "mariadb.service",
            ),
            ("USER", "user@1000.service"),
            ("USER/init.scope", "init.scope"),
            ("USER/app.slice/syncthing.service", "syncthing.service"),
            ("/system.slice", ""),
        ] {
            assert_eq!(unit(&place(&[(0, path)])), expected, "{path}");
        }
    }

    #[test]
    fn the_hierarchy_that_says_most_decides() {
        let hybrid = place(&[(0, "/system.slice/containerd.service"), (4, "/docker/ID")]);
        assert_eq!((unit(&hybrid), hybrid.container.is_some()), ("", true));
        let coarse = place(&[(1, "USER/app.slice/vte-spawn-UID.scope"), (4, "USER")]);
        assert!(unit(&coarse).starts_with("vte-spawn"));
        let tied = place(&[(0, "/a.service"), (3, "/b.service")]);
        assert_eq!(unit(&tied), "a.service");
        assert_eq!(place(&[]), Placement::default());
    }

    #[test]
    fn no_path_gives_a_bad_id_or_a_service_for_each_id() {
        let pieces = [
            "/", "/", "ID", "ID", "-", ":", "@", ".scope", ".service", ".slice", "docker",
            "conmon", "user@1", "_", "é", r"\x", "USER", "..",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        let mut containers = 0;
        for _ in 0..20_000 {
            let path: String = (0..random.usize(..12))
                .filter_map(|_| random.choice(pieces))
                .collect();
            let placement = place(&[(0, &path)]);
            let service = placement.service().unwrap_or("none".into());
            assert!(!service.is_empty() && !service.split('-').any(|word| word == ID));
            if let Some(container) = placement.container {
                assert_eq!(container.id, ID, "{path}");
                containers += 1;
            }
        }
        assert!(containers > 100);
    }
}
