//! Our flame graph, merged by name and laid out in Pyroscope's forms.

use std::sync::Arc;

use foldhash::HashMap;
use profiler_store::Call;
use tonic::Status;

use super::pprof;
use super::querier::{self, ProfileFormat};
use super::request::{StacksRequest, Target, max_drawn_nodes};
use super::tree::{OTHER, Tree, Values, threshold, threshold_for_keys};
use crate::answer::{Context, failed, invalid};

pub const ROOT: &str = "total";
/// Grafana numbers names with 16 bits, and past that would show the wrong ones.
const MAX_NAMES: usize = 65_000;
/// What a name takes while a tree is made.
const NAME_BYTES: usize = 200;

pub fn merge(
    request: StacksRequest,
    context: &Context,
) -> Result<querier::SelectMergeStacktracesResponse, Status> {
    let format = ProfileFormat::try_from(request.format)
        .map_err(|_| Status::unimplemented("that format is not supported"))?;
    let mut response = querier::SelectMergeStacktracesResponse::default();
    match format {
        ProfileFormat::Unspecified | ProfileFormat::Flamegraph => {
            response.flamegraph = Drawing::query(&[&request], context)?.levels(1);
        }
        ProfileFormat::Tree => response.tree = Drawing::query(&[&request], context)?.walk(),
        ProfileFormat::Dot => response.dot = pprof::dot(&request, context)?,
        ProfileFormat::Pprof => {
            let profile = Some(pprof::message(&request, context)?);
            response.pprof = Some(querier::PprofProfile { profile });
        }
    }
    Ok(response)
}

pub fn diff(
    request: querier::DiffRequest,
    context: &Context,
) -> Result<querier::DiffResponse, Status> {
    let [left, right] = [request.left, request.right].map(|side| StacksRequest {
        format: ProfileFormat::Flamegraph.into(),
        ..side.unwrap_or_default()
    });
    let parts = |side: &StacksRequest| {
        Vec::from_iter(side.profile_type_id.split(':').take(5).map(String::from))
    };
    if parts(&left) != parts(&right) {
        return Err(invalid("profile_typeID", "both sides must have the same"));
    }
    let drawing = Drawing::query(&[&left, &right], context)?;
    let [left_ticks, right_ticks] = drawing.nodes[0].total;
    let graph = drawing.levels(2).map(|graph| querier::FlameGraphDiff {
        names: graph.names,
        levels: graph.levels,
        total: graph.total,
        max_self: graph.max_self,
        left_ticks,
        right_ticks,
    });
    Ok(querier::DiffResponse { flamegraph: graph })
}

/// The nodes that are shown, from the root. None of the others is without width.
struct Drawing {
    nodes: Vec<Node>,
    /// Of each node: by name, and [`OTHER`] last.
    children: Vec<Vec<usize>>,
}

/// With values for each side.
struct Node {
    key: Arc<str>,
    own: [i64; 2],
    total: [i64; 2],
}

impl Drawing {
    fn query(sides: &[&StacksRequest], context: &Context) -> Result<Self, Status> {
        let (mut tree, mut max_nodes) = (Tree::default(), 0);
        let mut names = vec![Arc::<str>::from(ROOT)];
        let mut keys = HashMap::from_iter([(names[0].clone(), 0)]);
        for (side, request) in sides.iter().enumerate() {
            max_nodes = max_drawn_nodes(request)?.max(max_nodes);
            let Some(Target { view, selection }) = Target::of(request, context)? else {
                continue;
            };
            let read = (context.source).samples_by(&selection, &[], context.budget, &mut |batch| {
                let key = |call: Call| {
                    *keys.entry(call.name).or_insert_with_key(|name| {
                        names.push(name.clone());
                        names.len() as u32 - 1
                    })
                };
                tree.add_stacks(batch, key, |own, weight| {
                    own.add_to_side(side, view.value(weight))
                });
                context
                    .budget
                    .check(tree.bytes() + names.len() * NAME_BYTES)
            });
            read.map_err(failed)?;
        }
        tree.sum();
        let for_names = threshold_for_keys(&tree, names.len(), MAX_NAMES);
        Ok(Self::new(
            &tree,
            &names,
            threshold(&tree, max_nodes).max(for_names),
        ))
    }

