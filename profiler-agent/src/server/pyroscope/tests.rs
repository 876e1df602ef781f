//! Layouts, grids and filters, on histories whose answers are known.

use std::time::Duration;

use profiler_store::{
    Budget, Limits, Location, Profile, ProfileBuilder, ProfileType, Sample, Store, Weight,
};
use querier::ProfileFormat;
use tonic::Code;

use super::request::StacksRequest;
use super::*;

const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
/// The start of an hour, in milliseconds.
const START: i64 = 1_798_999_200_000;
const WINDOW: i64 = 10_000;

struct History(Store);

impl History {
    /// Each window has stacks `service;root;…;leaf`, with their nanoseconds.
    fn of(windows: &[&[(&str, u64)]]) -> Self {
        let limits = Limits {
            age: Duration::MAX,
            disk_bytes: 0,
            memory_bytes: u64::MAX,
            head_bytes: u64::MAX,
        };
        let mut history = Self(Store::in_memory(limits, None));
        for (number, stacks) in (0..).zip(windows) {
            history.add(&ProfileType::CPU, number, stacks);
        }
        history
    }

    fn add(&mut self, profile_type: &ProfileType, window: i64, stacks: &[(&str, u64)]) {
        let mut builder = ProfileBuilder::new();
        for &(stack, nanos) in stacks {
            let mut names = stack.split(';').peekable();
            let service = names.next().unwrap();
            let labels = ["service_name", "k8s.app"].map(|name| (name.into(), service.into()));
            let truncated = names.next_if_eq(&"…").map(|_| "too deep".into());
            let locations = names.rev().map(|name| Location::stand_in(name).into());
            let sample = Sample {
                stack: locations.map(|at| builder.intern_location(at)).collect(),
                labels: builder.intern_labels(std::sync::Arc::new(labels.into())),
                truncated,
                weight: Weight { count: 1, nanos },
            };
            builder.add_sample(sample);
        }
        let profile = Profile {
            start_unix_nanos: (START + window * WINDOW) * 1_000_000,
            duration_nanos: WINDOW as u64 * 1_000_000,
            ..builder.build()
        };
        self.0.append(profile_type, &profile).unwrap();
    }

    fn ask<T>(&self, answer: impl FnOnce(&Context) -> T) -> T {
        answer(&Context {
            now: (START + 1000 * WINDOW) * 1_000_000,
            ..Context::new(&self.0.snapshot(), &Budget::default())
        })
    }

    fn graph(&self, request: StacksRequest) -> querier::FlameGraph {
        let response = self.ask(|context| stacks::merge(request, context));
        response.unwrap().flamegraph.unwrap_or_default()
    }
}

fn window(number: i64) -> StacksRequest {
    StacksRequest {
        profile_type_id: CPU.into(),
        start: START + number * WINDOW,
        end: START + (number + 1) * WINDOW,
        ..Default::default()
    }
}

fn values(levels: &[querier::Level]) -> Vec<&[i64]> {
    levels.iter().map(|level| &*level.values).collect()
}

const STACKS: &[(&str, u64)] = &[
    ("api;main;b;y", 4),
    ("api;main", 1),
    ("db;main;a", 3),
    ("db;main;a;x", 2),
];

#[test]
fn levels_hold_gaps_and_small_nodes_fold_into_other() {
    let history = History::of(&[STACKS]);
    let graph = history.graph(window(0));
    assert_eq!(graph.names, ["total", "main", "a", "b", "x", "y"]);
    let levels: [&[i64]; 4] = [
        &[0, 10, 0, 0],
        &[0, 10, 1, 1],
        &[1, 5, 3, 2, 0, 4, 0, 3],
        &[4, 2, 2, 4, 0, 4, 4, 5],
    ];
    assert_eq!(values(&graph.levels), levels);
    assert_eq!((graph.total, graph.max_self), (10, 4));

    let small = |format: ProfileFormat| StacksRequest {
        max_nodes: Some(2),
        format: format.into(),
        ..window(0)
    };
    let graph = history.graph(small(ProfileFormat::Flamegraph));
    assert_eq!(graph.names, ["total", "main", "a", "other"]);
    let levels: [&[i64]; 2] = [&[1, 5, 3, 2, 0, 4, 4, 3], &[4, 2, 2, 3]];
    assert_eq!(values(&graph.levels)[2..], levels);
    let tree = history.ask(|context| stacks::merge(small(ProfileFormat::Tree), context));
    let bytes = b"\0\0\x01\x04main\x01\x02\x05other\x04\0\x01a\x03\x01\x05other\x02\0";
    assert_eq!(tree.unwrap().tree, bytes);

    let profile = history.ask(|context| pprof::message(&small(ProfileFormat::Pprof), context));
    let samples = profile.unwrap().sample.into_iter();
    let mut shapes = Vec::from_iter(samples.map(|s| (s.location_id.len(), s.value)));
    shapes.sort();
    assert_eq!(
        shapes,
        [(1, vec![1]), (2, vec![3]), (2, vec![4]), (3, vec![2])]
    );
}

