//! Reads folded stacks: lines of `root;...;leaf COUNT`.

use std::path::Path;

use anyhow::{Context, Result};

pub struct Stack {
    /// From the root to the leaf.
    pub frames: Vec<String>,
    pub samples: u64,
}

pub fn parse(text: &str) -> Result<Vec<Stack>> {
    text.lines()
        .map(|line| parse_line(line).with_context(|| format!("`{line}` is not a folded stack")))
        .collect()
}

/// For a file whose lines start with the process.
pub fn read_without_processes(path: &Path) -> Result<Vec<Stack>> {
    let mut stacks = parse(&fs_err::read_to_string(path)?)?;
    for stack in &mut stacks {
        stack.frames.remove(0);
    }
    Ok(stacks)
}

fn parse_line(line: &str) -> Option<Stack> {
    let (frames, samples) = line.rsplit_once(' ')?;
    Some(Stack {
        frames: frames.split(';').map(str::to_owned).collect(),
        samples: samples.parse().ok()?,
    })
}

/// The number of samples whose frames pass `test`.
pub fn count(stacks: &[Stack], test: impl Fn(&[String]) -> bool) -> u64 {
    let passing = stacks.iter().filter(|stack| test(&stack.frames));
    passing.map(|stack| stack.samples).sum()
}
