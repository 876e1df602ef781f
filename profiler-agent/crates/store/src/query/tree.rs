//! The stacks of one selection, or of two, stored as a tree: what a viewer needs to draw any view.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::map::Entry;
use serde::Deserialize;

use super::diff::across_builds;
use super::functions::FlatTable;
use crate::builder::NAMED_BYTES;
use crate::intern::{Map, Set, intern};
use crate::stacks::{Numbered, missing_root, project};
use crate::{
    Budget, Call, CodeKind, Coverage, Frame, Labels, Module, Origin, Profile, QueryError,
    Selection, Source, Trie, Weight,
};

/// Where the paths of a tree start, and which way they run. Pruning cuts their far ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase", tag = "kind", content = "name")]
pub enum Shape {
    /// From the root of each stack.
    #[default]
    Down,
    /// From its leaf.
    Up,
    /// From the outermost call of the function with this name, to the leaf.
    Callees(String),
    /// From that call to the root.
    Callers(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TreeFunction {
    /// In a tree of two selections, this is the name that a [`Diff`](super::Diff) gives it.
    pub name: Arc<str>,
    pub module: Arc<Module>,
    pub kind: CodeKind,
    pub file: Option<Arc<str>>,
    pub is_named: bool,
    /// If it stands for the missing root of a stack, the reason.
    pub truncation: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeNode {
    /// Zero at the top, and else one more than the position of an earlier node.
    pub parent: u32,
    pub function: u32,
    pub origin: Origin,
}

/// Where the paths of some samples end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathEnd {
    /// Numbered as a node's parent is.
    pub node: u32,
    pub group: u32,
    /// Whether they go on, through nodes that were pruned.
    pub is_cut: bool,
}

/// A source, and what to take from it.
pub type Side<'a> = (&'a dyn Source, &'a Selection);

#[derive(Debug, Default)]
pub struct CallTree {
    functions: Map<Call, TreeFunction>,
    /// A function, and how it came to be in a stack.
    steps: Set<(u32, Origin)>,
    /// Its keys are steps.
    nodes: Trie<()>,
    groups: Set<(usize, Labels)>,
    ends: Map<PathEnd, Weight>,
    name_bytes: usize,
    is_diff: bool,
    /// For each side.
    pub coverage: Vec<Coverage>,
}

impl CallTree {
    /// Keeps samples apart by their side and by the labels `group_by`, or by all without it.
    pub fn query(
        sides: &[Side],
        shape: &Shape,
        group_by: Option<&[&str]>,
        budget: &Budget,
    ) -> Result<Self, QueryError> {
        let mut tree = Self {
            is_diff: sides.len() > 1,
            ..Self::default()
        };
        for (side, (source, selection)) in sides.iter().enumerate() {
            let mut visit = |batch: &Profile| {
                tree.walk(batch, side, shape, group_by, |end, weight| {
                    *end.or_default() += weight
                });
                budget.check(tree.bytes())
            };
            let coverage = match group_by {
                Some(names) => source.samples_by(selection, names, budget, &mut visit)?,
                None => source.samples(selection, budget, &mut visit)?,
            };
            tree.coverage.push(coverage);
        }
        // A viewer reads together the paths that begin alike, which is far quicker if they adjoin.
        let positions = tree.nodes.positions();
        (tree.ends).sort_by_cached_key(|end, _| (end.group, positions[end.node as usize]));
        Ok(tree)
    }

    /// For each sample of the profile that a tree with all labels and the shape `Down` was made
    /// from, its position among [`Self::ends`].
    pub fn locate(&mut self, profile: &Profile) -> Vec<usize> {
        let mut found = Vec::new();
        self.walk(profile, 0, &Shape::Down, None, |end, _| {
            found.push(end.index());
            end.or_default();
        });
        found
    }

    /// Adds the path of each sample that has one in this shape, and gives `arrive` its end.
    fn walk(
        &mut self,
        batch: &Profile,
        side: usize,
        shape: &Shape,
        group_by: Option<&[&str]>,
        mut arrive: impl FnMut(Entry<PathEnd, Weight>, Weight),
    ) {
        let groups = batch.label_sets.iter().map(|labels| {
            let kept = group_by.map_or_else(|| (**labels).clone(), |by| project(labels, by));
            intern(&mut self.groups, (side, kept))
        });
        let groups: Vec<u32> = groups.collect();
        let numbered = Numbered::new(batch, |call, frame| self.step(call, frame, None));
        let (mut path, mut is_wanted) = (Vec::new(), Vec::new());
        for sample in &batch.samples {
            numbered.spell(sample, &mut path);
            if let Some(reason) = &sample.truncated {
                path.push(self.step(missing_root(reason), None, Some(reason)));
            }
            if let Shape::Callees(name) | Shape::Callers(name) = shape {
                for &(function, _) in &self.steps[is_wanted.len()..] {
                    is_wanted.push(*self.functions[function as usize].name == **name);
                }
                let Some(at) = path.iter().rposition(|&step| is_wanted[step as usize]) else {
                    continue;
                };
                match shape {
                    Shape::Callees(_) => path.truncate(at + 1),
                    _ => drop(path.drain(..at)),
                }
            }
            if matches!(shape, Shape::Down | Shape::Callees(_)) {
                path.reverse();
            }
            let node = self.nodes.descend(0, path.iter().copied()) as u32;
            let end = PathEnd {
                node,
                group: groups[sample.labels as usize],
                is_cut: false,
            };
            arrive(self.ends.entry(end), sample.weight);
        }
    }

    /// What tells one function from another.
    fn identity(&self, call: Call, frame: Option<&Frame>) -> Call {
        if self.is_diff {
            return across_builds(call, frame).0;
        }
        let mut call = call.called();
        // One stand-in, such as `[python]`, holds many files, and each may have its `__init__`.
        let file = frame.and_then(|frame| frame.file.as_ref());
        if let Some(file) = file.filter(|_| call.module.path.starts_with('[')) {
            let path = format!("{}{file}", call.module.path).into();
            let build_id = None;
            call.module = Arc::new(Module { path, build_id });
        }
        call
    }

    fn step(&mut self, call: Call, frame: Option<&Frame>, reason: Option<&Arc<str>>) -> u32 {
        // A rebuild that inlines a function must not make its subtree look new.
        let origin = match self.is_diff {
            true => Origin::Physical,
            false => call.origin,
        };
        let function = self.function(call, frame, reason);
        intern(&mut self.steps, (function, origin))
    }

    fn function(&mut self, call: Call, frame: Option<&Frame>, reason: Option<&Arc<str>>) -> u32 {
        let identity = match reason {
            Some(_) => call.clone(),
            None => self.identity(call.clone(), frame),
        };
        let name = identity.name.clone();
        let entry = self.functions.entry(identity);
        let number = entry.index() as u32;
        entry.or_insert_with(|| {
            self.name_bytes += name.len();
            let file = frame.and_then(|frame| frame.file.clone());
            TreeFunction {
                name,
                kind: CodeKind::of(&call, file.as_deref()),
                module: call.module,
                file,
                is_named: frame.is_some(),
                truncation: reason.cloned(),
            }
        });
        number
    }

    fn bytes(&self) -> usize {
        // An entry of an index map has a hash and a slot beside it.
        let end_bytes = size_of::<(PathEnd, Weight)>() + 3 * size_of::<usize>();
        self.nodes.bytes()
            + self.ends.len() * end_bytes
            + (self.functions.len() + self.groups.len()) * NAMED_BYTES
            + self.name_bytes
    }

    /// Keeps the `limit` heaviest nodes, and every sample.
    pub fn prune(&mut self, limit: usize) {
        let count = self.nodes.node_count();
        if count - 1 <= limit {
            return;
        }
        let all = std::mem::take(&mut self.nodes);
        let mut totals = vec![0_u64; count];
        let add = |total: &mut u64, more| *total = total.saturating_add(more);
        for (end, weight) in &self.ends {
            add(&mut totals[end.node as usize], weight.nanos);
        }
        for at in (1..count).rev() {
            let total = totals[at];
            add(&mut totals[all.parent(at)], total);
        }
        // A parent weighs no less than its child and comes earlier, so it ranks higher.
        let rank = |at: usize| (Reverse(totals[at]), at);
        let first_pruned = *Vec::from_iter((1..count).map(rank))
            .select_nth_unstable(limit)
            .1;

        // Each node's new number or, if it is pruned, that of its nearest kept ancestor.
        let mut moved = vec![(0, false)];
        for at in 1..count {
            let (parent, _) = moved[all.parent(at)];
            moved.push(match rank(at) < first_pruned {
                true => (self.nodes.child(parent as usize, all.key(at)) as u32, false),
                false => (parent, true),
            });
        }
        for (end, weight) in std::mem::take(&mut self.ends) {
            let (node, is_cut) = moved[end.node as usize];
            let end = PathEnd {
                node,
                group: end.group,
                is_cut: is_cut || end.is_cut,
            };
            *self.ends.entry(end).or_default() += weight;
        }
    }

    /// The self and total weight of each function on one side, which pruned paths cannot give.
    pub fn flat(&self, side: Side, budget: &Budget) -> Result<Vec<[Weight; 2]>, QueryError> {
        let row = |call, frame: Option<&Frame>| (self.identity(call, frame), None);
        let mut weights = vec![<[Weight; 2]>::default(); self.functions.len()];
        for row in FlatTable::query(side.0, side.1, budget, row)?.0 {
            if let Some(at) = self.functions.get_index_of(&row.call) {
                weights[at] = [row.self_weight, row.total_weight];
            }
        }
        Ok(weights)
    }

    pub fn functions(&self) -> impl Iterator<Item = &TreeFunction> {
        self.functions.values()
    }

    pub fn nodes(&self) -> impl Iterator<Item = TreeNode> {
        (1..self.nodes.node_count()).map(|at| {
            let (function, origin) = self.steps[self.nodes.key(at) as usize];
            TreeNode {
                parent: self.nodes.parent(at) as u32,
                function,
                origin,
            }
        })
    }

    /// The side and the labels of each.
    pub fn groups(&self) -> impl Iterator<Item = &(usize, Labels)> {
        self.groups.iter()
    }

    pub fn ends(&self) -> impl Iterator<Item = (&PathEnd, &Weight)> {
        self.ends.iter()
    }
}
