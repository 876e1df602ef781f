//! The Helm chart, and the labels that a real API server gives under its RBAC.

use std::collections::BTreeSet;
use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use profiler_store::format::read_pprof;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cluster::Cluster;
use super::{Tree, burning, values};
use crate::support::agent::{Agent, list};
use crate::support::{eventually, profiler, run};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/profiler");
const NODE: &str = "node-1";
const NAMES: &str = "service_name namespace pod workload container image version label_team";
const UNLABELLED: &str = "chain - - - - - - -";

/// An agent on [`NODE`], and a program that plays one container after another.
struct Node {
    agent: Agent,
    tree: Tree,
    credentials: TempDir,
}

impl Node {
    fn start(cluster: &Cluster, token: &str) -> Self {
        let credentials = TempDir::new().unwrap();
        fs::copy(cluster.authority(), credentials.path().join("ca.crt")).unwrap();
        fs::write(credentials.path().join("token"), token).unwrap();
        let agent = Agent::start_in(TempDir::new().unwrap(), |agent| {
            (agent.args(["--pod-label=team", "--kubernetes-credentials"]))
                .arg(credentials.path())
                .env("PROFILER_KUBERNETES_NODE", NODE)
                .env("KUBERNETES_SERVICE_HOST", cluster.address.ip().to_string())
                .env(
                    "KUBERNETES_SERVICE_PORT",
                    cluster.address.port().to_string(),
                );
        });
        Self {
            agent,
            tree: Tree::new(),
            credentials,
        }
    }

    /// Moves the program into a container of the pod, as the kubelet's systemd driver names it.
    fn enter(&self, uid: &str, container: u32) {
        let (uid, id) = (uid.replace('-', "_"), id(container));
        let cgroup = format!("kubepods.slice/kubepods-pod{uid}.slice/cri-containerd-{id}.scope");
        self.tree.add(&cgroup, self.agent.target.pid());
    }

    /// The values of [`NAMES`] that the container's samples have had.
    fn seen(&self, container: u32) -> BTreeSet<String> {
        let selector = format!("{{host='{NODE}', container_id='{}'}}", id(container));
        let mut report = self.agent.client("report");
        report.args(["--format=pprof", "-o", "-", "--selector", &selector]);
        let profile = read_pprof(&report.output().unwrap().stdout).unwrap_or_default();
        burning(&profile).map(|set| values(set, NAMES)).collect()
    }

    fn expect(&self, container: u32, labels: &str) {
        let mut last = BTreeSet::new();
        eventually(labels, || {
            let seen = self.seen(container);
            if seen != last {
                println!("container {container}: {seen:?}");
            }
            last = seen;
            last.contains(labels).then_some(())
        });
    }

    fn expect_in_log(&self, text: &str) {
        eventually(text, || self.agent.log().contains(text).then_some(()));
    }
}

fn id(container: u32) -> String {
    format!("{container:064}")
}

fn name_and_uid(pod: &Value) -> [&str; 2] {
    ["name", "uid"].map(|field| pod["metadata"][field].as_str().unwrap())
}

fn pod_spec(node: &str) -> Value {
    json!({
        "nodeName": node,
        "initContainers": [{"name": "migrate", "image": "tools:7"}],
        "containers": [{"name": "api", "image": "registry.example:5000/cart:v2"}],
    })
}

/// Creates a pod that no controller looks after, and returns its UID.
fn create_pod(cluster: &Cluster, name: &str, node: &str, mut metadata: Value) -> String {
    metadata["name"] = name.into();
    metadata["labels"] = json!({"test": name});
    let spec = pod_spec(node);
    cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    name_and_uid(&cluster.pod(&format!("test={name}")))[1].into()
}

fn helm(cluster: &Cluster, settings: &str) -> Result<(), String> {
    let line = "helm upgrade --install --namespace=watch --create-namespace profiler";
    let mut helm = cluster.command(line);
    helm.args([CHART, "--set=image.repository=profiler", "--set", settings]);
    let output = helm.output().unwrap();
    let complaint = || String::from_utf8_lossy(&output.stderr).into_owned();
    output.status.success().then_some(()).ok_or_else(complaint)
}

