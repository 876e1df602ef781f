//! Paths of numbers, merged where they begin alike.

use std::ops::AddAssign;

use foldhash::HashMap;

use crate::stacks::{Numbered, missing_root};
use crate::{Call, Profile, Weight};

/// Node 0 is the root. A node comes after its parent, and no two siblings have the same key.
///
/// Most calls have one callee, so a node knows its first child, and only the others are hashed.
#[derive(Debug)]
pub struct Trie<W> {
    nodes: Vec<Node>,
    /// By parent and key.
    later_children: HashMap<(u32, u32), u32>,
    /// For each node.
    pub weights: Vec<W>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    parent: u32,
    key: u32,
    /// Zero if it has none.
    first_child: u32,
}

impl<W: Default> Default for Trie<W> {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
            later_children: HashMap::default(),
            weights: vec![W::default()],
        }
    }
}

impl<W: Default> Trie<W> {
    /// Finds or adds a node.
    #[inline]
    pub fn child(&mut self, parent: usize, key: u32) -> usize {
        let (first, new) = (self.nodes[parent].first_child, self.nodes.len() as u32);
        let parent_id = parent as u32;
        if first == 0 {
            self.nodes[parent].first_child = new;
        } else if self.nodes[first as usize].key == key {
            return first as usize;
        } else {
            let found = *self.later_children.entry((parent_id, key)).or_insert(new);
            if found != new {
                return found as usize;
            }
        }
        self.nodes.push(Node {
            parent: parent_id,
            key,
            first_child: 0,
        });
        self.weights.push(W::default());
        new as usize
    }

    /// Finds or adds a path that starts below `parent`, and returns its last node.
    pub fn descend(&mut self, parent: usize, keys: impl Iterator<Item = u32>) -> usize {
        keys.fold(parent, |parent, key| self.child(parent, key))
    }

    /// Adds each stack from its root, which for a truncated one is a call `[truncated: REASON]`.
    /// `add` gives a sample's weight to its leaf.
    pub fn add_stacks(
        &mut self,
        profile: &Profile,
        mut key: impl FnMut(Call) -> u32,
        add: impl Fn(&mut W, Weight),
    ) {
        let numbered = Numbered::new(profile, |call, _| key(call));
        for sample in &profile.samples {
            let reason = sample.truncated.as_deref();
            let root = reason.map_or(0, |reason| self.child(0, key(missing_root(reason))));
            let leaf = self.descend(root, numbered.path(sample).rev());
            add(&mut self.weights[leaf], sample.weight);
        }
    }
}

impl<W> Trie<W> {
    /// With the root.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The root is its own parent.
    pub fn parent(&self, node: usize) -> usize {
        self.nodes[node].parent as usize
    }

    /// That of the root means nothing.
    pub fn key(&self, node: usize) -> u32 {
        self.nodes[node].key
    }

    pub fn bytes(&self) -> usize {
        let hashed = self.later_children.capacity() * size_of::<[u32; 3]>();
        size_of_val(&self.nodes[..]) + size_of_val(&self.weights[..]) + hashed
    }

    /// Adds to each node's weight those of all below it.
    pub fn sum(&mut self)
    where
        W: AddAssign + Copy,
    {
        for (at, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let weight = self.weights[at];
            self.weights[node.parent as usize] += weight;
        }
    }

    /// The position of each node in some order that is depth first.
    pub(crate) fn positions(&self) -> Vec<u32> {
        let mut sizes = vec![1; self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate().skip(1).rev() {
            sizes[node.parent as usize] += sizes[at];
        }
        // A node's size makes way for the position of its next child.
        let (mut positions, mut next) = (vec![0], sizes);
        next[0] = 1;
        for (at, node) in self.nodes.iter().enumerate().skip(1) {
            let position = next[node.parent as usize];
            next[node.parent as usize] += next[at];
            next[at] = position + 1;
            positions.push(position);
        }
        positions
    }

    /// The root and the `kept` nodes, each with its depth: depth first, and siblings by their `rank`.
    /// A node is kept only with its parent.
    pub fn walk<R: Ord>(
        &self,
        kept: impl Iterator<Item = usize>,
        rank: impl Fn(u32) -> R,
    ) -> impl Iterator<Item = (usize, usize)> {
        let kept = kept.filter(|&at| at > 0);
        let mut pairs = Vec::from_iter(kept.map(|at| (self.nodes[at].parent, at as u32)));
        pairs.sort_unstable();
        // Where the children of each node are among the pairs.
        let (mut starts, mut start) = (vec![0_u32; self.nodes.len()], 0);
        for siblings in pairs.chunk_by_mut(|a, b| a.0 == b.0) {
            siblings.sort_by_key(|&(_, at)| rank(self.key(at as usize)));
            starts[siblings[0].0 as usize] = start;
            start += siblings.len() as u32;
        }
        let mut pending = vec![(0, 0)];
        std::iter::from_fn(move || {
            let (at, depth) = pending.pop()?;
            let children = pairs[starts[at] as usize..].iter();
            let children = children.take_while(|(parent, _)| *parent as usize == at);
            let before = pending.len();
            pending.extend(children.map(|&(_, child)| (child as usize, depth + 1)));
            pending[before..].reverse();
            Some((at, depth))
        })
    }
}

impl Trie<Weight> {
    /// After [`Self::sum`], what each node weighed before it.
    pub(crate) fn own_weights(&self, nodes: impl Iterator<Item = usize>) -> HashMap<usize, Weight> {
        let mut is_wanted = vec![false; self.nodes.len()];
        let own = nodes.inspect(|&at| is_wanted[at] = true);
        let mut own = HashMap::from_iter(own.map(|at| (at, self.weights[at])));
        for (node, &weight) in self.nodes.iter().zip(&self.weights).skip(1) {
            let parent = node.parent as usize;
            if is_wanted[parent] {
                own.entry(parent).and_modify(|own| *own = *own - weight);
            }
        }
        own
    }
}
