//! A flame graph in one SVG file, root at the top. It needs its script only to zoom and search.

use std::io::{self, Write};

use super::paths::{Kind, Paths};
use super::text::heading;
use crate::{Profile, Trie, Weight};

const ROW_HEIGHT: usize = 17;
const HEADER_HEIGHT: usize = 70;
/// Narrower frames are not drawn, which bounds the file's size. Their callers keep their time.
const MIN_SHARE: f64 = 1e-4;
/// A narrower frame has no room for a letter, until the script zooms in.
const MIN_LABELLED_SHARE: f64 = 0.01;

const KINDS: [(Kind, &str); 7] = [
    (Kind::Process, "process"),
    (Kind::Own, "program"),
    (Kind::Library, "library"),
    (Kind::Inlined, "inlined"),
    (Kind::Restored, "tail-call"),
    (Kind::Kernel, "kernel"),
    (Kind::Truncated, "truncated"),
];

struct Bar {
    step: u32,
    depth: usize,
    /// The weight of everything to its left.
    offset: Weight,
    weight: Weight,
}

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Paths { steps, tree } = Paths::new(profile);
    let total = profile.total();
    let bars = lay_out(tree, total);
    let rows = bars.iter().map(|bar| bar.depth + 1).max().unwrap_or(0);
    write_header(profile, HEADER_HEIGHT + (rows + 1) * ROW_HEIGHT, out)?;
    writeln!(out, r#"<g id="frames">"#)?;
    for bar in &bars {
        let step = &steps[bar.step as usize];
        let name = html_escape::encode_text(&step.text);
        let class = KINDS.iter().find(|(kind, _)| *kind == step.kind);
        let share = bar.weight.share_of(total);
        // A nested `svg` clips its label, whatever the font and the window's width.
        writeln!(
            out,
            concat!(
                r#"<svg class="{}" x="{:.5}%" y="{}" width="{:.5}%" height="16">"#,
                r#"<title>{} ({} {}, {}, {:.2}%)</title>"#,
                r#"<rect width="100%" height="16"/><text x="3" y="12">{}</text></svg>"#,
            ),
            class.map_or("", |(_, class)| class),
            100.0 * bar.offset.share_of(total),
            HEADER_HEIGHT + bar.depth * ROW_HEIGHT,
            100.0 * share,
            name,
            bar.weight.count,
            profile.profile_type.counted(),
            profile.profile_type.scale().amount(bar.weight),
            100.0 * share,
            if share < MIN_LABELLED_SHARE {
                ""
            } else {
                &name
            },
        )?;
    }
    let script = include_str!("svg.js");
    writeln!(out, "</g>\n<script><![CDATA[\n{script}]]></script>\n</svg>")
}

fn write_header(profile: &Profile, height: usize, out: &mut dyn Write) -> io::Result<()> {
    let title = heading(profile);
    writeln!(
        out,
        r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{height}">
<style>
{style}</style>
<rect width="100%" height="100%" fill="white"/>
<text id="heading" x="8" y="20">{title}</text>
<text id="search" class="button" x="99%" y="20">Search (/)</text>
<text id="reset" class="button" x="99%" y="40">Reset (Esc)</text>
<text id="status" x="8" y="62">Click a frame to zoom.</text>"#,
        style = include_str!("svg.css"),
    )?;
    for (column, (_, class)) in KINDS.iter().enumerate() {
        let x = 8 + 92 * column;
        write!(
            out,
            r#"<g class="{class}"><rect x="{x}" y="30" width="12" height="12"/>"#
        )?;
        writeln!(out, r#"<text x="{}" y="40">{class}</text></g>"#, x + 16)?;
    }
    Ok(())
}

/// Below a bar comes first its own time, and then its callees in alphabetical order.
fn lay_out(mut tree: Trie<Weight>, total: Weight) -> Vec<Bar> {
    tree.sum();
    let is_visible = |at: usize| tree.weights[at].share_of(total) >= MIN_SHARE;
    let visible = (0..tree.node_count()).filter(|&at| at == 0 || is_visible(at));
    let own = tree.own_weights(visible);
    // A bar that is too narrow to be drawn still takes its room.
    let placed = (1..tree.node_count()).filter(|&at| is_visible(tree.parent(at)));
    // For each depth, where the next bar starts.
    let (mut bars, mut offsets) = (Vec::new(), vec![Weight::default()]);
    for (at, depth) in tree.walk(placed, |step| step).skip(1) {
        let (depth, weight) = (depth - 1, tree.weights[at]);
        offsets.truncate(depth + 1);
        let offset = offsets[depth];
        offsets[depth] += weight;
        if is_visible(at) {
            offsets.push(offset + own[&at]);
            bars.push(Bar {
                step: tree.key(at),
                depth,
                offset,
                weight,
            });
        }
    }
    bars
}
