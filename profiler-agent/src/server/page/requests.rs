//! The page's questions. `ui/src/wire.js` has the same shapes. Times are in milliseconds.

use std::sync::Arc;

use profiler_store::query::{self, CallTree, Shape, Side, Timeline, TimelineError};
use profiler_store::{ProfileType, Selection};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::Status;

use super::stacks::{Stacks, millis};
use crate::answer::{Context, failed};
use crate::api::{self, selection::Since};

const MAX_NODES: usize = 200_000;
const MAX_LABELS: usize = 5000;
/// As many as colours can tell apart.
const MAX_SERIES: usize = 8;

pub trait Request: DeserializeOwned + Send + 'static {
    fn answer(self, context: &Context) -> Result<impl Serialize, Status>;
}

#[derive(Deserialize)]
struct Choice {
    #[serde(rename = "type")]
    profile_type: String,
    start: i64,
    end: i64,
    selector: String,
    focus: String,
    ignore: String,
}

impl Choice {
    fn selection(self, context: &Context) -> Result<Selection, Status> {
        let time = |millis: i64| api::timestamp(millis.saturating_mul(1_000_000));
        let request = api::Selection {
            since: Some(Since::Start(time(self.start))),
            end: Some(time(self.end)),
            selector: self.selector,
            focus: self.focus,
            ignore: self.ignore,
            profile_type: self.profile_type,
        };
        context.selection("selection", Some(request))
    }
}

#[derive(Serialize)]
pub struct Type {
    name: String,
    unit: String,
    counted: &'static str,
    lost: &'static str,
    waits: bool,
}

impl From<&ProfileType> for Type {
    fn from(of: &ProfileType) -> Self {
        Self {
            name: of.name().into(),
            unit: of.unit().into(),
            counted: of.counted(),
            lost: of.counted_when_lost(),
            waits: of.has_waits(),
        }
    }
}

/// The source's clock, its types of profile, and the time for which it holds the first of them.
#[derive(Deserialize)]
pub struct Info {}

impl Request for Info {
    fn answer(self, context: &Context) -> Result<impl Serialize, Status> {
        let held = context.source.held(&Selection::default()).map_err(failed)?;
        Ok(json!({
            "now": millis(context.now),
            "types": Vec::from_iter(context.profile_types()?.iter().map(Type::from)),
            "held": held.map(|held| [held.start_unix_nanos, held.end_unix_nanos].map(millis)),
        }))
    }
}

/// The values of the label `name`, or without it the names of labels.
#[derive(Deserialize)]
pub struct Labels {
    choice: Choice,
    name: Option<String>,
}

impl Request for Labels {
    fn answer(self, context: &Context) -> Result<impl Serialize, Status> {
        let selection = self.choice.selection(context)?;
        let name = self.name.as_deref();
        let found = query::labels(context.source, &selection, name, context.budget);
        let found = found.map_err(failed)?.0.into_iter().take(MAX_LABELS);
        Ok(Vec::from_iter(
            found.map(|(text, weight)| (text, weight.nanos)),
        ))
    }
}

/// The stacks of one choice, or of two to compare, kept apart by the label `by`.
#[derive(Deserialize)]
pub struct Paths {
    base: Option<Choice>,
    choice: Choice,
    by: Option<String>,
    shape: Shape,
}

impl Request for Paths {
    fn answer(self, context: &Context) -> Result<impl Serialize, Status> {
        let choices = self.base.into_iter().chain([self.choice]);
        let selections = choices.map(|choice| choice.selection(context));
        let selections: Vec<Selection> = selections.collect::<Result<_, _>>()?;
        let sides: Vec<Side> = selections.iter().map(|s| (context.source, s)).collect();
        let by = self.by.as_deref();
        let tree = CallTree::query(&sides, &self.shape, Some(by.as_slice()), context.budget);
        let mut tree = tree.map_err(failed)?;
        tree.prune(MAX_NODES);
        let stacks = Stacks::of(&tree);
        match self.shape {
            Shape::Down => stacks
                .with_figures(&tree, &sides, context.budget)
                .map_err(failed),
            // The page asks for the others only to draw them.
            _ => Ok(stacks),
        }
    }
}

/// Weight over time, by the label `by`.
#[derive(Deserialize)]
pub struct Series {
    choice: Choice,
    by: String,
}

#[derive(Serialize)]
struct Band {
    /// Empty for the samples without the label, and `None` for the sum of the lightest series.
    name: Option<Arc<str>>,
    values: Vec<u64>,
}

impl Request for Series {
    fn answer(self, context: &Context) -> Result<impl Serialize, Status> {
        let selection = self.choice.selection(context)?;
        let by = [&*self.by];
        let found = Timeline::query(context.source, &selection, None, &by, context.budget);
        let (timeline, _) = found.map_err(|error| match error {
            TimelineError::Query(error) => failed(error),
            TimelineError::TooManyPoints(_) => Status::invalid_argument(error.to_string()),
        })?;
        let band = |name, series: &[query::Series]| {
            let mut values = vec![0_u64; timeline.steps.len()];
            for (step, weight) in series.iter().flat_map(|series| &series.points) {
                values[*step] = values[*step].saturating_add(weight.nanos);
            }
            Band { name, values }
        };
        let (heaviest, rest) = (timeline.series).split_at(timeline.series.len().min(MAX_SERIES));
        let named = heaviest.chunks(1).map(|one| {
            let name = one[0].labels.get(by[0]).cloned().unwrap_or_default();
            band(Some(name), one)
        });
        let other = (!rest.is_empty()).then(|| band(None, rest));
        Ok(json!({
            "start": millis(timeline.start_unix_nanos),
            "step": millis(timeline.step_nanos),
            "observed": Vec::from_iter(timeline.steps.iter().map(|(observed, _)| observed)),
            "bands": Vec::from_iter(named.chain(other)),
        }))
    }
}
