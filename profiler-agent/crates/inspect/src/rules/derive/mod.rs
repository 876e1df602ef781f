//! Rules derived from machine code, for the code that no table covers.
//!
//! The analysis assumes a state at an address, and follows control flow from there. Its rules are
//! kept only if the assumption is proven: the address is known to start a function, or the code
//! goes on to a balanced return or into code whose rule agrees. The rest is left without a rule.

mod blame;
mod graph;
mod known;
mod state;
mod sweep;

use std::collections::BTreeMap;
use std::ops::Range;

use profiler_common::unwind::Rule;

use super::{Coverage, Span};
use crate::code::{Code, Flow, InstructionSet, Target};
use blame::Verdict;
use graph::{Block, Exit, Graph};
use known::Known;
use state::{Fit, State};

/// The instructions that may be looked at: real code takes less than one a byte.
const BUDGET_PER_BYTE: usize = 4;
const BASE_BUDGET: usize = 20_000;
/// How often a function is explored again, with more of its calls taken not to return.
const MAX_ROUNDS: usize = 12;

/// Derives rules for `gaps`, of which those from `needed_from` on matter. `starts` are functions.
pub fn derive<A: InstructionSet>(
    code: &Code<A>,
    given: &Coverage,
    gaps: &[Range<u64>],
    needed_from: u64,
    starts: impl IntoIterator<Item = u64>,
) -> Vec<Span> {
    let bytes: u64 = gaps.iter().map(|gap| gap.end - gap.start).sum();
    let mut known = Known::new(code, given, BASE_BUDGET + BUDGET_PER_BYTE * bytes as usize);
    known.starts.extend(starts);
    let mut places = sweep::sweep(&mut known, gaps);

    let first = known.function_around(needed_from).start;
    places.retain(|&place| place >= first);
    let mut analysis = Analysis {
        pending: known
            .starts
            .range(first..given.wanted.end.max(first))
            .rev()
            .copied()
            .collect(),
        known,
        dispatches: BTreeMap::new(),
    };
    analysis.add_pending_functions();
    // A fragment may be proven by one that comes after it, so the failures get a second turn.
    for is_first_turn in [true, false] {
        places.retain(|&place| !analysis.add_fragment(place, is_first_turn));
    }
    analysis.known.into_spans()
}

/// Rules for a function that is known to be entered in the state of `rule`, and whose every call
/// returns. Paths are followed as long as the caller can be found, whatever else they do.
pub fn derive_function<A: InstructionSet>(code: &Code<A>, rule: &Rule) -> Vec<Span> {
    let Range { start, end } = code.addresses();
    let given = Coverage::new(start..end);
    let known = Known::new(code, &given, BUDGET_PER_BYTE * (end - start) as usize);
    let state = State::from_rule(rule, start);
    let graph = state.and_then(|state| Graph::explore(&known, start, &state, start..end, &[]));
    graph.map_or_else(Vec::new, |graph| {
        spans_of(code, graph.blocks.iter().collect(), false)
    })
}

/// Why a state is assumed at an address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ground {
    /// A function starts there.
    Start,
    /// A function may start there.
    PossibleStart,
    /// Code nearby has that state, and may lead there.
    Neighbour,
}

struct Analysis<'a, A> {
    known: Known<'a, A>,
    /// Starts of functions that are yet to be explored, the next one last.
    pending: Vec<u64>,
    /// The state at each jump to a computed address, which is that of a `switch`'s cases.
    dispatches: BTreeMap<u64, State<A>>,
}

