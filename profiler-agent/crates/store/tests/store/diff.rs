//! Telling change from noise.

use fastrand::Rng;
use profiler_store::query::{Diff, Measure};
use profiler_store::{Budget, Profile, Saved, Selection};

use crate::profiles::parse;

fn diff(before: &Profile, after: &Profile, measure: Measure) -> Diff {
    let [before, after] = [before, after].map(|profile| Saved::new(profile, 0..1));
    let all = Selection::default();
    Diff::query(
        [(&before, &all), (&after, &all)],
        measure,
        &Budget::default(),
    )
    .unwrap()
}

fn changed(diff: &Diff, measure: Measure) -> Vec<&str> {
    let rows = diff.functions.iter();
    let rows = rows.filter(|row| row.self_change.shift(measure).significant);
    rows.map(|row| &*row.name).collect()
}

/// Samples 200 functions, of which the n-th is in `load(n) / (n + 1)` of a tenth of the ticks.
fn sampled(rng: &mut Rng, ticks: u64, load: impl Fn(u64) -> f64) -> Profile {
    let stacks = Vec::from_iter((0..200).map(|n| {
        let chance = 0.1 * load(n) / (n + 1) as f64;
        let count = (0..ticks).filter(|_| rng.f64() < chance).count();
        (format!("app;main;f{n}"), count as u64)
    }));
    Profile {
        duration_nanos: ticks * 10_000_000,
        ..parse(&Vec::from_iter(
            stacks.iter().map(|(stack, count)| (&**stack, *count)),
        ))
    }
}

#[test]
fn same_load_shows_nothing_whatever_the_lengths() {
    let mut rng = Rng::with_seed(1);
    for ticks in [10, 100, 1000, 3000].repeat(3) {
        let (before, after) = (
            sampled(&mut rng, 1000, |_| 1.0),
            sampled(&mut rng, ticks, |_| 1.0),
        );
        for measure in [Measure::Rate, Measure::Share] {
            assert_eq!(diff(&before, &after, measure).largest_rise, 0.0);
            assert_eq!(diff(&after, &before, measure).largest_rise, 0.0);
        }
    }
}

#[test]
fn uniform_doubling_is_caught_in_cores_and_time_but_not_in_share() {
    let mut rng = Rng::with_seed(2);
    let (before, after) = (
        sampled(&mut rng, 5000, |_| 1.0),
        sampled(&mut rng, 5000, |_| 2.0),
    );
    for measure in [Measure::Rate, Measure::Amount] {
        let diff = diff(&before, &after, measure);
        assert!(
            (0.85..1.15).contains(&diff.largest_rise),
            "{}",
            diff.largest_rise
        );
        assert_eq!(changed(&diff, measure)[0], "f0");
    }
    assert_eq!(diff(&before, &after, Measure::Share).largest_rise, 0.0);
    assert_eq!(diff(&after, &before, Measure::Rate).largest_rise, 0.0);
}

#[test]
fn one_slower_function_leads() {
    let mut rng = Rng::with_seed(3);
    let before = sampled(&mut rng, 5000, |_| 1.0);
    let after = sampled(&mut rng, 5000, |n| if n == 9 { 5.0 } else { 1.0 });
    for measure in [Measure::Rate, Measure::Share] {
        let diff = diff(&before, &after, measure);
        assert_eq!(changed(&diff, measure), ["f9"]);
        assert_eq!(&*diff.functions[0].name, "f9");
    }
}

#[test]
fn rebuild_shows_nothing() {
    let before = parse(&[
        ("app;/v1/app!main;/v1/app!parse", 500),
        ("app;/v1/app!main;/v1/app!hash(int)", 500),
        ("app;/v1/app!main;/v1/app!small", 500),
        ("app;/v1/app!main;/lib/libz.so.1.2!0x10", 500),
    ]);
    let after = parse(&[
        ("app;/v2/app-2!main;/v2/app-2!parse", 500),
        ("app;/v2/app-2!main;/v2/app-2!hash(int)", 500),
        ("app;/v2/app-2!main;/v2/app-2!small_[i]", 500),
        ("app;/v2/app-2!main;/lib/libz.so.1.3!0x90", 500),
    ]);
    let diff = diff(&before, &after, Measure::Rate);
    let mut names = Vec::from_iter(diff.functions.iter().map(|row| &*row.name));
    names.sort();
    assert_eq!(
        names,
        [
            "[unnamed in libz.so]",
            "hash(int)",
            "main",
            "parse",
            "small"
        ]
    );
    assert_eq!(diff.largest_rise, 0.0);
}
