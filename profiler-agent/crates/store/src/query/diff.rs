//! What changed between two selections.

use std::sync::{Arc, LazyLock};

use super::functions::{FlatTable, RowKey};
use crate::intern::Map;
use crate::{
    Budget, Call, Coverage, Frame, Module, QueryError, Selection, Source, Space, WINDOW_NANOS,
    Weight,
};

/// The most likely that noise alone makes anything in one diff significant.
const FALSE_ALARM: f64 = 0.001;
/// Where one sample can stand for many counts, the real number of samples is not kept. A thread's
/// window is taken to be worth this many at most: about what thinning leaves of a single burst.
const THINNED_SAMPLES: f64 = 256.0;

/// What weights are divided by before they are compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Measure {
    /// The time observed: for services that run on.
    #[default]
    Rate,
    /// The weight of the selection: for loads that differ.
    Share,
    /// Nothing, which leaves seconds, bytes or events: for two runs of the same work.
    Amount,
}

/// Two weights in one measure.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shift {
    pub before: f64,
    pub after: f64,
    /// Whether sampling noise cannot explain the difference.
    pub significant: bool,
}

impl Shift {
    pub fn difference(&self) -> f64 {
        self.after - self.before
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    /// Before and after.
    pub weights: [Weight; 2],
    pub rate: Shift,
    pub share: Shift,
    pub amount: Shift,
}

impl Change {
    pub fn shift(&self, measure: Measure) -> Shift {
        match measure {
            Measure::Rate => self.rate,
            Measure::Share => self.share,
            Measure::Amount => self.amount,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionChange {
    pub name: Arc<str>,
    pub kernel: bool,
    pub self_change: Change,
    pub total_change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diff {
    /// Significant changes in self time first, then those in total time, each by its size.
    pub functions: Vec<FunctionChange>,
    pub overall: Change,
    /// The largest significant rise, overall or in any function's self or total time, as a fraction
    /// of the whole first selection.
    pub largest_rise: f64,
    /// Before and after.
    pub coverage: [Coverage; 2],
}

impl Diff {
    pub fn query(
        sides: [(&dyn Source, &Selection); 2],
        measure: Measure,
        budget: &Budget,
    ) -> Result<Self, QueryError> {
        let mut rows = Map::<Call, [[Weight; 2]; 2]>::default();
        let mut coverage = <[Coverage; 2]>::default();
        let mut grains = [1.0; 2];
        for (side, (source, selection)) in sides.into_iter().enumerate() {
            let functions;
            (functions, coverage[side]) =
                FlatTable::query(source, selection, budget, across_builds)?;
            if !coverage[side].profile_type.counts_samples() {
                grains[side] = grain(source, selection, budget)?;
            }
            for function in functions {
                let [own, total] = rows.entry(function.call).or_default();
                (own[side], total[side]) = (function.self_weight, function.total_weight);
            }
        }

        let judge = Judge {
            coverage: &coverage,
            grains,
            // Each test has two tails, and there are two for each function and one for the whole.
            threshold: (2.0 * (2 * rows.len() + 1) as f64 / FALSE_ALARM).ln(),
        };
        let functions = rows.into_iter().map(|(call, [own, total])| FunctionChange {
            name: call.name,
            kernel: call.space == Space::Kernel,
            self_change: judge.change(own),
            total_change: judge.change(total),
        });
        let mut functions: Vec<FunctionChange> = functions.collect();
        functions.sort_by_cached_key(|function| {
            let (own, total) = (
                function.self_change.shift(measure),
                function.total_change.shift(measure),
            );
            let by_total = total.significant && !own.significant;
            let size = if by_total { total } else { own }.difference().abs();
            // The bits of a positive float rise with its value.
            std::cmp::Reverse((own.significant, by_total, size.to_bits()))
        });

        let overall = judge.change([coverage[0].total, coverage[1].total]);
        let changes = functions
            .iter()
            .flat_map(|f| [&f.self_change, &f.total_change]);
        let shifts = changes
            .chain([&overall])
            .map(|change| change.shift(measure));
        let rises = shifts
            .filter(|shift| shift.significant)
            .map(|shift| shift.difference());
        let rise = rises.fold(0.0, f64::max);
        Ok(Self {
            functions,
            overall,
            largest_rise: rise / overall.shift(measure).before.max(f64::MIN_POSITIVE),
            coverage,
        })
    }
}

/// Leaves out all that a rebuild changes: the path, addresses, and what is inlined.
pub(super) fn across_builds(call: Call, frame: Option<&Frame>) -> RowKey {
    static NOWHERE: LazyLock<Arc<Module>> = LazyLock::new(|| {
        Arc::new(Module {
            path: "".into(),
            build_id: None,
        })
    });
    let name = match frame {
        Some(frame) => frame.function.clone(),
        None => {
            let module = call.module.name();
            let unversioned = module.find(".so.").map_or(module, |at| &module[..at + 3]);
            format!("[unnamed in {unversioned}]").into()
        }
    };
    let module = NOWHERE.clone();
    (
        Call {
            name,
            module,
            ..call
        }
        .called(),
        None,
    )
}

/// How many counts are worth one independent sample, on average over the counts.
fn grain(source: &dyn Source, selection: &Selection, budget: &Budget) -> Result<f64, QueryError> {
    let (mut counts, mut variance) = (0.0, 0.0);
    source.totals(selection, Some(WINDOW_NANOS), budget, &mut |step| {
        let windows = (step.observed_nanos as f64 / WINDOW_NANOS as f64).max(1.0);
        for (_, weight) in &step.weights {
            let count = weight.count as f64;
            counts += count;
            variance += count * (count / (windows * THINNED_SAMPLES)).max(1.0);
        }
        Ok(())
    })?;
    Ok((variance / f64::max(counts, 1.0)).max(1.0))
}

struct Judge<'a> {
    coverage: &'a [Coverage; 2],
    /// The [`grain`] of each side.
    grains: [f64; 2],
    threshold: f64,
}

impl Judge<'_> {
    fn change(&self, weights: [Weight; 2]) -> Change {
        let shift = |divisor: fn(&Coverage) -> f64| {
            self.shift(weights, self.coverage.each_ref().map(divisor))
        };
        Change {
            weights,
            rate: shift(|side| side.observed_nanos as f64 * (side.profile_type.scale().base / 1e9)),
            share: shift(|side| side.total.nanos as f64),
            amount: shift(|side| side.profile_type.scale().base),
        }
    }

    /// Without a change, each sample falls on a side in proportion to how many that side takes for
    /// a given value of the measure. By Chernoff's bound, a split whose log-likelihood ratio is `r`
    /// has a chance of at most `2 exp(-r)`.
    fn shift(&self, weights: [Weight; 2], divisors: [f64; 2]) -> Shift {
        let value = |side: usize| match divisors[side] {
            0.0 => weights[side].nanos as f64,
            divisor => weights[side].nanos as f64 / divisor,
        };
        let samples_of = |side: usize| weights[side].count as f64 / self.grains[side];
        let exposure = |side: usize| {
            let Coverage {
                total,
                period_nanos,
                ..
            } = self.coverage[side];
            let each = total.nanos.checked_div(total.count).unwrap_or(period_nanos);
            divisors[side] / (each.max(1) as f64 * self.grains[side])
        };
        let samples = samples_of(0) + samples_of(1);
        let ratio = (0..2).filter(|&side| weights[side].count > 0).map(|side| {
            let expected = samples * exposure(side) / (exposure(0) + exposure(1));
            samples_of(side) * (samples_of(side) / expected).ln()
        });
        let known = divisors.iter().all(|&divisor| divisor > 0.0);
        Shift {
            before: value(0),
            after: value(1),
            significant: known && ratio.sum::<f64>() > self.threshold,
        }
    }
}
