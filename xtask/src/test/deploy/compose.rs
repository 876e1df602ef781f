//! Reads the Compose file with Compose itself, and restates its services as pods for runc.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::command::CommandExt;
use crate::{install, paths};

/// The services by name, those of the fleet too, in Compose's normal form.
pub fn services() -> Result<Value> {
    let text = install::tool("docker-compose")?
        .args(["--file=deploy/compose.yaml", "--profile=fleet"])
        .args(["config", "--format=json"])
        .current_dir(paths::root())
        .read()?;
    // Its output is a Compose file too, and so has its dollar signs doubled.
    let services = serde_json::from_str::<Value>(&text.replace("$$", "$"))?["services"].take();
    for (name, service) in services.as_object().into_iter().flatten() {
        let is_local = |port: &Value| port["host_ip"] == "127.0.0.1";
        let mut ports = items(&service["ports"]);
        ensure!(ports.all(is_local), "{name} is open to the network");
        for bind in items(&service["volumes"]).filter(|volume| volume["type"] == "bind") {
            let source = <&Path>::deserialize(&bind["source"])?;
            ensure!(
                source.exists(),
                "{name} mounts {source:?}, which is missing"
            );
        }
    }
    Ok(services)
}

pub fn as_pod(name: &str, service: &Value) -> Result<Value> {
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    for volume in items(&service["volumes"]) {
        let name = <&str>::deserialize(&volume["source"])?;
        let folder = json!({"path": format!("/var/volumes/{name}"), "type": "DirectoryOrCreate"});
        volumes.push(json!({"name": name, "hostPath": folder}));
        let is_read_only = volume["read_only"] == true;
        mounts.push(json!({"name": name, "mountPath": volume["target"], "readOnly": is_read_only}));
    }
    let bytes: u64 = <&str>::deserialize(&service["mem_limit"])?.parse()?;
    let may_gain = items(&service["security_opt"]).all(|option| option != "no-new-privileges:true");
    Ok(json!({
        "hostPID": service["pid"] == "host",
        "volumes": volumes,
        "containers": [{
            "name": name,
            "image": name,
            "command": service["entrypoint"],
            "args": service["command"],
            "resources": {"limits": {"memory": format!("{}Mi", bytes >> 20)}},
            "volumeMounts": mounts,
            "securityContext": {
                "readOnlyRootFilesystem": service["read_only"] == true,
                "allowPrivilegeEscalation": may_gain,
                "capabilities": {"add": service["cap_add"], "drop": service["cap_drop"]},
            },
        }],
    }))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
