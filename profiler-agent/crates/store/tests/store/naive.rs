//! Checks every query against a plain sum over raw samples.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;
use profiler_store::query::{
    self, Diff, FlameGraph, Grouping, Measure, Neighbours, Timeline, merged_profile,
};
use profiler_store::{
    Budget, Call, Coverage, HotFunctions, Labels, Location, Profile, Selection, Source, Space,
    StackFilter, Stacks, Weight,
};

use crate::profiles::{Contents, contents};
use crate::stores::WINDOW;

/// A call's name, module, origin, and file and line.
#[derive(Clone, Debug)]
struct Step(String, String, String, Option<(String, u32)>);

fn path(stack: &[Location]) -> Vec<Step> {
    let steps = stack.iter().flat_map(|at| {
        let step = |name: &str, origin: &str, line| {
            Step(name.into(), at.module.path.to_string(), origin.into(), line)
        };
        let named = at.frames.iter().map(|frame| {
            let line = (frame.file.as_ref()).map(|file| (file.to_string(), frame.line));
            step(&frame.function, &format!("{:?}", frame.origin), line)
        });
        match (at.frames.is_empty(), at.space) {
            (false, _) => named.collect(),
            (true, Space::Kernel) => vec![step("[kernel]", "Physical", None)],
            (true, Space::User) => {
                vec![step(
                    &format!("{}+{:#x}", at.module.name(), at.address),
                    "Physical",
                    None,
                )]
            }
        }
    });
    steps.collect()
}

impl Step {
    fn call(&self) -> [String; 3] {
        [self.0.clone(), self.1.clone(), self.2.clone()]
    }
}

fn call(call: &Call) -> [String; 3] {
    [
        call.name.to_string(),
        call.module.path.to_string(),
        format!("{:?}", call.origin),
    ]
}

fn sum<K: Ord>(parts: impl IntoIterator<Item = (K, Weight)>) -> BTreeMap<K, Weight> {
    let mut sums = BTreeMap::<K, Weight>::new();
    for (key, weight) in parts.into_iter().filter(|(_, weight)| !weight.is_zero()) {
        *sums.entry(key).or_default() += weight;
    }
    sums
}

