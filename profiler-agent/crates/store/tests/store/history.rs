//! The store gives back what it was given, wherever that is held.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Instant;

use fastrand::Rng;
use profiler_store::query::{FlameGraph, merged_profile};
use profiler_store::{Budget, Limits, ProfileType, QueryError, Selection, Source, Store};

use crate::naive::Case;
use crate::profiles::{SECOND, contents, parse, random};
use crate::stores::{HOUR, ROOMY, WINDOW, during, everything, fill, open, samples, select, window};

#[test]
fn every_query_equals_a_naive_sum_across_heads_blocks_roll_ups_and_restarts() {
    for seed in 0..8 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (folder, on_disk) = (crate::stores::scratch(), seed % 4 != 0);
        let limits = Limits {
            head_bytes: [20_000, 1 << 30][rng.usize(..2)],
            ..ROOMY
        };
        let mut store = match on_disk {
            true => open(&folder, limits, 0),
            false => Store::in_memory(limits, None),
        };
        let (mut raw, mut number) = (Vec::new(), rng.i64(0..HOUR));
        for round in 1..=40 {
            // Mostly the next window. Else a gap, or a clock that is set back.
            number += [
                1,
                1,
                1,
                1,
                1,
                rng.i64(2..40),
                rng.i64(2..100),
                -rng.i64(1..30),
            ][rng.usize(..8)];
            let Range { start, end } = window(number);
            let cut = rng.i64(start + 1..end);
            // Whole, in two parts, or left open.
            for part in
                [&[start, end][..], &[start, cut, end], &[start, cut]][rng.usize(..3)].windows(2)
            {
                let profile = during(part[0]..part[1], random(&mut rng));
                store.append(&ProfileType::CPU, &profile).unwrap();
                raw.push((start, profile));
            }
            if on_disk && rng.u8(..12) == 0 {
                // A kill loses the open window, and a clean stop does not.
                if rng.bool() {
                    store.close_windows().unwrap();
                } else if raw[raw.len() - 1].1.end_unix_nanos() != end {
                    raw.pop();
                }
                drop(store);
                store = open(&folder, limits, number);
            }
            if round % 10 == 0 && !raw.is_empty() {
                let snapshot = store.snapshot();
                for _ in 0..2 {
                    let start = raw[rng.usize(..raw.len())].0 + rng.i64(-400..20) * SECOND;
                    let range = start..start + rng.i64(1..[6, 100, 3 * HOUR][round % 3] * WINDOW);
                    Case::new(&mut rng, &snapshot, &raw, range).check(&mut rng);
                }
            }
        }
        Case::new(&mut rng, &store.snapshot(), &raw, 0..i64::MAX).check(&mut rng);
    }
}

#[test]
fn tables_longer_than_a_row_group_are_read_from_any_row() {
    let folder = crate::stores::scratch();
    let mut store = open(&folder, ROOMY, 0);
    let profiles = [0, 1, 2].map(|number| {
        let stacks = Vec::from_iter((0..5000).map(|n| format!("app;main;f{}", n + 2000 * number)));
        let stacks = Vec::from_iter(stacks.iter().zip(1..).map(|(stack, n)| (&**stack, n)));
        during(window(number), parse(&stacks))
    });
    for profile in &profiles {
        store.append(&ProfileType::CPU, profile).unwrap();
    }
    drop(store);
    let snapshot = open(&folder, ROOMY, 3).snapshot();
    let (found, _) = select(&snapshot, window(1).start..window(2).end);
    assert_eq!(contents([&found]), contents(&profiles[1..]));
}

#[test]
fn snapshot_does_not_see_later_samples() {
    let mut store = Store::in_memory(ROOMY, None);
    store
        .append(&ProfileType::CPU, &parse(&[("app;main", 1)]))
        .unwrap();
    let before = store.snapshot();
    store
        .append(&ProfileType::CPU, &parse(&[("app;other", 2)]))
        .unwrap();
    assert_eq!(select(&before, 0..i64::MAX).0.total().count, 1);
    assert_eq!(samples(&store), 3);
}

#[test]
fn profile_types_are_kept_apart() {
    let folder = crate::stores::scratch();
    let faults = ProfileType::new("page-faults", "bytes").unwrap();
    let mut store = open(&folder, ROOMY, 0);
    fill(&mut store, 0..3);
    store
        .append(&faults, &during(window(1), parse(&[("app;grow", 7)])))
        .unwrap();
    drop(store);

    let store = open(&folder, ROOMY, 3);
    assert_eq!(
        store.snapshot().profile_types().unwrap(),
        [ProfileType::CPU, faults]
    );
    assert_eq!(everything(&store).1.observed_nanos, 3 * WINDOW as u64);
    let selection = Selection {
        profile_type: "page-faults".into(),
        ..Selection::default()
    };
    let (_, coverage) = merged_profile(&store.snapshot(), &selection, &Budget::default()).unwrap();
    assert_eq!(
        (coverage.total.count, coverage.observed_nanos),
        (7, WINDOW as u64)
    );
    assert_eq!(ProfileType::new("../up", "bytes"), None);
}

#[test]
fn query_stops_at_each_limit_of_its_budget() {
    let mut store = Store::in_memory(ROOMY, None);
    fill(&mut store, 0..3);
    let (snapshot, all) = (store.snapshot(), Selection::default());
    let errors = |budget: Budget| {
        [
            merged_profile(&snapshot, &all, &budget).unwrap_err(),
            FlameGraph::query(&snapshot, &all, &budget).unwrap_err(),
            snapshot.hottest(&all, &[], 1, &budget).unwrap_err(),
        ]
    };
    let small = errors(Budget {
        memory_bytes: Some(16),
        ..Budget::default()
    });
    assert!(
        small
            .iter()
            .all(|error| matches!(error, QueryError::Memory(16)))
    );
    let late = errors(Budget {
        deadline: Some(Instant::now()),
        ..Budget::default()
    });
    assert!(
        late.iter()
            .all(|error| matches!(error, QueryError::Timeout))
    );
    let left = Budget::default();
    left.cancelled.store(true, Ordering::Relaxed);
    assert!(
        errors(left)
            .iter()
            .all(|error| matches!(error, QueryError::Cancelled))
    );
}
