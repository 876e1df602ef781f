//! Who calls whom, and for how long.

use std::cmp::Reverse;

use super::HotFunction;
use super::functions::{FlatTable, Grouping};
use crate::intern::ByCall;
use crate::{CodeKind, Profile, Weight};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallGraph {
    /// By total time, then by self time.
    pub functions: Vec<GraphFunction>,
    /// Heaviest first.
    pub arcs: Vec<CallArc>,
    /// The number of functions in the profile, listed or not.
    pub count: usize,
    /// The weight of the whole profile.
    pub total: Weight,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GraphFunction {
    pub row: HotFunction,
    pub kind: CodeKind,
    /// Whether some stack has it twice.
    pub is_recursive: bool,
}

/// The calls from one function to another. Both are indexes into [`CallGraph::functions`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallArc {
    pub caller: usize,
    pub callee: usize,
    /// Samples that have such a call, each counted once.
    pub weight: Weight,
    /// Samples in which it is the outermost call of the callee. However deep the recursion, these
    /// add up to the callee's total, less the stacks that begin with it.
    pub entering: Split,
    /// Samples in which the innermost frame of the caller makes it. These add up to the caller's
    /// total, less its self time.
    pub leaving: Split,
    /// The count of the samples that end with it. In a trace, that is how often it was made.
    pub last_count: u64,
    /// Whether it always passes through functions that are left out.
    pub is_indirect: bool,
}

/// Time under a call: in the callee itself, and in others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Split {
    pub in_callee: Weight,
    pub below: Weight,
}

impl Split {
    pub fn total(self) -> Weight {
        self.in_callee + self.below
    }

    fn add(&mut self, weight: Weight, is_in_callee: bool) {
        match is_in_callee {
            true => self.in_callee += weight,
            false => self.below += weight,
        }
    }
}

impl CallGraph {
    pub fn new(profile: &Profile) -> Self {
        Self::heaviest(profile, usize::MAX, 0.0)
    }

    /// At most `limit` functions, each with at least `least_share` of the time. Up to half are
    /// chosen by self time, since the greatest totals of a deep program are all wrappers.
    pub fn heaviest(profile: &Profile, limit: usize, least_share: f64) -> Self {
        let mut table = FlatTable::default();
        let numbered = table.add(profile, |call, frame| Grouping::Function.row(call, frame));
        let rows = Vec::from_iter(table.rows.into_values());
        let total = profile.total();

        let mut kept = Vec::from_iter((0..rows.len()).filter(|&n| !rows[n].total_weight.is_zero()));
        let count = kept.len();
        kept.retain(|&n| rows[n].total_weight.share_of(total) >= least_share);
        let by_total =
            |&n: &usize| Reverse((rows[n].total_weight.nanos, rows[n].self_weight.nanos));
        if kept.len() > limit {
            kept.sort_by_key(|&n| Reverse(rows[n].self_weight.nanos));
            let busy =
                kept.partition_point(|&n| rows[n].self_weight.share_of(total) >= least_share);
            kept[busy.min(limit / 2)..].sort_by_key(by_total);
            kept.truncate(limit);
        }
        kept.sort_by_key(by_total);

        let mut numbers = vec![None; rows.len()];
        let functions = (0..).zip(&kept).map(|(number, &n)| {
            numbers[n] = Some(number);
            GraphFunction {
                row: rows[n].clone(),
                kind: table.kinds[n],
                is_recursive: false,
            }
        });
        let mut functions: Vec<_> = functions.collect();

        let mut arcs = ByCall::<(u32, u32), (usize, CallArc)>::new(numbered.numbers.len());
        // For each function: the last sample that had it, and its first and last depth there.
        let mut seen = vec![(usize::MAX, 0, 0); functions.len()];
        // Of the functions that are kept: the depth, the function and the site.
        let mut path: Vec<(usize, u32, u32)> = Vec::new();
        for (number, sample) in profile.samples.iter().enumerate() {
            path.clear();
            let mut leaf = None;
            let sites = sample.stack.iter().flat_map(|&at| numbered.sites(at));
            sites.rev().enumerate().for_each(|(depth, site)| {
                leaf = numbers[numbered.numbers[site] as usize];
                let Some(function) = leaf else { return };
                path.push((depth, function, site as u32));
                let (seen_in, first, last) = &mut seen[function as usize];
                *last = depth;
                match std::mem::replace(seen_in, number) == number {
                    true => functions[function as usize].is_recursive = true,
                    false => *first = depth,
                }
            });
            let last_depth = path.last().filter(|_| leaf.is_some()).map(|last| last.0);
            for &[(above, caller, site), (depth, callee, _)] in path.array_windows() {
                let (seen_in, arc) = arcs.entry(site, (caller, callee), || {
                    let arc = CallArc {
                        caller: caller as usize,
                        callee: callee as usize,
                        is_indirect: true,
                        ..CallArc::default()
                    };
                    (usize::MAX, arc)
                });
                if std::mem::replace(seen_in, number) != number {
                    arc.weight += sample.weight;
                }
                arc.is_indirect &= depth > above + 1;
                if depth == above + 1 && last_depth == Some(depth) {
                    arc.last_count += sample.weight.count;
                }
                if seen[arc.callee].1 == depth {
                    arc.entering.add(sample.weight, leaf == Some(callee));
                }
                if seen[arc.caller].2 == above {
                    arc.leaving.add(sample.weight, leaf == Some(callee));
                }
            }
        }
        let mut arcs = Vec::from_iter(arcs.entries.into_values().map(|(_, arc)| arc));
        arcs.sort_unstable_by_key(|arc| (Reverse(arc.weight.nanos), arc.caller, arc.callee));
        Self {
            functions,
            arcs,
            count,
            total,
        }
    }
}
