//! The call graph as SVG, laid out by dagre.

use std::io::{self, Write};

use dagre::graph::{Graph, GraphOptions};
use dagre::layout::types::LabelPos;
use dagre::{EdgeLabel, GraphLabel, LayoutOptions, NodeLabel, Point};
use html_escape::encode_text;

use super::{Edge, FILLS, Node, Picture};
use crate::Profile;

const HEADER_HEIGHT: f64 = 44.0;
const MARGIN: f64 = 20.0;
/// Room for the heading and the legend.
const LEAST_WIDTH: f64 = 720.0;
const PADDING: f64 = 12.0;
const LABEL_FONT_SIZE: f64 = 11.0;
/// In units of the size of a monospaced font.
const CHARACTER_WIDTH: f64 = 0.61;
const LINE_HEIGHT: f64 = 1.25;

type Layout = Graph<NodeLabel, EdgeLabel>;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let picture = Picture::new(profile);
    let layout = lay_out(&picture);
    let size = layout.graph_label::<GraphLabel>();
    let (width, height) = size.map_or((0.0, 0.0), |size| (size.width, size.height));
    let (page_width, page_height) = (width.max(LEAST_WIDTH), height + HEADER_HEIGHT);
    writeln!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{page_width:.0}" height="{page_height:.0}" font-family="monospace" font-size="{LABEL_FONT_SIZE}">
<marker id="head" markerUnits="userSpaceOnUse" markerWidth="12" markerHeight="14" refX="9" refY="7" orient="auto"><path d="M0 0L12 7L0 14z" fill="#555"/></marker>
<rect width="100%" height="100%" fill="white"/>
<text x="8" y="20" font-size="14" font-weight="bold">{}</text>
<text x="380" y="40">Dashed calls pass through functions not shown.</text>"##,
        picture.title
    )?;
    for (x, (_, name, fill)) in (8..).step_by(92).zip(FILLS) {
        write!(
            out,
            r#"<rect x="{x}" y="30" width="12" height="12" fill="{fill}"/>"#
        )?;
        writeln!(out, r#"<text x="{}" y="40">{name}</text>"#, x + 16)?;
    }
    let left = (page_width - width) / 2.0;
    writeln!(
        out,
        r#"<g transform="translate({left:.0} {HEADER_HEIGHT})" text-anchor="middle">"#
    )?;
    for edge in &picture.edges {
        if let Some(placed) = layout.edge(&edge.from.to_string(), &edge.to.to_string(), None) {
            write_edge(edge, placed, out)?;
        }
    }
    for (number, node) in picture.nodes.iter().enumerate() {
        if let Some(placed) = layout.node(&number.to_string()) {
            write_node(node, placed, out)?;
        }
    }
    writeln!(out, "</g>\n</svg>")
}

/// Nodes are named by their numbers.
fn lay_out(picture: &Picture) -> Layout {
    let mut graph = Layout::with_options(GraphOptions {
        directed: true,
        multigraph: true,
        compound: true,
    });
    for (number, node) in picture.nodes.iter().enumerate() {
        let columns = node.lines.iter().map(|line| line.chars().count()).max();
        let font_size = node.font_size as f64;
        let size = NodeLabel {
            width: columns.unwrap_or(0) as f64 * CHARACTER_WIDTH * font_size + PADDING,
            height: node.lines.len() as f64 * LINE_HEIGHT * font_size + PADDING,
            ..NodeLabel::default()
        };
        graph.set_node(number.to_string(), Some(size));
    }
    for edge in &picture.edges {
        let label = EdgeLabel {
            width: edge.label.len() as f64 * CHARACTER_WIDTH * LABEL_FONT_SIZE,
            height: LABEL_FONT_SIZE,
            labelpos: LabelPos::Right,
            label_offset: 5.0,
            weight: edge.width as i32,
            ..EdgeLabel::default()
        };
        graph.set_edge(
            edge.from.to_string(),
            edge.to.to_string(),
            Some(label),
            None,
        );
    }
    let options = LayoutOptions {
        nodesep: 24.0,
        edgesep: 10.0,
        ranksep: 32.0,
        marginx: MARGIN,
        marginy: MARGIN,
        ..LayoutOptions::default()
    };
    if !picture.nodes.is_empty() {
        dagre::layout(&mut graph, Some(options));
    }
    graph
}

fn write_edge(edge: &Edge, placed: &EdgeLabel, out: &mut dyn Write) -> io::Result<()> {
    let [first, .., last] = &placed.points[..] else {
        return Ok(());
    };
    write!(out, r#"<path d="M{:.1} {:.1}"#, first.x, first.y)?;
    // Each corner is rounded, between the middles of the lines that meet in it.
    for [before, Point { x, y }, after] in placed.points.array_windows() {
        let middle =
            |other: &Point| format!("{:.1} {:.1}", (x + other.x) / 2.0, (y + other.y) / 2.0);
        write!(out, "L{}Q{x:.1} {y:.1} {}", middle(before), middle(after))?;
    }
    writeln!(
        out,
        concat!(
            r##"L{:.1} {:.1}" fill="none" stroke="#555" stroke-width="{}" stroke-dasharray="{}" "##,
            r#"marker-end="url(#head)"/><text x="{:.1}" y="{:.1}">{}</text>"#,
        ),
        last.x,
        last.y,
        edge.width,
        if edge.is_dashed { "6 4" } else { "none" },
        placed.x.unwrap_or(first.x),
        placed.y.unwrap_or(first.y) + LABEL_FONT_SIZE / 3.0,
        edge.label,
    )
}

fn write_node(node: &Node, placed: &NodeLabel, out: &mut dyn Write) -> io::Result<()> {
    let (x, y) = (placed.x.unwrap_or(0.0), placed.y.unwrap_or(0.0));
    write!(
        out,
        concat!(
            r#"<g class="node" font-size="{}"><title>{}</title><rect x="{:.1}" y="{:.1}" "#,
            r##"width="{:.1}" height="{:.1}" rx="5" fill="{}" stroke="#555"/>"##,
        ),
        node.font_size,
        encode_text(&node.tooltip),
        x - placed.width / 2.0,
        y - placed.height / 2.0,
        placed.width,
        placed.height,
        node.fill,
    )?;
    for (row, line) in node.lines.iter().enumerate() {
        let y = y + (row as f64 - 0.75) * LINE_HEIGHT * node.font_size as f64;
        let weight = if row == 0 { "bold" } else { "normal" };
        let text = encode_text(line);
        write!(
            out,
            r#"<text x="{x:.1}" y="{y:.1}" font-weight="{weight}">{text}</text>"#
        )?;
    }
    writeln!(out, "</g>")
}
