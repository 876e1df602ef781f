use std::collections::{BTreeMap, BTreeSet};

use profiler_store::{CpuSeries, Weight};

use crate::profiles::{SECOND, parse, weight};

/// Samples by `service` or by `service;function`.
type Counts = BTreeMap<String, u64>;

fn services(series: &CpuSeries) -> Counts {
    let all = series.services();
    all.map(|(name, weight)| (name.to_string(), weight.count))
        .collect()
}

fn functions(series: &CpuSeries) -> Counts {
    let all = series.functions();
    all.map(|(names, weight)| (names.map(|name| &**name).join(";"), weight.count))
        .collect()
}

fn counts(pairs: &[(&str, u64)]) -> Counts {
    pairs
        .iter()
        .map(|&(name, count)| (name.to_owned(), count))
        .collect()
}

fn add(series: &mut CpuSeries, second: i64, stacks: &[(impl AsRef<str>, u64)]) {
    let stacks = stacks.iter().map(|(stack, count)| (stack.as_ref(), *count));
    let mut profile = parse(&Vec::from_iter(stacks));
    profile.start_unix_nanos += second * SECOND;
    series.add(&profile);
}

#[test]
fn fifty_thousand_services_make_few_series_with_an_exact_sum() {
    let mut series = CpuSeries::new(200, 100);
    for batch in 0..50 {
        let stacks = (0..1000).map(|n| (format!("worker-{batch}-{n};work{n}"), 30));
        add(&mut series, batch, &Vec::from_iter(stacks));
    }
    assert_eq!(
        (series.services().count(), series.functions().count()),
        (200, 300)
    );
    let by_service: Weight = series.services().map(|(_, weight)| weight).sum();
    let by_function: Weight = series.functions().map(|(_, weight)| weight).sum();
    assert_eq!([by_service, by_function], [weight(1_500_000); 2]);
}

#[test]
fn hot_newcomer_gets_the_coldest_place_once_that_has_stood_still() {
    let mut series = CpuSeries::new(3, 0);
    add(
        &mut series,
        0,
        &[("small", 1), ("large", 90), ("other", 20), ("medium", 5)],
    );
    add(&mut series, 10, &[("small", 100), ("medium", 1)]);
    assert_eq!(
        services(&series),
        counts(&[("large", 90), ("medium", 5), ("other", 122)])
    );
    add(&mut series, 130, &[("small", 7)]);
    assert_eq!(
        services(&series),
        counts(&[("large", 90), ("small", 7), ("other", 122)])
    );
    assert_eq!(series.functions().count(), 0);
}

#[test]
fn idle_service_gives_up_its_place_and_its_functions() {
    let mut series = CpuSeries::new(3, 5);
    add(&mut series, 0, &[("gone;f", 70), ("steady;g", 1)]);
    add(&mut series, 7200, &[("new;h", 2), ("steady;g", 1)]);
    assert_eq!(
        services(&series),
        counts(&[("steady", 2), ("new", 2), ("other", 0)])
    );
    assert_eq!(
        functions(&series),
        counts(&[("steady;other", 2), ("new;other", 2), ("other;other", 0)])
    );
}

#[test]
fn functions_are_leaves_under_bounded_names() {
    let mut series = CpuSeries::new(9, 9);
    let long = "é".repeat(128);
    let (first, second) = (format!("a;{long}1"), format!("a;{long}2"));
    let stacks = [
        ("a;main;leaf_[i]", 30),
        ("a;main;other", 40),
        ("a;main;rare", 19),
        ("a;libz.so!0x10", 11),
        ("a;libz.so!0x20", 12),
        (&first, 25),
        (&second, 25),
        ("a", 1),
    ];
    add(&mut series, 0, &stacks);
    let expected = [
        ("a;leaf", 30),
        ("a;[unnamed in libz.so]", 23),
        (&format!("a;{long}…"), 50),
        ("a;other", 60),
        ("other;other", 0),
    ];
    assert_eq!(functions(&series), counts(&expected));
}

/// What Prometheus makes of two scrapes. It takes a fall for a reset, and a first value for none.
fn increases(before: &Counts, after: &Counts) -> Counts {
    let increase = |(name, &now): (&String, &u64)| {
        let earlier = *before.get(name).unwrap_or(&now);
        (name.clone(), now.checked_sub(earlier).unwrap_or(now))
    };
    after.iter().map(increase).collect()
}

#[test]
fn scraper_sees_exact_sums_and_no_spike_while_the_hot_set_moves() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut series = CpuSeries::new(5, 8);
    add(&mut series, -10, &[("s0;f0", 1)]);
    let mut before = [services(&series), functions(&series)];
    let mut ever_listed = BTreeSet::new();
    for minute in 0..600 {
        series.mark_scraped();
        let phase = minute / 30;
        let hottest = format!("s{};f{}", phase % 7, phase % 11);
        let mut truth = Counts::new();
        for window in 0..6 {
            let mut stacks = vec![(hottest.clone(), 200)];
            stacks.extend((0..10).map(|_| {
                let (service, function) = ((phase + random.i64(0..3)) % 7, random.i64(0..6));
                (format!("s{service};f{function}"), random.u64(1..9))
            }));
            for (stack, count) in &stacks {
                *truth.entry(stack.clone()).or_default() += count;
            }
            add(&mut series, minute * 60 + window * 10, &stacks);
        }

        let after = [services(&series), functions(&series)];
        assert!(after[0].len() <= 5 && after[1].len() <= 5 + 8);
        let [by_service, by_function] = [0, 1].map(|at| increases(&before[at], &after[at]));
        assert_eq!(
            by_service.values().sum::<u64>(),
            truth.values().sum::<u64>()
        );
        for (service, &increase) in &by_service {
            let own = |(name, _): &(&String, &u64)| name.starts_with(&format!("{service};"));
            let sum = |counts: &Counts| counts.iter().filter(own).map(|(_, n)| n).sum::<u64>();
            assert_eq!(sum(&by_function), increase, "{service} in minute {minute}");
        }
        for (name, increase) in by_function
            .iter()
            .filter(|(name, _)| !name.contains("other"))
        {
            assert!(
                increase <= truth.get(name).unwrap_or(&0),
                "{name} in minute {minute}"
            );
            ever_listed.insert(name.clone());
        }
        if minute % 30 >= 10 {
            assert_eq!(by_function[&hottest], truth[&hottest], "minute {minute}");
        }
        before = after;
    }
    assert!(ever_listed.len() > 3 * 8, "{ever_listed:?}");
}

#[test]
fn steady_load_with_a_long_tail_does_not_churn_series() {
    let mut random = fastrand::Rng::with_seed(6);
    let mut series = CpuSeries::new(5, 50);
    let mut ever_listed = BTreeSet::new();
    for window in 0..360 {
        // The nth function has a share of about 1/n.
        let mut draw = || (format!("a;f{}", 5000f64.powf(random.f64()) as u32), 1);
        add(
            &mut series,
            window * 10,
            &Vec::from_iter((0..400).map(|_| draw())),
        );
        ever_listed.extend(functions(&series).into_keys());
    }
    assert!(
        (52..70).contains(&ever_listed.len()),
        "{}",
        ever_listed.len()
    );
}
