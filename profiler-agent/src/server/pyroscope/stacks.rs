//! Our flame graph, merged by name and laid out in Pyroscope's forms.

use std::sync::Arc;

use foldhash::HashMap;
use profiler_store::query::FlameGraph;
use tonic::Status;

use super::pprof;
use super::querier::{self, ProfileFormat};
use super::request::{StacksRequest, Target, max_drawn_nodes};
use super::tree::{Node, OTHER, Tree};
use crate::answer::{Context, failed, invalid};

pub const ROOT: &str = "total";
/// Grafana numbers names with 16 bits, and past that would show the wrong ones.
const MAX_NAMES: usize = 65_000;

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
    nodes: Vec<Node<Arc<str>>>,
    /// Of each node: by name, and [`OTHER`] last.
    children: Vec<Vec<usize>>,
}

impl Drawing {
    fn query(sides: &[&StacksRequest], context: &Context) -> Result<Self, Status> {
        let (mut tree, mut max_nodes) = (Tree::new(ROOT.into()), 0);
        for (side, request) in sides.iter().enumerate() {
            max_nodes = max_drawn_nodes(request)?.max(max_nodes);
            let Some(Target { view, selection }) = Target::of(request, context)? else {
                continue;
            };
            let graph = FlameGraph::query(context.source, &selection, context.budget);
            let (graph, _) = graph.map_err(failed)?;
            let mut merged = Vec::with_capacity(graph.node_count());
            for (caller, weight) in graph.nodes() {
                let at = caller.map_or(0, |(parent, call)| {
                    tree.child(merged[parent], call.name.clone())
                });
                tree.nodes[at].own[side] += view.value(weight);
                merged.push(at);
                if merged.len() % 4096 == 0 {
                    context.budget.check(tree.bytes()).map_err(failed)?;
                }
            }
        }
        tree.sum();
        let threshold = (tree.threshold(max_nodes)).max(tree.threshold_for_keys(MAX_NAMES));
        Ok(Self::new(&tree.nodes, threshold))
    }

    fn new(all: &[Node<Arc<str>>], threshold: i64) -> Self {
        let (mut nodes, mut children) = (vec![all[0].clone()], vec![Vec::new()]);
        let mut folded = vec![[0; 2]];
        let mut places = vec![Some(0)];
        for node in &all[1..] {
            let mut place = None;
            match places[node.parent] {
                Some(parent) if node.size() >= threshold => {
                    place = Some(nodes.len());
                    children[parent].push(nodes.len());
                    nodes.push(Node {
                        parent,
                        ..node.clone()
                    });
                    children.push(Vec::new());
                    folded.push([0; 2]);
                }
                Some(parent) => (0..2).for_each(|side| folded[parent][side] += node.total[side]),
                None => {}
            }
            places.push(place);
        }
        for (parent, total) in folded.into_iter().enumerate() {
            children[parent].sort_unstable_by_key(|&child| &nodes[child].key);
            if total != [0; 2] {
                children[parent].push(nodes.len());
                children.push(Vec::new());
                nodes.push(Node {
                    key: OTHER.into(),
                    parent,
                    own: total,
                    total,
                });
            }
        }
        Self { nodes, children }
    }

    /// `None` without samples, since a root without width would be an error to Grafana.
    fn levels(&self, sides: usize) -> Option<querier::FlameGraph> {
        let root = Some(&self.nodes[0]).filter(|root| root.size() > 0)?;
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
                let Node {
                    key, own, total, ..
                } = &self.nodes[at];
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
        let mut pending = Vec::from_iter((self.nodes[0].size() > 0).then_some(0));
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
