//! Call graphs, own code, and the formats of other tools.

use std::collections::HashMap;

use fastrand::Rng;
use profiler_store::format::{Format, printable, read_pprof};
use profiler_store::query::{CallGraph, tally};
use profiler_store::{HotFunctions, Profile, Tick, Weight};
use serde_json::{Value, json};

use crate::profiles::{EPOCH, HOSTILE_NAMES, PERIOD_NANOS, bytes, parse, random, text};

fn random_profiles() -> impl Iterator<Item = Profile> {
    (0..100).map(|seed| random(&mut Rng::with_seed(seed)))
}

#[test]
fn callers_and_callees_add_up_however_deep_the_recursion() {
    for profile in random_profiles() {
        let graph = CallGraph::new(&profile);
        let naive = tally(&profile, |_, call, _| {
            Some((call.name.clone(), call.module.path.clone()))
        });
        let naive: HashMap<_, _> = naive.into_iter().collect();
        assert_eq!(graph.functions.len(), naive.len());
        for (n, function) in graph.functions.iter().enumerate() {
            let (row, arcs) = (&function.row, || graph.arcs.iter());
            let key = (row.call.name.clone(), row.call.module.path.clone());
            assert_eq!(
                (row.self_weight, row.total_weight),
                (naive[&key].self_weight, naive[&key].total_weight)
            );
            let rooted = profile.samples.iter().filter(|sample| {
                let root = sample.stack.last();
                let root = root.and_then(|&at| profile.locations[at as usize].calls().last());
                root.is_some_and(|call| (call.name, call.module.path.clone()) == key)
            });
            let entering = arcs()
                .filter(|arc| arc.callee == n)
                .map(|arc| arc.entering.total());
            let above: Weight = entering.chain(rooted.map(|sample| sample.weight)).sum();
            let leaving = arcs()
                .filter(|arc| arc.caller == n)
                .map(|arc| arc.leaving.total());
            assert_eq!(above, row.total_weight);
            assert_eq!(leaving.sum::<Weight>() + row.self_weight, row.total_weight);
        }
    }
}

#[test]
fn gprof_listing_counts_a_recursive_sample_once() {
    let profile = parse(&[
        ("app;main;walk;walk;walk;hash_[i]", 30),
        ("app;main;walk;walk", 10),
    ]);
    let listing = text(Format::Gprof, &profile);
    for part in [
        "
 75.00       0.300     0.300        30     0.300  hash (inlined) [3] in app
 25.00       0.400     0.100        10     0.400  walk <recursive> [1] in app
",
        "
                                          40             walk <recursive> [1] in app
                    0.100     0.300       40/40          main [2] in app
[1]       100.0     0.100     0.300       40         walk <recursive> [1] in app
                    0.300     0.000       30/30          hash (inlined) [3] in app
                                          40             walk <recursive> [1] in app
",
        "<spontaneous>\n[2] ",
    ] {
        assert!(listing.contains(part), "no {part} in\n{listing}");
    }
}

#[test]
fn own_code_takes_over_the_time_of_its_calls_and_none_is_lost() {
    let profile = parse(&[
        ("app;/lib64/ld-linux-x86-64.so.2!_start;[kernel]!fault", 9),
        ("app;main;/lib/libc.so.6!qsort;compare", 3),
        ("app;main;/lib/libc.so.6!puts;[kernel]!write", 2),
        ("app;main", 1),
    ]);
    let own = read_pprof(&bytes(Format::Pprof, &profile.own_code())).unwrap();
    assert_eq!(
        text(Format::Folded, &own),
        "app;[ld-linux-x86-64.so.2] 9\napp;main 3\napp;main;compare 3\n"
    );
    let exact = own
        .samples
        .iter()
        .filter(|sample| own.sampled_location(sample).is_some());
    assert_eq!(exact.map(|sample| sample.weight.count).sum::<u64>(), 4);
    for profile in random_profiles() {
        assert_eq!(profile.own_code().total(), profile.total());
    }
}

#[test]
fn own_functions_are_listed_apart_unless_they_have_nearly_all_the_time() {
    let own = |library| {
        let profile = parse(&[
            ("app;main;work", 90),
            ("app;main;/lib/libc.so.6!puts", library),
        ]);
        HotFunctions::new(&profile, 10).own.len()
    };
    assert_eq!((own(1), own(10)), (0, 2));
}

