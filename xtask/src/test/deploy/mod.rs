//! Runs the .deb's service under systemd and the Helm chart's pod under runc, in a guest.
//!
//! The scripts beside this file are the checks. This prepares what they use.

mod compose;
mod pod;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use fs_err as fs;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::arch::Arch;
use crate::command::{CommandExt, copy_into};
use crate::guest::{self, Guest, PAYLOAD, Root, Settings};
use crate::{install, package, paths, release};
use pod::Pod;

/// The chart with the fewest capabilities and all that is optional.
const NARROW_VALUES: &str = "sysAdmin=false,podLabelKeys={team},\
    tls.secretName=tls,tls.clientCaSecretName=clients,\
    export.url=https://127.0.0.1:4318,export.headersSecretName=export,\
    export.caSecretName=clients,export.certSecretName=tls";

#[derive(clap::Args, Default)]
pub struct Options {
    /// A static executable to test, in place of a release build
    #[arg(long, value_name = "FILE")]
    executable: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let executable = (options.executable).map_or_else(|| release::portable(Arch::HOST), Ok)?;
    let scratch = paths::scratch()?;
    let folder = scratch.path();
    let scripts = paths::root().join("xtask/src/test/deploy");
    let scripts = ["common.sh", "service.sh", "pod.sh"].map(|name| scripts.join(name));
    copy_into(folder, &scripts)?;
    let deb = package::deb(Arch::HOST, &executable, folder)?;
    fs::rename(deb, folder.join("profiler.deb"))?;
    // The static one has a name for each frame, with no debug files.
    for (name, linking) in [("chain", "-static"), ("dynamic", "-pie")] {
        Command::new("gcc")
            .args(["-O2", "-fomit-frame-pointer", linking, "-o"])
            .arg(folder.join(name))
            .arg(paths::root().join("profiler-agent/tests/programs/chain.c"))
            .run()?;
    }

    let mut job = format!("cd {PAYLOAD} && sh service.sh");
    if install::cluster_programs()? {
        prepare_pods(folder)?;
        job += " && sh pod.sh";
    }
    let guest = Guest {
        arch: Arch::HOST,
        root: Root::Server,
        settings: Settings::default(),
        payload: vec![folder.join(".")],
    };
    guest.run(&["sh", "-c", &job], &guest::out_dir(Arch::HOST))
}

/// Writes `pods/NAME` for each pod that the guest runs, and `secrets/NAME` for each Secret.
fn prepare_pods(folder: &Path) -> Result<()> {
    let secrets = folder.join("secrets");
    let mut pods = Vec::new();
    for (name, values) in [("default", ""), ("narrow", NARROW_VALUES)] {
        let objects = render_chart(values)?;
        let of_kind = |kind: &str| {
            let found = objects.iter().find(|object| object["kind"] == kind);
            found.with_context(|| format!("the chart has no {kind}"))
        };
        let spec = &of_kind("DaemonSet")?["spec"]["template"]["spec"];
        ensure!(
            spec["containers"][0]["image"] == concat!("profiler:", env!("CARGO_PKG_VERSION")),
            "the chart's appVersion is not the profiler's version"
        );
        pods.push((name, spec.clone()));
        write_secret(of_kind("Secret")?, &secrets)?;
    }
    let services = compose::services()?;
    for name in ["secrets", "profiler"] {
        pods.push((name, compose::as_pod(name, &services[name])?));
    }
    pods.extend(["cart", "search", "stock"].map(|name| (name, target(name))));
    for (number, (name, spec)) in pods.into_iter().enumerate() {
        let bundle = paths::emptied(folder.join("pods").join(name))?;
        Pod::deserialize(spec)?.write_bundle(name, &format!("{number:064}"), &bundle)?;
    }

    // One certificate serves as the agent's, as a client's, and as every authority.
    install::packages(&["openssl"])?;
    let script = "mkdir tls clients account export
        echo X-Scope-OrgID=shop >export/headers
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=profiler \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
            -keyout tls/tls.key -out tls/tls.crt
        cp tls/tls.crt clients/ca.crt
        cp tls/tls.crt account/ca.crt
        openssl rand -hex 16 >account/token";
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(secrets).run()
}

/// A pod to profile.
fn target(name: &str) -> Value {
    json!({"containers": [{
        "name": name,
        "image": "shop:v2",
        "command": ["chain"],
        "args": ["3600000"],
        "resources": {"limits": {"memory": "64Mi", "cpu": "500m"}},
        "securityContext": {"runAsUser": 1000, "capabilities": {"drop": ["ALL"]}},
    }]})
}

fn render_chart(values: &str) -> Result<Vec<Value>> {
    let text = install::tool("helm")?
        .args(["template", "profiler", "--kube-version=1.30.0"])
        .arg(paths::root().join("deploy/helm/profiler"))
        .args(["--set=image.repository=profiler", "--set", values])
        .env("KUBECONFIG", "/dev/null")
        .read()?;
    serde_norway::Deserializer::from_str(&text)
        .map(|document| Ok(Value::deserialize(document)?))
        .collect()
}

fn write_secret(secret: &Value, secrets: &Path) -> Result<()> {
    let name = String::deserialize(&secret["metadata"]["name"])?;
    let folder = paths::emptied(secrets.join(name))?;
    for (key, value) in secret["data"].as_object().into_iter().flatten() {
        let bytes = BASE64_STANDARD.decode(String::deserialize(value)?)?;
        fs::write(folder.join(key), bytes)?;
    }
    Ok(())
}
