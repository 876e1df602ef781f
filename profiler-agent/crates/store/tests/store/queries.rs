use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use profiler_store::{HotFunctions, Module, Profile, ProfileBuilder, Stacks, Weight};

use crate::profiles::{contents, parse, random, weight};

#[test]
fn merged_profile_holds_each_sample_once() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let parts: Vec<Profile> = (0..rng.usize(1..6)).map(|_| random(&mut rng)).collect();
        let mut builder = ProfileBuilder::new();
        builder.add(&Profile::default());
        parts.iter().for_each(|part| builder.add(part));
        let merged = builder.build();

        let expected = contents(&parts);
        assert_eq!(contents([&merged]), expected, "seed {seed}");
        assert_eq!(merged.samples.len(), expected.len(), "seed {seed}");
        assert_eq!(merged.lost, parts.iter().map(|part| part.lost).sum());
        let start = parts.iter().map(|part| part.start_unix_nanos).min();
        let end = parts.iter().map(Profile::end_unix_nanos).max();
        assert_eq!(
            (Some(merged.start_unix_nanos), Some(merged.end_unix_nanos())),
            (start, end)
        );
    }
}

#[test]
fn stacks_are_grouped_by_the_chosen_labels_and_ranked() {
    let profile = parse(&[
        ("a;main;f", 1),
        ("b;main;f", 2),
        ("a;main;g", 4),
        ("a;main;f", 2),
    ]);
    let counts = |by| {
        Vec::from_iter(
            Stacks::new(&profile, by)
                .stacks
                .iter()
                .map(|s| s.weight.count),
        )
    };
    assert_eq!(counts(&[]), [5, 4]);
    assert_eq!(counts(&["process"]), [4, 3, 2]);
}

#[test]
fn self_and_total_time_equal_a_naive_sum() {
    for seed in 0..200 {
        let mut profile = random(&mut Rng::with_seed(seed));
        for sample in &mut profile.samples {
            sample
                .stack
                .retain(|&at| !profile.locations[at as usize].frames.is_empty());
        }
        let mut expected = BTreeMap::<_, (Weight, Weight)>::new();
        for ((_, stack, _), weight) in contents([&profile]) {
            let calls: Vec<_> = (stack.iter())
                .flat_map(|at| {
                    at.frames
                        .iter()
                        .map(|f| (f.function.clone(), at.module.path.clone()))
                })
                .collect();
            for call in BTreeSet::from_iter(&calls) {
                let (own, total) = expected.entry(call.clone()).or_default();
                *total += weight;
                if *call == calls[0] {
                    *own += weight;
                }
            }
        }
        let found = HotFunctions::new(&profile, usize::MAX).overall;
        assert!(found.is_sorted_by(|a, b| a.self_weight.nanos >= b.self_weight.nanos));
        let found = found.into_iter().map(|f| {
            (
                (f.call.name, f.call.module.path.clone()),
                (f.self_weight, f.total_weight),
            )
        });
        assert_eq!(BTreeMap::from_iter(found), expected, "seed {seed}");
    }
}

#[test]
fn summary_blames_the_modules_that_lack_rules_or_names() {
    let summary = parse(&[
        ("app;main", 4),
        ("app;main;/l/y.so!0x1;/l/y.so!0x2;/l/x.so!0x3", 1),
        ("app;?no rule;/l/y.so!0x1;callback", 2),
        ("app;?too deep;recurse", 1),
    ])
    .summary();
    assert_eq!(summary.total, weight(8));
    assert_eq!(
        (summary.whole_share(), summary.named_share()),
        (5.0 / 8.0, 5.0 / 8.0)
    );
    let truncated = summary.truncated_in.iter();
    let truncated = truncated.map(|b| {
        (
            b.module.as_ref().unwrap().name(),
            &*b.reason,
            b.weight.count,
        )
    });
    assert_eq!(
        Vec::from_iter(truncated),
        [("y.so", "no rule", 2), ("app", "too deep", 1)]
    );
    let unnamed = summary
        .unnamed_in
        .iter()
        .map(|(module, weight)| (module.name(), weight.count));
    assert_eq!(Vec::from_iter(unnamed), [("y.so", 3), ("x.so", 1)]);
}

#[test]
fn programs_are_not_the_system_even_when_installed_with_it() {
    for (path, system) in [
        ("/usr/lib/aarch64-linux-gnu/libc.so.6", true),
        ("/lib/ld-musl-x86_64.so.1", true),
        ("/nix/store/abc-glibc/lib/ld-linux-x86-64.so.2", true),
        ("[vdso]", true),
        ("/usr/lib/postgresql/15/bin/postgres", false),
        ("/home/me/lib/libengine.so", false),
    ] {
        let module = Module {
            path: path.into(),
            build_id: None,
        };
        assert_eq!(module.is_system(), system, "{path}");
    }
}
