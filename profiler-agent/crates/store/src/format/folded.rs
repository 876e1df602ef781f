//! Folded stacks, the input of most flame-graph tools.

use std::io::{self, Write};

use super::paths::Paths;
use crate::Profile;

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Paths { steps, paths } = Paths::new(profile);
    let names: Vec<String> = steps.iter().map(|step| escape(&step.text)).collect();
    let mut line = Vec::new();
    for (path, weight) in &paths {
        line.clear();
        line.extend(path.iter().map(|&step| names[step as usize].as_str()));
        writeln!(out, "{} {}", line.join(";"), weight.count)?;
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
