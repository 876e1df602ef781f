//! Does the part of the kubelet and its runtime: turns a pod into a bundle for runc.
//!
//! A field that is not understood here is an error, so the chart cannot gain one that is not tested.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use serde::Deserialize;
use serde_json::{Value, json};

/// What the guest's script provides.
const SECRETS: &str = "/run/secrets";
const NODE: &str = "node-1";
/// As in the Dockerfile.
const ENTRY_POINT: &str = "/usr/bin/profiler";

/// These choose a node or an image, or are for the API server and the kubelet alone.
const NOT_FOR_THE_RUNTIME: &[&str] = &[
    "affinity",
    "enableServiceLinks",
    "imagePullPolicy",
    "livenessProbe",
    "nodeSelector",
    "ports",
    "readinessProbe",
    "serviceAccountName",
    "startupProbe",
    "tolerations",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    #[serde(default, rename = "hostPID")]
    host_pid: bool,
    containers: [Container; 1],
    #[serde(default)]
    volumes: Vec<Value>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    command: Option<Vec<String>>,
    args: Vec<String>,
    #[serde(default)]
    env: Vec<Value>,
    resources: Resources,
    security_context: Security,
    #[serde(default)]
    volume_mounts: Vec<Mount>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Resources {
    limits: Limits,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limits {
    memory: String,
    cpu: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Security {
    run_as_user: u32,
    run_as_group: u32,
    read_only_root_filesystem: bool,
    allow_privilege_escalation: Option<bool>,
    capabilities: Capabilities,
    app_armor_profile: Option<Value>,
    seccomp_profile: Option<Value>,
    /// A node without SELinux ignores it, and the guest is one.
    #[serde(rename = "seLinuxOptions")]
    _selinux: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capabilities {
    add: Vec<String>,
    drop: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Mount {
    name: String,
    mount_path: String,
    #[serde(default)]
    read_only: bool,
}

impl Pod {
    /// Writes runc's `config.json`, and beside it what the guest's script must know.
    pub fn write_bundle(&self, name: &str, container_id: &str, folder: &Path) -> Result<()> {
        for (file, text) in [
            ("config.json", self.config(name, container_id)?.to_string()),
            ("id", container_id.into()),
            ("probes", self.probes()?.join(" ")),
            ("host-paths", Vec::from_iter(self.host_paths()).join(" ")),
        ] {
            fs::write(folder.join(file), text)?;
        }
        Ok(())
    }

    fn config(&self, name: &str, container_id: &str) -> Result<Value> {
        let [container] = &self.containers;
        for field in self.others.keys().chain(container.others.keys()) {
            let is_harmless = NOT_FOR_THE_RUNTIME.contains(&field.as_str());
            ensure!(is_harmless, "the pod's {field} is not translated for runc");
        }
        let mut namespaces = vec!["cgroup", "ipc", "mount", "network", "uts"];
        namespaces.extend((!self.host_pid).then_some("pid"));
        let namespaces = namespaces.iter().map(|kind| json!({"type": kind}));
        let Limits { memory, cpu } = &container.resources.limits;
        let mebibytes: u64 = memory.trim_end_matches("Mi").parse()?;
        let millis = cpu.as_ref().map(|cpu| cpu.trim_end_matches('m').parse());
        let quota = (millis.transpose()?).map_or(-1, |millis: i64| millis * 100);
        Ok(json!({
            "ociVersion": "1.0.2",
            "hostname": name,
            "root": {"path": "rootfs", "readonly": container.security_context.read_only_root_filesystem},
            "process": container.process()?,
            "mounts": self.mounts()?,
            "annotations": {
                "io.kubernetes.cri.container-name": container.name,
                "io.kubernetes.cri.image-name": container.image,
                "io.kubernetes.cri.sandbox-name": name,
                "io.kubernetes.cri.sandbox-namespace": "default",
            },
            "linux": {
                "namespaces": Value::from_iter(namespaces),
                "cgroupsPath": format!("/kubepods/{container_id}"),
                "resources": {
                    "memory": {"limit": mebibytes << 20},
                    "cpu": {"quota": quota, "period": 100_000},
                    "devices": [{"allow": false, "access": "rwm"}],
                },
                "maskedPaths": [
                    "/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys",
                    "/proc/latency_stats", "/proc/sched_debug", "/proc/scsi", "/proc/timer_list",
                    "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware",
                ],
                "readonlyPaths": [
                    "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger",
                ],
            },
        }))
    }

    /// The folders of the node that the kubelet would make.
    fn host_paths(&self) -> impl Iterator<Item = &str> {
        let all = self.volumes.iter().map(|volume| &volume["hostPath"]);
        all.filter(|path| path["type"] == "DirectoryOrCreate")
            .filter_map(|path| path["path"].as_str())
    }

    /// The URL of each probe, at the pod's own address.
    fn probes(&self) -> Result<Vec<String>> {
        let fields = &self.containers[0].others;
        let url = |probe: &Value| {
            let get = &probe["httpGet"];
            let mut ports = fields.get("ports")?.as_array()?.iter();
            let port = &ports.find(|port| port["name"] == get["port"])?["containerPort"];
            let (scheme, path) = (get["scheme"].as_str()?, get["path"].as_str()?);
            Some(format!("{scheme}://127.0.0.1:{port}{path}"))
        };
        (fields.iter().filter(|(name, _)| name.ends_with("Probe")))
            .map(|(name, probe)| url(probe).with_context(|| format!("{name} gives no URL")))
            .collect()
    }

    fn mounts(&self) -> Result<Vec<Value>> {
        let mount = |at: &str, kind: &str, source: &str, options: &str| {
            let options: Vec<_> = options.split(',').collect();
            json!({"destination": at, "type": kind, "source": source, "options": options})
        };
        let mut mounts = vec![
            mount("/proc", "proc", "proc", "nosuid,noexec,nodev"),
            mount("/dev", "tmpfs", "tmpfs", "nosuid,mode=755"),
            mount("/sys", "sysfs", "sysfs", "nosuid,noexec,nodev,ro"),
            mount("/sys/fs/cgroup", "cgroup", "cgroup", "nosuid,noexec,ro"),
            mount(
                "/var/run/secrets/kubernetes.io/serviceaccount",
                "bind",
                &format!("{SECRETS}/account"),
                "rbind,ro",
            ),
        ];
        for wanted in &self.containers[0].volume_mounts {
            let volume = (self.volumes.iter()).find(|volume| volume["name"] == wanted.name);
            let volume = volume.with_context(|| format!("there is no volume {}", wanted.name))?;
            let secret = volume["secret"]["secretName"].as_str();
            let source = (secret.map(|name| format!("{SECRETS}/{name}")))
                .or(volume["hostPath"]["path"].as_str().map(String::from))
                .with_context(|| format!("{volume} is not translated for runc"))?;
            let options = match wanted.read_only {
                true => "rbind,rprivate,ro",
                false => "rbind,rprivate,rw",
            };
            mounts.push(mount(&wanted.mount_path, "bind", &source, options));
        }
        Ok(mounts)
    }
}

impl Container {
    fn process(&self) -> Result<Value> {
        let security = &self.security_context;
        let profiles = [&security.app_armor_profile, &security.seccomp_profile];
        let is_unconfined = |profile: &Value| profile["type"] == "Unconfined";
        ensure!(
            profiles.into_iter().flatten().all(is_unconfined)
                && security.capabilities.drop == ["ALL"],
            "runc has no default profiles or capabilities"
        );
        let held = (security.capabilities.add.iter()).map(|name| format!("CAP_{name}"));
        let held = Value::from_iter(held);
        // Nothing listens there: the API server is down.
        let mut env = vec![
            "PATH=/usr/bin".to_owned(),
            "KUBERNETES_SERVICE_HOST=127.0.0.1".to_owned(),
            "KUBERNETES_SERVICE_PORT=443".to_owned(),
        ];
        for variable in &self.env {
            let field = variable["valueFrom"]["fieldRef"]["fieldPath"].as_str();
            match (variable["name"].as_str(), variable["value"].as_str(), field) {
                (Some(name), Some(value), _) => env.push(format!("{name}={value}")),
                (Some(name), _, Some("spec.nodeName")) => env.push(format!("{name}={NODE}")),
                _ => bail!("{variable} is not translated for runc"),
            }
        }
        let mut words = self.command.clone().unwrap_or(vec![ENTRY_POINT.into()]);
        words.extend_from_slice(&self.args);
        Ok(json!({
            "args": words,
            "env": env,
            "cwd": "/",
            "user": {"uid": security.run_as_user, "gid": security.run_as_group},
            "noNewPrivileges": security.allow_privilege_escalation == Some(false),
            "capabilities": {"bounding": held, "effective": held, "permitted": held},
            // The least that a runtime gives.
            "rlimits": [{"type": "RLIMIT_MEMLOCK", "soft": 65536, "hard": 65536}],
        }))
    }
}
