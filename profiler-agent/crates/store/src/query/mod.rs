//! The queries. Each works on any [`Source`], and holds one batch of its samples at a time.

mod diff;
mod flame;
mod functions;
mod graph;
mod neighbours;
mod tally;
mod timeline;
mod tree;

pub use diff::{Change, Diff, FunctionChange, Measure, Shift};
pub use flame::{FlameGraph, FlameNode};
pub use functions::{Grouping, HotFunction, HotFunctions, SourceLine};
pub use graph::{CallArc, CallGraph, GraphFunction, Split};
pub use neighbours::Neighbours;
pub use tally::{Cost, tally};
pub use timeline::{MAX_POINTS, Series, Timeline, TimelineError};
pub use tree::{CallTree, PathEnd, Shape, Side, TreeFunction, TreeNode};

use std::cmp::Reverse;
use std::sync::Arc;

use crate::builder::NAMED_BYTES;
use crate::intern::Map;
use crate::{
    Budget, Coverage, Profile, ProfileBuilder, QueryError, Selection, Source, Step, Weight,
};

/// The selected samples as one profile, whose duration is the time observed.
pub fn merged_profile(
    source: &dyn Source,
    selection: &Selection,
    budget: &Budget,
) -> Result<(Profile, Coverage), QueryError> {
    let mut builder = ProfileBuilder::new();
    let coverage = source.samples(selection, budget, &mut |batch| {
        builder.add(batch);
        budget.check(builder.bytes())
    })?;
    let held = source.held(selection)?;
    let profile = Profile {
        profile_type: coverage.profile_type.clone(),
        start_unix_nanos: held.map_or(coverage.range.start, |held| held.start_unix_nanos),
        duration_nanos: coverage.observed_nanos,
        period_nanos: coverage.period_nanos,
        lost: coverage.lost,
        ..builder.build()
    };
    Ok((profile, coverage))
}

/// Texts with the weight of the samples that have them, heaviest first.
pub type Weighed = Vec<(Arc<str>, Weight)>;

/// The values that the label `name` has in the selected samples, or without it the labels' names.
pub fn labels(
    source: &dyn Source,
    selection: &Selection,
    name: Option<&str>,
    budget: &Budget,
) -> Result<(Weighed, Coverage), QueryError> {
    let mut found = Map::<Arc<str>, Weight>::default();
    let mut visit = |step: &Step| {
        for (labels, weight) in &step.weights {
            let mut add = |text: &Arc<str>| *found.entry(text.clone()).or_default() += *weight;
            match name {
                Some(name) => labels.get(name).into_iter().for_each(&mut add),
                None => labels.keys().for_each(&mut add),
            }
        }
        budget.check(found.len() * NAMED_BYTES)
    };
    let coverage = match name {
        Some(name) => source.totals_by(selection, &[name], None, budget, &mut visit)?,
        None => source.totals(selection, None, budget, &mut visit)?,
    };
    let mut found: Weighed = found.into_iter().collect();
    found.sort_by_cached_key(|(text, weight)| (Reverse(weight.nanos), text.clone()));
    Ok((found, coverage))
}
