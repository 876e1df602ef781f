//! The selected samples as a tree of calls.

use std::cmp::Reverse;

use crate::builder::NAMED_BYTES;
use crate::intern::{Set, intern};
use crate::{Budget, Call, Coverage, QueryError, Selection, Source, Trie, Weight};

#[derive(Debug)]
pub struct FlameGraph {
    calls: Set<Call>,
    /// Its keys are calls, and its weights totals.
    tree: Trie<Weight>,
}

/// A node's total is its own time, the totals of the children that are listed, and `folded`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FlameNode<'a> {
    /// `None` for the root. A truncated stack starts with a call named `[truncated: REASON]`.
    pub call: Option<&'a Call>,
    /// Zero for the root.
    pub depth: u32,
    pub self_weight: Weight,
    pub total_weight: Weight,
    /// The totals of the children that are left out.
    pub folded: Weight,
}

impl FlameGraph {
    pub fn query(
        source: &dyn Source,
        selection: &Selection,
        budget: &Budget,
    ) -> Result<(Self, Coverage), QueryError> {
        let (mut calls, mut tree) = (Set::default(), Trie::<Weight>::default());
        let coverage = source.samples_by(selection, &[], budget, &mut |batch| {
            let key = |call| intern(&mut calls, call);
            tree.add_stacks(batch, key, |own, weight| *own += weight);
            budget.check(tree.bytes() + calls.len() * NAMED_BYTES)
        })?;
        tree.sum();
        Ok((Self { calls, tree }, coverage))
    }

    pub fn node_count(&self) -> usize {
        self.tree.node_count()
    }

    /// The root and the heaviest other nodes, `limit` in all: depth first, and siblings by name.
    pub fn heaviest(&self, limit: usize) -> Vec<FlameNode<'_>> {
        let (tree, call) = (&self.tree, |key: u32| &self.calls[key as usize]);
        // A parent weighs no less than its child and has a lower number, so it is kept first.
        let mut kept: Vec<u32> = (0..tree.node_count() as u32).collect();
        if limit.max(1) < kept.len() {
            let rank = |&at: &u32| (Reverse(tree.weights[at as usize].nanos), at);
            kept.select_nth_unstable_by_key(limit.max(1), rank);
            kept.truncate(limit.max(1));
        }
        let kept = || kept.iter().map(|&at| at as usize);
        let own = tree.own_weights(kept());

        let (mut listed, mut callers) = (Vec::<FlameNode>::new(), Vec::<usize>::new());
        for (at, depth) in tree.walk(kept(), |key| &call(key).name) {
            let total_weight = tree.weights[at];
            callers.truncate(depth);
            if let Some(&parent) = callers.last() {
                listed[parent].folded = listed[parent].folded - total_weight;
            }
            callers.push(listed.len());
            listed.push(FlameNode {
                call: (at != 0).then(|| call(tree.key(at))),
                depth: depth as u32,
                self_weight: own[&at],
                total_weight,
                folded: total_weight - own[&at],
            });
        }
        listed
    }
}
