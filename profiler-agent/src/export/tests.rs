//! Requests at the limits of their size, and answers that no real back end gives on demand.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use clap::Parser;
use profiler_store::{
    Batch, Labels, Limits, Location, Profile, ProfileType, Sample, Store, WINDOW_NANOS, Weight,
    window_start,
};
use prost::Message;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::metrics::Metrics;
use super::otlp::{ExportProfilesPartialSuccess, ExportProfilesServiceResponse};
use super::requests::{Piece, pieces};
use super::transport::Verdict;
use super::*;
use crate::history::now_unix_nanos;

/// Stack `n` is `depth` functions of its own, in the thread `n` of the service `n % services`.
fn profile(stacks: u32, depth: u32, services: u32, name_bytes: usize) -> Profile {
    let location = |n: u32| Location::stand_in(&format!("{n:x<name_bytes$}")).into();
    let labels = |n: u32| {
        let own = [("service_name", n % services), ("thread", n), ("pid", n)];
        let own = own.map(|(name, value)| (name.into(), value.to_string().into()));
        Arc::new(Labels::from(own))
    };
    let sample = |n: u32| Sample {
        labels: n,
        stack: (n * depth..(n + 1) * depth).collect(),
        truncated: None,
        weight: Weight {
            count: 2,
            nanos: 2000 + u64::from(n % 7),
        },
    };
    Profile {
        start_unix_nanos: window_start(now_unix_nanos()) - 60 * WINDOW_NANOS,
        duration_nanos: WINDOW_NANOS as u64,
        locations: (0..stacks * depth).map(location).collect(),
        label_sets: (0..stacks).map(labels).collect(),
        samples: (0..stacks).map(sample).collect(),
        ..Profile::default()
    }
}

fn batch(profile: Profile) -> Batch {
    Batch {
        number: 1,
        range: profile.start_unix_nanos..profile.end_unix_nanos(),
        profile,
        pieces_done: 0,
    }
}

fn profiles(piece: &Piece) -> impl Iterator<Item = &otlp::Profile> {
    let resources = piece.request.resource_profiles.iter();
    resources.map(|resource| &resource.scope_profiles[0].profiles[0])
}

#[test]
fn large_window_is_split_within_every_limit_and_paced_within_its_length() {
    for shape in [(30_000, 1, 1, 1), (300, 20, 3, 900), (6000, 1, 6000, 9)] {
        let batch = batch(profile(shape.0, shape.1, shape.2, shape.3));
        let (all, total) = (Vec::from_iter(pieces(&batch)), batch.profile.total());
        assert!(all.len() > 1, "{shape:?}");
        let (mut ids, mut sent, mut pauses) = (BTreeSet::new(), Weight::default(), Duration::ZERO);
        for piece in &all {
            assert!(piece.request.encoded_len() <= piece.bytes.min(1 << 20));
            pauses += sender::pace(&batch, piece, total.count);
            for profile in profiles(piece) {
                assert!(profile.samples.len() <= 16_000);
                assert!(ids.insert(<[u8; 16]>::try_from(&*profile.profile_id).unwrap()));
                let count: i64 = profile.samples.iter().map(|sample| sample.values[0]).sum();
                sent.count += count as u64;
                sent.nanos += (count * profile.period) as u64;
            }
        }
        assert_eq!(sent.count, total.count);
        assert!(sent.nanos.abs_diff(total.nanos) <= total.count / 2);
        assert!(pauses > Duration::from_millis(200) && pauses < Duration::from_secs(8));
        assert!(
            pieces(&batch)
                .zip(&all)
                .all(|(a, b)| a.request == b.request)
        );
    }
}

#[test]
fn stack_that_is_too_deep_or_too_large_keeps_its_leaf() {
    for (depth, name_bytes, kept) in [
        (1000, 9, 1000..1001),
        (1151, 9, 1000..1001),
        (900, 5000, 400..600),
    ] {
        let piece = pieces(&batch(profile(1, depth, 1, name_bytes)))
            .next()
            .unwrap();
        assert!(piece.request.encoded_len() < 1 << 20);
        let tables = piece.request.dictionary.unwrap();
        let name = |at: &i32| {
            let line = tables.location_table[*at as usize].lines[0];
            let function = tables.function_table[line.function_index as usize];
            &tables.string_table[function.name_strindex as usize]
        };
        let names = Vec::from_iter(tables.stack_table[1].location_indices.iter().map(name));
        assert!(kept.contains(&names.len()) && names[0].starts_with("0x"));
        let is_marked = *names[names.len() - 1] == "[truncated: too deep to export]";
        assert_eq!(is_marked, depth != 1000);
    }
}

#[test]
fn series_has_few_labels_and_none_for_a_process_or_thread() {
    let mut profile = profile(50, 1, 1, 9);
    for labels in &mut profile.label_sets {
        let extra = (0..40).map(|n| (format!("a{n}").into(), "x".into()));
        Arc::make_mut(labels).extend(extra);
    }
    let piece = pieces(&batch(profile)).next().unwrap();
    let [series] = &piece.request.resource_profiles[..] else {
        panic!("all threads are one series");
    };
    let attributes = &series.resource.as_ref().unwrap().attributes;
    let mut keys = Vec::from_iter(attributes.iter().map(|attribute| &*attribute.key));
    assert_eq!(keys.len(), 20);
    keys.retain(|key| !key.starts_with('a'));
    assert_eq!(keys, ["service.name"]);
}

