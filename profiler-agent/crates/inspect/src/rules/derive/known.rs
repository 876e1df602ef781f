//! What is known of a piece's code so far. Each function that is proven adds to it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use profiler_common::unwind::Rule;

use crate::code::{Code, Flow, Instruction, InstructionSet, Target};
use crate::rules::{Coverage, Span};

/// No alignment needs more instructions of padding.
const MAX_NOPS: usize = 64;
const MAX_RUN_INSTRUCTIONS: usize = 128;

pub struct Known<'a, A> {
    pub code: &'a Code<'a, A>,
    /// Addresses at which a function is entered.
    pub starts: BTreeSet<u64>,
    /// Callees that never return, or whose call is somewhere the last instruction of a function.
    pub dead_ends: HashSet<Target>,
    /// Functions that return without an aligned call. Their callers need not align the stack.
    pub leaves: HashSet<u64>,
    /// The rule at the jumps through each table of code addresses.
    pub tables: HashMap<u32, Rule>,
    given: &'a Coverage,
    /// Runs of derived rules without a gap, by their start.
    derived: BTreeMap<u64, Range<usize>>,
    spans: Vec<Span>,
    /// How many more instructions may be looked at.
    budget: Cell<usize>,
}

impl<'a, A: InstructionSet> Known<'a, A> {
    pub fn new(code: &'a Code<'a, A>, given: &'a Coverage, budget: usize) -> Self {
        Self {
            code,
            starts: BTreeSet::new(),
            dead_ends: HashSet::default(),
            leaves: HashSet::default(),
            tables: HashMap::default(),
            given,
            derived: BTreeMap::new(),
            spans: Vec::new(),
            budget: Cell::new(budget),
        }
    }

    pub fn spend(&self, instructions: usize) -> Option<()> {
        self.budget
            .set(self.budget.get().saturating_sub(instructions));
        (self.budget.get() > 0).then_some(())
    }

    /// The rule that was given or derived for `address`.
    pub fn span_at(&self, address: u64) -> Option<&Span> {
        self.given.span_at(address).or_else(|| {
            let (_, run) = self.derived.range(..=address).next_back()?;
            Span::find(&self.spans[run.clone()], address)
        })
    }

    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        let span = self.span_at(address).map(|span| span.rule);
        span.or_else(|| self.starts.contains(&address).then_some(A::ON_ENTRY))
    }

    /// The first address after `address` at which a known rule starts.
    pub fn next_after(&self, address: u64) -> u64 {
        let after = address.saturating_add(1);
        let given = self.given.spans();
        let given = given.get(given.partition_point(|span| span.start < after));
        let next = [
            given.map(|span| &span.start),
            self.derived.range(after..).next().map(|(start, _)| start),
            self.starts.range(after..).next(),
        ];
        next.into_iter()
            .flatten()
            .copied()
            .min()
            .unwrap_or(u64::MAX)
    }

    /// From the start of a function at or before `address` to the next.
    pub fn function_around(&self, address: u64) -> Range<u64> {
        let before = self.starts.range(..=address).next_back();
        let after = self.starts.range(address.saturating_add(1)..).next();
        before.map_or(0, |&start| start)..after.map_or(u64::MAX, |&start| start)
    }

    pub fn is_given(&self, address: u64) -> bool {
        self.given.span_at(address).is_some()
    }

    pub fn wants(&self, address: u64) -> bool {
        self.given.wanted.contains(&address)
    }

    pub fn is_leaf(&self, callee: Target) -> bool {
        matches!(callee, Target::Direct(start) if self.leaves.contains(&start))
    }

    pub fn never_returns(&self, callee: Target) -> bool {
        self.dead_ends.contains(&callee)
    }

    pub fn rule_of_table(&self, table: u32) -> Option<Rule> {
        self.tables.get(&table).copied()
    }

    /// The instructions from `address` up to the first that does not fall through, or a good many.
    pub fn straight_run(&self, address: u64) -> impl Iterator<Item = (u64, Instruction)> {
        let mut falls_through = true;
        let run = self.code.run_from(address).take(MAX_RUN_INSTRUCTIONS);
        run.take_while(move |(_, instruction)| {
            std::mem::replace(&mut falls_through, instruction.flow.falls_through())
                && self.spend(1).is_some()
        })
    }

    pub fn skip_nops(&self, address: u64) -> u64 {
        let run = self.code.run_from(address).take(MAX_NOPS);
        let nops = run.take_while(|&(at, instruction)| {
            instruction.flow == Flow::Nop && self.rule_at(at).is_none()
        });
        nops.last().map_or(address, |(_, last)| last.end)
    }

    /// Adds spans that are in order.
    pub fn add(&mut self, spans: &[Span]) {
        for run in spans.chunk_by(|span, next| span.end == next.start) {
            let first = self.spans.len();
            self.spans.extend(run);
            self.derived.insert(run[0].start, first..self.spans.len());
        }
    }

    pub fn into_spans(self) -> Vec<Span> {
        self.spans
    }
}
