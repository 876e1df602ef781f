//! What a gateway does not take, and what it takes from senders that are not ours.

use std::io::Write;

use flate2::write::GzEncoder;
use profiler::export::otlp::{self, any_value::Value};
use profiler_store::ProfileType;
use prost::Message;
use serde_json::json;

use super::made_up::window;
use crate::fleet::harness::{
    ClickHouse, Gateway, READER, WRITER, now_unix_nanos, requests_of, slowly,
};
use crate::fleet::relay::Relay;
use crate::support::agent::{integer, post};
use crate::support::clients::client;

type Request = otlp::ExportProfilesServiceRequest;
/// What spoils a request, and the complaint about it.
type Fault = (fn(&mut Request), &'static str);

const HOUR_NANOS: i64 = 3_600_000_000_000;
const STATUS: &str = "profiler.v1.Profiler/Status";

fn request(nanos_ago: i64) -> Request {
    requests_of(window(
        &ProfileType::CPU,
        now_unix_nanos() - nanos_ago,
        "a",
        1,
    ))
    .remove(0)
}

fn first_profile(request: &mut Request) -> &mut otlp::Profile {
    &mut request.resource_profiles[0].scope_profiles[0].profiles[0]
}

fn tables(request: &mut Request) -> &mut otlp::ProfilesDictionary {
    request.dictionary.as_mut().unwrap()
}

#[track_caller]
fn assert_answer((status, body): (u16, String), expected: u16, words: &str) {
    assert!(
        status == expected && body.contains(words),
        "{status}: {body}"
    );
}

#[test]
fn exports_are_checked_and_the_schema_is_looked_after() {
    let clickhouse = ClickHouse::start();
    let network = Relay::to(&clickhouse.address);
    network.aim(None);
    let mut gateway = Gateway::start_by(&network.address, &clickhouse, &["--retention=2d"]);
    let good = request(HOUR_NANOS).encode_to_vec();
    assert_answer(
        gateway.offer(Some(WRITER), "identity", &good),
        503,
        "send it again",
    );
    gateway.wait_for_line("cannot use the database");
    network.aim(Some(&clickhouse.address));
    gateway.wait_until_ready();

    tokens_have_one_use_each(&gateway);
    bad_exports_are_refused_with_the_reason(&gateway);
    assert_eq!(clickhouse.sql("SELECT count() FROM profiles"), "0");
    other_senders_are_understood_and_counted_once(&gateway);
    drop(gateway);
    retention_stays_until_it_is_changed(&clickhouse);

    let mut elsewhere = Gateway::start_by(
        &clickhouse.address,
        &clickhouse,
        &["--clickhouse-cluster=eu"],
    );
    elsewhere.wait_for_line("was made without --clickhouse-cluster");
    clickhouse.sql("INSERT INTO settings (name, value) VALUES ('version', '999')");
    let mut outdated = Gateway::start_by(&clickhouse.address, &clickhouse, &[]);
    outdated.wait_for_line("has version 999 of the schema");
    assert!(!outdated.process.0.wait().unwrap().success());
}

fn tokens_have_one_use_each(gateway: &Gateway) {
    assert_answer(gateway.offer(None, "identity", b""), 401, "token");
    assert_answer(
        gateway.offer(Some(READER), "identity", b""),
        403,
        "write token",
    );
    let json = [("content-type", "application/json")];
    for path in [STATUS, "page/info", "metrics"] {
        assert_eq!(
            post(&gateway.address, path, Some(WRITER), &json, b"").status(),
            403
        );
    }
}

fn bad_exports_are_refused_with_the_reason(gateway: &Gateway) {
    let offer = |encoding, body: &[u8]| gateway.offer(Some(WRITER), encoding, body);
    let faults: [Fault; 7] = [
        (|r| r.dictionary = None, "no dictionary"),
        (
            |r| first_profile(r).samples[0].stack_index = 9999,
            "stack_table has no entry 9999",
        ),
        (
            |r| first_profile(r).samples[0].values = vec![-1],
            "negative",
        ),
        (|r| first_profile(r).sample_type = None, "no sample type"),
        (
            |r| tables(r).function_table[1].name_strindex = -1,
            "function_table[1]: string_table",
        ),
        (
            |r| tables(r).location_table.truncate(1),
            "location_table has no entry",
        ),
        (
            |r| tables(r).stack_table[1].location_indices = vec![1; 5000],
            "over 4096 locations",
        ),
    ];
    let file = gateway.path("request");
    for (spoil, reason) in faults {
        let mut request = request(HOUR_NANOS);
        spoil(&mut request);
        assert_answer(offer("identity", &request.encode_to_vec()), 400, reason);
        std::fs::write(&file, request.encode_to_vec()).unwrap();
    }
    let mut over_grpc = client("rebatch");
    let output = over_grpc
        .args([&gateway.address, WRITER])
        .arg(file)
        .output()
        .unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        complaint.contains("InvalidArgument") && complaint.contains("over 4096"),
        "{complaint}"
    );

    assert_answer(offer("identity", b"\x0a\x7fshort"), 400, "malformed export");
    assert_answer(offer("gzip", b"no gzip at all"), 400, "bad gzip");
    assert_answer(offer("zstd", b""), 415, "gzip");
    assert_answer(
        offer("identity", &vec![0; (8 << 20) + 1]),
        413,
        "8 MiB as it is sent",
    );
    let empty_resources = b"\x0a\x00".repeat(1_000_001);
    assert_answer(
        offer("identity", &empty_resources),
        413,
        "1000000 samples and other entries",
    );
    let mut bomb = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![0; 17 << 20]).unwrap();
    assert_answer(
        offer("gzip", &bomb.finish().unwrap()),
        413,
        "16 MiB once it is inflated",
    );
    for nanos_ago in [49 * HOUR_NANOS, -25 * HOUR_NANOS] {
        assert_answer(
            offer("identity", &request(nanos_ago).encode_to_vec()),
            200,
            "retention",
        );
    }
}

