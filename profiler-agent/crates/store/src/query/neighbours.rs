//! The callers and callees of a function.

use std::cmp::Reverse;

use crate::builder::NAMED_BYTES;
use crate::intern::{Map, Set, intern};
use crate::stacks::Numbered;
use crate::{Budget, Call, Coverage, QueryError, Selection, Source, Weight};

/// A sample counts once for each neighbour, however often its stack has the two together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Neighbours {
    /// Heaviest first.
    pub callers: Vec<(Call, Weight)>,
    /// Heaviest first.
    pub callees: Vec<(Call, Weight)>,
    /// Samples in which the function is the leaf.
    pub self_weight: Weight,
    /// Samples in which it appears.
    pub total_weight: Weight,
}

/// The weight of each neighbour, and the last sample that added to it.
#[derive(Default)]
struct Side(Map<u32, (u64, Weight)>);

impl Side {
    fn add(&mut self, call: u32, sample: u64, weight: Weight) {
        let (last, sum) = self.0.entry(call).or_default();
        if std::mem::replace(last, sample) != sample {
            *sum += weight;
        }
    }

    fn ranked(self, calls: &Set<Call>) -> Vec<(Call, Weight)> {
        let rows = self.0.into_iter();
        let mut rows = Vec::from_iter(rows.map(|(at, (_, sum))| (calls[at as usize].clone(), sum)));
        rows.sort_by_key(|(_, weight)| Reverse(weight.nanos));
        rows
    }
}

impl Neighbours {
    /// Functions of the name `function` in different modules count as one.
    pub fn query(
        source: &dyn Source,
        selection: &Selection,
        function: &str,
        budget: &Budget,
    ) -> Result<(Self, Coverage), QueryError> {
        let (mut found, mut calls) = (Self::default(), Set::default());
        let (mut callers, mut callees) = (Side::default(), Side::default());
        let (mut path, mut number) = (Vec::new(), 0);
        let coverage = source.samples_by(selection, &[], budget, &mut |batch| {
            let numbered = Numbered::new(batch, |call, _| intern(&mut calls, call.called()));
            let wanted: Vec<bool> = calls.iter().map(|call| *call.name == *function).collect();
            let is_wanted = |call: &u32| wanted[*call as usize];
            for sample in &batch.samples {
                numbered.spell(sample, &mut path);
                if !path.iter().any(is_wanted) {
                    continue;
                }
                number += 1;
                found.total_weight += sample.weight;
                if is_wanted(&path[0]) {
                    found.self_weight += sample.weight;
                }
                for [callee, caller] in path.array_windows() {
                    if is_wanted(callee) {
                        callers.add(*caller, number, sample.weight);
                    }
                    if is_wanted(caller) {
                        callees.add(*callee, number, sample.weight);
                    }
                }
            }
            budget.check(calls.len() * NAMED_BYTES)
        })?;
        found.callers = callers.ranked(&calls);
        found.callees = callees.ranked(&calls);
        Ok((found, coverage))
    }
}
