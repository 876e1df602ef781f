//! A real Prometheus with the files of `deploy/prometheus`, on a faster clock.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::monitoring::deploy;
use crate::support::{Running, eventually, run};

/// What stands for the hour that the rule on functions looks back.
pub const HOUR_SECONDS: u32 = 6;

pub struct Prometheus {
    _process: Running,
    address: String,
}

/// A shipped file, with texts that it must have replaced.
fn edited(path: &str, edits: &[(&str, &str)]) -> String {
    let text = fs::read_to_string(deploy(path)).unwrap();
    edits.iter().fold(text, |text, (old, new)| {
        assert!(text.contains(old), "no {old} in {path}");
        text.replace(old, new)
    })
}

impl Prometheus {
    /// `folder` holds `metrics-token`, `ca.crt`, `client.crt` and `client.key`.
    pub fn start(folder: &Path, targets: &[&str]) -> Self {
        let config = edited(
            "prometheus/prometheus.yml",
            &[
                ("15s", "1s"),
                ("/run/secrets/metrics_token", "metrics-token"),
                (r#"["profiler:4747"]"#, &format!("{targets:?}")),
            ],
        );
        let tls = "    scheme: https\n    tls_config: \
            {ca_file: ca.crt, cert_file: client.crt, key_file: client.key, server_name: profiler}\n";
        fs::write(folder.join("prometheus.yml"), config + tls).unwrap();
        let rules = edited(
            "prometheus/alerts.yml",
            &[
                (r#""other"}[10m]"#, r#""other"}[4s]"#),
                ("cpu_seconds_total[10m]", "cpu_seconds_total[4s]"),
                ("offset 1h", &format!("offset {HOUR_SECONDS}s")),
                ("offset 70m", &format!("offset {}s", HOUR_SECONDS + 4)),
                ("for: 5m", "for: 0s"),
                ("for: 15m", "for: 0s"),
            ],
        );
        fs::write(folder.join("alerts.yml"), rules).unwrap();

        let log = folder.join("prometheus.log");
        let mut process = Running::start(
            Command::new("prometheus")
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"])
                .arg("--web.listen-address=127.0.0.1:0")
                .current_dir(folder)
                .stderr(File::create(&log).unwrap()),
        );
        let address = eventually("Prometheus to be ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(process.0.try_wait().unwrap().is_none(), "{log}");
            log.find("Server is ready")?;
            let rest = log.split_once(r#""Listening on" address="#)?.1;
            Some(rest.split_once('\n')?.0.to_owned())
        });
        Self {
            _process: process,
            address,
        }
    }

    /// The `data` of an answer, which must be a success.
    pub fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "--get", "--fail-with-body"]);
        for (name, value) in parameters {
            curl.args(["--data-urlencode", &format!("{name}={value}")]);
        }
        let answer = run(curl.arg(format!("http://{}/api/v1/{path}", self.address)));
        serde_json::from_str::<Value>(&answer).unwrap()["data"].take()
    }

    /// The series of an instant query.
    pub fn query(&self, expression: &str) -> Vec<Value> {
        let mut data = self.get("query", &[("query", expression)]);
        serde_json::from_value(data["result"].take()).unwrap()
    }

    pub fn has_fired(&self, alert: &str, labels: &str) -> bool {
        let alerts = format!(r#"ALERTS{{alertname="{alert}", alertstate="firing", {labels}}}"#);
        !self
            .query(&format!("last_over_time({alerts}[1h])"))
            .is_empty()
    }
}
