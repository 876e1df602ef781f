use fastrand::Rng;
use profiler_store::query::merged_profile;
use profiler_store::{Budget, ProfileType, Saved, Selection, Source, StackFilter, Store};

use crate::naive::Case;
use crate::profiles::{contents, random};
use crate::stores::{ROOMY, during, window};

#[test]
fn every_query_on_a_saved_profile_equals_a_naive_sum() {
    for seed in 0..100 {
        println!("seed {seed}");
        let (mut rng, range) = (Rng::with_seed(seed), window(0));
        let raw = [(range.start, during(range.clone(), random(&mut rng)))];
        let saved = Saved::new(&raw[0].1, range.clone());
        Case::new(&mut rng, &saved, &raw, range).check(&mut rng);
    }
}

#[test]
fn stacks_are_chosen_by_their_root_as_in_the_history() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let profile = during(window(0), random(&mut rng));
        let Some(sample) = rng.choice(&profile.samples) else {
            continue;
        };
        let locations = sample
            .stack
            .iter()
            .map(|&at| &profile.locations[at as usize]);
        let calls = locations.flat_map(|at| at.calls().map(|call| call.name.to_string()));
        let missing = sample
            .truncated
            .iter()
            .map(|why| format!("[truncated: {why}]"));
        let path = Vec::from_iter(calls.chain(missing));
        let selection = Selection {
            filter: StackFilter {
                root: path.into_iter().rev().take(rng.usize(1..4)).collect(),
                ..StackFilter::default()
            },
            ..Selection::default()
        };
        let chosen = |source: &dyn Source| {
            contents([&merged_profile(source, &selection, &Budget::default())
                .unwrap()
                .0])
        };
        let mut store = Store::in_memory(ROOMY, None);
        store.append(&ProfileType::CPU, &profile).unwrap();
        let found = chosen(&Saved::new(&profile, window(0)));
        assert_eq!(found.is_empty(), sample.weight.is_zero(), "seed {seed}");
        assert_eq!(found, chosen(&store.snapshot()), "seed {seed}");
    }
}
