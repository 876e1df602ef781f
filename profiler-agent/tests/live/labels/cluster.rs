//! A real Kubernetes control plane on loopback. It has no kubelet, so tests play that part.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Running, certificates, eventually, run};

const ADMIN_TOKEN: &str = "token-of-a-test-cluster";

pub struct Cluster {
    pub address: SocketAddr,
    etcd_url: String,
    api: Option<Running>,
    others: Vec<Running>,
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        // On an address of its own, no other test takes a port while the server is down.
        let ip = Ipv4Addr::new(127, 77, fastrand::u8(..), fastrand::u8(1..255));
        let [address, etcd, peer] = [(); 3]
            .map(|()| TcpListener::bind((ip, 0)).unwrap())
            .map(|listener| listener.local_addr().unwrap());
        let mut cluster = Self {
            address,
            etcd_url: format!("http://{etcd}"),
            api: None,
            others: Vec::new(),
            folder: TempDir::new().unwrap(),
        };
        certificates::authority(cluster.folder.path(), "accounts");
        let admin = format!("{ADMIN_TOKEN},admin,1,system:masters");
        fs::write(cluster.path("users.csv"), admin).unwrap();
        let config = json!({
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{address}"),
                "certificate-authority": cluster.authority(),
            }}],
            "users": [{"name": "admin", "user": {"token": ADMIN_TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        });
        fs::write(cluster.path("kubeconfig"), config.to_string()).unwrap();

        cluster.others.push(cluster.serve(&format!(
            "etcd --listen-client-urls=http://{etcd} --advertise-client-urls=http://{etcd}
             --listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer}
             --initial-cluster=default=http://{peer}"
        )));
        cluster.start_api();
        cluster.others.push(cluster.serve(
            "kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false
             --controllers=daemonset,deployment,job,replicaset,serviceaccount",
        ));
        cluster
    }

    pub fn start_api(&mut self) {
        let (ip, port, etcd) = (self.address.ip(), self.address.port(), &self.etcd_url);
        let mut api = self.serve(&format!(
            "kube-apiserver --bind-address={ip} --advertise-address={ip} --secure-port={port}
             --endpoint-reconciler-type=none --etcd-servers={etcd} --cert-dir=.
             --authorization-mode=RBAC --token-auth-file=users.csv
             --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=https://{ip}
             --service-account-key-file=accounts.crt
             --service-account-signing-key-file=accounts.key"
        ));
        eventually("the API server", || {
            let log = fs::read_to_string(self.path("kube-apiserver.log")).unwrap();
            assert!(api.0.try_wait().unwrap().is_none(), "{log}");
            let ready = self.command("kubectl get --raw=/readyz").output().unwrap();
            ready.status.success().then_some(())
        });
        self.api = Some(api);
    }

    pub fn kill_api(&mut self) {
        self.api = None;
    }

    pub fn authority(&self) -> PathBuf {
        self.path("apiserver.crt")
    }

    /// A command line without quoted words, aimed at this cluster and at no other.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.folder).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.folder.path())
            .env("KUBECONFIG", self.path("kubeconfig"));
        command
    }

    pub fn kubectl(&self, words: &str) -> String {
        run(&mut self.command(&format!("kubectl {words}")))
    }

    pub fn create(&self, object: &Value) {
        fs::write(self.path("object.json"), object.to_string()).unwrap();
        self.kubectl("create --filename=object.json");
    }

    /// The pod with these labels, once its controller has made it.
    pub fn pod(&self, selector: &str) -> Value {
        eventually("a pod", || {
            let list = self.kubectl(&format!("get pods -A -o json --selector={selector}"));
            let list: Value = serde_json::from_str(&list).unwrap();
            list["items"].get(0).cloned()
        })
    }

    fn serve(&self, line: &str) -> Running {
        let mut command = self.command(line);
        let log = self.path(&format!("{}.log", command.get_program().display()));
        Running::start(command.stderr(File::create(log).unwrap()))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
