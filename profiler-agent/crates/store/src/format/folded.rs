//! Folded stacks, the input of most flame-graph tools.

use std::io::{self, Write};

use super::paths::Paths;
use crate::Profile;

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Paths { steps, tree } = Paths::new(profile);
    let names: Vec<String> = steps.iter().map(|step| escape(&step.text)).collect();
    // The path to the present node, and its length at each depth.
    let (mut line, mut lengths) = (String::new(), vec![0]);
    for (at, depth) in tree.walk(0..tree.node_count(), |step| step).skip(1) {
        lengths.truncate(depth);
        line.truncate(lengths[depth - 1]);
        line.extend([";", &names[tree.key(at) as usize]]);
        lengths.push(line.len());
        if !tree.weights[at].is_zero() {
            writeln!(out, "{} {}", &line[1..], tree.weights[at].count)?;
        }
    }
    Ok(())
}

/// The format has no quoting, so what it would misread is replaced.
fn escape(name: &str) -> String {
    let name = name.replace(';', ":");
    match name.trim_end().rsplit_once(' ') {
        // Readers take two numbers at the end of a line for a differential profile.
        Some((head, tail)) if tail.bytes().all(|b| b.is_ascii_digit() || b == b'.') => {
            format!("{head}_{tail}")
        }
        _ => name,
    }
}
