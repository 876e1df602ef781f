//! The OpenTelemetry Collector's own OTLP receiver, in `tests/clients/collector`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::agent::{integer, list};
use crate::support::clients::client;
use crate::support::{Running, eventually};

/// For waits of many seconds, in which other tests need the CPU.
pub fn patiently<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    eventually(what, || {
        std::thread::sleep(Duration::from_millis(200));
        look()
    })
}

/// The receiver's address and what it has seen, which both outlive its process.
pub struct Collector {
    protocol: &'static str,
    address: SocketAddr,
    pub folder: TempDir,
}

impl Collector {
    /// Each has an address of its own, so that nobody takes its port while it is down.
    pub fn new(protocol: &'static str, ip: &str) -> Self {
        let collector = Self {
            protocol,
            address: TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap(),
            folder: TempDir::new().unwrap(),
        };
        collector.write("mood", "accept");
        collector.write("requests", "");
        collector
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path("draft"), text).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    pub fn start(&self, mut settings: Value) -> Running {
        settings["endpoint"] = self.address.to_string().into();
        settings["include_metadata"] = true.into();
        let requests = File::options().append(true).open(self.path("requests"));
        let mut process = Running::start(
            client("collector")
                .arg(json!({"protocols": {self.protocol: settings}}).to_string())
                .arg(self.path("mood"))
                .stdout(requests.unwrap())
                .stderr(File::create(self.path("log")).unwrap()),
        );
        patiently("the receiver to listen", || {
            let log = fs::read_to_string(self.path("log")).unwrap();
            assert!(process.0.try_wait().unwrap().is_none(), "{log}");
            log.contains("listening").then_some(())
        });
        process
    }

    pub fn aim(&self, agent: &mut Command, scheme: &str) {
        agent.arg(format!("--export-url={scheme}://{}", self.address));
        agent.args(["--export-protocol", self.protocol]);
    }

    pub fn requests(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.path("requests")).unwrap();
        let lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Treats requests in this way from now on, and returns the first.
    pub fn meet(&self, mood: &str) -> Value {
        self.meet_after(mood, || ()).0
    }

    /// The same, for a sender that `start` starts.
    pub fn meet_after<T>(&self, mood: &str, start: impl FnOnce() -> T) -> (Value, T) {
        let before = self.requests().len();
        self.write("mood", mood);
        let started = start();
        let request = patiently(&format!("a request to {mood}"), || {
            let mut new = self.requests().into_iter().skip(before);
            new.find(|request| request["mood"] == mood)
        });
        (request, started)
    }

    /// The profiles that it has kept, with any repeats.
    pub fn profiles(&self) -> Vec<Value> {
        let mut requests = self.requests();
        requests.retain(|request| request["mood"] == "accept" || request["mood"] == "slow");
        let profiles = requests
            .iter()
            .flat_map(|request| list(&request["profiles"]));
        profiles.cloned().collect()
    }

    /// Waits until its profiles, each ID taken once, have this many samples.
    pub fn wait_for(&self, samples: u64) -> Vec<Value> {
        patiently("the export to catch up", || {
            let mut by_id = BTreeMap::new();
            for profile in self.profiles() {
                let first = by_id
                    .entry(profile["id"].to_string())
                    .or_insert(profile.clone());
                assert_eq!(*first, profile);
            }
            let found: u64 = by_id.values().map(count).sum();
            assert!(found <= samples, "{found} samples of {samples}");
            (found == samples).then(|| by_id.into_values().collect())
        })
    }
}

pub fn count(profile: &Value) -> u64 {
    let samples = list(&profile["samples"]).iter();
    samples.map(|sample| integer(&sample["values"][0])).sum()
}
