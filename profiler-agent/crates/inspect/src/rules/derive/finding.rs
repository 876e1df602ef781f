//! From a sound graph to rules.

use std::collections::BTreeMap;

use super::graph::{Block, Call, Exit, Graph, Ground};
use super::state::{Fit, State};
use crate::code::{Code, Flow, InstructionSet};
use crate::rules::Span;
use crate::rules::coverage::FUNCTION_ALIGNMENT;

/// What a sound graph shows, once its first state is proven.
pub struct Finding<A> {
    pub spans: Vec<Span>,
    pub dispatches: BTreeMap<u64, (Option<u32>, State<A>)>,
    /// The functions elsewhere that it ends by jumping to.
    pub tail_calls: Vec<u64>,
    pub has_aligned_call: bool,
    pub returns: bool,
}

impl<A: InstructionSet> Finding<A> {
    pub fn of(mut graph: Graph<A>) -> Self {
        let code = graph.known.code;
        let proven = graph.proven(|_, _| true);
        let mut ways_in = vec![0u32; graph.blocks.len()];
        for exit in graph.blocks.iter().flat_map(|block| block.exits) {
            if let Some(Exit::To(next)) = exit {
                ways_in[next] += 1;
            }
        }
        let mut is_seen = vec![false; graph.blocks.len()];
        let (mut kept, mut tail_calls) = (Vec::new(), Vec::new());
        let mut pending = vec![0];
        while let Some(n) = pending.pop() {
            let block = &graph.blocks[n];
            if std::mem::replace(&mut is_seen[n], true) {
                continue;
            }
            let is_home = graph.assumption.home.contains(&block.start);
            if n != 0
                && !is_home
                && block.state.fits(&A::ON_ENTRY) == Fit::Whole
                && block.state.depth().is_some()
            {
                tail_calls.push(block.start);
                continue;
            }
            kept.push(block);
            for exit in block.exits {
                if let Some(Exit::To(next)) = exit
                    && block.call.is_none_or(|call| {
                        proven[next]
                            || is_home && may_return_to(&call, &graph.blocks[next], ways_in[next])
                    })
                {
                    pending.push(next);
                }
            }
        }

        let has_aligned_call = kept
            .iter()
            .any(|block| block.call.is_some_and(|call| call.is_aligned));
        let may_hide_paths = graph.assumption.ground == Ground::Neighbour
            || !graph.cuts.is_empty()
            || !graph.dispatches.is_empty();
        let spans = spans_of(code, kept, may_hide_paths);
        graph
            .dispatches
            .retain(|&address, _| Span::find(&spans, address).is_some());
        Self {
            spans,
            dispatches: graph.dispatches,
            tail_calls,
            has_aligned_call,
            returns: graph.returns,
        }
    }
}

/// Whether `call` shows none of the signs of a call that does not return, for when nothing after
/// it proves that it does. Padding is no such sign before the head of a loop.
fn may_return_to<A>(call: &Call, next: &Block<A>, ways_in: u32) -> bool {
    let is_padded = call.return_address != next.start && ways_in == 1;
    let is_stub = next.start.is_multiple_of(FUNCTION_ALIGNMENT)
        && next.call.is_none()
        && next.exits == [None; 2];
    !call.has_pushed && !is_padded && !is_stub
}

/// The rule at each instruction of `blocks`, in order.
pub fn spans_of<A: InstructionSet>(
    code: &Code<A>,
    mut blocks: Vec<&Block<A>>,
    prefers_frame_pointer: bool,
) -> Vec<Span> {
    blocks.sort_unstable_by_key(|block| block.start);
    let mut spans: Vec<Span> = Vec::new();
    for block in blocks {
        let (mut address, mut state) = (block.start, block.state.clone());
        let mut next_rule = state.rule(prefers_frame_pointer);
        while address < block.end
            && let Some(instruction) = code.decode(address)
        {
            let mut rule = next_rule;
            if state.apply(&instruction, address) {
                next_rule = state.rule(prefers_frame_pointer);
            }
            // A call's rule is also looked up while the callee runs.
            if let Flow::Call(_) = instruction.flow {
                rule = next_rule;
            }
            match (spans.last_mut(), rule) {
                (Some(last), _) if last.end > address => {}
                (Some(last), Some(rule)) if (last.end, last.rule) == (address, rule) => {
                    last.end = instruction.end
                }
                (_, Some(rule)) => spans.push(Span::new(address..instruction.end, rule)),
                (_, None) => {}
            }
            address = instruction.end;
        }
    }
    spans
}
