//! The same samples in an agent's store and in ClickHouse give the same answers, through every API.

use std::process::Command;
use std::time::Duration;

use chrono::DateTime;
use profiler::export::otlp::ExportProfilesServiceRequest as Request;
use profiler_store::{Limits, ProfileBuilder, ProfileType, Store};
use prost::Message;
use serde_json::{Value, json};

use super::made_up::{AWKWARD, window};
use crate::fleet::harness::{ClickHouse, Gateway, READER, WRITER, now_unix_nanos, requests_of};
use crate::support::agent::{Agent, call, integer, list, scratch};
use crate::support::clients::client;
use crate::support::{Running, run};

const SECOND: i64 = 1_000_000_000;
const ALL_TIERS: [u8; 6] = [0, 1, 2, 3, 4, 5];
/// In seconds from a full hour. There is a window every 30 s, so each tier has several.
const HISTORY: std::ops::Range<i64> = -720..4380;
const OFF_CPU: std::ops::Range<i64> = 570..1890;

#[test]
fn both_stores_give_equal_answers_before_and_after_late_and_repeated_exports() {
    let hour = (now_unix_nanos() / SECOND / 3600 - 3) * 3600;
    let (agent, timely, late) = fill_agent(hour);
    let questions = questions(hour);
    let expected = ask(&agent.address, &agent.token(), &questions);
    assert!(integer(&expected[0]["total"]["samples"]) > 20_000);
    let folded = |mut report: Command| {
        let range = [HISTORY.start, HISTORY.end].map(|time| (hour + time).to_string());
        report.args([
            "--since",
            &range[0],
            "--until",
            &range[1],
            "--format=folded",
        ]);
        let mut lines = Vec::from_iter(run(&mut report).lines().map(str::to_owned));
        lines.sort();
        lines
    };
    let compare = |gateway: &Gateway| {
        let found = ask(&gateway.address, READER, &questions);
        for ((question, expected), found) in questions.iter().zip(&expected).zip(&found) {
            assert_same(expected, found, &format!("{} {}: ", question.0, question.1));
        }
        assert_eq!(
            folded(gateway.client("report")),
            folded(agent.client("report"))
        );
    };

    let clickhouse = ClickHouse::start();
    let first = Gateway::start(&clickhouse, &[]);
    first.export(&timely);
    clickhouse.wait_for_rollups(&ALL_TIERS);
    drop(first);

    // While an elder one seems to live, no gateway mends the roll-ups that are now outdated.
    clickhouse.sql("INSERT INTO gateways VALUES (1, 0, true, now() + 3600)");
    let second = Gateway::start(&clickhouse, &[]);
    let rebatched = late
        .iter()
        .chain(&timely[..20])
        .enumerate()
        .map(|(number, request)| {
            let path = second.path(&format!("request-{number}"));
            std::fs::write(&path, request.encode_to_vec()).unwrap();
            path
        });
    run(client("rebatch")
        .args([&second.address, WRITER])
        .args(rebatched));
    second.export(&late[..3]);
    let repeats = "SELECT sum(copies) - uniqExact(time, series, id) >= 23 FROM profiles";
    assert_eq!(clickhouse.sql(repeats), "1");
    compare(&second);

    clickhouse.sql("TRUNCATE TABLE gateways");
    clickhouse.wait_for_rollups(&ALL_TIERS);
    compare(&second);

    let watch = |address: &str, token: &str| {
        let request =
            json!({"selection": {"start": moment(hour + 1560), "end": moment(hour + 1600)}});
        let stream = run(Command::new("grpcurl")
            .args([
                "-plaintext",
                "-H",
                &format!("authorization: Bearer {token}"),
            ])
            .args([
                "-d",
                &request.to_string(),
                address,
                "profiler.v1.Profiler/Watch",
            ]));
        let windows = serde_json::Deserializer::from_str(&stream).into_iter::<Value>();
        Value::from_iter(windows.map(Result::unwrap))
    };
    let windows = watch(&agent.address, &agent.token());
    assert_eq!(list(&windows).len(), 2);
    assert_same(&windows, &watch(&second.address, READER), "Watch");
}

/// An agent that holds the history, and the requests for it that are sent first and later.
fn fill_agent(hour: i64) -> (Agent, Vec<Request>, Vec<Request>) {
    let folder = scratch();
    let limits = Limits {
        age: Duration::from_secs(86_400),
        disk_bytes: 1 << 30,
        memory_bytes: 1 << 30,
        head_bytes: 1 << 30,
    };
    let mut store = Store::open(
        &folder.path().join("data/history"),
        limits,
        now_unix_nanos(),
    )
    .unwrap();
    let (mut timely, mut late, mut seed) = (Vec::new(), Vec::new(), 0);
    for time in HISTORY.step_by(30) {
        let off_cpu = OFF_CPU.contains(&time).then_some(ProfileType::OFF_CPU);
        for of in [ProfileType::CPU].into_iter().chain(off_cpu) {
            let mut all = ProfileBuilder::new();
            for host in ["a", "b", "c"] {
                seed += 1;
                let profile = window(&of, (hour + time) * SECOND, host, seed);
                all.add(&profile);
                let is_late = host == "c" && (1500..1680).contains(&time) || time == 3000;
                if is_late { &mut late } else { &mut timely }.extend(requests_of(profile));
            }
            store.append(&of, &all.build()).unwrap();
        }
    }
    store.close_windows().unwrap();
    drop(store);
    let idle = Running::start(Command::new("sleep").arg("1h"));
    (Agent::start_on(idle, folder, |_| {}), timely, late)
}

