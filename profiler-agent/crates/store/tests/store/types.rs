//! Other types of profile than CPU time.

use profiler_store::format::{Format, read_pprof};
use profiler_store::query::{Diff, Measure, Timeline, merged_profile};
use profiler_store::{Budget, Profile, ProfileType, Saved, Selection, Source, Tick, Weight};
use serde_json::{Value, json};

use crate::profiles::{PERIOD_NANOS, parse};
use crate::stores::{ROOMY, WINDOW, during, fill, open, scratch, window};

fn of_type(profile_type: ProfileType, period: u64, stacks: &[(&str, u64)]) -> Profile {
    let mut profile = Profile {
        profile_type,
        period_nanos: period,
        ..during(window(0), parse(stacks))
    };
    for sample in &mut profile.samples {
        sample.weight.nanos = sample.weight.count * period;
    }
    profile
}

fn written(format: Format, profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.write(profile, &mut bytes).unwrap();
    bytes
}

fn all_of(profile_type: &ProfileType) -> Selection {
    Selection {
        profile_type: profile_type.name().into(),
        ..Selection::default()
    }
}

#[test]
fn formats_have_the_unit_and_pprof_keeps_the_type() {
    let event = ProfileType::new("cycles", "count").unwrap();
    for (profile_type, period, heading, cell, events) in [
        (
            ProfileType::OFF_CPU,
            PERIOD_NANOS,
            "5.120 s of off-CPU time",
            " 5.120s",
            "Time Periods",
        ),
        (
            ProfileType::PAGE_FAULTS,
            4096,
            "2.000 MiB of memory touched",
            " 2.000MiB",
            "Size Pages",
        ),
        (ProfileType::CALLS, 1, "512 calls", " 512 ", "Count Calls"),
        (event, 1, "512 cycles events", " 512 ", "Count Events"),
    ] {
        let mut profile = of_type(profile_type, period, &[("app;main;work", 512)]);
        profile.lost = Weight { count: 1, nanos: 2 };
        let read = read_pprof(&written(Format::Pprof, &profile)).unwrap();
        assert_eq!(read, profile);
        for (format, words) in [
            (Format::Table, cell),
            (Format::Svg, heading),
            (Format::Gprof, heading),
            (Format::CallGraph, heading),
            (Format::Dot, heading),
            (Format::Callgrind, events),
        ] {
            let text = String::from_utf8(written(format, &profile.own_code())).unwrap();
            assert!(
                text.contains(words) && !text.contains(" CPU time"),
                "{text}"
            );
        }
    }
}

#[test]
fn firefox_weighs_a_wait_by_its_length_and_gives_it_no_cpu() {
    let stacks = [("app;main;[kernel]![sleeping]", 50)];
    let mut profile = of_type(ProfileType::WALL, PERIOD_NANOS, &stacks);
    profile.ticks.push(Tick {
        sample: 0,
        pid: 1,
        tid: 1,
        unix_nanos: profile.start_unix_nanos,
        nanos: 50 * PERIOD_NANOS,
    });
    let file: Value = serde_json::from_slice(&written(Format::Firefox, &profile)).unwrap();
    let samples = &file["threads"][0]["samples"];
    assert_eq!(samples["weight"], json!([50, 0]));
    assert_eq!(samples["timeDeltas"], json!([0.0, 490.0]));
    assert_eq!(samples["threadCPUDelta"], json!([0, 0]));
}

#[test]
fn wall_time_is_the_sum_where_both_parts_were_collected() {
    let folder = scratch();
    let mut store = open(&folder, ROOMY, 0);
    fill(&mut store, 0..5);
    assert_eq!(
        store.snapshot().profile_types().unwrap(),
        [ProfileType::CPU]
    );
    // Whole roll-ups, parts of them, and a gap.
    let both = |number: &i64| (5..70).contains(number) || (75..80).contains(number);
    for number in 5..100 {
        fill(&mut store, [number]);
        if both(&number) {
            let waits = during(window(number), parse(&[("app;main;nap", 3)]));
            store.append(&ProfileType::OFF_CPU, &waits).unwrap();
        }
    }
    let (source, wall, budget) = (
        store.snapshot(),
        all_of(&ProfileType::WALL),
        Budget::default(),
    );
    assert!(source.profile_types().unwrap().contains(&ProfileType::WALL));
    let (profile, coverage) = merged_profile(&source, &wall, &budget).unwrap();
    assert_eq!(profile.profile_type, ProfileType::WALL);
    assert_eq!(profile.total().count, 70 * 4);
    assert_eq!(coverage.observed_nanos, 70 * WINDOW as u64);

    let (timeline, _) = Timeline::query(&source, &wall, Some(WINDOW), &[], &budget).unwrap();
    let points = timeline.series[0].points.iter();
    let points = points.map(|&(at, weight)| (at as i64, weight.count, timeline.steps[at].0));
    let expected = (0..100).filter(both).map(|at| (at, 4, WINDOW as u64));
    assert_eq!(Vec::from_iter(points), Vec::from_iter(expected));
}

#[test]
fn thinned_counts_are_not_taken_for_independent_samples() {
    let rise = |of: ProfileType, after: u64| {
        let [before, after] = [100_000, after]
            .map(|count| Saved::new(of_type(of.clone(), 4096, &[("app;f", count)]), 0..1));
        let sides = [(&before as _, &all_of(&of)), (&after as _, &all_of(&of))];
        let diff = Diff::query(sides, Measure::Amount, &Budget::default());
        diff.unwrap().largest_rise
    };
    assert!(rise(ProfileType::CPU, 110_000) > 0.09);
    assert_eq!(rise(ProfileType::PAGE_FAULTS, 110_000), 0.0);
    assert_eq!(rise(ProfileType::PAGE_FAULTS, 200_000), 1.0);
}