#[test]
#[cfg_attr(
    not(target_arch = "x86_64"),
    ignore = "Kubernetes is installed only on x86-64 hosts"
)]
fn the_chart_installs_and_pods_get_their_labels_under_its_rbac() {
    let mut cluster = Cluster::start();
    let labels = json!({"kubernetes.io/os": "linux"});
    let node = json!({"name": NODE, "labels": labels});
    cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": node}));
    the_chart_installs_with_the_least_rights(&cluster);
    an_upgrade_keeps_the_tokens(&cluster);
    the_gateway_gets_the_exports_and_nodes_cannot_read_it(&cluster);

    // This token is good for as long as the Secret exists.
    cluster.kubectl("-n watch create secret generic lease");
    let bound = "--bound-object-kind=Secret --bound-object-name=lease";
    let token = cluster.kubectl(&format!("-n watch create token profiler {bound}"));
    let node = Node::start(&cluster, &token);
    a_deployments_pod_is_followed_through_its_life(&cluster, &node);
    other_pods_of_this_node_are_known_and_those_of_another_are_not(&cluster, &node);
    an_outage_delays_labels_and_nothing_else(&mut cluster, &node);
}

fn the_chart_installs_with_the_least_rights(cluster: &Cluster) {
    helm(cluster, "podLabelKeys={team}").unwrap();
    let pod = cluster.pod("app.kubernetes.io/name=profiler");
    assert_eq!(pod["spec"]["serviceAccountName"], "profiler");
    let rights = |account: &str| -> BTreeSet<_> {
        let ask = format!("auth can-i --list --as=system:serviceaccount:watch:{account}");
        let table = cluster.kubectl(&ask);
        let words = |row: &str| row.split_whitespace().collect::<Vec<_>>().join(" ");
        table.lines().map(words).collect()
    };
    let granted = &rights("profiler") - &rights("default");
    assert_eq!(Vec::from_iter(granted), ["pods [] [] [list watch]"]);

    for (mistake, complaint) in [
        ("frequncy=5", "frequncy"),
        ("image.repository=", "set image.repository"),
        ("gateway.enabled=true", "set gateway.clickhouse.url"),
        ("tls.clientCaSecretName=ca", "needs tls.secretName"),
        ("tls.secretName=a,podMonitor.enabled=true", "tlsConfig"),
    ] {
        let error = helm(cluster, mistake).unwrap_err();
        assert!(error.contains(complaint), "{mistake}: {error}");
    }
}

/// It also turns on all that is optional.
fn an_upgrade_keeps_the_tokens(cluster: &Cluster) {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    cluster.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podmonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "names": {"kind": "PodMonitor", "plural": "podmonitors"},
            "scope": "Namespaced",
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": anything},
            }],
        },
    }));
    eventually("PodMonitors to be known", || {
        let known = cluster.kubectl("api-resources -o name");
        known.contains("podmonitors").then_some(())
    });
    let tokens = || cluster.kubectl("-n watch get secret profiler -o jsonpath={.data.*}");
    let before = tokens();
    assert_eq!(before.split(' ').collect::<BTreeSet<_>>().len(), 2);
    let options = "sysAdmin=false,tls.secretName=tls,tls.clientCaSecretName=clients,\
                   podMonitor.tlsConfig.serverName=profiler,podMonitor.labels.release=prometheus,\
                   podLabels.team=ops,priorityClassName=system-node-critical,\
                   export.url=https://127.0.0.1:4318,export.caSecretName=clients,\
                   image.pullSecrets={registry},extraArgs={--label=cluster=eu}";
    helm(cluster, options).unwrap();
    assert_eq!(tokens(), before);
    let key = "jsonpath={..authorization.credentials.key}";
    let key = cluster.kubectl(&format!("-n watch get podmonitor profiler -o {key}"));
    assert_eq!(key, "metrics");
}

