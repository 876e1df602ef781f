//! The answers that are drawn: flame graphs, pprof files and time series.

use foldhash::HashMap;
use profiler_store::format::Format;
use profiler_store::query::{FlameGraph, FlameNode, Timeline, TimelineError, merged_profile};
use profiler_store::{Coverage, Selection, Weight};
use prost::Message;
use tonic::Status;

use super::request::{DEFAULT_LIMIT, invalid, limit, limit_up_to};
use super::{Context, Question, failed, field_bytes, fit, labels};
use crate::api;

const DEFAULT_NODES: u32 = 8192;
const MAX_NODES: u32 = 200_000;
const MAX_GROUP_LABELS: usize = 32;
const PIECE_BYTES: usize = 1 << 20;

impl Question for api::FlameGraphRequest {
    const METHOD: &str = "FlameGraph";
    type Answer = api::FlameGraphResponse;

    fn answer(self, context: &Context) -> Result<Self::Answer, Status> {
        let selection = context.selection("selection", self.selection)?;
        let mut limit = limit_up_to(self.limit, DEFAULT_NODES, MAX_NODES)?;
        let graph = FlameGraph::query(context.source, &selection, context.budget);
        let (graph, coverage) = graph.map_err(failed)?;
        loop {
            let response = api::FlameGraphResponse {
                node_count: graph.node_count() as u64,
                coverage: context.coverage(&coverage),
                ..flame_nodes(&graph.heaviest(limit))
            };
            if response.encoded_len() <= context.list_bytes {
                return Ok(response);
            }
            limit = response.nodes.len() * 3 / 4;
        }
    }
}

fn flame_nodes(nodes: &[FlameNode]) -> api::FlameGraphResponse {
    let mut frames = vec![api::Frame {
        function: "all".to_owned(),
        ..api::Frame::default()
    }];
    let mut numbers = HashMap::default();
    let if_any = |weight: Weight| (!weight.is_zero()).then(|| weight.into());
    let nodes = nodes.iter().map(|node| api::FlameNode {
        frame: node.call.map_or(0, |call| {
            *numbers.entry(call).or_insert_with(|| {
                frames.push(call.into());
                frames.len() as u32 - 1
            })
        }),
        depth: node.depth,
        self_weight: if_any(node.self_weight),
        total_weight: Some(node.total_weight.into()),
        folded: if_any(node.folded),
    });
    api::FlameGraphResponse {
        nodes: nodes.collect(),
        frames,
        ..Default::default()
    }
}

impl api::PprofRequest {
    pub fn answer(self, context: &Context) -> Result<Vec<api::PprofResponse>, Status> {
        let selection = context.selection("selection", self.selection)?;
        let merged = merged_profile(context.source, &selection, context.budget);
        let (profile, coverage) = merged.map_err(failed)?;
        let mut file = Vec::new();
        Format::Pprof.write(&profile, &mut file)?;
        let mut coverage = context.coverage(&coverage);
        let pieces = file.chunks(PIECE_BYTES).map(|piece| api::PprofResponse {
            data: piece.to_vec(),
            coverage: coverage.take(),
        });
        Ok(pieces.collect())
    }
}

impl Context<'_> {
    pub fn timeline(
        &self,
        selection: &Selection,
        step_nanos: Option<i64>,
        group_by: &[&str],
    ) -> Result<(Timeline, Coverage), Status> {
        if group_by.len() > MAX_GROUP_LABELS {
            let problem = format!("it may name at most {MAX_GROUP_LABELS} labels");
            return Err(invalid("group_by", problem));
        }
        let found = Timeline::query(self.source, selection, step_nanos, group_by, self.budget);
        found.map_err(|error| match error {
            TimelineError::Query(error) => failed(error),
            TimelineError::TooManyPoints(_) => invalid("step", error),
        })
    }
}

impl Question for api::TimeSeriesRequest {
    const METHOD: &str = "TimeSeries";
    type Answer = api::TimeSeriesResponse;

    fn answer(self, context: &Context) -> Result<Self::Answer, Status> {
        let mut selection = context.selection("selection", self.selection)?;
        selection.filter.function = Some(self.function).filter(|name| !name.is_empty());
        let limit = limit(self.limit, DEFAULT_LIMIT)?;
        let step = self.step.map(api::nanos);
        if step.is_some_and(|step| step <= 0) {
            return Err(invalid("step", "it must be longer than zero"));
        }
        let group_by: Vec<&str> = self.group_by.iter().map(String::as_str).collect();
        let (timeline, coverage) = context.timeline(&selection, step, &group_by)?;

        let steps = (0..)
            .zip(&timeline.steps)
            .map(|(at, &(observed, lost))| api::Step {
                start: Some(api::timestamp(
                    timeline.start_unix_nanos + at * timeline.step_nanos,
                )),
                observed: Some(api::duration(observed)),
                lost: Some(lost.into()),
            });
        let steps: Vec<api::Step> = steps.collect();
        let per_base = 1e9 / coverage.profile_type.scale().base;
        let point = |&(step, weight): &(usize, Weight)| api::Point {
            step: step as u32,
            weight: Some(weight.into()),
            rate: weight.nanos as f64 * per_base / timeline.steps[step].0.max(1) as f64,
        };
        let series = timeline.series.iter().map(|series| api::Series {
            labels: labels(&series.labels),
            points: series.points.iter().map(point).collect(),
            total: Some(series.total.into()),
        });
        let room = context.list_bytes - steps.iter().map(field_bytes).sum::<usize>();
        let series = fit(room, series.take(limit));
        let other = timeline.series[series.len()..]
            .iter()
            .map(|series| series.total);
        Ok(api::TimeSeriesResponse {
            step: Some(api::duration(timeline.step_nanos as u64)),
            steps,
            series,
            total: Some(coverage.total.into()),
            other: Some(other.sum::<Weight>().into()),
            series_count: timeline.series.len() as u64,
            coverage: context.coverage(&coverage),
        })
    }
}
