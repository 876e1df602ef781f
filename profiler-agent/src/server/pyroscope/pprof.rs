//! The merged profile as Pyroscope gives it: with one value, no labels, and a name for every frame.

use std::sync::Arc;

use profiler_store::format::{Format, encode_pprof};
use profiler_store::{Location, Profile, ProfileBuilder, Sample, Space};
use prost::Message;
use tonic::Status;

use super::google;
use super::request::{StacksRequest, Target, max_nodes};
use super::tree::{OTHER, Tree, threshold};
use super::types::GoPgo;
use crate::answer::{Context, failed};

pub fn message(request: &StacksRequest, context: &Context) -> Result<google::Profile, Status> {
    let max_nodes = max_nodes(request)?;
    let Some(target) = Target::of(request, context)? else {
        return Ok(google::Profile {
            string_table: vec![String::new()],
            ..Default::default()
        });
    };
    let pgo = (request.stack_trace_selector.as_ref()).and_then(|stacks| stacks.go_pgo);
    let mut profile = merged(&target, pgo, context)?;
    if let Some(max_nodes) = max_nodes.filter(|_| pgo.is_none()) {
        profile = pruned(profile, max_nodes, context)?;
    }

    let message = google::Profile::decode(&*encode_pprof(&profile));
    let mut message = message.map_err(|error| Status::internal(error.to_string()))?;
    for (written, sample) in message.sample.iter_mut().zip(&profile.samples) {
        written.value = vec![target.view.value(sample.weight)];
    }
    let [_, texts @ ..] = target.view.parts;
    let first = message.string_table.len() as i64;
    message.string_table.extend(texts);
    let [sample_type, period_type] = [first, first + 2].map(|at| google::ValueType {
        r#type: at,
        unit: at + 1,
    });
    (message.sample_type, message.period_type) = (vec![sample_type], Some(period_type));
    Ok(message)
}

/// Our own call graph, which chooses its nodes by itself.
pub fn dot(request: &StacksRequest, context: &Context) -> Result<String, Status> {
    let mut text = Vec::new();
    if let Some(target) = Target::of(request, context)? {
        Format::Dot.write(&merged(&target, None, context)?, &mut text)?;
    }
    Ok(String::from_utf8_lossy(&text).into())
}

fn merged(target: &Target, pgo: Option<GoPgo>, context: &Context) -> Result<Profile, Status> {
    let Context { source, budget, .. } = context;
    let mut builder = ProfileBuilder::new();
    let coverage = source.samples_by(&target.selection, &[], budget, &mut |batch| {
        let named = batch.locations.iter().map(Location::with_name);
        let mut batch = Profile {
            locations: named.collect(),
            label_sets: vec![Arc::default(); batch.label_sets.len()],
            samples: batch.samples.clone(),
            ..Profile::default()
        };
        if let Some(pgo) = pgo {
            cut_for_compiler(&mut batch, pgo);
        }
        builder.add(&batch);
        budget.check(builder.bytes())
    });
    let coverage = coverage.map_err(failed)?;
    Ok(Profile {
        profile_type: target.view.stored.clone(),
        start_unix_nanos: coverage.range.start,
        duration_nanos: coverage.observed_nanos,
        period_nanos: coverage.period_nanos,
        ..builder.build()
    })
}

/// Keeps the program's last few calls, from which Go's compiler takes its edges.
fn cut_for_compiler(profile: &mut Profile, pgo: GoPgo) {
    let Profile {
        locations, samples, ..
    } = profile;
    let mut without_line = vec![None; locations.len()];
    for sample in &mut *samples {
        (sample.stack).retain(|&at| locations[at as usize].space != Space::Kernel);
        if pgo.keep_locations > 0 {
            sample.stack.truncate(pgo.keep_locations as usize);
        }
        sample.truncated = None;
        if let Some(leaf) = sample.stack.first_mut().filter(|_| pgo.aggregate_callees) {
            *leaf = *without_line[*leaf as usize].get_or_insert_with(|| {
                let mut location = Location::clone(&locations[*leaf as usize]);
                (location.address, location.frames[0].line) = (0, 0);
                locations.push(location.into());
                locations.len() as u32 - 1
            });
        }
    }
    samples.retain(|sample| !sample.stack.is_empty());
}

/// Each stack ends in [`OTHER`] where it leaves the `max_nodes` heaviest nodes.
fn pruned(mut profile: Profile, max_nodes: usize, context: &Context) -> Result<Profile, Status> {
    let mut tree = Tree::default();
    let mut leaves = Vec::new();
    for Sample { stack, weight, .. } in &profile.samples {
        let leaf = tree.descend(0, stack.iter().rev().copied());
        tree.weights[leaf].add_to_side(0, weight.nanos as i64);
        leaves.push(leaf);
        context.budget.check(tree.bytes()).map_err(failed)?;
    }
    tree.sum();
    let threshold = threshold(&tree, max_nodes);
    for (sample, mut at) in profile.samples.iter_mut().zip(leaves) {
        let mut cut = 0;
        while at != 0 && tree.weights[at].size() < threshold {
            (at, cut) = (tree.parent(at), cut + 1);
        }
        if cut > 0 {
            sample.stack.splice(..cut, [profile.locations.len() as u32]);
        }
    }
    profile.locations.push(Location::stand_in(OTHER).into());
    let mut builder = ProfileBuilder::new();
    builder.add(&profile);
    Ok(builder.build())
}