    fn new(tree: &Tree, names: &[Arc<str>], threshold: i64) -> Self {
        let node = |key: &Arc<str>, total| Node {
            key: key.clone(),
            own: total,
            total,
        };
        let mut nodes = vec![node(&names[0], tree.weights[0].0)];
        let (mut children, mut folded) = (vec![Vec::new()], vec![Values::default()]);
        let mut places = vec![Some(0_u32)];
        for (at, &total) in tree.weights.iter().enumerate().skip(1) {
            let parent = places[tree.parent(at)].map(|place| place as usize);
            places.push(None);
            let Some(parent) = parent else { continue };
            for (own, below) in nodes[parent].own.iter_mut().zip(total.0) {
                *own = own.saturating_sub(below).max(0);
            }
            if total.size() < threshold {
                folded[parent] += total;
                continue;
            }
            places[at] = Some(nodes.len() as u32);
            children[parent].push(nodes.len());
            nodes.push(node(&names[tree.key(at) as usize], total.0));
            children.push(Vec::new());
            folded.push(Values::default());
        }
        let other = OTHER.into();
        for (parent, total) in folded.into_iter().enumerate() {
            children[parent].sort_unstable_by_key(|&child| &nodes[child].key);
            if total != Values::default() {
                children[parent].push(nodes.len());
                children.push(Vec::new());
                nodes.push(node(&other, total.0));
            }
        }
        Self { nodes, children }
    }

    /// `None` without samples.
    fn root(&self) -> Option<&Node> {
        self.nodes.first().filter(|root| root.total != [0; 2])
    }

    /// `None` without samples, since a root without width would be an error to Grafana.
    fn levels(&self, sides: usize) -> Option<querier::FlameGraph> {
        let root = self.root()?;
        let mut graph = querier::FlameGraph {
            total: root.total[0].saturating_add(root.total[1]),
            ..Default::default()
        };
        let mut numbers = HashMap::<&str, i64>::default();
        // Each node, with where it starts on each side.
        let mut level = vec![(0, [0; 2])];
        while !level.is_empty() {
            let (mut values, mut below, mut ends) = (Vec::new(), Vec::new(), [0; 2]);
            for (at, starts) in level {
                let Node { key, own, total } = &self.nodes[at];
                for side in 0..sides {
                    values.extend([starts[side] - ends[side], total[side], own[side]]);
                    ends[side] = starts[side] + total[side];
                    graph.max_self = graph.max_self.max(own[side]);
                }
                values.push(*numbers.entry(key).or_insert_with(|| {
                    graph.names.push(key.to_string());
                    graph.names.len() as i64 - 1
                }));
                let mut next = [0, 1].map(|side| starts[side] + own[side]);
                for &child in &self.children[at] {
                    below.push((child, next));
                    next = [0, 1].map(|side| next[side] + self.nodes[child].total[side]);
                }
            }
            graph.levels.push(querier::Level { values });
            level = below;
        }
        Some(graph)
    }

    /// The format TREE: each node's name, self value and number of children, and then those.
    fn walk(&self) -> Vec<u8> {
        use prost::encoding::encode_varint;
        let mut bytes = Vec::new();
        let mut pending = Vec::from_iter(self.root().map(|_| 0));
        while let Some(at) = pending.pop() {
            let name = if at == 0 { "" } else { &self.nodes[at].key };
            encode_varint(name.len() as u64, &mut bytes);
            bytes.extend(name.as_bytes());
            encode_varint(self.nodes[at].own[0] as u64, &mut bytes);
            encode_varint(self.children[at].len() as u64, &mut bytes);
            pending.extend(&self.children[at]);
        }
        bytes
    }
}
