//! The dashboards and alerts, against a real Prometheus and two real agents.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::dashboards;
use super::prometheus::{HOUR_SECONDS, Prometheus};
use crate::labels::Tree;
use crate::monitoring::{limited_pod, phases_in};
use crate::support::agent::{Agent, scratch};
use crate::support::certificates::{authority, issue};
use crate::support::{eventually, run};

fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

fn text(string: &Value) -> &str {
    string.as_str().unwrap()
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Two agents that share a certificate and tokens, and the one job that scrapes them.
struct Fleet {
    /// Its service is throttled, and its hot function changes.
    shifting: Agent,
    /// Its stacks are too deep to be whole.
    deep: Agent,
    prometheus: Prometheus,
    /// It never answers, so the exports lag.
    _back_end: TcpListener,
    folder: TempDir,
    started: u64,
}

impl Fleet {
    fn start(pods: &[Tree; 2]) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path();
        authority(path, "ca");
        issue(path, "ca", "agent", 2);
        issue(path, "ca", "client", 2);
        for name in ["query-token", "metrics-token"] {
            fs::write(path.join(name), name.repeat(2)).unwrap();
        }
        let back_end = TcpListener::bind("127.0.0.1:0").unwrap();
        let export = format!("--export-url=http://{}", back_end.local_addr().unwrap());
        let agent = |target| {
            let flags = "--tls-cert agent.crt --tls-key agent.key --tls-client-ca ca.crt \
                         --query-token-file query-token --metrics-token-file metrics-token";
            Agent::start_on(target, scratch(), |command| {
                command.args(flags.split(' ')).current_dir(path);
                // At more, a debug build would be too busy with deep stacks to be scraped in time.
                command.args(["--frequency=97", &export]);
            })
        };
        let shifting = agent(phases_in(&pods[0], HOUR_SECONDS, 1));
        let deep = agent(phases_in(&pods[1], HOUR_SECONDS, 2000));
        Self {
            prometheus: Prometheus::start(path, &[&shifting.address, &deep.address]),
            shifting,
            deep,
            _back_end: back_end,
            folder,
            started: unix_seconds(),
        }
    }

    fn awaits(&self, alert: &str, labels: &str) {
        eventually(alert, || {
            self.prometheus.has_fired(alert, labels).then_some(())
        });
    }

    fn check_alerts(&self) {
        let prometheus = &self.prometheus;
        let [shifting, deep] =
            [&self.shifting, &self.deep].map(|at| format!("instance='{}'", at.address));
        self.awaits("ProfilerStacksBroken", &deep);
        self.awaits(
            "ProfilerFunctionShareJumped",
            "service_name='phases', function=~'ebb|flow'",
        );
        fs::write(self.folder.path().join("agent.key"), "").unwrap();
        self.awaits("ProfilerCredentialsStale", &shifting);

        // While it is stopped it answers no scrape, and its ring fills. That takes longer where the
        // ring is larger, so each attempt is twice as long.
        let holds = |query: String| eventually(&query, || prometheus.query(&query).pop());
        let has_lost = [2, 4, 8, 16, 32, 64].into_iter().any(|seconds| {
            self.deep.process.signal("STOP");
            holds(format!("max_over_time(up{{{deep}}}[{seconds}s]) == 0"));
            self.awaits("ProfilerAgentDown", &deep);
            self.deep.process.signal("CONT");
            holds(format!("min_over_time(up{{{deep}}}[2s]) == 1"));
            prometheus.has_fired("ProfilerSamplesLost", &deep)
        });
        assert!(has_lost);
        assert!(!prometheus.has_fired("ProfilerStacksBroken", &shifting));

        // Whether it has fired or not, each rule must find what it measures.
        let rules = prometheus.get("rules", &[]);
        for rule in items(&rules["groups"])
            .iter()
            .flat_map(|group| items(&group["rules"]))
        {
            assert_eq!(rule["health"], "ok", "{rule:#}");
            let mut query = text(&rule["query"]);
            if rule["type"] == "alerting" {
                query = query.rsplitn(3, ' ').last().unwrap();
            }
            holds(query.to_owned());
        }
    }

    /// As Grafana would, with every job and agent chosen.
    fn expand(&self, template: &Value) -> String {
        let variables = [
            ("$job", "profiler"),
            ("$instance", ".+"),
            ("$service", "phases"),
            ("${service:doublequote}", r#""phases""#),
            ("$__rate_interval", "10s"),
            ("$__range_s", "600"),
            ("$__range", "600s"),
        ];
        (variables.iter()).fold(text(template).to_owned(), |text, (name, value)| {
            text.replace(name, value)
        })
    }

    fn check_dashboard(&self, path: &Path) {
        let dashboard: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let variables = items(&dashboard["templating"]["list"]);
        for variable in variables
            .iter()
            .filter(|variable| variable["type"] == "query")
        {
            let query = self.expand(&variable["query"]);
            let arguments = query
                .strip_prefix("label_values(")
                .unwrap()
                .trim_end_matches(')');
            let (series, label) = arguments.rsplit_once(", ").unwrap();
            let values =
                (self.prometheus).get(&format!("label/{label}/values"), &[("match[]", series)]);
            assert!(!items(&values).is_empty(), "{query}");
        }
        for panel in items(&dashboard["panels"]) {
            let source = &panel["datasource"];
            let is_its = |variable: &Value| {
                variable["query"] == source["type"]
                    && source["uid"] == format!("${{{}}}", text(&variable["name"]))
            };
            assert!(variables.iter().any(is_its), "{source}");
            for target in items(&panel["targets"]) {
                eventually(&format!("data for {target}"), || {
                    match text(&source["type"]) {
                        "prometheus" => self.has_metrics(target).then_some(()),
                        _ => self.has_profiles(target).then_some(()),
                    }
                });
            }
        }
    }

    fn has_metrics(&self, target: &Value) -> bool {
        let query = self.expand(&target["expr"]);
        let is_number = |point: &Value| text(&point[1]).parse::<f64>().unwrap().is_finite();
        if target["instant"] == true {
            return self
                .prometheus
                .query(&query)
                .iter()
                .any(|series| is_number(&series["value"]));
        }
        let [start, end] = [self.started, unix_seconds()].map(|at| at.to_string());
        let range = [
            ("query", &*query),
            ("start", &start),
            ("end", &end),
            ("step", "1"),
        ];
        let data = self.prometheus.get("query_range", &range);
        items(&data["result"])
            .iter()
            .any(|series| items(&series["values"]).iter().any(is_number))
    }

    /// The call that Grafana's Pyroscope data source makes of `target`.
    fn has_profiles(&self, target: &Value) -> bool {
        let mut request = json!({
            "profileTypeID": target["profileTypeId"],
            "labelSelector": self.expand(&target["labelSelector"]),
            "start": self.started * 1000,
            "end": unix_seconds() * 1000,
        });
        let ask = |method: &str, request: &Value| -> Value {
            let url = format!(
                "https://{}/querier.v1.QuerierService/{method}",
                self.shifting.address
            );
            let answer = run(Command::new("curl")
                .args("-sS --fail-with-body --noproxy * --cacert ca.crt --cert client.crt --key client.key".split(' '))
                .args(["--oauth2-bearer", &"query-token".repeat(2)])
                .args(["--json", &request.to_string(), &url])
                .current_dir(&self.folder));
            serde_json::from_str(&answer).unwrap()
        };
        if target["queryType"] == "profile" {
            request["maxNodes"] = target["maxNodes"].clone();
            let names = ask("SelectMergeStacktraces", &request)["flamegraph"]["names"].take();
            return names
                .as_array()
                .is_some_and(|names| names.contains(&"ebb".into()));
        }
        request["step"] = 10.into();
        for key in ["groupBy", "limit"] {
            request[key] = target[key].clone();
        }
        ask("SelectSeries", &request)["series"][0]["points"][0]["value"].as_f64() > Some(0.0)
    }
}

#[test]
fn one_job_scrapes_two_agents_and_every_alert_and_panel_has_data() {
    let pods = [limited_pod(), limited_pod()];
    let fleet = Fleet::start(&pods);
    fleet.check_alerts();
    for path in dashboards() {
        fleet.check_dashboard(&path);
    }
}