#[test]
fn diff_gives_both_sides_one_shape() {
    let history = History::of(&[
        &[("s;main;a", 3), ("s;main;b", 1)],
        &[("s;main;a", 1), ("s;main;c", 2)],
    ]);
    let request = querier::DiffRequest {
        left: Some(window(0)),
        right: Some(window(1)),
    };
    let response = history.ask(|context| stacks::diff(request, context));
    let graph = response.unwrap().flamegraph.unwrap();
    assert_eq!(graph.names, ["total", "main", "a", "b", "c"]);
    let last = [
        [0, 3, 3, 0, 1, 1, 2],
        [0, 1, 1, 0, 0, 0, 3],
        [0, 0, 0, 0, 2, 2, 4],
    ];
    let levels: [&[i64]; 3] = [
        &[0, 4, 0, 0, 3, 0, 0],
        &[0, 4, 0, 0, 3, 0, 1],
        last.as_flattened(),
    ];
    assert_eq!(values(&graph.levels), levels);
    assert_eq!((graph.left_ticks, graph.right_ticks), (4, 3));
    assert_eq!((graph.total, graph.max_self), (7, 3));
}

#[test]
fn names_stay_within_sixteen_bits() {
    let names = Vec::from_iter((0..66_000).map(|number| format!("s;f{number}")));
    let stacks = Vec::from_iter(names.iter().map(String::as_str).zip(1..));
    let graph = History::of(&[&stacks]).graph(StacksRequest {
        max_nodes: Some(1 << 20),
        ..window(0)
    });
    assert!((60_000..1 << 16).contains(&graph.names.len()));
    let widths = graph.levels[1].values.chunks(4).map(|node| node[1]);
    assert_eq!(widths.sum::<i64>(), 66_000 * 66_001 / 2);
}