/// A random selection, and the raw profiles in its range.
pub struct Case<'a> {
    source: &'a dyn Source,
    selection: Selection,
    budget: Budget,
    /// Each with the start of its window.
    raw: Vec<(i64, &'a Profile)>,
    excluded_service: &'static str,
    /// Focus, ignore and function.
    names: [Option<&'static str>; 3],
}

impl<'a> Case<'a> {
    pub fn new(
        rng: &mut Rng,
        source: &'a dyn Source,
        raw: &'a [(i64, Profile)],
        range: Range<i64>,
    ) -> Self {
        let excluded_service = ["", "db"][rng.usize(..2)];
        let names = ["ars", "hash", "run"].map(|name| (rng.u8(..4) == 0).then_some(name));
        let touched = raw
            .iter()
            .filter(|(start, _)| *start < range.end && range.start < start + WINDOW);
        Self {
            source,
            raw: touched.map(|(start, profile)| (*start, profile)).collect(),
            selection: Selection {
                range,
                selector: format!("service_name!='{excluded_service}'")
                    .parse()
                    .unwrap(),
                filter: StackFilter {
                    focus: names[0].map(|name| name.parse().unwrap()),
                    ignore: names[1].map(|name| name.parse().unwrap()),
                    function: names[2].map(Into::into),
                    ..StackFilter::default()
                },
                ..Selection::default()
            },
            budget: Budget::default(),
            excluded_service,
            names,
        }
    }

    fn selected(&self, profiles: impl IntoIterator<Item = &'a Profile>) -> Contents {
        let mut all = contents(profiles);
        let [focus, ignore, function] = self.names;
        all.retain(|(labels, stack, _), _| {
            let path = path(stack);
            let has = |part| path.iter().any(|step| step.0.contains(part));
            *labels["service_name"] != *self.excluded_service
                && focus.is_none_or(has)
                && !ignore.is_some_and(has)
                && function.is_none_or(|name| path.iter().any(|step| step.0 == name))
        });
        all
    }

    pub fn check(&self, rng: &mut Rng) {
        let selected = self.selected(self.raw.iter().map(|(_, profile)| *profile));
        let (merged, coverage) =
            merged_profile(self.source, &self.selection, &self.budget).unwrap();
        assert_eq!(contents([&merged]), selected);
        self.check_coverage(&selected, &coverage);

        let samples = selected
            .iter()
            .map(|((labels, stack, reason), &weight)| Raw {
                labels,
                path: path(stack),
                reason: reason.as_deref(),
                weight,
            });
        let samples: Vec<Raw> = samples.collect();
        for other in [
            self.check_stacks(&samples, rng.usize(1..30)),
            self.check_functions(
                &samples,
                [Grouping::Function, Grouping::Line, Grouping::Module][rng.usize(..3)],
            ),
            self.check_neighbours(&samples),
            self.check_flame_graph(&samples, rng.usize(1..60)),
            self.check_labels(&samples),
            self.check_timeline([1, 7, 30, 45, 360, 1000][rng.usize(..6)] * WINDOW),
            self.check_diff(&samples),
        ] {
            assert_eq!(other, coverage);
        }
    }

    fn check_coverage(&self, selected: &Contents, coverage: &Coverage) {
        let part = |test: fn(&[Location], bool) -> bool| {
            let parts = selected
                .iter()
                .filter(|((_, stack, reason), _)| test(stack, reason.is_some()));
            parts.map(|(_, weight)| *weight).sum()
        };
        let raw = || self.raw.iter().map(|(_, profile)| profile);
        let expected = Coverage {
            profile_type: Default::default(),
            range: self.selection.window_range(),
            observed_nanos: raw().map(|profile| profile.duration_nanos).sum(),
            period_nanos: raw().map(|profile| profile.period_nanos).max().unwrap_or(0),
            total: part(|_, _| true),
            lost: raw().map(|profile| profile.lost).sum(),
            truncated: part(|_, truncated| truncated),
            unnamed: part(|stack, _| stack.iter().any(|at| at.frames.is_empty())),
            damaged_blocks: 0,
        };
        assert_eq!(*coverage, expected);
    }

    fn check_stacks(&self, samples: &[Raw], limit: usize) -> Coverage {
        let expected = sum(samples.iter().map(|raw| {
            let calls: Vec<_> = raw.path.iter().map(Step::call).collect();
            (
                (&*raw.labels["service_name"], calls, raw.reason),
                raw.weight,
            )
        }));
        let by = ["service_name"];
        let hottest = (self.source)
            .hottest(&self.selection, &by, limit, &self.budget)
            .unwrap();
        assert_eq!(hottest.count, expected.len());
        let found = Stacks::new(&hottest.profile, &by);
        for stack in &found.stacks {
            let calls = stack
                .calls
                .iter()
                .map(|&at| call(&found.calls[at as usize]));
            let key = (
                &*stack.labels["service_name"],
                calls.collect(),
                stack.truncated.as_deref(),
            );
            assert_eq!(expected[&key], stack.weight);
        }
        let mut heaviest: Vec<u64> = expected.values().map(|weight| weight.nanos).collect();
        heaviest.sort();
        let found = found.stacks.iter().map(|stack| stack.weight.nanos);
        assert!(found.eq(heaviest.into_iter().rev().take(limit)));
        hottest.coverage
    }

    fn check_functions(&self, samples: &[Raw], grouping: Grouping) -> Coverage {
        let key = |Step(name, module, _, line): &Step| match grouping {
            Grouping::Function => (name.clone(), module.clone(), None),
            Grouping::Line => (name.clone(), module.clone(), line.clone()),
            Grouping::Module => (
                module.rsplit('/').next().unwrap().into(),
                module.clone(),
                None,
            ),
        };
        let (found, coverage) = HotFunctions::query(
            self.source,
            &self.selection,
            grouping,
            usize::MAX,
            &self.budget,
        )
        .unwrap();
        assert!(
            found
                .overall
                .is_sorted_by(|a, b| a.self_weight.nanos >= b.self_weight.nanos)
        );
        let found = found.overall.iter().map(|row| {
            let [name, module, _] = call(&row.call);
            let line = row.source.as_ref().map(|at| (at.file.to_string(), at.line));
            ((name, module, line), [row.self_weight, row.total_weight])
        });
        assert_eq!(BTreeMap::from_iter(found), flat(samples, key));
        coverage
    }

    fn check_neighbours(&self, samples: &[Raw]) -> Coverage {
        let (found, coverage) =
            Neighbours::query(self.source, &self.selection, "main", &self.budget).unwrap();
        for (found, own, other) in [(&found.callers, 0, 1), (&found.callees, 1, 0)] {
            let expected = sum(samples.iter().flat_map(|raw| {
                let pairs = raw.path.windows(2).filter(|pair| pair[own].0 == "main");
                let others = pairs.map(|pair| (pair[other].0.clone(), pair[other].1.clone()));
                BTreeSet::from_iter(others)
                    .into_iter()
                    .map(|other| (other, raw.weight))
            }));
            let found = found
                .iter()
                .map(|(to, weight)| ((to.name.to_string(), to.module.path.to_string()), *weight));
            assert_eq!(sum(found), expected);
        }
        let within = |depth| {
            let has = samples
                .iter()
                .filter(|raw| raw.path.iter().take(depth).any(|step| step.0 == "main"));
            has.map(|raw| raw.weight).sum::<Weight>()
        };
        assert_eq!(
            (found.self_weight, found.total_weight),
            (within(1), within(usize::MAX))
        );
        coverage
    }

    fn check_flame_graph(&self, samples: &[Raw], limit: usize) -> Coverage {
        let paths = samples.iter().map(|raw| {
            let root = (raw.reason)
                .map(|why| [format!("[truncated: {why}]"), "".into(), "Physical".into()]);
            let calls = root
                .into_iter()
                .chain(raw.path.iter().rev().map(Step::call));
            (Vec::from_iter(calls), raw.weight)
        });
        let own = sum(paths);
        let totals = sum(own.iter().flat_map(|(path, &weight)| {
            (0..=path.len()).map(move |depth| (&path[..depth], weight))
        }));
        let (graph, coverage) =
            FlameGraph::query(self.source, &self.selection, &self.budget).unwrap();
        let nodes = graph.heaviest(limit);
        assert_eq!(nodes.len(), totals.len().clamp(1, limit));
        let (mut path, mut left_out) = (Vec::new(), totals.clone());
        for node in &nodes {
            path.truncate(node.depth.saturating_sub(1) as usize);
            path.extend(node.call.map(call));
            assert_eq!(
                node.self_weight,
                own.get(&path).copied().unwrap_or_default()
            );
            assert_eq!(
                node.total_weight,
                totals.get(&path[..]).copied().unwrap_or_default()
            );
            left_out.retain(|other, _| **other != path);
        }
        let lightest = nodes.iter().map(|node| node.total_weight.nanos).min();
        assert!(
            left_out
                .values()
                .all(|weight| Some(weight.nanos) <= lightest)
        );
        let parts = nodes.iter().map(|node| node.self_weight + node.folded);
        assert_eq!(parts.sum::<Weight>(), coverage.total);
        coverage
    }

    fn check_labels(&self, samples: &[Raw]) -> Coverage {
        let ask = |name| query::labels(self.source, &self.selection, name, &self.budget).unwrap();
        let names = samples
            .iter()
            .flat_map(|raw| raw.labels.keys().map(|name| (name.clone(), raw.weight)));
        assert_eq!(sum(ask(None).0), sum(names));
        let (found, coverage) = ask(Some("process"));
        assert_eq!(
            sum(found),
            sum(samples
                .iter()
                .map(|raw| (raw.labels["process"].clone(), raw.weight)))
        );
        coverage
    }

    fn check_timeline(&self, step: i64) -> Coverage {
        let (found, coverage) = Timeline::query(
            self.source,
            &self.selection,
            Some(step),
            &["service_name"],
            &self.budget,
        )
        .unwrap();
        let time = |at: usize| found.start_unix_nanos + at as i64 * step;
        let points = found.series.iter().flat_map(|series| {
            assert!(series.points.is_sorted_by(|a, b| a.0 < b.0));
            let service = &series.labels["service_name"];
            series
                .points
                .iter()
                .map(|&(at, weight)| ((time(at), service.clone()), weight))
        });
        let expected = self.raw.iter().flat_map(|&(start, profile)| {
            let samples = self.selected([profile]).into_iter();
            samples.map(move |((labels, ..), w)| {
                ((start / step * step, labels["service_name"].clone()), w)
            })
        });
        assert_eq!(sum(points), sum(expected));
        for (at, &found) in found.steps.iter().enumerate() {
            let raw = self
                .raw
                .iter()
                .filter(|(start, _)| start / step * step == time(at));
            let observed = raw.clone().map(|(_, profile)| profile.duration_nanos).sum();
            assert_eq!(
                found,
                (observed, raw.map(|(_, profile)| profile.lost).sum())
            );
        }
        coverage
    }

    fn check_diff(&self, samples: &[Raw]) -> Coverage {
        let all = Selection::default();
        let sides = [(self.source, &all), (self.source, &self.selection)];
        let diff = Diff::query(sides, Measure::Rate, &self.budget).unwrap();
        let found = diff
            .functions
            .iter()
            .filter(|row| !row.total_change.weights[1].is_zero());
        let found = found.map(|row| {
            let changes = [row.self_change, row.total_change];
            (
                (row.name.to_string(), row.kernel),
                changes.map(|change| change.weights[1]),
            )
        });
        let key = |Step(name, module, ..): &Step| {
            let file = module.rsplit('/').next().unwrap();
            let name = match name.starts_with(file) {
                true => format!("[unnamed in {}]", file.trim_end_matches(".6")),
                false => name.clone(),
            };
            (name, module == "[kernel]")
        };
        assert_eq!(BTreeMap::from_iter(found), flat(samples, key));
        diff.coverage[1].clone()
    }
}

struct Raw<'a> {
    labels: &'a Labels,
    /// Leaf first.
    path: Vec<Step>,
    reason: Option<&'a str>,
    weight: Weight,
}

/// Self and total weights.
fn flat<K: Ord>(samples: &[Raw], key: impl Fn(&Step) -> K) -> BTreeMap<K, [Weight; 2]> {
    let mut rows = BTreeMap::<K, [Weight; 2]>::new();
    for raw in samples {
        if let Some(leaf) = raw.path.first() {
            rows.entry(key(leaf)).or_default()[0] += raw.weight;
        }
        for row in BTreeSet::from_iter(raw.path.iter().map(&key)) {
            rows.entry(row).or_default()[1] += raw.weight;
        }
    }
    rows
}
