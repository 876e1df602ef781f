//! Real agents behind a load balancer, while gateways and their database fail.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::fleet::harness::{ClickHouse, Gateway, WRITER, slowly};
use crate::fleet::relay::Relay;
use crate::support::agent::{Agent, integer, list, scratch, value};
use crate::support::{Running, run};

const HOT_STACKS: &str = "profiler.v1.Profiler/HotStacks";
const HOSTS: [(&str, &str, &str); 3] = [
    ("a", "http", "sum(range(300000))"),
    ("b", "grpc", "sorted(map(str, range(30000)))"),
    ("c", "http", "7 ** 50000"),
];

fn question(selector: &str) -> Value {
    json!({"selection": {"last": "3600s", "selector": selector}, "limit": 10_000})
}

/// The samples and nanoseconds of each stack, summed over the answers.
fn sums(answers: &[Value]) -> BTreeMap<String, [u64; 2]> {
    let mut sums = BTreeMap::<_, [u64; 2]>::new();
    for stack in answers.iter().flat_map(|answer| list(&answer["stacks"])) {
        let key = json!([stack["labels"], stack["frames"], stack["truncated"]]);
        let sum = sums.entry(key.to_string()).or_default();
        sum[0] += integer(&stack["weight"]["samples"]);
        sum[1] += integer(&stack["weight"]["value"]);
    }
    sums
}

#[test]
fn fleet_is_the_sum_of_its_agents_though_a_gateway_dies_and_the_database_goes_away() {
    let clickhouse = ClickHouse::start();
    let networks = [(); 2].map(|()| Relay::to(&clickhouse.address));
    networks[0].withhold_answers_to("INSERT+INTO+%60profiles");
    // Both make the schema at once.
    let mut gateways = networks
        .each_ref()
        .map(|by| Gateway::start_by(&by.address, &clickhouse, &[]));
    gateways.iter_mut().for_each(Gateway::wait_until_ready);
    let [doomed, gateway] = gateways;
    let balancer = Relay::to(&doomed.address);
    let agents = HOSTS.map(|(host, protocol, work)| {
        let script = format!("import time\nprint(flush=True)\nwhile True: {work}; time.sleep(0.3)");
        let target = Running::ready(Command::new("python3").args(["-c", &script]));
        Agent::start_on(target, scratch(), |agent| {
            agent.arg(format!("--label=host={host}"));
            agent.arg(format!("--export-url=http://{}", balancer.address));
            agent.arg(format!("--export-header=Authorization=Bearer {WRITER}"));
            agent.args(["--export-protocol", protocol]);
        })
    });

    // ClickHouse has the rows, but nobody has heard so.
    slowly("an insert", || networks[0].has_withheld().then_some(()));
    assert_eq!(
        doomed.metric(r#"profiler_gateway_exports_total{outcome="accepted"}"#),
        0.0
    );
    drop(doomed);
    balancer.aim(Some(&gateway.address));
    let repeats = "SELECT sum(copies) > uniqExact(time, series, id) FROM profiles";
    slowly("a repeat", || {
        (clickhouse.sql(repeats) == "1").then_some(())
    });

    networks[1].aim(None);
    let failures = |agent: &Agent| value(&agent.metrics(), "profiler_export_failed_requests_total");
    let before = agents.each_ref().map(failures);
    for (agent, before) in agents.iter().zip(before) {
        slowly("an export to fail", || {
            (failures(agent) > before).then_some(())
        });
    }
    let deferred = r#"profiler_gateway_exports_total{outcome="deferred"}"#;
    slowly("an export to be put off", || {
        (gateway.metric(deferred) > 0.0).then_some(())
    });
    let error = gateway.client("top").output().unwrap();
    assert!(
        String::from_utf8_lossy(&error.stderr).contains("ClickHouse"),
        "{error:?}"
    );
    networks[1].aim(Some(&clickhouse.address));

    agents.iter().for_each(|agent| drop(agent.settle()));
    let locally = || {
        agents
            .each_ref()
            .map(|agent| agent.call(HOT_STACKS, question("")))
    };
    let local = slowly("the exports to catch up", || {
        let (fleet, local) = (gateway.call(HOT_STACKS, question("")), locally());
        let total = |answer: &Value| integer(&answer["total"]["samples"]);
        let expected: u64 = local.iter().map(total).sum();
        assert!(total(&fleet) <= expected);
        (total(&fleet) == expected).then_some(local)
    });
    clickhouse.wait_for_rollups(&[0]);
    let whole = gateway.call(HOT_STACKS, question(""));
    assert_eq!(sums(std::slice::from_ref(&whole)), sums(&local));
    for ((host, ..), local) in HOSTS.iter().zip(local) {
        let fleet = gateway.call(HOT_STACKS, question(&format!("host={host:?}")));
        assert!(!list(&fleet["stacks"]).is_empty());
        assert_eq!(sums(&[fleet]), sums(&[local]));
    }

    let now = integer(&gateway.call("page/info", json!({}))["now"]);
    let choice = json!({
        "type": "cpu", "start": now - 3_600_000, "end": now, "selector": "", "focus": "", "ignore": "",
    });
    let tree = json!({"choice": choice, "by": "host", "shape": {"kind": "down"}});
    let tree = gateway.call("page/stacks", tree).to_string();
    assert!(
        HOSTS
            .iter()
            .all(|(host, ..)| tree.contains(&format!("{host:?}")))
    );
    let json_of = |command: &mut Command| -> Value {
        serde_json::from_str(&run(command.args(["--since=1h", "--json"]))).unwrap()
    };
    let top = json_of(&mut gateway.client("top"));
    assert_eq!(
        integer(&top["total"]["samples"]),
        integer(&whole["total"]["samples"])
    );
    let sides = ["--base-selector=host='a'", "--selector=host='c'", "--all"];
    assert!(!list(&json_of(gateway.client("diff").args(sides))["functions"]).is_empty());
}