#[test]
fn selectors_and_call_sites_filter() {
    let history = History::of(&[&[STACKS, &[("db;…;main;a", 100)]].concat()]);
    for (selector, call_site, total) in [
        ("", "", 110),
        (&*format!(r#"{{__profile_type__="{CPU}", }}"#), "", 110),
        (r#"{__service_name__="api"}"#, "", 5),
        (r#"process_cpu{"k8s.app"=~`a.*`, __unit__!="bytes"}"#, "", 5),
        ("memory{}", "", 0),
        (r#"{__type__="samples"}"#, "", 0),
        ("{}", "main", 10),
        ("{}", "main;a", 5),
        ("{}", "main;a;x;z", 0),
        ("{}", "a", 0),
        ("{}", "[truncated: too deep];main", 100),
    ] {
        let names = call_site.split_terminator(';');
        let graph = history.graph(StacksRequest {
            label_selector: selector.into(),
            stack_trace_selector: Some(types::StackTraceSelector {
                call_site: Vec::from_iter(names.map(|name| types::Location { name: name.into() })),
                ..Default::default()
            }),
            ..window(0)
        });
        assert_eq!(graph.total, total, "{selector} {call_site}");
    }
}

#[test]
fn bad_requests_and_unknown_filters_are_refused() {
    let history = History::of(&[STACKS]);
    let code = |spoil: fn(&mut StacksRequest)| {
        let mut request = window(0);
        spoil(&mut request);
        let response = history.ask(|context| stacks::merge(request, context));
        response.unwrap_err().code()
    };
    let invalid = [
        code(|request| request.start = 0),
        code(|request| request.end = 5),
        code(|request| request.max_nodes = Some(-1)),
        code(|request| request.profile_type_id = "cpu".into()),
        code(|request| request.label_selector = "{a=b}".into()),
    ];
    assert_eq!(invalid, [Code::InvalidArgument; 5]);
    let unknown = [
        code(|request| request.format = 5),
        code(|request| request.span_selector.push("0".repeat(16))),
        code(|request| request.trace_id_selector.push("0".repeat(32))),
        code(|request| request.profile_id_selector.push("id".into())),
        code(|request| {
            let stacks = request.stack_trace_selector.get_or_insert_default();
            let filter = stacks.frame_filter.get_or_insert_default();
            filter.exclude_function_names.push("main".into());
        }),
    ];
    assert_eq!(unknown, [Code::Unimplemented; 5]);
}

#[test]
fn steady_load_is_a_level_line_at_any_step() {
    let steady: &[(&str, u64)] = &[("api;main", 10_000), ("db;main", 30_000)];
    let history = History::of(&[steady; 720]);
    for step in [1000, 15_000, 61_500, 700_000] {
        let request = querier::SelectSeriesRequest {
            profile_type_id: CPU.into(),
            start: START + 777_777,
            end: START + 7_000_000,
            step: step as f64 / 1000.0,
            group_by: vec!["service_name".into()],
            limit: Some(1),
            ..Default::default()
        };
        let response = history.ask(|context| series::select(request.clone(), context));
        let [series] = &response.unwrap().series[..] else {
            panic!("the limit is one series");
        };
        assert_eq!(series.labels[0].value, "db");
        let grid = (request.start..=request.end).step_by(step);
        assert!(series.points.iter().map(|point| point.timestamp).eq(grid));
        for point in &series.points {
            assert!((point.value / step as f64 - 3.0).abs() < 1e-9, "{point:?}");
        }
    }
}

#[test]
fn point_sums_the_step_before_it_and_empty_steps_are_left_out() {
    let history = History::of(&[&[("s;f", 8)], &[], &[], &[], &[("s;f", 2)], &[("s;f", 4)]]);
    for (aggregation, last) in [(0, 6.0), (1, 3.0)] {
        let request = querier::SelectSeriesRequest {
            profile_type_id: CPU.into(),
            start: START + 2 * WINDOW,
            end: START + 7 * WINDOW,
            step: 20.0,
            aggregation: Some(aggregation),
            ..Default::default()
        };
        let series = history.ask(|context| series::select(request, context));
        let points = series.unwrap().series.remove(0).points.into_iter();
        let points = points.map(|point| ((point.timestamp - START) / WINDOW, point.value));
        assert_eq!(Vec::from_iter(points), [(2, last * 8.0 / 6.0), (6, last)]);
    }
}

#[test]
fn new_profile_type_appears_with_its_own_labels() {
    let mut history = History::of(&[STACKS]);
    history.add(&ProfileType::OFF_CPU, 0, &[("idle;sleep", 7)]);
    let id = "off_cpu:off_cpu:nanoseconds::";
    let listed = history.ask(labels::profile_types).unwrap().profile_types;
    let ids = Vec::from_iter(listed.iter().map(|listed| &*listed.id));
    assert_eq!(ids[2..], [id, "wall:wall:nanoseconds::"]);
    let graph = history.graph(StacksRequest {
        profile_type_id: format!("{id}:delta"),
        ..window(0)
    });
    assert_eq!(graph.total, 7);

    let matchers = vec![format!("{{__profile_type__='{id}'}}"), "{}".into()];
    let request = types::LabelValuesRequest {
        name: "service_name".into(),
        matchers,
        ..Default::default()
    };
    let found = history.ask(|context| labels::values(request, context));
    assert_eq!(found.unwrap().names, ["idle"]);
    for takes_any in [false, true] {
        let found = history.ask(|context| labels::names(Default::default(), takes_any, context));
        assert_eq!(found.unwrap().names.contains(&"k8s.app".into()), takes_any);
    }
}
