//! Folded stacks, and the questions that tests ask of them.

use std::fmt;
use std::process::{Command, Output};

/// Fewer samples than this prove nothing.
const MIN_SAMPLES: u64 = 25;
/// The share of a function's samples that must have exactly the right stack.
const WHOLE: f64 = 0.97;

#[derive(Clone)]
pub struct Recording {
    pub stacks: Vec<Stack>,
    /// The profiler's messages, and the command's output.
    pub stderr: String,
}

#[derive(Clone)]
pub struct Stack {
    pub process: String,
    /// Root first.
    pub frames: Vec<String>,
    pub count: u64,
}

impl Stack {
    pub fn has(&self, frame: &str) -> bool {
        self.frames.iter().any(|own| own == frame)
    }

    pub fn has_part(&self, part: &str) -> bool {
        self.frames.iter().any(|own| own.contains(part))
    }

    /// Whether these frames follow one another, with none between.
    pub fn has_chain(&self, chain: &[&str]) -> bool {
        self.frames
            .windows(chain.len())
            .any(|frames| frames == chain)
    }

    pub fn is_whole(&self) -> bool {
        !self.has_part("[truncated: ")
    }
}

impl Recording {
    /// Runs a recorder, which must succeed.
    pub fn of(command: &mut Command) -> Self {
        Self::from_output(&command.output().unwrap())
    }

    pub fn from_output(output: &Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{}\n{stderr}", output.status);
        Self {
            stderr,
            ..Self::parse(str::from_utf8(&output.stdout).unwrap())
        }
    }

    pub fn parse(folded: &str) -> Self {
        let stacks = folded.lines().map(|line| {
            let (frames, count) = line
                .rsplit_once(' ')
                .unwrap_or_else(|| panic!("no count in {line:?}"));
            let mut frames = frames.split(';').map(str::to_owned);
            let process = frames.next().unwrap();
            Stack {
                process,
                frames: frames.collect(),
                count: count.parse().unwrap(),
            }
        });
        Self {
            stacks: stacks.collect(),
            stderr: String::new(),
        }
    }

    pub fn only(&self, keep: impl Fn(&Stack) -> bool) -> Self {
        let stacks = self
            .stacks
            .iter()
            .filter(|stack| keep(stack))
            .cloned()
            .collect();
        Self {
            stacks,
            stderr: self.stderr.clone(),
        }
    }

    pub fn count(&self, is_counted: impl Fn(&Stack) -> bool) -> u64 {
        self.stacks
            .iter()
            .filter(|stack| is_counted(stack))
            .map(|stack| stack.count)
            .sum()
    }

    pub fn total(&self) -> u64 {
        self.count(|_| true)
    }

    #[track_caller]
    pub fn share(&self, is_counted: impl Fn(&Stack) -> bool) -> f64 {
        assert!(self.total() >= MIN_SAMPLES, "too few samples\n{self}");
        self.count(is_counted) as f64 / self.total() as f64
    }

    #[track_caller]
    pub fn assert_share(&self, least: f64, is_right: impl Fn(&Stack) -> bool) {
        let share = self.share(&is_right);
        assert!(
            share >= least,
            "{share:.3} is below {least}. The others:\n{}",
            self.only(|stack| !is_right(stack))
        );
    }

    /// The last function of `chain` was sampled often, and its stacks are whole and have the chain.
    #[track_caller]
    pub fn assert_whole(&self, chain: &[&str]) {
        let last = chain.last().unwrap();
        assert!(
            self.count(|stack| stack.has(last)) >= MIN_SAMPLES,
            "too few samples in {last}\n{self}"
        );
        self.only(|stack| stack.has(last))
            .assert_share(WHOLE, |stack| stack.is_whole() && stack.has_chain(chain));
    }

    /// The rules ended up working in the kernel. The rest is the start, before they were loaded,
    /// which under emulation is long.
    #[track_caller]
    pub fn assert_unwound_in_kernel(&self) {
        let least = if super::is_guest() { 25.0 } else { 60.0 };
        assert!(self.reported("unwound in the kernel") > least, "{self}");
    }

    /// The number before `words` in the messages, such as the 0.37 in "0.37 s of CPU".
    #[track_caller]
    pub fn reported(&self, words: &str) -> f64 {
        let (before, _) = self
            .stderr
            .rsplit_once(words)
            .unwrap_or_else(|| panic!("no {words:?} in\n{self}"));
        before
            .split_whitespace()
            .next_back()
            .unwrap()
            .trim_end_matches('%')
            .parse()
            .unwrap()
    }
}

/// The heaviest stacks, for a test that fails.
impl fmt::Display for Recording {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut stacks: Vec<_> = self.stacks.iter().collect();
        stacks.sort_by_key(|stack| std::cmp::Reverse(stack.count));
        for stack in stacks.iter().take(15) {
            writeln!(
                out,
                "{:6} {};{:.700}",
                stack.count,
                stack.process,
                stack.frames.join(";")
            )?;
        }
        write!(out, "{:.3000}", self.stderr)
    }
}