impl<A: InstructionSet> Analysis<'_, A> {
    fn add_pending_functions(&mut self) {
        while let Some(start) = self.pending.pop() {
            if self.known.span_at(start).is_none() {
                self.assume_function(start, Ground::Start);
            }
        }
    }

    fn assume_function(&mut self, start: u64, ground: Ground) -> bool {
        let home = start..self.known.function_around(start).end;
        State::from_rule(&A::ON_ENTRY, start)
            .is_some_and(|state| self.assume(start, &state, ground, home))
    }

    /// Tries each likely state for code that nothing known leads to. Says whether it has rules now.
    fn add_fragment(&mut self, start: u64, is_first_turn: bool) -> bool {
        if self.known.rule_at(start).is_some() {
            return true;
        }
        let is_added = is_first_turn && self.assume_function(start, Ground::PossibleStart) || {
            let function = self.known.function_around(start);
            self.neighbours(start, &function)
                .iter()
                .any(|(address, state)| {
                    let home = if function.contains(address) {
                        function.clone()
                    } else {
                        0..0
                    };
                    self.assume(start, state, Ground::Neighbour, home)
                })
        };
        self.add_pending_functions();
        is_added
    }

    /// The states of the code that may lead to `start`, and of the code that it leads to.
    fn neighbours(&self, start: u64, function: &Range<u64>) -> Vec<(u64, State<A>)> {
        let before = self.dispatches.range(function.start..start).rev().take(2);
        let after = self.dispatches.range(start..function.end).take(1);
        let dispatches = before
            .chain(after)
            .map(|(&address, state)| (address, state.clone()));

        let state_at = |address| {
            Some((
                address,
                State::from_rule(&self.known.rule_at(address)?, start)?,
            ))
        };
        let joined = self
            .known
            .straight_run(start)
            .find_map(|(at, instruction)| {
                state_at(at).or_else(|| match instruction.flow {
                    Flow::Jump(Target::Direct(target)) | Flow::Branch { target, .. } => {
                        state_at(target)
                    }
                    _ => None,
                })
            });
        // A table's entry may end before its code does.
        let before = start
            .checked_sub(1)
            .filter(|&before| self.known.is_given(before));
        let fallen_from = before
            .filter(|_| !self.known.code.follows_call(start))
            .and_then(state_at);

        let mut rules = vec![Some(A::ON_ENTRY)];
        let states = dispatches.chain(joined).chain(fallen_from);
        states
            .filter(|(address, state)| {
                let rule = state.rule(false);
                let is_new = !rules.contains(&rule) || self.dispatches.contains_key(address);
                rules.push(rule);
                is_new
            })
            .collect()
    }

    /// Explores from `start`, and keeps what is proven. `home` bounds the function's main part: a
    /// call elsewhere is in a cold part, which other functions' cold parts follow directly.
    fn assume(&mut self, start: u64, state: &State<A>, ground: Ground, home: Range<u64>) -> bool {
        let mut cuts = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let Some(graph) = Graph::explore(&self.known, start, state, home.clone(), &cuts) else {
                break;
            };
            match graph.verdict() {
                Verdict::Cut(more) => cuts.extend(more),
                Verdict::Unsound => break,
                Verdict::Sound if !self.is_proven(&graph, ground) => break,
                Verdict::Sound => {
                    let may_hide_paths = ground == Ground::Neighbour || !cuts.is_empty();
                    let finding = Finding::of(self.known.code, graph, may_hide_paths);
                    self.keep(start, ground, finding);
                    return true;
                }
            }
        }
        false
    }

    fn is_proven(&self, graph: &Graph<A>, ground: Ground) -> bool {
        // A fragment that is taken for a function makes its first call with a misaligned stack,
        // or without having saved the link register.
        let builds_a_frame = || {
            let mut is_before_calls = Vec::with_capacity(graph.blocks.len());
            graph.blocks.iter().any(|block| {
                let is_first = block
                    .parent
                    .is_none_or(|(parent, call)| call.is_none() && is_before_calls[parent]);
                is_before_calls.push(is_first);
                is_first
                    && block
                        .call
                        .is_some_and(|call| call.is_aligned && call.depth.is_some())
                    && block.exits[0] != Some(Exit::Proof)
            })
        };
        let is_leaf =
            |callee| matches!(callee, Target::Direct(start) if self.known.leaves.contains(&start));
        ground == Ground::Start
            || ground == Ground::PossibleStart && builds_a_frame()
            || graph.proven(|block, call| {
                // Known code after a call may be another function's.
                graph.home.contains(&block.start)
                    && (call.is_aligned || is_leaf(call.target))
                    && block.exits[0] != Some(Exit::Proof)
            })[0]
    }

    fn keep(&mut self, start: u64, ground: Ground, finding: Finding<A>) {
        self.known.add(&finding.spans);
        if ground == Ground::PossibleStart && finding.has_aligned_call {
            self.known.starts.insert(start);
        }
        if ground != Ground::Neighbour && finding.returns && !finding.has_aligned_call {
            self.known.leaves.insert(start);
        }
        for callee in finding.tail_calls {
            if self.known.starts.insert(callee) && self.known.wants(callee) {
                self.pending.push(callee);
            }
        }
        for (address, table, state) in finding.dispatches {
            self.known.tables.extend(table.zip(state.rule(true)));
            self.dispatches.insert(address, state);
        }
    }
}

/// What a sound graph shows, once its first state is proven.
struct Finding<A> {
    spans: Vec<Span>,
    dispatches: Vec<(u64, Option<u32>, State<A>)>,
    /// The functions elsewhere that it ends by jumping to.
    tail_calls: Vec<u64>,
    has_aligned_call: bool,
    returns: bool,
}

impl<A: InstructionSet> Finding<A> {
    fn of(code: &Code<A>, mut graph: Graph<A>, may_hide_paths: bool) -> Self {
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
            let is_home = graph.home.contains(&block.start);
            if n != 0
                && !is_home
                && block.state.fits(&A::ON_ENTRY) == Fit::Whole
                && block.state.depth().is_some()
            {
                tail_calls.push(block.start);
                continue;
            }
            kept.push(block);
            // Code that nothing proves is no sure sequel to a call, if padding lies between.
            for exit in block.exits {
                if let Some(Exit::To(next)) = exit
                    && block.call.is_none_or(|call| {
                        proven[next]
                            || is_home && (call.return_address == block.end || ways_in[next] > 1)
                    })
                {
                    pending.push(next);
                }
            }
        }

        let has_aligned_call = kept
            .iter()
            .any(|block| block.call.is_some_and(|call| call.is_aligned));
        let spans = spans_of(code, kept, may_hide_paths || !graph.dispatches.is_empty());
        graph
            .dispatches
            .retain(|&(address, ..)| Span::find(&spans, address).is_some());
        Self {
            spans,
            dispatches: graph.dispatches,
            tail_calls,
            has_aligned_call,
            returns: proven[0],
        }
    }
}

/// The rule at each instruction of `blocks`, in order.
fn spans_of<A: InstructionSet>(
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