fn the_gateway_gets_the_exports_and_nodes_cannot_read_it(cluster: &Cluster) {
    let options = "gateway.enabled=true,gateway.clickhouse.url=https://127.0.0.1:8443,\
                   gateway.clickhouse.cluster=eu,gateway.clickhouse.passwordSecretName=db,\
                   gateway.clickhouse.caSecretName=db,gateway.retention=30d,\
                   gateway.debuginfod={http://127.0.0.1:8002}";
    let get = |what: &str| -> Value {
        serde_json::from_str(&cluster.kubectl(&format!("-n watch get {what} -o json"))).unwrap()
    };
    let [tokens, again] = [(); 2].map(|()| {
        helm(cluster, options).unwrap();
        get("secret profiler-gateway")["data"].take()
    });
    assert_eq!(tokens, again);
    let text = |key: &str| {
        BASE64_STANDARD
            .decode(tokens[key].as_str().unwrap())
            .unwrap()
    };
    assert_eq!(
        text("headers"),
        [b"Authorization: Bearer ", &text("write")[..]].concat()
    );

    let pod = cluster.pod("app.kubernetes.io/name=profiler-gateway");
    let words = list(&pod["spec"]["containers"][0]["args"]).iter();
    run(profiler()
        .args(words.map(|word| word.as_str().unwrap()))
        .arg("--help"));
    let service = get("service profiler-gateway");
    let mut selector = service["spec"]["selector"].as_object().unwrap().iter();
    assert!(selector.all(|(key, value)| pod["metadata"]["labels"][key] == *value));
    get("podmonitor profiler-gateway");

    let agent = &get("daemonset profiler")["spec"]["template"]["spec"];
    let url = json!("--export-url=http://profiler-gateway.watch.svc:4748");
    assert!(list(&agent["containers"][0]["args"]).contains(&url));
    let secrets = list(&agent["volumes"])
        .iter()
        .map(|volume| &volume["secret"]);
    let seen = secrets.filter(|secret| secret["secretName"] == "profiler-gateway");
    let seen = Vec::from_iter(seen.map(|secret| &secret["items"]));
    assert_eq!(seen, [&json!([{"key": "headers", "path": "headers"}])]);
}

fn a_deployments_pod_is_followed_through_its_life(cluster: &Cluster, node: &Node) {
    let labels = json!({"app.kubernetes.io/name": "shop", "team": "checkout"});
    cluster.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "my-cart"},
        "spec": {
            "selector": {"matchLabels": {"app.kubernetes.io/name": "shop"}},
            "template": {"metadata": {"labels": labels}, "spec": pod_spec(NODE)},
        },
    }));
    let pod = cluster.pod("team=checkout");
    let [name, uid] = name_and_uid(&pod);
    let with = |rest: &str| format!("shop default {name} my-cart {rest}");
    node.enter(uid, 1);
    node.expect(1, &with("- - - checkout"));

    cluster.kubectl(&format!(
        "debug {name} --image=shell:1 --container=debugger"
    ));
    let status = |name: &str, container: u32| json!({"name": name, "containerID": format!("containerd://{}", id(container))});
    let mut restarted = status("api", 1);
    restarted["lastState"]["terminated"]["containerID"] = format!("cri-o://{}", id(2)).into();
    let report = json!({"status": {
        "containerStatuses": [restarted],
        "initContainerStatuses": [status("migrate", 3)],
        "ephemeralContainerStatuses": [status("debugger", 4)],
    }});
    cluster.kubectl(&format!(
        "patch pod {name} --subresource=status --patch={report}"
    ));
    node.expect(1, &with("api registry.example:5000/cart v2 checkout"));
    cluster.kubectl(&format!("label pod {name} --overwrite team=billing"));
    node.expect(1, &with("api registry.example:5000/cart v2 billing"));

    // Its containers are still running.
    cluster.kubectl(&format!("delete pod {name} --force"));
    for (container, rest) in [
        (2, "api registry.example:5000/cart v2 billing"),
        (3, "migrate tools 7 billing"),
        (4, "debugger shell 1 billing"),
    ] {
        node.enter(uid, container);
        node.expect(container, &with(rest));
    }
}

