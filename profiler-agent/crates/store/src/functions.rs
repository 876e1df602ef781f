//! The flat profile: time by function.

use std::cmp::Reverse;

use crate::intern::Map;
use crate::{Call, Origin, Profile, Stacks, Weight};

#[derive(Clone, Debug, PartialEq)]
pub struct HotFunction {
    /// Its origin is `Physical` unless every sample agrees on another.
    pub call: Call,
    /// Samples in which it is the leaf.
    pub self_weight: Weight,
    /// Samples in which it appears, each counted once however deep the recursion.
    pub total_weight: Weight,
    /// Samples in which it is the innermost function that is not the system's.
    pub own_weight: Weight,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HotFunctions {
    /// By self time, then by total time.
    pub overall: Vec<HotFunction>,
    /// The program's own functions, by own time. Empty unless the system's hold most self time.
    pub own: Vec<HotFunction>,
    /// The number of functions in the profile, listed or not.
    pub count: usize,
    /// The weight of the whole profile.
    pub total: Weight,
}

impl HotFunctions {
    /// Ranks the functions of `profile`, and keeps at most `limit` in each list.
    pub fn new(profile: &Profile, limit: usize) -> Self {
        let mut overall = weigh(&Stacks::new(profile, &[]));
        overall.sort_by_key(|f| Reverse((f.self_weight.nanos, f.total_weight.nanos)));

        let total = profile.total();
        let system = overall.iter().filter(|f| f.call.is_system());
        let system: Weight = system.map(|f| f.self_weight).sum();
        let mut own = Vec::new();
        if system.share_of(total) > 0.5 {
            own.extend(overall.iter().filter(|f| f.own_weight.nanos > 0).cloned());
            own.sort_by_key(|f| Reverse(f.own_weight.nanos));
        }

        let count = overall.len();
        overall.truncate(limit);
        own.truncate(limit);
        Self {
            overall,
            own,
            count,
            total,
        }
    }
}

fn weigh(stacks: &Stacks) -> Vec<HotFunction> {
    // A function has one row, whether it was inlined or called.
    let mut rows = Map::default();
    let mut row_of_call = Vec::with_capacity(stacks.calls.len());
    for call in &stacks.calls {
        let entry = rows.entry((&call.name, &call.module.path, call.space));
        row_of_call.push(entry.index());
        let row = entry.or_insert_with(|| HotFunction {
            call: call.clone(),
            self_weight: Weight::default(),
            total_weight: Weight::default(),
            own_weight: Weight::default(),
        });
        if row.call.origin != call.origin {
            row.call.origin = Origin::Physical;
        }
    }
    let mut rows: Vec<HotFunction> = rows.into_values().collect();
    let system: Vec<bool> = rows.iter().map(|row| row.call.is_system()).collect();

    let mut last_seen_in = vec![usize::MAX; rows.len()];
    for (number, stack) in stacks.stacks.iter().enumerate() {
        let path = || stack.calls.iter().map(|&call| row_of_call[call as usize]);
        if let Some(leaf) = path().next() {
            rows[leaf].self_weight += stack.weight;
        }
        if let Some(own) = path().find(|&row| !system[row]) {
            rows[own].own_weight += stack.weight;
        }
        for row in path() {
            if std::mem::replace(&mut last_seen_in[row], number) != number {
                rows[row].total_weight += stack.weight;
            }
        }
    }
    rows.retain(|row| row.total_weight != Weight::default());
    rows
}
