//! A tree of values with one or two sides, and Pyroscope's rule for making it smaller.

use std::cmp::Reverse;
use std::ops::AddAssign;

use profiler_store::Trie;

/// What stands for all the children of a node that were left out.
pub const OTHER: &str = "other";

pub type Tree = Trie<Values>;

/// One for each side.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Values(pub [i64; 2]);

impl Values {
    /// Either side keeps a node.
    pub fn size(self) -> i64 {
        self.0[0].max(self.0[1])
    }

    pub fn add_to_side(&mut self, side: usize, value: i64) {
        self.0[side] = self.0[side].saturating_add(value);
    }
}

impl AddAssign for Values {
    fn add_assign(&mut self, other: Self) {
        (0..2).for_each(|side| self.add_to_side(side, other.0[side]));
    }
}

/// The size below which the nodes of a summed tree are left out. Those that tie with the last of
/// `max_nodes` stay.
pub fn threshold(tree: &Tree, max_nodes: usize) -> i64 {
    nth_largest(tree.weights[1..].iter().map(|node| node.size()), max_nodes).max(1)
}

/// The least threshold that leaves at most `max_keys` of the `keys` that there are.
pub fn threshold_for_keys(tree: &Tree, keys: usize, max_keys: usize) -> i64 {
    if keys <= max_keys {
        return 1;
    }
    let mut largest = vec![0; keys];
    for (at, node) in tree.weights.iter().enumerate() {
        let size = &mut largest[tree.key(at) as usize];
        *size = node.size().max(*size);
    }
    nth_largest(largest.into_iter(), max_keys + 1).saturating_add(1)
}

/// Counting from 1. Zero if there are fewer.
fn nth_largest(sizes: impl Iterator<Item = i64>, n: usize) -> i64 {
    let mut sizes: Vec<_> = sizes.map(Reverse).collect();
    match sizes.len() < n {
        true => 0,
        false => sizes.select_nth_unstable(n - 1).1.0,
    }
}
