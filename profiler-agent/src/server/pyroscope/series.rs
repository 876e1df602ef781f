//! Our timeline, whose steps are aligned to the epoch, on Pyroscope's grid.

use std::collections::BTreeMap;
use std::ops::Range;

use profiler_store::WINDOW_NANOS;
use profiler_store::query::{MAX_POINTS, Timeline, TimelineError};
use tonic::Status;

use super::querier;
use super::request::{MILLISECOND, StacksRequest, Target, pairs};
use super::types::{self, TimeSeriesAggregationType};
use super::view::stored_label;
use crate::answer::{Context, failed, invalid};

/// The store's roll-ups, which are far quicker to read than their windows.
const ROLL_UPS: [i64; 2] = [360 * WINDOW_NANOS, 30 * WINDOW_NANOS];

/// Point `k` lies at `start + k * step`, and sums the step that ends there. In nanoseconds.
struct Grid {
    start: i64,
    step: i64,
    points: i64,
}

impl Grid {
    /// Of a range that has been checked.
    fn new(request: &querier::SelectSeriesRequest) -> Result<Self, Status> {
        let step = (request.step * 1000.0) as i64;
        if step < 1 {
            return Err(invalid("step", "it must be at least 0.001"));
        }
        let points = (request.end.abs_diff(request.start) / step as u64).saturating_add(1);
        if points > MAX_POINTS as u64 {
            return Err(invalid("step", TimelineError::TooManyPoints(points)));
        }
        Ok(Self {
            start: request.start.saturating_mul(MILLISECOND),
            step: step.saturating_mul(MILLISECOND),
            points: points as i64,
        })
    }

    fn time(&self, point: i64) -> i64 {
        self.start.saturating_add(point.saturating_mul(self.step))
    }

    /// The step of a timeline that is fine enough for this.
    fn source_step(&self) -> i64 {
        let roll_up = ROLL_UPS.into_iter().find(|&nanos| nanos <= self.step / 2);
        // The timeline may have a step more at each end.
        let least = self.step.saturating_mul(self.points) / (MAX_POINTS as i64 - 2) + 1;
        roll_up.unwrap_or(WINDOW_NANOS).max(least)
    }

    /// Shares `value` among the points by how much of `during` each has. Whole windows would make
    /// the graph ripple, since few steps are a multiple of them.
    fn spread(&self, during: &Range<i64>, value: f64, sums: &mut BTreeMap<i64, f64>) {
        let first = during.start.saturating_sub(self.time(-1)) / self.step;
        for point in (first.max(0)..self.points).take_while(|k| self.time(k - 1) < during.end) {
            let overlap = self.time(point).min(during.end) - self.time(point - 1).max(during.start);
            *sums.entry(point).or_default() +=
                value * overlap as f64 / (during.end - during.start) as f64;
        }
    }
}

pub fn select(
    request: querier::SelectSeriesRequest,
    context: &Context,
) -> Result<querier::SelectSeriesResponse, Status> {
    let samples = StacksRequest {
        profile_type_id: request.profile_type_id.clone(),
        label_selector: request.label_selector.clone(),
        start: request.start,
        end: request.end,
        stack_trace_selector: request.stack_trace_selector.clone(),
        ..Default::default()
    };
    let target = Target::of(&samples, context)?;
    let grid = Grid::new(&request)?;
    let limit = usize::try_from(request.limit());
    let limit = limit.map_err(|_| invalid("limit", "it must not be negative"))?;
    let Some(Target {
        view,
        mut selection,
    }) = target
    else {
        return Ok(Default::default());
    };
    selection.range = grid.time(-1)..grid.time(grid.points - 1);
    let group_by = Vec::from_iter(request.group_by.iter().map(|name| stored_label(name)));
    let step = Some(grid.source_step());
    let (timeline, coverage) = context.timeline(&selection, step, &group_by)?;

    let during = |at| sampled_time(&timeline, at, &coverage.range, context.now);
    let averages = request.aggregation() == TimeSeriesAggregationType::Average;
    // A window is what Pyroscope would call a profile.
    let mut windows = BTreeMap::new();
    for (at, &(observed, _)) in timeline.steps.iter().enumerate() {
        if averages && observed > 0 {
            let count = observed as f64 / WINDOW_NANOS as f64;
            grid.spread(&during(at), count, &mut windows);
        }
    }
    let (mut all, mut bytes) = (Vec::new(), 0);
    for series in &timeline.series {
        let mut sums = BTreeMap::new();
        for &(at, weight) in &series.points {
            grid.spread(&during(at), view.value(weight) as f64, &mut sums);
        }
        let total: f64 = sums.values().sum();
        let points = sums.into_iter().map(|(point, sum)| types::Point {
            value: sum / windows.get(&point).unwrap_or(&1.0),
            timestamp: grid.time(point) / MILLISECOND,
        });
        let series = types::Series {
            labels: pairs(&view.series_labels(&series.labels, Some(&request.group_by))),
            points: points.collect(),
        };
        bytes += 2 * size_of_val(&series.points[..]);
        context.budget.check(bytes).map_err(failed)?;
        all.extend((total > 0.0).then_some((total, series)));
    }
    all.sort_by(|a, b| b.0.total_cmp(&a.0));
    if limit > 0 {
        all.truncate(limit);
    }
    Ok(querier::SelectSeriesResponse {
        series: all.into_iter().map(|(_, series)| series).collect(),
    })
}

/// The part of a step that was read and has passed.
fn sampled_time(timeline: &Timeline, at: usize, read: &Range<i64>, now: i64) -> Range<i64> {
    let start = timeline.start_unix_nanos + at as i64 * timeline.step_nanos;
    let end = start.saturating_add(timeline.step_nanos).min(read.end);
    let start = start.max(read.start);
    // A step lies in the future only if the clock has been set back.
    start..if now > start { end.min(now) } else { end }
}
