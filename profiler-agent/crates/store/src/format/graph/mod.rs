//! The heaviest part of the call graph as a picture: what DOT and SVG have in common.

mod dot;
mod svg;

pub(super) use dot::write as write_dot;
pub(super) use svg::write as write_svg;

use super::printable;
use super::text::{heading, origin_note, shorten};
use crate::query::{CallArc, CallGraph, GraphFunction};
use crate::{CodeKind, Profile};

/// More than this cannot be read.
const MAX_NODES: usize = 60;
const MAX_EDGES: usize = 120;
const LEAST_SHARE: f64 = 0.005;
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
        let graph = CallGraph::heaviest(profile, MAX_NODES, LEAST_SHARE);
        let share = |arc: &CallArc| arc.weight.share_of(graph.total);
        // Each function keeps its heaviest caller, however light, so that none floats alone.
        let mut is_reached = vec![false; graph.functions.len()];
        let mut spare = MAX_EDGES - graph.functions.len();
        let arcs = graph.arcs.iter().filter(|arc| {
            if arc.caller != arc.callee && !std::mem::replace(&mut is_reached[arc.callee], true) {
                return true;
            }
            let fits = spare > 0 && share(arc) >= LEAST_SHARE;
            spare -= usize::from(fits);
            fits
        });
        let edges = arcs.map(|arc| Edge {
            from: arc.caller,
            to: arc.callee,
            label: format!("{:.1}%", 100.0 * share(arc)),
            width: 1 + (5.0 * share(arc)) as usize,
            is_dashed: arc.is_indirect,
        });
        let (shown, count) = (graph.functions.len(), graph.count);
        Self {
            title: format!("{}; {shown} of {count} functions", heading(profile)),
            edges: edges.collect(),
            nodes: Vec::from_iter(graph.functions.iter().map(|f| Node::new(f, &graph))),
        }
    }
}

impl Node {
    fn new(GraphFunction { row, kind, .. }: &GraphFunction, graph: &CallGraph) -> Self {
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
                "{} ({:.3} s self, {:.3} s total)",
                printable(&call.name),
                row.self_weight.seconds(),
                row.total_weight.seconds(),
            ),
            fill: fill.map_or("white", |(.., fill)| fill),
            font_size: 11 + (12.0 * own.sqrt()) as usize,
        }
    }
}