fn moment(unix_seconds: i64) -> String {
    DateTime::from_timestamp(unix_seconds, 0)
        .unwrap()
        .to_rfc3339()
}

fn questions(hour: i64) -> Vec<(String, Value)> {
    let range = |start, end| json!({"start": moment(hour + start), "end": moment(hour + end)});
    let whole = range(HISTORY.start, HISTORY.end - 20);
    let with = |mut base: Value, more: Value| {
        (base.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
        base
    };
    let mut questions = Vec::new();
    let mut ask = |method: &str, selection: &Value, more: Value| {
        let request = with(json!({"selection": selection}), more);
        questions.push((format!("profiler.v1.Profiler/{method}"), request));
    };
    let odd = range(95, 2915);
    let awkward = serde_json::to_string(AWKWARD).unwrap();
    for selection in [
        whole.clone(),
        range(1590, 1591),
        range(-7200, -3600),
        with(
            odd.clone(),
            json!({"selector": r#"{host="c", version!="2"}"#}),
        ),
        with(
            odd.clone(),
            json!({"selector": format!("{{service_name={awkward}}}")}),
        ),
        with(
            whole.clone(),
            json!({"selector": r#"{service_name=~"A|(?i)API", version!~"1|", no=""}"#}),
        ),
        with(
            whole.clone(),
            json!({"selector": r#"{pod=~"pod-[ab]\\d?", service_name=~".*"}"#}),
        ),
        with(odd.clone(), json!({"selector": r#"{service_name=~"ap"}"#})),
        with(
            odd.clone(),
            json!({"focus": r"^hash$|libz.*0x7|`.'", "ignore": "mal+oc"}),
        ),
        with(range(600, 1750), json!({"profileType": "off-cpu"})),
        with(
            range(570, 1870),
            json!({"profileType": "wall", "selector": r#"version="1""#}),
        ),
    ] {
        ask("HotStacks", &selection, json!({"limit": 30}));
        ask(
            "HotFunctions",
            &selection,
            json!({"grouping": "GROUPING_LINE", "limit": 100}),
        );
        ask(
            "TimeSeries",
            &selection,
            json!({"groupBy": ["host"], "step": "600s"}),
        );
    }
    ask(
        "HotStacks",
        &with(whole.clone(), json!({"profileType": "wall"})),
        json!({}),
    );
    ask("Calls", &whole, json!({"function": "parse"}));
    ask("FlameGraph", &odd, json!({}));
    ask("LabelNames", &whole, json!({}));
    ask("LabelValues", &odd, json!({"name": "pod"}));
    ask("LabelValues", &whole, json!({"name": "service_name"}));
    ask(
        "TimeSeries",
        &whole,
        json!({"groupBy": ["service_name", "version"]}),
    );
    ask(
        "TimeSeries",
        &odd,
        json!({"function": AWKWARD, "step": "60s"}),
    );
    let sides = json!({"before": range(0, 1780), "after": range(1800, 3580)});
    questions.push(("profiler.v1.Profiler/Diff".into(), sides));

    let (start, end) = ((hour + 90) * 1000, (hour + 2920) * 1000);
    let target = json!({
        "profileTypeID": "process_cpu:cpu:nanoseconds:cpu:nanoseconds",
        "labelSelector": r#"{service_name="api"}"#,
        "start": start,
        "end": end,
    });
    let root = |names: &[&str]| {
        let names = Vec::from_iter(names.iter().map(|name| json!({"name": name})));
        json!({"step": 600, "stackTraceSelector": {"callSite": names}})
    };
    for (method, more) in [
        ("ProfileTypes", json!({})),
        ("Series", json!({})),
        ("SelectMergeStacktraces", json!({})),
        ("SelectSeries", json!({"step": 60, "groupBy": ["pod"]})),
        ("SelectSeries", root(&["main", "serve", "hash"])),
        ("SelectSeries", root(&["[truncated: no rule]"])),
        ("SelectSeries", root(&["[truncated: no rule]", "parse"])),
    ] {
        let method = format!("querier.v1.QuerierService/{method}");
        questions.push((method, with(target.clone(), more)));
    }
    let choice = json!({
        "type": "cpu", "start": start, "end": end, "selector": "", "focus": "", "ignore": "",
    });
    questions.push((
        "page/timeline".into(),
        json!({"choice": choice, "by": "host"}),
    ));
    questions.push((
        "page/labels".into(),
        json!({"choice": choice, "name": "host"}),
    ));
    questions
}

fn ask(address: &str, token: &str, questions: &[(String, Value)]) -> Vec<Value> {
    let answers = questions
        .iter()
        .map(|(method, request)| call(address, token, method, request.clone()));
    answers.collect()
}

/// Functions of equal weight may come in any order.
fn assert_same(expected: &Value, found: &Value, place: &str) {
    match (expected, found) {
        (Value::Object(a), Value::Object(b)) => {
            for key in a.keys().chain(b.keys()) {
                assert_same(&expected[key], &found[key], &format!("{place}.{key}"));
            }
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            let [mut a, mut b] = [a.clone(), b.clone()];
            if place.ends_with("unctions") {
                a.sort_by_cached_key(Value::to_string);
                b.sort_by_cached_key(Value::to_string);
            }
            for (number, (a, b)) in a.iter().zip(&b).enumerate() {
                assert_same(a, b, &format!("{place}[{number}]"));
            }
        }
        _ => assert_eq!(expected, found, "{place}"),
    }
}
