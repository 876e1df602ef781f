//! Responses, cut to the size that a gRPC client accepts.

use std::time::Duration;

use profiler_store::{HotFunctions, Profile, Selected, Selection, Stack, Stacks, Weight, label};
use prost::Message;

use super::request::timestamp;
use crate::api;

/// What the lists of one response may take, of a client's 4 MiB.
const LIST_BYTES: usize = (4 << 20) - (64 << 10);
const STACK_BYTES: usize = 1 << 20;

pub fn coverage(selection: &Selection, selected: &Selected, now: i64) -> api::Coverage {
    let range = selection.window_range();
    let summary = selected.profile.summary();
    let observed = Duration::from_nanos(selected.observed_nanos);
    api::Coverage {
        start: Some(timestamp(range.start)),
        end: Some(timestamp(range.end.min(now).max(range.start))),
        observed: observed.try_into().ok(),
        lost: Some(selected.profile.lost.into()),
        truncated: Some((summary.total - summary.whole).into()),
        unnamed: Some((summary.total - summary.named).into()),
    }
}

pub fn hot_stacks(
    profile: &Profile,
    coverage: api::Coverage,
    limit: usize,
) -> api::HotStacksResponse {
    let total = profile.total();
    let all = Stacks::new(profile, &[label::SERVICE_NAME, label::PROCESS]);
    let wanted = all.stacks.iter().take(limit);
    let stacks = fit(LIST_BYTES, wanted.map(|one| stack(&all, one, total)));
    let other = all.stacks[stacks.len()..].iter().map(|stack| stack.weight);
    api::HotStacksResponse {
        total: Some(total.into()),
        other: Some(other.sum::<Weight>().into()),
        stack_count: all.stacks.len() as u64,
        stacks,
        coverage: Some(coverage),
    }
}

fn stack(all: &Stacks, stack: &Stack, total: Weight) -> api::Stack {
    let calls = stack.calls.iter().map(|&call| &all.calls[call as usize]);
    let frames = fit(STACK_BYTES, calls.map(api::Frame::from));
    let truncated = if frames.len() < stack.calls.len() {
        "too large to send"
    } else {
        stack.truncated.as_deref().unwrap_or_default()
    };
    let labels = stack.labels.iter();
    api::Stack {
        labels: labels
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect(),
        frames,
        truncated: truncated.to_owned(),
        weight: Some(stack.weight.into()),
        share: stack.weight.share_of(total),
    }
}

pub fn hot_functions(
    profile: &Profile,
    coverage: api::Coverage,
    limit: usize,
) -> api::HotFunctionsResponse {
    let functions = HotFunctions::new(profile, limit);
    api::HotFunctionsResponse {
        functions: fit(LIST_BYTES / 2, functions.overall.iter().map(Into::into)),
        own_functions: fit(LIST_BYTES / 2, functions.own.iter().map(Into::into)),
        total: Some(functions.total.into()),
        function_count: functions.count as u64,
        coverage: Some(coverage),
    }
}

/// As many of the first messages as fit in `bytes`, as a repeated field.
fn fit<M: Message>(bytes: usize, messages: impl Iterator<Item = M>) -> Vec<M> {
    let mut used = 0;
    let fits = |message: &M| {
        let length = message.encoded_len();
        used += 1 + prost::length_delimiter_len(length) + length;
        used <= bytes
    };
    messages.take_while(fits).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use profiler_store::{Frame, Location, Module, Origin, Sample, Space};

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

    #[test]
    fn two_hundred_thousand_stacks_fit_a_client_with_exact_totals() {
        let profile = profile(200_000, 8, 40);
        let response = hot_stacks(&profile, api::Coverage::default(), 10_000);
        assert!((CLIENT_LIMIT * 9 / 10..CLIENT_LIMIT).contains(&response.encoded_len()));
        assert_eq!(response.stack_count, 200_000);
        assert_eq!(response.stacks[0].weight.unwrap().nanos, 200_000);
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
        let response = hot_stacks(&profile(2, 10_000, 5000), api::Coverage::default(), 20);
        assert!(response.encoded_len() < CLIENT_LIMIT);
        assert_eq!(response.stacks.len(), 2);
        assert_eq!(response.stacks[0].truncated, "too large to send");
    }

    #[test]
    fn functions_with_long_names_fit_a_client() {
        let response = hot_functions(&profile(10_000, 1, 600), api::Coverage::default(), 10_000);
        assert!(response.encoded_len() < CLIENT_LIMIT);
        assert!(response.functions.len() > 1000);
        assert_eq!(response.function_count, 10_000);
    }
}
