//! The two plain HTTP routes, for Drilldown's comparison and its exports.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use profiler_store::WINDOW_NANOS;
use serde_json::{Value, json};
use tonic::Status;

use super::request::{MILLISECOND, StacksRequest, split_name};
use super::types::{self, TimeSeriesAggregationType};
use super::{pprof, querier, series, stacks};
use crate::answer::{Context, failed, invalid};
use crate::server::connect::{failure, respond, takes_gzip};
use crate::server::queries::Queries;

const TIMELINE_POINTS: i64 = 1000;
const JSON: &str = "application/json";

/// A content type and a body.
type Page = Result<(&'static str, String), Status>;

pub fn routes(queries: Queries) -> Router {
    Router::new()
        .route("/pyroscope/render", route(render))
        .route("/pyroscope/render-diff", route(render_diff))
        .with_state(queries)
}

fn route(page: fn(&Parameters, &Context) -> Page) -> MethodRouter<Queries> {
    get(
        async move |State(queries): State<Queries>, Query(all), headers: HeaderMap| -> Response {
            let response = queries.run(move |context| {
                let (content_type, body) = page(&Parameters(all), context)?;
                Ok(respond(content_type, body.into(), takes_gzip(&headers))?)
            });
            response.await.unwrap_or_else(failure)
        },
    )
}

pub struct Parameters(pub HashMap<String, String>);

impl Parameters {
    fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name).map(|value| value.trim());
        value.filter(|value| !value.is_empty())
    }

    /// Takes the names of the three parameters that choose samples.
    fn stacks(&self, [query, from, until]: [&str; 3], now: i64) -> Result<StacksRequest, Status> {
        let (id, selector) = split_name(self.get(query).unwrap_or_default());
        if id.is_empty() {
            return Err(invalid(query, "it must start with a profile type's ID"));
        }
        let time = |name| {
            let millis = parse_time(self.get(name).unwrap_or("now"), now / MILLISECOND);
            millis.ok_or_else(|| invalid(name, "it must be a time since the epoch, or like now-1h"))
        };
        let max_nodes = self.get("max-nodes").or(self.get("maxNodes"));
        let max_nodes = max_nodes.map(str::parse).transpose();
        Ok(StacksRequest {
            profile_type_id: id.to_owned(),
            label_selector: selector.to_owned(),
            start: time(from)?,
            end: time(until)?,
            max_nodes: max_nodes.map_err(|error| invalid("max-nodes", error))?,
            ..Default::default()
        })
    }
}

/// In milliseconds. The size of a number tells its unit.
fn parse_time(text: &str, now: i64) -> Option<i64> {
    if let Some(ago) = text.strip_prefix("now-") {
        let ago = humantime::parse_duration(ago).ok()?.as_millis();
        return now.checked_sub(ago.try_into().ok()?);
    }
    if text == "now" {
        return Some(now);
    }
    let number: i64 = text.parse().ok()?;
    Some(match number.checked_ilog10()? {
        ..11 => number * 1000,
        11..14 => number,
        14..17 => number / 1000,
        _ => number / MILLISECOND,
    })
}

pub fn render(parameters: &Parameters, context: &Context) -> Page {
    let request = parameters.stacks(["query", "from", "until"], context.now)?;
    if parameters.get("format") == Some("dot") {
        return Ok(("text/plain; charset=utf-8", pprof::dot(&request, context)?));
    }
    let graph = stacks::merge(request.clone(), context)?.flamegraph;
    let mut page = flamebearer(graph.unwrap_or_default(), 1, &request.profile_type_id);

    let aggregation = match parameters.get("aggregation") {
        None | Some("sum") => TimeSeriesAggregationType::Sum,
        Some("avg") => TimeSeriesAggregationType::Average,
        Some(_) => return Err(invalid("aggregation", "it must be sum or avg")),
    };
    let window = WINDOW_NANOS / MILLISECOND;
    let step = (request.end.saturating_sub(request.start) / TIMELINE_POINTS / window + 1) * window;
    let select = |group_by: Option<&str>| {
        let request = querier::SelectSeriesRequest {
            profile_type_id: request.profile_type_id.clone(),
            label_selector: request.label_selector.clone(),
            start: request.start,
            end: request.end,
            group_by: group_by.into_iter().map(Into::into).collect(),
            step: step as f64 / 1000.0,
            aggregation: Some(aggregation.into()),
            ..Default::default()
        };
        series::select(request, context).map(|response| response.series)
    };
    let whole = select(None)?.pop().unwrap_or_default();
    page["timeline"] = timeline(&whole.points, &request, step);
    if let Some(name) = parameters.get("groupBy") {
        for (number, mut series) in select(Some(name))?.into_iter().enumerate() {
            let bytes = number * TIMELINE_POINTS as usize * size_of::<Value>();
            context.budget.check(bytes).map_err(failed)?;
            let value = series.labels.pop().unwrap_or_default().value;
            page["groups"][value] = timeline(&series.points, &request, step);
        }
    }
    Ok((JSON, page.to_string()))
}

fn timeline(points: &[types::Point], request: &StacksRequest, step: i64) -> Value {
    let place = |time: i64| (time.saturating_sub(request.start) / step) as usize;
    let mut samples = vec![0; place(request.end) + 1];
    for point in points {
        if let Some(sample) = samples.get_mut(place(point.timestamp)) {
            *sample = point.value.round() as i64;
        }
    }
    json!({
        "startTime": request.start / 1000,
        "samples": samples,
        "durationDelta": step / 1000,
        "watermarks": null,
    })
}

pub fn render_diff(parameters: &Parameters, context: &Context) -> Page {
    let left = parameters.stacks(["leftQuery", "leftFrom", "leftUntil"], context.now)?;
    let right = parameters.stacks(["rightQuery", "rightFrom", "rightUntil"], context.now)?;
    let id = left.profile_type_id.clone();
    let request = querier::DiffRequest {
        left: Some(left),
        right: Some(right),
    };
    let diff = stacks::diff(request, context)?.flamegraph;
    let diff = diff.unwrap_or_default();
    let graph = querier::FlameGraph {
        names: diff.names,
        levels: diff.levels,
        total: diff.total,
        max_self: diff.max_self,
    };
    let mut page = flamebearer(graph, 2, &id);
    for (key, ticks) in [
        ("leftTicks", diff.left_ticks),
        ("rightTicks", diff.right_ticks),
    ] {
        if ticks != 0 {
            page[key] = ticks.into();
        }
    }
    Ok((JSON, page.to_string()))
}

fn flamebearer(mut graph: querier::FlameGraph, sides: usize, id: &str) -> Value {
    if graph.levels.is_empty() {
        // Its readers expect a root.
        graph.names.push(stacks::ROOT.to_owned());
        let values = vec![0; 3 * sides + 1];
        graph.levels.push(querier::Level { values });
    }
    let part = |at| id.split(':').nth(at).unwrap_or_default();
    let (units, sample_rate) = match part(1) {
        "cpu" => ("samples", 1_000_000_000),
        "samples" | "goroutine" | "alloc_objects" | "inuse_objects" => ("objects", 100),
        _ => (part(2), 100),
    };
    json!({
        "version": 1,
        "flamebearer": {
            "names": graph.names,
            "levels": Vec::from_iter(graph.levels.iter().map(|level| &level.values)),
            "numTicks": graph.total,
            "maxSelf": graph.max_self,
        },
        "metadata": {
            "format": if sides == 1 { "single" } else { "double" },
            "name": part(1),
            "units": units,
            "sampleRate": sample_rate,
            "spyName": "",
        },
        "timeline": null,
        "groups": null,
        "heatmap": null,
    })
}
