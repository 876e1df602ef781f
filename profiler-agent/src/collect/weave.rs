//! Putting the frames that an interpreter keeps apart into their places among the native ones.

use std::ops::Range;

use profiler_common::abi::{Entry, RuntimeFrame};
use profiler_common::unwind::Ending;

/// The runs of frames that have yet to be placed, each of which one native frame is executing.
#[derive(Default)]
pub struct Weaver {
    frames: Vec<RuntimeFrame>,
    /// Leaf last: an address in the native frame, and the run's place in `frames`.
    runs: Vec<(u64, Range<usize>)>,
    /// Where the next native frame starts on the stack.
    start: u64,
}

impl Weaver {
    pub fn new(entries: impl Iterator<Item = Entry>, ending: Ending) -> Self {
        let mut weaver = Self::default();
        let mut first = 0;
        for entry in entries {
            match entry {
                Entry::Runtime(frame) => weaver.frames.push(frame),
                Entry::StackAddress(address) if first < weaver.frames.len() => {
                    weaver.runs.push((address, first..weaver.frames.len()));
                    first = weaver.frames.len();
                }
                _ => {}
            }
        }
        // Frames that no native call is known to execute are next to those that one does.
        if let (Some((_, last)), Ending::Root) = (weaver.runs.last_mut(), ending) {
            last.end = weaver.frames.len();
        }
        weaver.runs.reverse();
        weaver
    }

    /// The frames that stand for the native frame which ends at `end`. Most have none.
    pub fn take_until(&mut self, end: u64) -> Vec<RuntimeFrame> {
        let native = std::mem::replace(&mut self.start, end)..end;
        let mut taken = Vec::new();
        while let Some((_, run)) = self.runs.pop_if(|(address, _)| native.contains(address)) {
            taken.extend(&self.frames[run]);
        }
        taken
    }

    /// The frames beyond where the native walk ended.
    pub fn take_rest(&mut self) -> Vec<RuntimeFrame> {
        let runs = self.runs.drain(..).rev();
        runs.flat_map(|(_, run)| &self.frames[run])
            .copied()
            .collect()
    }

    pub fn is_done(&self) -> bool {
        self.runs.is_empty()
    }
}
