//! A tree of values with one or two sides, and Pyroscope's rule for making it smaller.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;

/// What stands for all the children of a node that were left out.
pub const OTHER: &str = "other";

/// Node 0 is the root. A node comes after its parent, and no two siblings have the same key.
pub struct Tree<K> {
    pub nodes: Vec<Node<K>>,
    children: HashMap<(usize, K), usize>,
}

#[derive(Clone)]
pub struct Node<K> {
    pub key: K,
    pub parent: usize,
    pub own: [i64; 2],
    /// Set by [`Tree::sum`].
    pub total: [i64; 2],
}

impl<K> Node<K> {
    /// Either side keeps a node.
    pub fn size(&self) -> i64 {
        self.total[0].max(self.total[1])
    }
}

impl<K: Clone + Eq + Hash> Tree<K> {
    pub fn new(key: K) -> Self {
        let mut tree = Self {
            nodes: Vec::new(),
            children: HashMap::default(),
        };
        tree.child(usize::MAX, key);
        tree
    }

    /// Finds or adds a node.
    pub fn child(&mut self, parent: usize, key: K) -> usize {
        let entry = self.children.entry((parent, key.clone()));
        *entry.or_insert_with(|| {
            self.nodes.push(Node {
                key,
                parent,
                own: [0; 2],
                total: [0; 2],
            });
            self.nodes.len() - 1
        })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.nodes[..]) + self.children.capacity() * size_of::<(usize, K, usize)>()
    }

    pub fn sum(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.total = node.own);
        for at in (1..self.nodes.len()).rev() {
            let Node { parent, total, .. } = self.nodes[at];
            for (sum, more) in self.nodes[parent].total.iter_mut().zip(total) {
                *sum = sum.saturating_add(more);
            }
        }
    }

    /// The size below which nodes are left out. Those that tie with the last of `max_nodes` stay.
    pub fn threshold(&self, max_nodes: usize) -> i64 {
        nth_largest(self.nodes[1..].iter().map(Node::size), max_nodes).max(1)
    }

    /// The least threshold that leaves at most `max_keys` distinct keys.
    pub fn threshold_for_keys(&self, max_keys: usize) -> i64 {
        if self.nodes.len() <= max_keys {
            return 1;
        }
        let mut largest = HashMap::<&K, i64>::default();
        for node in &self.nodes {
            let size = largest.entry(&node.key).or_default();
            *size = node.size().max(*size);
        }
        nth_largest(largest.into_values(), max_keys + 1).saturating_add(1)
    }
}

/// Counting from 1. Zero if there are fewer.
fn nth_largest(sizes: impl Iterator<Item = i64>, n: usize) -> i64 {
    let mut sizes: Vec<_> = sizes.map(Reverse).collect();
    match sizes.len() < n {
        true => 0,
        false => sizes.select_nth_unstable(n - 1).1.0,
    }
}
