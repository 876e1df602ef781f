//! Rules derived from machine code, for the code that no table covers.
//!
//! The analysis assumes a state at an address, and follows control flow from there. Its rules are
//! kept only if the assumption is proven: the address is known to start a function, or the code
//! goes on to a balanced return or into code whose rule agrees. The rest is left without a rule.

mod finding;
mod graph;
mod imports;
mod known;
mod state;
mod sweep;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use profiler_common::unwind::Rule;

use super::{Coverage, Span};
use crate::code::{Code, Flow, InstructionSet, Target};
use crate::elf::Elf;
use finding::{Finding, spans_of};
use graph::{Assumption, Graph, Ground};
use known::Known;
use state::State;
use verdict::Verdict;

/// The instructions that may be looked at: real code takes less than one a byte.
const BUDGET_PER_BYTE: usize = 4;
const BASE_BUDGET: usize = 20_000;
/// How often a function is explored again, with more of its calls taken not to return.
const MAX_ROUNDS: usize = 12;

/// Derives rules for `gaps`, of which those from `needed_from` on matter. `starts` are functions.
pub fn derive<A: InstructionSet>(
    elf: &Elf,
    code: &Code<A>,
    given: &Coverage,
    gaps: &[Range<u64>],
    needed_from: u64,
    starts: impl IntoIterator<Item = u64>,
) -> Vec<Span> {
    let bytes: u64 = gaps.iter().map(|gap| gap.end - gap.start).sum();
    let mut known = Known::new(code, given, BASE_BUDGET + BUDGET_PER_BYTE * bytes as usize);
    known.starts.extend(starts);
    let mut places = sweep::sweep(elf, &mut known, gaps);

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
    let Some(state) = State::from_rule(rule, start) else {
        return Vec::new();
    };
    let assumption = Assumption {
        start,
        state,
        ground: Ground::Start,
        home: start..end,
    };
    let cuts = BTreeSet::new();
    let graph = Graph::explore(&known, &assumption, &cuts);
    graph.map_or_else(Vec::new, |graph| {
        spans_of(code, graph.blocks.iter().collect(), false)
    })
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
        State::from_rule(&A::ON_ENTRY, start).is_some_and(|state| {
            self.assume(&Assumption {
                start,
                state,
                ground,
                home,
            })
        })
    }

    /// Tries each likely state for code that nothing known leads to. Says whether it has rules now.
    fn add_fragment(&mut self, start: u64, is_first_turn: bool) -> bool {
        if self.known.rule_at(start).is_some() {
            return true;
        }
        let is_added = is_first_turn && self.assume_function(start, Ground::PossibleStart) || {
            let function = self.known.function_around(start);
            self.neighbours(start, &function)
                .into_iter()
                .any(|(address, state)| {
                    let home = if function.contains(&address) {
                        function.clone()
                    } else {
                        0..0
                    };
                    self.assume(&Assumption {
                        start,
                        state,
                        ground: Ground::Neighbour,
                        home,
                    })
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
                    Flow::Jump(Target::Direct(target)) => state_at(target),
                    // A branch that is never taken may point at another function's cold part.
                    Flow::Branch { target, .. } if function.contains(&target) => state_at(target),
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

    /// Keeps what follows from an assumption, if it is proven.
    fn assume(&mut self, assumption: &Assumption<A>) -> bool {
        let mut cuts = BTreeSet::new();
        for _ in 0..MAX_ROUNDS {
            let Some(graph) = Graph::explore(&self.known, assumption, &cuts) else {
                break;
            };
            match graph.verdict() {
                Verdict::Cut(more) => cuts.extend(more),
                Verdict::Sound if graph.proves_assumption() => {
                    let finding = Finding::of(graph);
                    self.keep(assumption.start, assumption.ground, finding);
                    return true;
                }
                _ => break,
            }
        }
        false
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
        for (address, (table, state)) in finding.dispatches {
            self.known.tables.extend(table.zip(state.rule(true)));
            self.dispatches.insert(address, state);
        }
    }
}
