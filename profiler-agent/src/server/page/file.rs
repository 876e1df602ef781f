//! The page as a file that holds its data.

use std::collections::BTreeMap;
use std::io::{self, Write};

use profiler_store::query::{CallTree, Measure, Shape, Side};
use profiler_store::{Budget, Profile, QueryError, Saved, Selection, Weight};
use serde::Serialize;

use super::document::Document;
use super::pack;
use super::requests::Type;
use super::stacks::{Stacks, measure_name, millis};

const MAX_STEPS: i64 = 300;
/// With fewer samples of a busy CPU in a step, the timeline would show mostly noise.
const MIN_SAMPLES: i64 = 10;

#[derive(Serialize)]
struct Contents {
    #[serde(rename = "type")]
    profile_type: Type,
    measure: &'static str,
    stacks: Stacks,
    times: Option<Times>,
}

#[derive(Serialize)]
struct Times {
    start: i64,
    step: i64,
    observed: Vec<i64>,
    points: Vec<u64>,
}

/// Every stack and label of `profile`, and a timeline if its samples have times.
pub fn write_profile(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let saved = Saved::new(profile, profile.start_unix_nanos..profile.end_unix_nanos());
    let timed = Some(profile).filter(|profile| !profile.ticks.is_empty());
    let all = Selection {
        profile_type: profile.profile_type.name().into(),
        ..Selection::default()
    };
    write(
        Contents::query(&[(&saved, &all)], Measure::Amount, timed),
        out,
    )
}

/// Two selections, which the page at first compares by `measure`.
pub fn write_diff(sides: [Side; 2], measure: Measure, out: &mut dyn Write) -> io::Result<()> {
    write(Contents::query(&sides, measure, None), out)
}

fn write(contents: Result<Contents, QueryError>, out: &mut dyn Write) -> io::Result<()> {
    let packed = pack(&contents.map_err(io::Error::other)?)?;
    out.write_all(Document::holding(&packed).html.as_bytes())
}

impl Contents {
    fn query(
        sides: &[Side],
        measure: Measure,
        timed: Option<&Profile>,
    ) -> Result<Self, QueryError> {
        let budget = Budget::default();
        let mut tree = CallTree::query(sides, &Shape::Down, None, &budget)?;
        Ok(Self {
            profile_type: (&tree.coverage[0].profile_type).into(),
            measure: measure_name(measure),
            times: timed.map(|profile| Times::of(profile, &tree.locate(profile))),
            stacks: Stacks::of(&tree).with_figures(&tree, sides, &budget)?,
        })
    }
}

impl Times {
    /// `ends` has the position of each sample's path.
    fn of(profile: &Profile, ends: &[usize]) -> Self {
        let first = profile.start_unix_nanos;
        let end = profile.end_unix_nanos().max(first + 1);
        let period = if profile.profile_type.is_time() {
            profile.period_nanos as i64
        } else {
            0
        };
        let least = ((end - first) / MAX_STEPS).max(MIN_SAMPLES * period);
        let mut round = (6..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_i64.pow(power)));
        let step = round.find(|&step| step >= least).unwrap_or(least);
        let start = first - first.rem_euclid(step);

        let mut points = BTreeMap::<_, Weight>::new();
        for tick in &profile.ticks {
            let is_wait = profile.is_wait(&profile.samples[tick.sample as usize]);
            let (mut now, mut left) = (
                tick.unix_nanos.clamp(first, end - 1),
                profile.weight_of(tick),
            );
            // A wait gives each step the periods that begin in it.
            while !left.is_zero() {
                let at = (now - start) / step;
                let next = start + (at + 1) * step;
                let count = ((next - now) as u64).div_ceil(period.max(1) as u64);
                let nanos = count * period as u64;
                let goes_on = is_wait && count < left.count && now + (nanos as i64) < end;
                let here = if goes_on {
                    Weight { count, nanos }
                } else {
                    left
                };
                *points.entry((ends[tick.sample as usize], at)).or_default() += here;
                (now, left) = (now + nanos as i64, left - here);
            }
        }
        let points = (points.into_iter())
            .flat_map(|((end, at), weight)| [end as u64, at as u64, weight.count, weight.nanos]);
        let steps = (start..end).step_by(step as usize);
        Self {
            start: millis(start),
            step: millis(step),
            observed: steps.map(|at| end.min(at + step) - first.max(at)).collect(),
            points: points.collect(),
        }
    }
}
