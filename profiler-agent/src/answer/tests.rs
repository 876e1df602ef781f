//! Answers at the limit of their size.

use std::sync::Arc;

use profiler_store::{Frame, Location, Module, Origin, Profile, Sample, Saved, Space, Weight};

use super::*;

const CLIENT_LIMIT: usize = 4 << 20;

/// One stack of `depth` frames for each of `count` functions.
fn profile(count: u32, depth: usize, name_length: usize) -> Profile {
    let module = Arc::new(Module {
        path: "/srv/app".into(),
        build_id: None,
    });
    let location = |number: u32| Location {
        space: Space::User,
        module: module.clone(),
        address: number.into(),
        frames: vec![Frame {
            function: format!("{number:é<name_length$}").into(),
            file: None,
            line: 0,
            start_line: 0,
            origin: Origin::Physical,
        }],
    };
    let sample = |number: u32| Sample {
        labels: 0,
        stack: vec![number; depth],
        truncated: None,
        weight: Weight {
            count: 1,
            nanos: u64::from(number) + 1,
        },
    };
    Profile {
        locations: (0..count).map(location).map(Arc::new).collect(),
        label_sets: vec![Arc::default()],
        samples: (0..count).map(sample).collect(),
        ..Profile::default()
    }
}

fn ask<Q: Question>(profile: &Profile, question: Q) -> Q::Answer {
    let (source, budget) = (Saved::new(profile, 0..1), Budget::default());
    let answer = question.answer(&Context::new(&source, &budget)).unwrap();
    assert!(answer.encoded_len() < CLIENT_LIMIT);
    answer
}

fn hot_stacks(profile: &Profile, limit: u32) -> api::HotStacksResponse {
    let selection = None;
    ask(profile, api::HotStacksRequest { selection, limit })
}

#[test]
fn two_hundred_thousand_stacks_fit_a_client_with_exact_totals() {
    let profile = profile(200_000, 8, 40);
    let response = hot_stacks(&profile, 10_000);
    assert!((CLIENT_LIMIT * 9 / 10..CLIENT_LIMIT).contains(&response.encoded_len()));
    assert_eq!(response.stack_count, 200_000);
    assert_eq!(response.stacks[0].weight.unwrap().value, 200_000);
    let parts = response.stacks.iter().map(|stack| stack.weight);
    let sum: Weight = parts
        .chain([response.other])
        .map(api::Weight::to_store)
        .sum();
    assert_eq!(sum, profile.total());
    assert_eq!(api::Weight::to_store(response.total), sum);
}

#[test]
fn stack_larger_than_a_response_keeps_its_leaf_end_and_is_marked() {
    let response = hot_stacks(&profile(2, 10_000, 5000), 20);
    assert_eq!(response.stacks.len(), 2);
    assert_eq!(response.stacks[0].truncated, "too large to send");
}

#[test]
fn functions_with_long_names_fit_a_client() {
    let request = api::HotFunctionsRequest {
        limit: 10_000,
        ..Default::default()
    };
    let response = ask(&profile(10_000, 1, 600), request);
    assert!(response.functions.len() > 1000);
    assert_eq!(response.function_count, 10_000);
}

#[test]
fn flame_graph_that_is_too_large_is_folded_with_exact_totals() {
    let profile = profile(20_000, 2, 400);
    let request = api::FlameGraphRequest {
        selection: None,
        limit: 200_000,
    };
    let response = ask(&profile, request);
    assert_eq!(response.node_count, 40_001);
    assert!((2000..40_001).contains(&response.nodes.len()));
    let parts = response
        .nodes
        .iter()
        .flat_map(|n| [n.self_weight, n.folded]);
    assert_eq!(
        parts.map(api::Weight::to_store).sum::<Weight>(),
        profile.total()
    );
}