#[test]
fn callgrind_costs_add_up_and_names_stay_on_their_lines() {
    for profile in random_profiles() {
        let (mut own, mut is_call) = (Weight::default(), false);
        let file = text(Format::Callgrind, &profile);
        for line in file.split_once("\n\n").unwrap().1.lines() {
            assert!(!line.contains(char::is_control), "{line:?}");
            let cells = Vec::from_iter(line.split(' '));
            match line.split(['=', 'x', ':']).next().unwrap() {
                "calls" => is_call = true,
                "0" if !std::mem::take(&mut is_call) => {
                    let [nanos, count] = [cells[2], cells[3]].map(|cell| cell.parse().unwrap());
                    own += Weight { count, nanos };
                }
                "0" | "" | "ob" | "fl" | "fi" | "fn" | "cob" | "cfi" | "cfn" | "totals" => {}
                _ => panic!("{line:?}"),
            }
        }
        assert_eq!(own, profile.total());
    }
}

/// The tooltip and the left, top, right and bottom of each node.
fn nodes(profile: &Profile) -> Vec<(String, [f64; 4])> {
    let svg = text(Format::CallGraph, profile);
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert!(
        !document
            .descendants()
            .any(|node| node.has_tag_name("script"))
    );
    let nodes = document
        .descendants()
        .filter(|node| node.attribute("class") == Some("node"));
    Vec::from_iter(nodes.map(|node| {
        let title = node.first_child().unwrap();
        let rect = title.next_sibling().unwrap();
        let [x, y, width, height] = ["x", "y", "width", "height"]
            .map(|name| rect.attribute(name).unwrap().parse::<f64>().unwrap());
        (title.text().unwrap().into(), [x, y, x + width, y + height])
    }))
}

#[test]
fn hostile_names_stay_text_in_a_call_graph() {
    assert!(nodes(&Profile::default()).is_empty());
    let nodes = Vec::from_iter(
        random_profiles()
            .take(30)
            .flat_map(|profile| nodes(&profile)),
    );
    for name in HOSTILE_NAMES {
        assert!(
            nodes
                .iter()
                .any(|(title, _)| title.starts_with(&*printable(name))),
            "{name:?}"
        );
    }
}

#[test]
fn tangled_call_graph_keeps_its_hot_leaf_and_no_nodes_overlap() {
    let mut rng = Rng::with_seed(1);
    let stacks = (0..200).map(|n| {
        let middle: String = (0..30).map(|_| format!(";f{}", rng.u8(..100))).collect();
        format!("app;main{middle}{}", if n < 20 { ";hot" } else { "" })
    });
    let stacks: Vec<_> = stacks.collect();
    let nodes = nodes(&parse(&Vec::from_iter(
        stacks.iter().map(|stack| (&**stack, 1)),
    )));
    assert_eq!(nodes.len(), 60);
    assert!(nodes.iter().any(|(title, _)| title.starts_with("hot ")));
    for (n, (name, a)) in nodes.iter().enumerate() {
        for (other, b) in &nodes[..n] {
            let is_apart = a[2] <= b[0] || b[2] <= a[0] || a[3] <= b[1] || b[3] <= a[1];
            assert!(is_apart, "{name} and {other}");
        }
    }
}

#[test]
fn firefox_timeline_has_each_thread_and_leaves_its_pauses_empty() {
    let mut profile = parse(&[("app;main;/lib/libc.so.6!read", 3), ("app;serve", 1)]);
    let ticks = [(0, 7, 1), (1, 8, 2), (0, 7, 50), (0, 7, 2)].map(|(sample, tid, period)| Tick {
        sample,
        pid: 7,
        tid,
        unix_nanos: EPOCH + period * PERIOD_NANOS as i64,
        nanos: PERIOD_NANOS,
    });
    profile.ticks = ticks.into();
    let read = |profile| serde_json::from_slice::<Value>(&bytes(Format::Firefox, profile)).unwrap();
    let file = read(&profile);
    let [main, other] = [0, 1].map(|n| &file["threads"][n]);
    assert_eq!((&main["tid"], &other["tid"]), (&json!("7"), &json!("8")));
    assert_eq!(
        main["samples"]["timeDeltas"],
        json!([10.0, 10.0, 10.0, 460.0, 10.0])
    );
    assert_eq!(main["samples"]["weight"], json!([1, 1, 0, 0, 1]));
    assert_eq!(main["stringArray"], json!(["main", "read"]));
    assert_eq!(other["stringArray"], json!(["serve"]));
    assert_eq!(
        read(&profile.own_code())["threads"][0]["stringArray"],
        json!(["main"])
    );
}
