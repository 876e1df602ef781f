//! A flame graph in one SVG file, root at the top. It needs its script only to zoom and search.

use std::io::{self, Write};

use super::paths::{Kind, Paths};
use super::text::heading;
use crate::{Profile, Weight};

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
    let Paths { steps, paths } = Paths::new(profile);
    let total = profile.total();
    let bars = lay_out(&paths, total);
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

/// Merges the common prefixes of neighbouring paths into bars.
fn lay_out(paths: &[(Vec<u32>, Weight)], total: Weight) -> Vec<Bar> {
    let visible = |bar: &Bar| bar.weight.share_of(total) >= MIN_SHARE;
    let (mut closed, mut open) = (Vec::new(), Vec::<Bar>::new());
    let mut offset = Weight::default();
    for (path, weight) in paths {
        let shared = open.iter().zip(path);
        let shared = shared.take_while(|(bar, step)| bar.step == **step).count();
        closed.extend(open.drain(shared..).filter(visible));
        open.extend((shared..path.len()).map(|depth| Bar {
            step: path[depth],
            depth,
            offset,
            weight: Weight::default(),
        }));
        open.iter_mut().for_each(|bar| bar.weight += *weight);
        offset += *weight;
    }
    closed.extend(open.into_iter().filter(visible));
    closed
}
