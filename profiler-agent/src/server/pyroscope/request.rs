//! From the fields that Pyroscope's requests share to a selection of ours.

use std::ops::Range;
use std::slice;

use profiler_store::{Selection, Selector, label};
use tonic::Status;

use super::view::{NAME_LABEL, SERVICE_LABEL, View};
use super::{querier, types};
use crate::answer::{Context, invalid};

pub const MILLISECOND: i64 = 1_000_000;
const DEFAULT_NODES: usize = 8192;
const MAX_NODES: i64 = 1 << 20;

pub type StacksRequest = querier::SelectMergeStacktracesRequest;

/// Samples, and the type as which they are asked for.
pub struct Target {
    pub view: View,
    pub selection: Selection,
}

impl Target {
    /// `None` if the selector rules out the type.
    fn new(view: View, selector: &Selector, range: Range<i64>) -> Option<Self> {
        let selection = Selection {
            profile_type: view.stored.name().to_owned(),
            range,
            selector: selector.given(&view.labels())?,
            ..Selection::default()
        };
        Some(Self { view, selection })
    }

    /// Each type that `matchers` allow. Without a range, all that is held.
    pub fn matching(
        matchers: &[String],
        (start, end): (i64, i64),
        context: &Context,
    ) -> Result<Vec<Self>, Status> {
        let range = match (start, end) {
            (0, 0) => Selection::default().range,
            (_, 0) => range(start, i64::MAX)?,
            _ => range(start, end)?,
        };
        let selector = selector("matchers", matchers)?;
        let views = View::all(context)?.into_iter();
        let targets = views.filter_map(|view| Self::new(view, &selector, range.clone()));
        Ok(targets.collect())
    }

    /// `None` if no sample can be selected. Refuses each filter that it cannot apply.
    pub fn of(request: &StacksRequest, context: &Context) -> Result<Option<Self>, Status> {
        let stacks = request.stack_trace_selector.clone().unwrap_or_default();
        let filters_frames = stacks.frame_filter.is_some_and(|f| f != Default::default());
        let is_async = (request.r#async.as_ref()).is_some_and(|how| *how != Default::default());
        let wants_pprof = request.format() == querier::ProfileFormat::Pprof;
        for (is_asked, what) in [
            (!request.span_selector.is_empty(), "span_selector"),
            (!request.trace_id_selector.is_empty(), "trace_id_selector"),
            (
                !request.profile_id_selector.is_empty(),
                "profile_id_selector",
            ),
            (filters_frames, "frame_filter"),
            (is_async, "async"),
            (
                stacks.go_pgo.is_some() && !wants_pprof,
                "go_pgo without pprof",
            ),
        ] {
            if is_asked {
                return Err(Status::unimplemented(format!("{what} is not supported")));
            }
        }
        if request.start == 0 || request.end == 0 {
            return Err(invalid("start and end", "both must be given"));
        }
        let range = range(request.start, request.end)?;
        let selector = selector("label_selector", slice::from_ref(&request.label_selector))?;
        let view = View::find(&request.profile_type_id, context)?;
        let mut target = view.and_then(|view| Self::new(view, &selector, range));
        if let (Some(target), None) = (&mut target, stacks.go_pgo) {
            let names = stacks.call_site.into_iter().map(|call| call.name);
            target.selection.filter.root = names.collect();
        }
        Ok(target)
    }
}

fn range(start: i64, end: i64) -> Result<Range<i64>, Status> {
    if start > end {
        return Err(invalid("start", "it must not be after the end"));
    }
    let [start, end] = [start, end].map(|millis| millis.saturating_mul(MILLISECOND));
    Ok(start..end.max(start.saturating_add(1)))
}

/// Accepts what all of `texts` accept. A name before the braces is a matcher on `__name__`.
fn selector(field: &str, texts: &[String]) -> Result<Selector, Status> {
    let mut all = Selector::default();
    let mut add = |text: &str| {
        let selector = text.parse().and_then(|selector| all.and(selector));
        selector.map_err(|error| invalid(field, error))
    };
    for text in texts {
        let (name, rest) = split_name(text);
        if !name.is_empty() {
            add(&format!("{NAME_LABEL}='{name}'"))?;
        }
        // The blanks keep the columns of errors.
        add(&format!("{}{rest}", " ".repeat(text.len() - rest.len())))?;
    }
    all.rename(SERVICE_LABEL, label::SERVICE_NAME);
    Ok(all)
}

/// The bare name with which `text` starts, or else an empty one, and the rest.
pub fn split_name(text: &str) -> (&str, &str) {
    let (name, rest) = text.split_at(text.find('{').unwrap_or(text.len()));
    let in_name = |c: char| c.is_ascii_alphanumeric() || "_:-".contains(c);
    match name.trim().chars().all(in_name) {
        true => (name.trim(), rest),
        false => ("", text),
    }
}

/// `None` if the request leaves it open.
pub fn max_nodes(request: &StacksRequest) -> Result<Option<usize>, Status> {
    match request.max_nodes() {
        0 => Ok(None),
        nodes @ 1..=MAX_NODES => Ok(Some(nodes as usize)),
        _ => Err(invalid("max_nodes", format!("it must be 0 to {MAX_NODES}"))),
    }
}

pub fn max_drawn_nodes(request: &StacksRequest) -> Result<usize, Status> {
    Ok(max_nodes(request)?.unwrap_or(DEFAULT_NODES))
}

pub fn pairs(labels: &profiler_store::Labels) -> Vec<types::LabelPair> {
    let pairs = labels.iter().map(|(name, value)| types::LabelPair {
        name: name.to_string(),
        value: value.to_string(),
    });
    pairs.collect()
}

impl From<querier::SelectMergeProfileRequest> for StacksRequest {
    fn from(request: querier::SelectMergeProfileRequest) -> Self {
        Self {
            profile_type_id: request.profile_type_id,
            label_selector: request.label_selector,
            start: request.start,
            end: request.end,
            max_nodes: request.max_nodes,
            format: querier::ProfileFormat::Pprof.into(),
            stack_trace_selector: request.stack_trace_selector,
            profile_id_selector: request.profile_id_selector,
            trace_id_selector: request.trace_id_selector,
            ..Self::default()
        }
    }
}
