//! The heaviest part of the call graph as a picture: what DOT and SVG have in common.

mod dot;
mod svg;

pub(super) use dot::write as write_dot;
pub(super) use svg::write as write_svg;

use super::printable;
use super::text::{heading, origin_note, shorten};
use crate::query::{CallArc, CallGraph, GraphFunction};
use crate::{CodeKind, Profile, ProfileType, Scale};

/// More than this cannot be read.
const MAX_NODES: usize = 60;
const MAX_EDGES: usize = 120;
const LEAST_SHARE: f64 = 0.005;
/// A trace is there to show every call, however brief.
const MAX_TRACED_NODES: usize = 200;
const MAX_TRACED_EDGES: usize = 800;
const NAME_COLUMNS: usize = 40;

const FILLS: [(CodeKind, &str, &str); 4] = [
    (CodeKind::Own, "own code", "#fbbf6b"),
    (CodeKind::Library, "library", "#efe3a0"),
    (CodeKind::Runtime, "runtime", "#d9c8f0"),
    (CodeKind::Kernel, "kernel", "#a9c7f5"),
];

/// Every text is printable.
struct Picture {
    title: String,
    nodes: Vec<Node>,
    /// Heaviest first.
    edges: Vec<Edge>,
}

struct Node {
    lines: [String; 3],
    tooltip: String,
    fill: &'static str,
    /// Grows with self time.
    font_size: usize,
}

struct Edge {
    from: usize,
    to: usize,
    label: String,
    width: usize,
    is_dashed: bool,
}

impl Picture {
    fn new(profile: &Profile) -> Self {
        let is_traced = profile.profile_type == ProfileType::TRACED;
        let (max_nodes, max_edges, least_share) = match is_traced {
            true => (MAX_TRACED_NODES, MAX_TRACED_EDGES, 0.0),
            false => (MAX_NODES, MAX_EDGES, LEAST_SHARE),
        };
        let graph = CallGraph::heaviest(profile, max_nodes, least_share);
        let share = |arc: &CallArc| arc.weight.share_of(graph.total);
        // Each function keeps its heaviest caller, however light, so that none floats alone.
        let mut is_reached = vec![false; graph.functions.len()];
        let mut spare = max_edges - graph.functions.len();
        let arcs = graph.arcs.iter().filter(|arc| {
            if arc.caller != arc.callee && !std::mem::replace(&mut is_reached[arc.callee], true) {
                return true;
            }
            let fits = spare > 0 && share(arc) >= least_share;
            spare -= usize::from(fits);
            fits
        });
        let edges = arcs.map(|arc| Edge {
            from: arc.caller,
            to: arc.callee,
            label: match arc.last_count {
                _ if !is_traced => format!("{:.1}%", 100.0 * share(arc)),
                0 => String::new(),
                calls => format!("{calls}×"),
            },
            width: 1 + (5.0 * share(arc)) as usize,
            is_dashed: arc.is_indirect || is_traced && arc.last_count == 0,
        });
        let scale = profile.profile_type.scale();
        let (shown, count) = (graph.functions.len(), graph.count);
        Self {
            title: format!("{}; {shown} of {count} functions", heading(profile)),
            edges: edges.collect(),
            nodes: Vec::from_iter(graph.functions.iter().map(|f| Node::new(f, &graph, scale))),
        }
    }
}

impl Node {
    fn new(
        GraphFunction { row, kind, .. }: &GraphFunction,
        graph: &CallGraph,
        scale: Scale,
    ) -> Self {
        let call = &row.call;
        let [own, total] = [row.self_weight, row.total_weight].map(|w| w.share_of(graph.total));
        let fill = FILLS.iter().find(|(other, ..)| other == kind);
        Self {
            lines: [
                shorten(&call.name, NAME_COLUMNS),
                shorten(call.module.name(), NAME_COLUMNS) + origin_note(call),
                format!("{:.1}% self, {:.1}% total", 100.0 * own, 100.0 * total),
            ],
            tooltip: format!(
                "{} ({} self, {} total)",
                printable(&call.name),
                scale.amount(row.self_weight),
                scale.amount(row.total_weight),
            ),
            fill: fill.map_or("white", |(.., fill)| fill),
            font_size: 11 + (12.0 * own.sqrt()) as usize,
        }
    }
}
