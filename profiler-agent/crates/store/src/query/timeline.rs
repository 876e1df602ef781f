//! Weight over time, by label.

use std::cmp::Reverse;

use crate::builder::NAMED_BYTES;
use crate::intern::Map;
use crate::selection::align;
use crate::stacks::project;
use crate::{Budget, Coverage, Labels, QueryError, Selection, Source, WINDOW_NANOS, Weight};

/// The most steps in a timeline.
pub const MAX_POINTS: usize = 11_000;
/// Without a given step, the shortest of [`ROUND_STEPS`] that needs no more points than this.
const DEFAULT_POINTS: u64 = 400;
/// In windows: 10 s, 30 s, 1 min, 5 min, 15 min, 1 h, 6 h and a day.
const ROUND_STEPS: [i64; 8] = [1, 3, 6, 30, 90, 360, 2160, 8640];

#[derive(Debug, thiserror::Error)]
pub enum TimelineError {
    #[error("it gives {0} points, and the most is {MAX_POINTS}")]
    TooManyPoints(u64),
    #[error(transparent)]
    Query(#[from] QueryError),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub labels: Labels,
    pub total: Weight,
    /// The steps in which it has samples, in order, by their positions in the timeline.
    pub points: Vec<(usize, Weight)>,
}

/// It runs from the first step of the range for which data is held to the last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    pub start_unix_nanos: i64,
    /// A multiple of the coarsest resolution in the range. Steps are aligned to the epoch.
    pub step_nanos: i64,
    /// For each step, the time observed and the samples lost. With none observed, it is a gap.
    pub steps: Vec<(u64, Weight)>,
    /// Heaviest first.
    pub series: Vec<Series>,
}

impl Timeline {
    pub fn query(
        source: &dyn Source,
        selection: &Selection,
        step_nanos: Option<i64>,
        group_by: &[&str],
        budget: &Budget,
    ) -> Result<(Self, Coverage), TimelineError> {
        let held = source.held(selection)?;
        let (start, end, resolution) = held.map_or((0, 0, WINDOW_NANOS), |held| {
            (
                held.start_unix_nanos,
                held.end_unix_nanos,
                held.resolution_nanos,
            )
        });
        let step = step_nanos.unwrap_or_else(|| default_step(end.abs_diff(start)));
        let step = (step.max(1) as u64).div_ceil(resolution as u64) as i64;
        let step = step.min(i64::MAX / resolution) * resolution;
        let start = align(start, step);
        let count = end.abs_diff(start).div_ceil(step as u64);
        if count > MAX_POINTS as u64 {
            return Err(TimelineError::TooManyPoints(count));
        }

        let mut steps = vec![(0, Weight::default()); count as usize];
        let mut groups = Map::<Labels, Vec<(usize, Weight)>>::default();
        let mut points = 0;
        let coverage = source.totals_by(selection, group_by, Some(step), budget, &mut |part| {
            let at = (part.unix_nanos.abs_diff(start) / step as u64) as usize;
            steps[at].0 += part.observed_nanos;
            steps[at].1 += part.lost;
            for (labels, weight) in &part.weights {
                let series = groups.entry(project(labels, group_by)).or_default();
                match series.last_mut() {
                    Some((last, sum)) if *last == at => *sum += *weight,
                    _ => {
                        series.push((at, *weight));
                        points += 1;
                    }
                }
            }
            budget.check(points * size_of::<(usize, Weight)>() + groups.len() * NAMED_BYTES)
        })?;

        let series = groups.into_iter().map(|(labels, mut points)| {
            // After the clock was set back, a step has parts that are far apart.
            points.sort_by_key(|(at, _)| *at);
            let same_step = points.chunk_by(|a, b| a.0 == b.0);
            let points = same_step.map(|parts| (parts[0].0, parts.iter().map(|part| part.1).sum()));
            let points: Vec<(usize, Weight)> = points.collect();
            Series {
                labels,
                total: points.iter().map(|(_, weight)| *weight).sum(),
                points,
            }
        });
        let mut series: Vec<Series> = series.collect();
        series.sort_by_key(|series| Reverse(series.total.nanos));
        let timeline = Self {
            start_unix_nanos: start,
            step_nanos: step,
            steps,
            series,
        };
        Ok((timeline, coverage))
    }
}

fn default_step(span_nanos: u64) -> i64 {
    let least = span_nanos.div_ceil(DEFAULT_POINTS) as i64;
    let mut steps = ROUND_STEPS.iter().map(|windows| windows * WINDOW_NANOS);
    steps.find(|&step| step >= least).unwrap_or(least)
}