fn other_pods_of_this_node_are_known_and_those_of_another_are_not(cluster: &Cluster, node: &Node) {
    let elsewhere = create_pod(cluster, "elsewhere", "node-2", json!({}));

    let mut spec = pod_spec(NODE);
    spec["restartPolicy"] = "Never".into();
    cluster.create(&json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "backup-29981520"},
        "spec": {"template": {"spec": spec}},
    }));
    let pod = cluster.pod("job-name");
    let [name, uid] = name_and_uid(&pod);
    node.enter(uid, 5);
    node.expect(5, &format!("backup default {name} backup - - - -"));

    let hash = "9f86d081884c7d659a2feaa0c55ad015";
    let owner =
        json!({"apiVersion": "v1", "kind": "Node", "name": NODE, "uid": "1", "controller": true});
    let annotations = json!({"kubernetes.io/config.mirror": hash});
    let mirror = json!({"ownerReferences": [owner], "annotations": annotations});
    create_pod(cluster, "etcd-node-1", NODE, mirror);
    node.enter(hash, 6);
    node.expect(6, "etcd default etcd-node-1 etcd - - - -");

    // Changes arrive in order, so the agent would have heard of this pod by now.
    node.enter(&elsewhere, 7);
    node.expect(7, UNLABELLED);
    assert!(
        !node.agent.log().contains("warning"),
        "{}",
        node.agent.log()
    );
}

fn an_outage_delays_labels_and_nothing_else(cluster: &mut Cluster, node: &Node) {
    let early = create_pod(cluster, "early", NODE, json!({}));
    node.enter(&early, 8);
    node.expect(8, "chain default early - - - - -");
    let fresh_token = cluster.kubectl("-n watch create token profiler");
    cluster.kubectl("-n watch delete secret lease");

    cluster.kill_api();
    node.expect_in_log("Connection refused");
    node.enter(&early, 9);
    node.expect(9, "chain default early - - - - -");
    let newcomer = Node::start(cluster, &fresh_token);
    newcomer.enter(&early, 10);
    newcomer.expect(10, UNLABELLED);
    assert_eq!(newcomer.agent.get("/healthz", None).0, 200);

    cluster.start_api();
    newcomer.expect(10, "chain default early - - - - -");
    // It does not wait for its watch to end.
    newcomer.agent.stop("TERM");

    // The first agent's token has lapsed meanwhile, so it cannot hear of this pod as it is made.
    let late = create_pod(cluster, "late", NODE, json!({}));
    node.expect_in_log("it answered 401");
    node.enter(&late, 11);
    node.expect(11, UNLABELLED);
    fs::write(node.credentials.path().join("token"), fresh_token).unwrap();
    node.expect(11, "chain default late - - - - -");
}

#[test]
fn mistakes_in_the_kubernetes_flags_are_named() {
    for (flags, complaint) in [
        ("--pod-label=team", "need --kubernetes-node"),
        ("--kubernetes-node=Node_1", "lower-case"),
        (
            "--kubernetes-node=a --pod-label=team=a",
            "the key of a label",
        ),
        ("--kubernetes-node=a", "give --kubernetes-api"),
        ("--kubernetes-api=http://127.0.0.1:1", "https://HOST"),
        (
            "--kubernetes-node=a --kubernetes-api=https://127.0.0.1:1 --kubernetes-credentials=/absent",
            "/absent/ca.crt",
        ),
    ] {
        let mut record = profiler();
        record.arg("record").args(flags.split(' ')).arg("true");
        let output = record
            .env_remove("KUBERNETES_SERVICE_HOST")
            .output()
            .unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && error.contains(complaint),
            "{flags}: {error}"
        );
    }
}
