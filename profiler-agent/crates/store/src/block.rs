//! A run of windows that share one copy of their stacks, locations and labels.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use crate::intern::Map;
use crate::{
    Frame, Labels, Location, Profile, ProfileBuilder, Sample, Selection, WINDOW_NANOS, Weight,
    window_start,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    locations: Vec<Arc<Location>>,
    label_sets: Vec<Arc<Labels>>,
    /// Why stacks stop: `None` for whole ones.
    endings: Vec<Option<Arc<str>>>,
    /// A tree of stacks, in which a stack is the index of its leaf.
    nodes: Vec<Node>,
    windows: Vec<Window>,
    /// What the locations and label sets hold on the heap, counted as if they shared nothing.
    name_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Node {
    /// [`Node::ROOT`] for the root of a tree.
    parent: u32,
    /// A location, or at a root an ending.
    value: u32,
}

impl Node {
    const ROOT: u32 = u32::MAX;
}

#[derive(Clone, Debug)]
struct Window {
    start_unix_nanos: i64,
    /// Less than the window's length while it is open, or if the agent started during it.
    observed_nanos: u64,
    period_nanos: u64,
    lost: Weight,
    /// Sorted by key, and distinct.
    rows: Vec<Row>,
}

#[derive(Clone, Copy, Debug)]
struct Row {
    /// A label set and a stack.
    key: (u32, u32),
    weight: Weight,
}

/// Finds the values that a block already holds. Only the block that still grows needs one.
#[derive(Debug, Default)]
pub(crate) struct BlockIndex {
    locations: HashMap<Arc<Location>, u32>,
    label_sets: HashMap<Arc<Labels>, u32>,
    endings: HashMap<Option<Arc<str>>, u32>,
    nodes: HashMap<Node, u32>,
}

impl BlockIndex {
    pub fn bytes(&self) -> usize {
        fn table<K>(map: &HashMap<K, u32>) -> usize {
            map.capacity() * (size_of::<(K, u32)>() + 1)
        }
        table(&self.locations) + table(&self.label_sets) + table(&self.nodes)
    }
}

/// The window that a profile is filed under: the one that holds its middle.
pub(crate) fn window_of(profile: &Profile) -> i64 {
    window_start(profile.start_unix_nanos.midpoint(profile.end_unix_nanos()))
}

impl Block {
    pub fn append(&mut self, index: &mut BlockIndex, profile: &Profile) {
        let rows = self.intern_samples(index, profile);
        let start_unix_nanos = window_of(profile);
        let open = (self.windows).pop_if(|window| window.start_unix_nanos == start_unix_nanos);
        let mut window = open.unwrap_or(Window {
            start_unix_nanos,
            observed_nanos: 0,
            period_nanos: profile.period_nanos,
            lost: Weight::default(),
            rows: Vec::new(),
        });
        window.observed_nanos += profile.duration_nanos;
        window.lost += profile.lost;
        window.rows.extend(rows);
        window.rows.sort_by_key(|row| row.key);
        window.rows.dedup_by(|next, kept| {
            let same = next.key == kept.key;
            if same {
                kept.weight += next.weight;
            }
            same
        });
        window.rows.shrink_to_fit();
        self.windows.push(window);
    }

    fn intern_samples(&mut self, index: &mut BlockIndex, profile: &Profile) -> Vec<Row> {
        let (old_locations, old_label_sets) = (self.locations.len(), self.label_sets.len());
        let locations: Vec<u32> = (profile.locations.iter())
            .map(|location| intern(&mut self.locations, &mut index.locations, location))
            .collect();
        let label_sets: Vec<u32> = (profile.label_sets.iter())
            .map(|labels| intern(&mut self.label_sets, &mut index.label_sets, labels))
            .collect();
        let new_locations = self.locations[old_locations..].iter();
        let new_label_sets = self.label_sets[old_label_sets..].iter();
        self.name_bytes += new_locations.map(|at| location_bytes(at)).sum::<usize>();
        self.name_bytes += new_label_sets.map(|set| label_bytes(set)).sum::<usize>();

        let rows = profile.samples.iter().map(|sample| {
            let ending = intern(&mut self.endings, &mut index.endings, &sample.truncated);
            let stack = sample.stack.iter().rev().map(|&at| locations[at as usize]);
            let leaf = std::iter::once(ending)
                .chain(stack)
                .fold(Node::ROOT, |parent, value| {
                    intern(&mut self.nodes, &mut index.nodes, &Node { parent, value })
                });
            Row {
                key: (label_sets[sample.labels as usize], leaf),
                weight: sample.weight,
            }
        });
        rows.collect()
    }

    /// Gives back the room that was kept for growth.
    pub fn shrink_to_fit(&mut self) {
        self.locations.shrink_to_fit();
        self.label_sets.shrink_to_fit();
        self.nodes.shrink_to_fit();
    }

    pub fn bytes(&self) -> usize {
        let windows = self.windows.iter();
        let windows = windows.map(|window| size_of::<Window>() + size_of_val(&window.rows[..]));
        self.name_bytes + self.nodes.capacity() * size_of::<Node>() + windows.sum::<usize>()
    }

    /// The start of each window, in order of arrival.
    pub fn window_starts(&self) -> impl DoubleEndedIterator<Item = i64> {
        self.windows.iter().map(|window| window.start_unix_nanos)
    }

    /// Adds the selected samples to `builder`, and returns the time observed.
    pub fn select(&self, selection: &Selection, builder: &mut ProfileBuilder) -> u64 {
        let range = selection.window_range();
        let mut matches = vec![None; self.label_sets.len()];
        let mut weights = Map::<(u32, u32), Weight>::default();
        let mut observed_nanos = 0;
        for window in (self.windows.iter()).filter(|w| range.contains(&w.start_unix_nanos)) {
            observed_nanos += window.observed_nanos;
            builder.add(&Profile {
                start_unix_nanos: window.start_unix_nanos,
                duration_nanos: WINDOW_NANOS as u64,
                period_nanos: window.period_nanos,
                lost: window.lost,
                ..Profile::default()
            });
            for row in &window.rows {
                let set = row.key.0 as usize;
                let test = || selection.selector.matches(&self.label_sets[set]);
                if *matches[set].get_or_insert_with(test) {
                    *weights.entry(row.key).or_default() += row.weight;
                }
            }
        }

        let mut remap = builder.remap(&self.locations, &self.label_sets);
        let mut stack = Vec::new();
        for ((labels, leaf), weight) in weights {
            stack.clear();
            let mut node = self.nodes[leaf as usize];
            while node.parent != Node::ROOT {
                stack.push(node.value);
                node = self.nodes[node.parent as usize];
            }
            let sample = Sample {
                labels,
                stack,
                truncated: self.endings[node.value as usize].clone(),
                weight,
            };
            remap.add(&sample);
            stack = sample.stack;
        }
        observed_nanos
    }
}

fn intern<T: Clone + Hash + Eq>(values: &mut Vec<T>, ids: &mut HashMap<T, u32>, value: &T) -> u32 {
    *ids.entry(value.clone()).or_insert_with(|| {
        values.push(value.clone());
        values.len() as u32 - 1
    })
}

/// The counts of an `Arc`, and the allocator's header.
const ALLOCATION_BYTES: usize = 32;

fn location_bytes(location: &Location) -> usize {
    let frames = location.frames.iter().map(|frame| {
        let file = frame.file.as_deref().unwrap_or_default();
        size_of::<Frame>() + frame.function.len() + file.len() + ALLOCATION_BYTES
    });
    size_of::<Location>() + ALLOCATION_BYTES + frames.sum::<usize>()
}

fn label_bytes(labels: &Labels) -> usize {
    // A B-tree's node has room for eleven pairs, however few it holds.
    let nodes = labels.len().div_ceil(11) * 11 * size_of::<(Arc<str>, Arc<str>)>();
    let values = labels.values().map(|value| value.len() + ALLOCATION_BYTES);
    nodes + ALLOCATION_BYTES + values.sum::<usize>()
}
