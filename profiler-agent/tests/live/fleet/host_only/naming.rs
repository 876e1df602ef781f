//! A stripped program gets its names at the gateway.

use profiler_store::Profile;
use serde_json::json;

use crate::debuginfod::{Mock, file_response};
use crate::fleet::harness::{ClickHouse, Gateway, now_unix_nanos, requests_of, slowly};
use crate::support::agent::integer;
use crate::support::names::{DESCRIBED, built, read_profile, saver};
use crate::support::{Recording, run};

const DAY_NANOS: i64 = 86_400_000_000_000;

#[test]
fn history_and_new_samples_are_named_from_one_download() {
    let clickhouse = ClickHouse::start();
    let plain = Gateway::start(&clickhouse, &[]);
    let file = plain.path("stripped.pb.gz");
    run(saver(&file).arg(built("stripped")));
    let recorded = read_profile(&file);
    let export = |nanos_ago: i64| {
        plain.export(&requests_of(Profile {
            start_unix_nanos: now_unix_nanos() - nanos_ago,
            ..recorded.clone()
        }));
    };
    let report =
        |since: &str| Recording::of(plain.client("report").args(["--format=folded", since]));
    let wait_for_names = |since: &str| {
        slowly("names", || {
            let report = report(since);
            (report.count(|stack| stack.has_part("stripped+0x")) < report.total() / 10)
                .then_some(report)
        })
    };
    let hot_stacks = || {
        let answer = plain.call(
            "profiler.v1.Profiler/HotStacks",
            json!({"selection": {"last": "400000s"}}),
        );
        [&answer["total"], &answer["coverage"]["unnamed"]].map(|weight| integer(&weight["samples"]))
    };
    export(3 * DAY_NANOS);
    report("--since=4d").assert_share(0.9, |stack| stack.has_part("stripped+0x"));
    let [total, unnamed] = hot_stacks();

    let server = Mock::start(|| file_response("plain.debug"));
    let _namers = [(); 2].map(|()| Gateway::start(&clickhouse, &["--debuginfod", &server.url]));
    wait_for_names("--since=4d").assert_share(0.5, |stack| stack.has_chain(&DESCRIBED));
    let [total_after, unnamed_after] = hot_stacks();
    assert_eq!(total_after, total);
    assert!(unnamed_after <= unnamed);
    let focused = Recording::of(plain.client("report").args([
        "--format=folded",
        "--since=4d",
        "--focus=^checksum$",
    ]));
    assert!(focused.total() > 0);

    export(DAY_NANOS / 24);
    wait_for_names("--since=2h").assert_share(0.5, |stack| stack.has_chain(&DESCRIBED));
    assert_eq!(server.requests.try_iter().count(), 1);
}
