//! Judging a graph: which calls do not return, and whether its first state is proven.
//!
//! A call that does not return is followed by whatever the compiler or the linker put next: another part of the
//! function, or another function. Running on into it is the only way to a wrong state, once the
//! first state is right.

use super::graph::{Block, Call, Exit, Fault, Graph, Ground};
use crate::code::InstructionSet;

pub enum Verdict {
    Sound,
    /// Explore again, without going on at these return addresses.
    Cut(Vec<u64>),
    /// No call explains a fault, so the first state was wrong, or the code defies the analysis.
    Unsound,
}

impl<A: InstructionSet> Graph<'_, A> {
    /// For each block, whether it leads to a proof over the calls that `passes` lets through.
    pub fn proven(&self, passes: impl Fn(&Block<A>, &Call) -> bool) -> Vec<bool> {
        let mut proven = vec![false; self.blocks.len()];
        let (mut edges, mut pending) = (Vec::new(), Vec::new());
        for (from, block) in self.blocks.iter().enumerate() {
            if block.call.is_none_or(|call| passes(block, &call)) {
                for exit in block.exits {
                    match exit {
                        Some(Exit::To(to)) => edges.push((to, from)),
                        Some(Exit::Proof) => pending.push(from),
                        _ => {}
                    }
                }
            }
        }
        edges.sort_unstable();
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut proven[block], true) {
                let edges = edges[edges.partition_point(|&(to, _)| to < block)..].iter();
                pending.extend(
                    edges
                        .take_while(|&&(to, _)| to == block)
                        .map(|&(_, from)| from),
                );
            }
        }
        proven
    }

    pub fn proves_assumption(&self) -> bool {
        // Known code after a call may be another function's, and so proves nothing.
        let runs_on = |block: &Block<A>| block.exits[0] == Some(Exit::Proof);
        // A fragment that is taken for a function makes its first call with a misaligned stack,
        // or without having saved the link register.
        let builds_a_frame = |block: &Block<A>| {
            block.call_before.is_none()
                && !runs_on(block)
                && block
                    .call
                    .is_some_and(|call| call.is_aligned && call.depth.is_some())
        };
        let is_trusted = |block: &Block<A>, call: &Call| {
            self.assumption.home.contains(&block.start)
                && !runs_on(block)
                && (call.is_aligned || self.known.is_leaf(call.target))
        };
        match self.assumption.ground {
            Ground::Start => true,
            Ground::PossibleStart if self.blocks.iter().any(builds_a_frame) => true,
            _ => self.proven(is_trusted)[0],
        }
    }

    pub fn verdict(&self) -> Verdict {
        let proven = self.proven(|_, _| true);
        // The first and the last call on the way to each block since the last proven one.
        let mut ways: Vec<Option<(Call, Call)>> = Vec::with_capacity(self.blocks.len());
        for (block, is_proven) in self.blocks.iter().zip(&proven) {
            let parent = block.parent.filter(|_| !is_proven);
            ways.push(parent.and_then(|(parent, call)| extend(ways[parent], call)));
        }

        // One wrong path can cause faults on right ones, so the surest suspects go first.
        let mut suspects: [Vec<u64>; 4] = Default::default();
        let mut is_sound = true;
        for (n, block) in self.blocks.iter().enumerate() {
            let (first, last) = ways[n].unzip();
            let mut suspect = |rank: usize, call: Option<Call>| {
                suspects[rank].extend(call.map(|call| call.return_address));
            };
            // A function that is entered by falling into it finds its stack misaligned.
            if block.call.is_some_and(|call| !call.is_aligned) {
                suspect(1, last.filter(|last| last.is_aligned));
            }
            for exit in block.exits {
                let Some(Exit::Fault(fault)) = exit else {
                    continue;
                };
                is_sound = false;
                match fault {
                    Fault::Conflict(other) => {
                        let direct = self.blocks[other].parent.and_then(|(_, call)| call);
                        suspect(0, block.call.or(direct));
                        suspect(3, first.or(ways[other].map(|(first, _)| first)));
                    }
                    Fault::SecondPrologue => suspect(1, last),
                    Fault::Unbalanced(depth) if last.is_some_and(|last| last.depth == depth) => {
                        suspect(1, last)
                    }
                    Fault::Lost if block.start == block.end => suspect(1, last),
                    Fault::Unbalanced(_) | Fault::Lost => suspect(2, first),
                }
            }
        }
        match suspects.into_iter().find(|calls| !calls.is_empty()) {
            Some(calls) => Verdict::Cut(calls),
            None if is_sound => Verdict::Sound,
            None => Verdict::Unsound,
        }
    }
}

fn extend(way: Option<(Call, Call)>, call: Option<Call>) -> Option<(Call, Call)> {
    match (way, call) {
        (_, None) => way,
        (None, Some(call)) => Some((call, call)),
        (Some((first, _)), Some(call)) => Some((first, call)),
    }
}