/// As the OpenTelemetry profiler sends it: timestamps for values, and no ID.
fn other_senders_are_understood_and_counted_once(gateway: &Gateway) {
    let mut request = request(2 * HOUR_NANOS);
    request.resource_profiles.truncate(1);
    let profile = first_profile(&mut request);
    (
        profile.profile_id,
        profile.attribute_indices,
        profile.period,
    ) = (Vec::new(), Vec::new(), 1000);
    profile.samples.truncate(1);
    profile.samples[0].values.clear();
    profile.samples[0].timestamps_unix_nano = vec![profile.time_unix_nano; 3];
    let of_process = |pid| {
        let attributes = [
            ("host.name", Value::StringValue("far".into())),
            ("process.pid", Value::IntValue(pid)),
        ];
        let attributes = attributes.map(|(key, value)| otlp::KeyValue {
            key: key.into(),
            value: Some(otlp::AnyValue { value: Some(value) }),
            ..Default::default()
        });
        let mut request = request.clone();
        request.resource_profiles[0].resource = Some(otlp::Resource {
            attributes: attributes.into(),
        });
        request
    };
    gateway.export(&[7, 8, 8].map(of_process));
    let status = gateway.call(
        STATUS,
        json!({"selection": {"last": "9000s", "selector": "host='far'"}}),
    );
    assert_eq!(
        ["samples", "value"].map(|key| integer(&status["total"][key])),
        [6, 6000]
    );
}

/// The one profile that is stored is two hours old.
fn retention_stays_until_it_is_changed(clickhouse: &ClickHouse) {
    let status = |flags| {
        Gateway::start(clickhouse, flags).call(STATUS, json!({"selection": {"last": "9000s"}}))
    };
    assert_eq!(status(&[])["storage"]["retention"], "172800s");
    assert_eq!(integer(&status(&["--retention=1h"])["total"]["samples"]), 0);
    clickhouse.sql("OPTIMIZE TABLE profiles FINAL");
    slowly("the profile to expire", || {
        (clickhouse.sql("SELECT count() FROM profiles") == "0").then_some(())
    });
    assert_ne!(clickhouse.sql("SELECT count() FROM stacks"), "0");
}
