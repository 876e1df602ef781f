//! Totals and stacks at the receiver, beside those in the agent's history.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::collector::{Collector, count, patiently};
use crate::support::agent::{Agent, integer, list, scratch, value};
use crate::support::certificates::{authority, issue};
use crate::support::programs::program;
use crate::support::{Running, run};

const SENT: &str = "profiler_export_sent_samples_total";
const FAILED: &str = "profiler_export_failed_requests_total";
const REFUSED: &str = r#"profiler_export_dropped_samples_total{reason="refused"}"#;
const GONE: &str = r#"profiler_export_dropped_samples_total{reason="gone"}"#;

/// The samples and nanoseconds in the agent's history.
fn stored(agent: &Agent) -> [u64; 2] {
    let status = agent.call(
        "profiler.v1.Profiler/Status",
        json!({"selection": {"last": "3600s"}}),
    );
    ["samples", "value"].map(|key| integer(&status["total"][key]))
}

fn wait_for_metric(agent: &Agent, series: &str, least: f64) {
    patiently(series, || {
        (value(&agent.metrics(), series) >= least).then_some(())
    });
}

fn kill(agent: Agent) -> TempDir {
    drop(agent.process);
    agent.folder
}

/// Sleeps most of the time, so that a long test costs little.
fn light_load() -> Running {
    let script = "import time\nprint(flush=True)\nwhile True: sum(range(999999)); time.sleep(0.2)";
    Running::ready(Command::new("python3").args(["-c", script]))
}

/// Most of each scenario is waiting for a window to close, so all run at once.
#[test]
fn collector_gets_equal_totals_over_both_protocols_whatever_goes_wrong() {
    std::thread::scope(|scope| {
        for (protocol, number) in [("grpc", 1), ("http", 2)] {
            let thread = || std::thread::Builder::new().name(protocol.to_owned());
            let spawn = |scenario: fn(&'static str, u8)| {
                thread()
                    .spawn_scoped(scope, move || scenario(protocol, number))
                    .unwrap();
            };
            spawn(|protocol, _| {
                stacks_arrive_over_mutual_tls_and_secrets_stay_out_of_the_log(protocol)
            });
            spawn(outage_and_kill_lose_nothing_that_was_stored);
            spawn(back_end_that_is_slow_hangs_and_refuses_costs_only_what_it_rejects);
        }
    });
}

