//! The selected samples as a tree of calls.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use crate::builder::NAMED_BYTES;
use crate::format::truncation_frame;
use crate::intern::{Set, intern};
use crate::stacks::Numbered;
use crate::{Budget, Call, Coverage, Module, Origin, QueryError, Selection, Source, Space, Weight};

/// Node 0 is the root, which has no call. A node comes after its parent.
#[derive(Debug)]
pub struct FlameGraph {
    calls: Set<Call>,
    nodes: Vec<Node>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    parent: u32,
    call: u32,
    self_weight: Weight,
    total_weight: Weight,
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
        let (mut calls, mut nodes) = (Set::default(), vec![Node::default()]);
        let mut children = HashMap::<(u32, u32), u32>::default();
        let coverage = source.samples(selection, budget, &mut |batch| {
            let numbered = Numbered::new(batch, |call, _| intern(&mut calls, call));
            for sample in &batch.samples {
                let root = sample.truncated.as_deref();
                let root = root.map(|reason| intern(&mut calls, missing_root(reason)));
                let path = root.into_iter().chain(numbered.path(sample).rev());
                let leaf = path.fold(0, |parent, call| {
                    *children.entry((parent, call)).or_insert_with(|| {
                        nodes.push(Node {
                            parent,
                            call,
                            ..Node::default()
                        });
                        nodes.len() as u32 - 1
                    })
                });
                nodes[leaf as usize].self_weight += sample.weight;
            }
            let tree = size_of_val(&nodes[..]) + children.capacity() * size_of::<[u32; 3]>();
            budget.check(tree + calls.len() * NAMED_BYTES)
        })?;
        for at in (0..nodes.len()).rev() {
            let node = nodes[at];
            nodes[at].total_weight += node.self_weight;
            if at > 0 {
                nodes[node.parent as usize].total_weight += node.total_weight + node.self_weight;
            }
        }
        Ok((Self { calls, nodes }, coverage))
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Every node, with its own time. Each but the root has a call, and the position of its parent.
    pub fn nodes(&self) -> impl Iterator<Item = (Option<(usize, &Call)>, Weight)> {
        self.nodes.iter().enumerate().map(|(at, node)| {
            let place = (at > 0).then(|| (node.parent as usize, &self.calls[node.call as usize]));
            (place, node.self_weight)
        })
    }

    /// The root and the heaviest other nodes, `limit` in all: depth first, and siblings by name.
    pub fn heaviest(&self, limit: usize) -> Vec<FlameNode<'_>> {
        let node = |at: u32| &self.nodes[at as usize];
        let call = |at: u32| &self.calls[node(at).call as usize];
        // A parent weighs no less than its child and has a lower number, so it is kept first.
        let mut kept: Vec<u32> = (1..self.nodes.len() as u32).collect();
        let others = limit.saturating_sub(1);
        if others < kept.len() {
            kept.select_nth_unstable_by_key(others, |&at| {
                (Reverse(node(at).total_weight.nanos), at)
            });
            kept.truncate(others);
        }
        kept.sort_unstable_by_key(|&at| (node(at).parent, &call(at).name, at));

        let mut listed = Vec::with_capacity(kept.len() + 1);
        let mut pending = vec![(0, 0)];
        while let Some((at, depth)) = pending.pop() {
            let first = kept.partition_point(|&child| node(child).parent < at);
            let end = kept.partition_point(|&child| node(child).parent <= at);
            let children = kept[first..end].iter();
            let shown: Weight = children.clone().map(|&c| node(c).total_weight).sum();
            listed.push(FlameNode {
                call: (at != 0).then(|| call(at)),
                depth,
                self_weight: node(at).self_weight,
                total_weight: node(at).total_weight,
                folded: node(at).total_weight - node(at).self_weight - shown,
            });
            pending.extend(children.rev().map(|&child| (child, depth + 1)));
        }
        listed
    }
}

pub(super) fn missing_root(reason: &str) -> Call {
    Call {
        name: truncation_frame(reason).into(),
        module: Arc::new(Module {
            path: "".into(),
            build_id: None,
        }),
        space: Space::User,
        origin: Origin::Physical,
    }
}
