//! Judges profiles by one rule, whichever profiler made them.

use crate::folded::{self, Stack};

/// glibc's outermost named functions, in the main thread and in the others. `_start` will not do:
/// a stripped program has no name for it.
const ROOTS: [&str; 2] = ["__libc_start_main", "start_thread"];

/// Frames that say why a walk ended, and stand for no function.
const MARKERS: [&str; 2] = ["[truncated: ", "error/unwinder: "];

/// What each profiler writes where it has no name.
const NAMELESS: [&str; 3] = ["+0x", "[unknown]", "Symbolization error"];

pub struct Quality {
    pub samples: u64,
    /// The share of samples whose stack reaches its root.
    pub rooted: Option<f64>,
    /// The share of samples whose stack the profiler has not marked as cut.
    pub unmarked: Option<f64>,
    /// The share of all samples' frames that have a name.
    pub named: Option<f64>,
}

impl Quality {
    pub fn without_stacks(samples: u64) -> Self {
        Self {
            samples,
            rooted: None,
            unmarked: None,
            named: None,
        }
    }

    pub fn of(stacks: &[Stack]) -> Self {
        let samples = folded::count(stacks, |_| true);
        let rooted = folded::count(stacks, is_rooted);
        let unmarked = folded::count(stacks, |frames| !frames.iter().any(|f| has(f, &MARKERS)));
        let (mut frames, mut named) = (0, 0);
        for stack in stacks {
            for frame in stack.frames.iter().filter(|frame| !has(frame, &MARKERS)) {
                frames += stack.samples;
                if !frame.is_empty() && !has(frame, &NAMELESS) {
                    named += stack.samples;
                }
            }
        }
        Self {
            samples,
            rooted: Some(rooted as f64 / samples as f64),
            unmarked: Some(unmarked as f64 / samples as f64),
            named: Some(named as f64 / frames as f64),
        }
    }
}

fn has(frame: &str, words: &[&str]) -> bool {
    words.iter().any(|word| frame.contains(word))
}

pub fn is_rooted(frames: &[String]) -> bool {
    frames.iter().any(|frame| has(frame, &ROOTS))
}

/// Reads the output of `perf script -F ip,sym`: a paragraph for each sample, from the leaf.
pub fn parse_perf_script(text: &str) -> Vec<Stack> {
    let samples = text
        .split("\n\n")
        .filter(|sample| !sample.trim().is_empty());
    let stack = |sample: &str| {
        let frames = sample
            .lines()
            .rev()
            .filter_map(|line| line.trim().split_once(' '));
        Stack {
            frames: frames.map(|(_, name)| name.to_owned()).collect(),
            samples: 1,
        }
    };
    samples.map(stack).collect()
}

/// Reads the output of `go tool pprof -traces`. Between two rules come a sample's labels, then its
/// count beside its leaf, then the callers.
pub fn parse_pprof_traces(text: &str) -> Vec<Stack> {
    let blocks = text.split("\n-----------+").skip(1);
    blocks.filter_map(parse_trace).collect()
}

fn parse_trace(block: &str) -> Option<Stack> {
    let mut lines = block.lines().map(str::trim);
    let (samples, leaf) = lines.find_map(|line| {
        let (count, leaf) = line.split_once("   ")?;
        Some((count.parse().ok()?, leaf))
    })?;
    let frames = lines.rev().chain([leaf]).map(str::to_owned).collect();
    Some(Stack { frames, samples })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_weighted_by_samples_and_ignore_markers() -> anyhow::Result<()> {
        let text = "xz+0x10;__libc_start_main_impl;lzma_code 3\n[truncated: no rule];[unknown] 1";
        let quality = Quality::of(&folded::parse(text)?);
        assert_eq!(quality.samples, 4);
        assert_eq!(quality.rooted, Some(0.75));
        assert_eq!(quality.named, Some(0.6));
        Ok(())
    }

    #[test]
    fn pprof_traces_become_stacks_from_the_root() {
        let text = "Type: samples\n-----------+------\n       pid:  88\n        \
                    12   leaf(int, long)\n             main\n-----------+------";
        let stacks = parse_pprof_traces(text);
        assert_eq!(stacks.len(), 1);
        assert_eq!(stacks[0].samples, 12);
        assert_eq!(stacks[0].frames, ["main", "leaf(int, long)"]);
    }
}