#[test]
fn time_off_the_cpu_is_sent_as_it_is() {
    let batch = batch(Profile {
        profile_type: ProfileType::OFF_CPU,
        ..profile(1, 1, 1, 9)
    });
    let piece = pieces(&batch).next().unwrap();
    let sent = profiles(&piece).next().unwrap();
    let strings = &piece.request.dictionary.as_ref().unwrap().string_table;
    assert_eq!(
        strings[sent.sample_type.unwrap().type_strindex as usize],
        "off_cpu"
    );
    assert_eq!(
        (sent.period_type, &*sent.samples[0].values),
        (None, &[2000][..])
    );
}

#[test]
fn exhaustion_is_retried_only_if_the_back_end_says_when() {
    let delay = Duration::from_secs(7);
    let details = ErrorDetails::with_retry_info(Some(delay));
    let later = Status::with_error_details(Code::ResourceExhausted, "", details);
    assert_eq!(grpc::verdict(&later), Verdict::Retry(delay));
    assert_eq!(
        grpc::verdict(&Status::resource_exhausted("")),
        Verdict::Refused
    );
    assert_eq!(grpc::verdict(&Status::internal("")), Verdict::Refused);
}

fn backend(words: &[&str]) -> Result<Option<Backend>> {
    #[derive(Parser)]
    struct Words {
        #[command(flatten)]
        flags: ExportFlags,
    }
    Words::try_parse_from(["agent"].iter().chain(words))?
        .flags
        .backend()
}

#[test]
fn bad_flags_are_explained_without_their_secrets() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        "\u{feff}# mine\r\nX-Scope-OrgID: 1 \r\n\r\nhunter2==\r\n",
    )
    .unwrap();
    let headers = format!("--export-headers-file={}", file.path().display());
    let url = "--export-url=http://127.0.0.1:9";
    for (words, complaint) in [
        (&["--export-url=127.0.0.1:9"][..], "must be https://"),
        (&["--export-url=http://me:hunter2@127.0.0.1"], "no password"),
        (&[url, "--export-header=Bearer hunter2"], "NAME=VALUE"),
        (&[url, &headers], "line 4 of"),
        (&[url, "--export-ca-file=ca.pem"], "need https://"),
        (&[url, "--export-key-file=key.pem"], "need each other"),
        (&["--export-header=a=hunter2"], "need --export-url"),
    ] {
        let error = format!("{:#}", backend(words).err().unwrap());
        assert!(
            error.contains(complaint) && !error.contains("hunter2"),
            "{error}"
        );
    }
    assert!(backend(&[]).unwrap().is_none());
}

/// Exports `windows` of four services to a server that gives `answers`: a status line with any
/// headers, and a body. Returns each request's time and body too.
fn export(
    windows: i64,
    answers: &[(&str, &[u8])],
    flags: &[&str],
) -> (Metrics, Vec<(Instant, Vec<u8>)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("--export-url=http://{}/", listener.local_addr().unwrap());
    let serve = |(head, answer): &(&str, &[u8])| {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let lines = stream.by_ref().lines().map(Result::unwrap);
        let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        assert_eq!(lines[0], "POST /v1development/profiles HTTP/1.1");
        let length = lines
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        stream.read_exact(&mut body).unwrap();
        let (now, length) = (Instant::now(), answer.len());
        let head =
            format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
        (stream
            .get_mut()
            .write_all(&[head.as_bytes(), answer].concat()))
        .unwrap();
        (now, body)
    };
    let limits = Limits {
        age: Duration::MAX,
        disk_bytes: 0,
        memory_bytes: u64::MAX,
        head_bytes: u64::MAX,
    };
    let store = SharedStore::new(Store::in_memory(limits, None));
    let (_running, stop) = mpsc::channel();
    let backend = backend(&[&[&*url], flags].concat()).unwrap().unwrap();
    let mut sender = Sender::new(backend, store.clone(), stop).unwrap();
    let mut window = profile(4, 1, 4, 9);
    for _ in 0..windows {
        store.lock().append(&ProfileType::CPU, &window).unwrap();
        window.start_unix_nanos += WINDOW_NANOS;
    }
    thread::scope(|scope| {
        let server = scope.spawn(|| answers.iter().map(serve).collect());
        assert!(sender.catch_up().is_ok());
        (sender.metrics, server.join().unwrap())
    })
}

#[test]
fn http_answers_decide_between_retrying_and_counting() {
    let partly = ExportProfilesServiceResponse {
        partial_success: Some(ExportProfilesPartialSuccess {
            rejected_profiles: 1,
            error_message: "one is bad".into(),
        }),
    };
    let answers: [(&str, &[u8]); 5] = [
        ("429 Slow\r\nretry-after: 3", b""),
        ("200 OK", &partly.encode_to_vec()),
        ("400 Bad", b"too old"),
        ("500 Broken", b""),
        ("200 OK", b""),
    ];
    let (metrics, requests) = export(4, &answers, &[]);
    assert_eq!(requests[0].1, requests[1].1);
    assert!(requests[1].0 - requests[0].0 >= Duration::from_secs(3));
    assert!(requests[2].0 - requests[1].0 >= Duration::from_millis(50));
    assert!(requests[4].0 - requests[3].0 >= Duration::from_secs(1));
    let counts = [
        metrics.sent,
        metrics.partial,
        metrics.refused,
        metrics.requests,
    ];
    assert_eq!(counts.map(|counter| counter.get()), [14, 2, 16, 5]);
}

#[test]
fn retry_after_may_be_a_date() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(1000));
    let headers = [("retry-after".parse().unwrap(), date.parse().unwrap())];
    let delay = http::retry_after(&headers.into_iter().collect()).unwrap();
    assert!((500..=1000).contains(&delay.as_secs()));
}

#[test]
fn windows_beyond_the_greatest_age_are_counted_and_not_sent() {
    let (metrics, _) = export(3, &[], &["--export-max-age=1m"]);
    assert_eq!([metrics.too_old.get(), metrics.requests.get()], [24, 0]);
}
