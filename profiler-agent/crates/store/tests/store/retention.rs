//! What stays, by age and by size.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use profiler_store::query::Timeline;
use profiler_store::{Budget, Limits, ProfileType, Selection, Store};

use crate::profiles::{contents, parse};
use crate::stores::{
    DAY, HOUR, ROOMY, WINDOW, during, everything, files, fill, open, samples, select, window,
};

const TEN_MINUTES: Limits = Limits {
    age: Duration::from_secs(600),
    ..ROOMY
};

#[test]
fn windows_stay_for_their_age_and_little_longer() {
    let folder = crate::stores::scratch();
    let mut store = open(&folder, TEN_MINUTES, 0);
    for number in 0..200 {
        fill(&mut store, [number]);
        let held = (window(number).end - store.status().oldest_unix_nanos.unwrap()) / WINDOW;
        assert!(
            (60.min(number + 1)..=76).contains(&held),
            "{held} after window {number}"
        );
    }
    assert!((60..=76).contains(&samples(&store)));
    assert!(fs::read_dir(&folder).unwrap().count() <= 7);
}

#[test]
fn clock_that_jumps_and_returns_costs_nothing() {
    for jump in [400 * DAY, -400 * DAY] {
        let folder = crate::stores::scratch();
        let mut store = open(&folder, ROOMY, 0);
        fill(&mut store, (0..3).chain(jump..jump + 100).chain(3..6));
        assert_eq!(samples(&store), 106);
        assert_eq!(
            select(&store.snapshot(), window(0).start..window(5).end)
                .0
                .total()
                .count,
            6
        );
    }
}

#[test]
fn clock_that_is_wrong_at_the_start_has_ten_minutes_to_be_set() {
    for (set_after, kept) in [(50, 3), (70, 0)] {
        let folder = crate::stores::scratch();
        fill(&mut open(&folder, ROOMY, 0), 0..3);
        let mut store = open(&folder, ROOMY, 400 * DAY);
        fill(
            &mut store,
            (400 * DAY..400 * DAY + set_after).chain(100..200),
        );
        assert_eq!(
            select(&store.snapshot(), 0..window(3).end).0.total().count,
            kept
        );
    }
}

#[test]
fn old_data_is_coarsened_before_it_is_deleted_and_sums_stay_exact() {
    const LIMIT: u64 = 600_000;
    let stacks = Vec::from_iter((0..300).map(|n| format!("app;main;f{n}")));
    let template = parse(&Vec::from_iter(stacks.iter().map(|stack| (&**stack, 1))));
    for (on_disk, limit) in [(true, LIMIT), (false, LIMIT / 2)] {
        let folder = crate::stores::scratch();
        let limits = Limits {
            disk_bytes: limit,
            memory_bytes: limit,
            ..ROOMY
        };
        let mut store = match on_disk {
            true => open(&folder, limits, 0),
            false => Store::in_memory(limits, None),
        };
        let (mut rng, mut raw) = (Rng::with_seed(1), Vec::new());
        let mut was_coarse_and_whole = false;
        let numbers = (0..16).flat_map(|hour| (0..60).step_by(3).map(move |n| hour * HOUR + n));
        for number in numbers {
            let mut profile = during(window(number), template.clone());
            (profile.samples.iter_mut())
                .for_each(|sample| sample.weight.nanos = rng.u64(1..1 << 40));
            store.append(&ProfileType::CPU, &profile).unwrap();
            raw.push(profile);
            let status = store.status();
            let on_disk: u64 = files(&folder)
                .iter()
                .map(|f| f.metadata().unwrap().len())
                .sum();
            assert!(on_disk <= limit && status.disk_bytes <= limit && status.memory_bytes <= limit);
            let is_whole = status.oldest_unix_nanos == Some(window(0).start);
            was_coarse_and_whole |=
                is_whole && status.oldest_window_unix_nanos > status.oldest_unix_nanos;
            assert!(is_whole || was_coarse_and_whole);
        }

        let status = store.status();
        let (oldest, fine) = (
            status.oldest_unix_nanos.unwrap(),
            status.oldest_window_unix_nanos.unwrap(),
        );
        assert!(
            window(0).start < oldest && oldest < fine && fine < window(15 * HOUR).start,
            "{status:?}"
        );
        raw.retain(|profile| profile.start_unix_nanos >= oldest);
        assert_eq!(contents([&everything(&store).0]), contents(&raw));

        // One window of coarse data gives its whole roll-up, and says so.
        let snapshot = store.snapshot();
        let (profile, coverage) = select(&snapshot, oldest..oldest + 1);
        assert!(coverage.range.end > oldest + WINDOW);
        raw.retain(|profile| coverage.range.contains(&profile.start_unix_nanos));
        assert_eq!(contents([&profile]), contents(&raw));
        let all = Selection::default();
        let (timeline, _) =
            Timeline::query(&snapshot, &all, Some(WINDOW), &[], &Budget::default()).unwrap();
        assert_eq!(timeline.step_nanos, HOUR * WINDOW);
    }
}

#[test]
fn query_can_read_what_retention_drops_under_it() {
    let folder = crate::stores::scratch();
    let mut store = open(&folder, TEN_MINUTES, 0);
    fill(&mut store, 0..20);
    let (snapshot, first) = (store.snapshot(), files(&folder).remove(0));
    fill(&mut store, 20..100);
    assert_eq!(
        select(&snapshot, window(1).start..i64::MAX).0.total().count,
        19
    );
    drop(snapshot);
    assert!(!first.exists());
}
