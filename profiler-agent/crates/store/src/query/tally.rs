//! Self and total time by any property of a frame, such as its line or its instruction.

use std::hash::Hash;

use crate::intern::Set;
use crate::stacks::calls_at;
use crate::{Call, Frame, Location, Profile, Weight};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Samples whose innermost frame has the key.
    pub self_weight: Weight,
    /// Samples in which any frame has it, each counted once.
    pub total_weight: Weight,
}

/// Sums the samples by the `key` of their frames. A location without a name has one call, and no frame.
pub fn tally<K: Hash + Eq>(
    profile: &Profile,
    mut key: impl FnMut(&Location, &Call, Option<&Frame>) -> Option<K>,
) -> Vec<(K, Cost)> {
    let mut keys = Set::default();
    let by_location = profile.locations.iter().map(|location| {
        let calls = calls_at(location).enumerate();
        Vec::from_iter(calls.filter_map(|(depth, (call, frame))| {
            Some((depth, keys.insert_full(key(location, &call, frame)?).0))
        }))
    });
    let by_location: Vec<_> = by_location.collect();

    let mut costs = vec![(usize::MAX, Cost::default()); keys.len()];
    for (number, sample) in profile.samples.iter().enumerate() {
        for (height, &at) in sample.stack.iter().enumerate() {
            for &(depth, key) in &by_location[at as usize] {
                let (last_seen_in, cost) = &mut costs[key];
                if (height, depth) == (0, 0) {
                    cost.self_weight += sample.weight;
                }
                if std::mem::replace(last_seen_in, number) != number {
                    cost.total_weight += sample.weight;
                }
            }
        }
    }
    let costs = costs.into_iter().map(|(_, cost)| cost);
    let rows = keys.into_iter().zip(costs);
    rows.filter(|(_, cost)| !cost.total_weight.is_zero())
        .collect()
}
