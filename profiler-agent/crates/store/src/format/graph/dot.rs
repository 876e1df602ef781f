//! The call graph for Graphviz.

use std::io::{self, Write};

use super::Picture;
use crate::Profile;

/// Graphviz refuses a string of 16 KiB, and escaping can make one five times as long.
const TOOLTIP_CHARS: usize = 2000;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let picture = Picture::new(profile);
    writeln!(
        out,
        r#"digraph calls {{
  graph [label="{}", labelloc=t, fontname=Helvetica];
  node [shape=box, style="filled,rounded", fontname=Helvetica];
  edge [fontname=Helvetica, fontsize=11];"#,
        picture.title
    )?;
    for (number, node) in picture.nodes.iter().enumerate() {
        writeln!(
            out,
            r#"  n{number} [label="{}", tooltip="{}", fillcolor="{}", fontsize={}];"#,
            node.lines.each_ref().map(|line| escape(line)).join("\\n"),
            escape(&format!("{:.TOOLTIP_CHARS$}", node.tooltip)),
            node.fill,
            node.font_size,
        )?;
    }
    for edge in &picture.edges {
        let style = if edge.is_dashed { "dashed" } else { "solid" };
        writeln!(
            out,
            r#"  n{} -> n{} [label=" {}", penwidth={width}, weight={width}, style={style}];"#,
            edge.from,
            edge.to,
            edge.label,
            width = edge.width,
        )?;
    }
    writeln!(out, "}}")
}

/// Graphviz also expands HTML's entities.
fn escape(text: &str) -> String {
    let text = text.replace('\\', r"\\").replace('"', "\\\"");
    text.replace('&', "&amp;")
}