fn stacks_arrive_over_mutual_tls_and_secrets_stay_out_of_the_log(protocol: &'static str) {
    let collector = Collector::new(protocol, "127.0.0.1");
    let folder = collector.folder.path();
    authority(folder, "ca");
    issue(folder, "ca", "server", 2);
    issue(folder, "ca", "agent", 2);
    let _receiver = collector.start(json!({"tls": {
        "cert_file": collector.path("server.crt"),
        "key_file": collector.path("server.key"),
        "client_ca_file": collector.path("ca.crt"),
    }}));
    collector.write("headers", "\u{feff}Authorization: Bearer first-secret \r\n");
    collector.write("mood", "unauthenticated");
    let stripped = collector.path("stripped");
    run(Command::new("strip")
        .arg(program("chain.c"))
        .arg("-o")
        .arg(&stripped));
    let mut target = Command::new("sh");
    target.args(["-c", r#"echo; read go; "$0" 1010 16; "$1" 300"#]);
    target
        .args([program("deep.c"), stripped])
        .stdin(Stdio::piped());
    let mut agent = Agent::start_on(Running::ready(&mut target), scratch(), |agent| {
        collector.aim(agent, "https");
        agent
            .current_dir(folder)
            .env("PROFILER_LOG", "trace")
            .args([
                "--export-ca-file=ca.crt",
                "--export-cert-file=agent.crt",
                "--export-key-file=agent.key",
                "--export-headers-file=headers",
                "--storage=memory",
            ]);
    });
    // Closing its input sets it going.
    assert!(agent.target.0.wait().unwrap().success());
    let first = patiently("a request", || collector.requests().pop());
    assert_eq!(first["authorization"], json!(["Bearer first-secret"]));
    collector.write("headers", "authorization=Bearer second-secret");
    patiently("the new secret", || {
        (collector.requests().pop()?["authorization"] == json!(["Bearer second-secret"]))
            .then_some(())
    });
    collector.meet("accept");
    let [samples, nanos] = stored(&agent);
    let profiles = collector.wait_for(samples);
    assert_eq!(profiles.len(), collector.profiles().len());

    let exact = profiles
        .iter()
        .map(|p| integer(&p["attributes"]["profiler.weight"]));
    assert_eq!(exact.sum::<u64>(), nanos);
    let scaled = profiles.iter().map(|p| count(p) * integer(&p["period"]));
    assert!(scaled.sum::<u64>().abs_diff(nanos) <= samples);
    check_stacks(&profiles);
    let log = agent.log();
    assert!(log.contains("nobody knows [Bearer [secret]]") && !log.contains("-secret"));
}

fn check_stacks(profiles: &[Value]) {
    let (mut deep, mut unnamed) = (0, 0);
    for profile in profiles {
        assert_eq!(
            profile["type"],
            json!(["samples", "count", "cpu", "nanoseconds"])
        );
        let resource = profile["resource"].as_object().unwrap();
        assert!(resource.contains_key("service.name") && resource.contains_key("host"));
        assert!(
            ["pid", "thread", "service_name"]
                .iter()
                .all(|key| !resource.contains_key(*key))
        );
        for sample in list(&profile["samples"]) {
            let stack = list(&sample["stack"]).iter();
            let stack = Vec::from_iter(stack.map(|at| &profile["locations"][at.to_string()]));
            assert!(stack.len() <= 1000);
            if stack.len() == 1000 && stack[0]["functions"][0] == "bottom" {
                assert_eq!(
                    stack[999]["attributes"]["profiler.truncated"],
                    "too deep to export"
                );
                deep += integer(&sample["values"][0]);
            }
            if stack[0]["attributes"]["profiler.unnamed"] == true
                && stack[0]["file"].to_string().contains("stripped")
            {
                let name = format!("stripped+{:#x}", integer(&stack[0]["address"]));
                assert_eq!(stack[0]["functions"], json!([name]));
                assert_eq!(
                    stack[0]["mapping"]["process.executable.build_id.gnu"],
                    resource["build_id"]
                );
                unnamed += integer(&sample["values"][0]);
            }
        }
    }
    assert!(deep > 10 && unnamed > 10, "{deep} and {unnamed}");
}

fn outage_and_kill_lose_nothing_that_was_stored(protocol: &'static str, number: u8) {
    let collector = Collector::new(protocol, &format!("127.0.71.{number}"));
    let start =
        |folder| Agent::start_on(light_load(), folder, |agent| collector.aim(agent, "http"));
    let receiver = collector.start(json!({}));
    let agent = start(scratch());
    wait_for_metric(&agent, SENT, 1.0);
    drop(receiver);
    wait_for_metric(&agent, FAILED, 1.0);
    assert!(value(&agent.metrics(), "profiler_export_lag_seconds") > 0.0);
    let folder = kill(agent);

    // The next is killed while the back end holds its request.
    let _receiver = collector.start(json!({}));
    let (held, agent) = collector.meet_after("hang", || start(folder));
    let folder = kill(agent);

    let (again, agent) = collector.meet_after("accept", || start(folder));
    assert_eq!(again["profiles"], held["profiles"]);
    agent.wait_for_samples();
    agent.settle();
    let [samples, nanos] = stored(&agent);
    patiently("the lag to end", || {
        (value(&agent.metrics(), "profiler_export_lag_seconds") == 0.0).then_some(())
    });
    assert_eq!(
        [GONE, REFUSED].map(|series| value(&agent.metrics(), series)),
        [0.0; 2]
    );
    // Stopping closes the open window, and sends it.
    agent.stop("TERM");
    let profiles = collector.wait_for(samples);
    let weights = profiles
        .iter()
        .map(|p| integer(&p["attributes"]["profiler.weight"]));
    assert_eq!(weights.sum::<u64>(), nanos);
}

fn back_end_that_is_slow_hangs_and_refuses_costs_only_what_it_rejects(
    protocol: &'static str,
    number: u8,
) {
    let collector = Collector::new(protocol, &format!("127.0.72.{number}"));
    collector.write("mood", "hang");
    let _receiver = collector.start(json!({}));
    let agent = Agent::start_on(light_load(), scratch(), |agent| {
        collector.aim(agent, "http");
        agent.arg("--export-timeout=4s");
    });
    let hung = collector.meet("hang");
    let throttled = collector.meet("throttle");
    let unavailable = collector.meet("unavailable");
    let rejected = collector.meet("reject");
    for retry in [&throttled, &unavailable, &rejected] {
        assert_eq!(retry["profiles"], hung["profiles"]);
    }
    let time = |request: &Value| integer(&request["unix_millis"]);
    assert!(time(&unavailable) - time(&throttled) >= 3000);
    collector.meet("slow");
    collector.meet("accept");

    let mut requests = collector.requests();
    requests.retain(|request| request["mood"] == "reject");
    let profiles = requests
        .iter()
        .flat_map(|request| list(&request["profiles"]));
    let refused: u64 = profiles.map(count).sum();
    assert_eq!(value(&agent.metrics(), REFUSED), refused as f64);
    agent.settle();
    let accepted = stored(&agent)[0] - refused;
    collector.wait_for(accepted);
    wait_for_metric(&agent, SENT, accepted as f64);
    assert_eq!(value(&agent.metrics(), SENT), accepted as f64);
    assert!(agent.log().contains("The export works again"));
}
