use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use profiler_store::{MemoryStore, Profile, Retention, Selection, Selector};

use crate::profiles::{EPOCH, SECOND, contents, parse, random};

const WINDOW: i64 = 10 * SECOND;

fn store(age_seconds: u64, bytes: usize) -> MemoryStore {
    let age = Duration::from_secs(age_seconds);
    MemoryStore::new(Retention { age, bytes })
}

fn during(range: Range<i64>, profile: Profile) -> Profile {
    Profile {
        start_unix_nanos: range.start,
        duration_nanos: range.end.abs_diff(range.start),
        ..profile
    }
}

fn window(number: i64) -> Range<i64> {
    EPOCH + number * WINDOW..EPOCH + (number + 1) * WINDOW
}

fn everything() -> Selection {
    Selection {
        range: i64::MIN..i64::MAX,
        selector: Selector::default(),
    }
}

#[test]
fn selection_equals_a_naive_sum_of_the_windows_that_it_touches() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut store = store(400, usize::MAX);
        let mut appended = Vec::new();
        for number in 0..30 {
            // Windows are missing, whole, or drained in two parts.
            let Range { start, end } = window(number);
            let cut = rng.i64(start + 1..end);
            let parts = [vec![], vec![(start, end)], vec![(start, cut), (cut, end)]];
            for &(from, to) in &parts[rng.usize(..3)] {
                let profile = during(from..to, random(&mut rng));
                store.append(&profile);
                appended.push((start..end, profile));
            }
        }
        for _ in 0..10 {
            let start = EPOCH + rng.i64(-20..320) * SECOND;
            let range = start..start + rng.i64(1..200) * SECOND;
            let (selector, excluded) = [("{}", ""), ("{service_name!='db'}", "db")][rng.usize(..2)];
            let touched = appended
                .iter()
                .filter(|(w, _)| w.start < range.end && range.start < w.end);
            let touched: Vec<&Profile> = touched.map(|(_, profile)| profile).collect();
            let mut expected = contents(touched.iter().copied());
            expected.retain(|(labels, ..), _| &*labels["service_name"] != excluded);

            let selector = selector.parse().unwrap();
            let selected = store.snapshot().select(&Selection { range, selector });
            assert_eq!(contents([&selected.profile]), expected, "seed {seed}");
            assert_eq!(selected.profile.lost, touched.iter().map(|p| p.lost).sum());
            assert_eq!(
                selected.observed_nanos,
                touched.iter().map(|p| p.duration_nanos).sum()
            );
        }
    }
}

#[test]
fn snapshot_does_not_see_later_samples() {
    let mut store = store(60, usize::MAX);
    store.append(&parse(&[("app;main", 1)]));
    let before = store.snapshot();
    store.append(&parse(&[("app;main", 2)]));
    assert_eq!(before.select(&everything()).profile.total().count, 1);
    assert_eq!(
        store.snapshot().select(&everything()).profile.total().count,
        3
    );
}

#[test]
fn windows_stay_for_their_age_and_little_longer() {
    let mut store = store(600, usize::MAX);
    for number in 0..500 {
        store.append(&during(window(number), parse(&[("app;main", 1)])));
        let held = store.snapshot().select(&everything()).profile.total().count as i64;
        assert!(
            (60.min(number + 1)..=76).contains(&held),
            "{held} after window {number}"
        );
        assert_eq!(
            store.oldest_unix_nanos(),
            Some(window(number + 1 - held).start)
        );
    }
}

#[test]
fn endless_new_stacks_stay_within_the_size_and_the_newest_are_kept() {
    let limit = 1 << 20;
    let mut store = store(86_400, limit);
    for number in 0..200 {
        let stacks: Vec<String> = (0..100)
            .map(|n| format!("app;main;f{number}_{n}"))
            .collect();
        let stacks: Vec<_> = stacks.iter().map(|stack| (&**stack, 1)).collect();
        store.append(&during(window(number), parse(&stacks)));
        assert!(
            store.bytes() <= limit,
            "{} bytes after window {number}",
            store.bytes()
        );
    }
    assert!(store.bytes() > limit / 2);
    let held = store.snapshot().select(&everything());
    assert_eq!(held.profile.end_unix_nanos(), window(199).end);
    assert_eq!(
        held.profile.total().count,
        100 * held.observed_nanos / WINDOW as u64
    );
}

#[test]
fn clock_that_is_set_back_loses_nothing() {
    let mut store = store(600, usize::MAX);
    for number in [100, 101, 0, 1, 2] {
        store.append(&during(window(number), parse(&[("app;main", 1)])));
    }
    assert_eq!(
        store.snapshot().select(&everything()).profile.total().count,
        5
    );
}
