//! Following control flow from one address, until the state at the start of every block is stable.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use profiler_common::unwind::{Rule, Slot, form};

use super::known::Known;
use super::state::{Fit, State, Value};
use crate::code::{Effect, Flow, InstructionSet, Sum, Target};

/// Bounds the memory of one graph to a few megabytes.
const MAX_BLOCKS: usize = 16 << 10;
/// What a PLT has pushed when it jumps to the loader, on both architectures.
const LAZY_BINDING_BYTES: i32 = 16;
const STACK_ALIGNMENT: i32 = 16;

/// Where to start, and in which state.
pub struct Assumption<A> {
    pub start: u64,
    pub state: State<A>,
    pub ground: Ground,
    /// The function's main part. Elsewhere lie cold parts, of all functions, one after another.
    pub home: Range<u64>,
}

/// Why a state is assumed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ground {
    /// A function starts there.
    Start,
    /// A function may start there.
    PossibleStart,
    /// Code nearby has that state, and may lead there.
    Neighbour,
}

/// Instructions that run one after another.
pub struct Block<A> {
    pub start: u64,
    pub end: u64,
    pub state: State<A>,
    /// The block that first led here, and the call that lay between.
    pub parent: Option<(usize, Option<Call>)>,
    /// The last call on that way from the start.
    pub call_before: Option<Call>,
    /// The call that the block ends with.
    pub call: Option<Call>,
    pub exits: [Option<Exit>; 2],
}

#[derive(Clone, Copy)]
pub struct Call {
    pub return_address: u64,
    pub depth: Option<i32>,
    /// The ABI wants the stack aligned at a call, and this one may have been.
    pub is_aligned: bool,
    /// Arguments were pushed for it.
    pub has_pushed: bool,
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    To(usize),
    /// A return, or code whose rule is known, bears the state out.
    Proof,
    Fault(Fault),
}

/// Something that real code does not do, so the path to it was assumed wrongly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Another path reaches this block with another frame.
    Conflict(usize),
    /// Control leaves the function with the stack pointer this far below the CFA.
    Unbalanced(Option<i32>),
    /// A prologue saves what one of our own calls left in the link register.
    SecondPrologue,
    /// The bytes are no code, or the caller can no longer be found.
    Lost,
}

pub struct Graph<'a, A> {
    pub blocks: Vec<Block<A>>,
    /// For each jump to a computed address: its table if known, and the state there.
    pub dispatches: BTreeMap<u64, (Option<u32>, State<A>)>,
    /// Whether any path ends in a return of its own, as opposed to a tail call.
    pub returns: bool,
    pub known: &'a Known<'a, A>,
    /// The return addresses of calls that are taken not to return.
    pub cuts: &'a BTreeSet<u64>,
    pub assumption: &'a Assumption<A>,
    by_start: BTreeMap<u64, usize>,
    queue: BTreeSet<(u64, usize)>,
}

impl<'a, A: InstructionSet> Graph<'a, A> {
    /// `None` if a guess is plainly wrong, the graph too large, or the piece's budget used up.
    pub fn explore(
        known: &'a Known<A>,
        assumption: &'a Assumption<A>,
        cuts: &'a BTreeSet<u64>,
    ) -> Option<Self> {
        let mut graph = Self {
            blocks: Vec::new(),
            dispatches: BTreeMap::new(),
            returns: false,
            known,
            cuts,
            assumption,
            by_start: BTreeMap::new(),
            queue: BTreeSet::new(),
        };
        graph.add_block(assumption.start, &assumption.state, None);
        // In order of address, most blocks have met all their paths before they are run.
        while let Some((_, block)) = graph.queue.pop_first() {
            graph.blocks[block].exits = graph.run(block)?;
            // Most guesses are wrong. No call is to blame for this fault, so the guess is.
            let Block {
                exits, call_before, ..
            } = graph.blocks[block];
            let has_fault = exits
                .iter()
                .any(|exit| matches!(exit, Some(Exit::Fault(Fault::Unbalanced(_) | Fault::Lost))));
            let is_refuted =
                has_fault && call_before.is_none() && assumption.ground != Ground::Start;
            if is_refuted || graph.blocks.len() > MAX_BLOCKS {
                return None;
            }
        }
        Some(graph)
    }

    fn add_block(
        &mut self,
        start: u64,
        state: &State<A>,
        parent: Option<(usize, Option<Call>)>,
    ) -> usize {
        // A block that was run across this address must now end here.
        if let Some((&earlier, &block)) = self.by_start.range(..start).next_back()
            && self.blocks[block].end > start
        {
            self.queue.insert((earlier, block));
        }
        let block = self.blocks.len();
        self.blocks.push(Block {
            start,
            end: start,
            state: state.clone(),
            parent,
            call_before: parent.and_then(|(parent, call)| call.or(self.blocks[parent].call_before)),
            call: None,
            exits: [None; 2],
        });
        self.by_start.insert(start, block);
        self.queue.insert((start, block));
        block
    }

    fn run(&mut self, block: usize) -> Option<[Option<Exit>; 2]> {
        let only = |exit| Some([exit, None]);
        let fault = |fault| only(Some(Exit::Fault(fault)));
        let Block {
            start, ref state, ..
        } = self.blocks[block];
        let (mut address, mut state) = (start, state.clone());
        let next_known = self.known.next_after(start);
        let next_block = self.by_start.range(start + 1..).next();
        let next_block = next_block.map(|(&start, _)| start);
        let (mut compared, mut pushes) = (None, 0);
        self.blocks[block].call = None;

        loop {
            self.known.spend(1)?;
            self.blocks[block].end = address;
            if Some(address) == next_block || address == next_known {
                return only(self.arrive(block, address, &state, None));
            }
            let instruction = self.known.code.decode(address);
            let Some(instruction) = instruction.filter(|instruction| instruction.end <= next_known)
            else {
                return fault(Fault::Lost);
            };
            for effect in instruction.effects.iter().flatten() {
                match *effect {
                    Effect::Store(from, _) if state.get(from) == Value::Link => {
                        return fault(Fault::SecondPrologue);
                    }
                    Effect::Store(from, _) if matches!(state.get(from), Value::Caller(_)) => {}
                    Effect::Store(_, to) | Effect::Overwrite(to, _) if to == Sum(A::SP, -8) => {
                        pushes += 1
                    }
                    Effect::Compare(left, right) if left == A::SP => compared = Some(right),
                    Effect::Compare(left, right) if right == A::SP => compared = Some(left),
                    _ => {}
                }
            }
            state.apply(&instruction, address);
            let end = instruction.end;
            if matches!(instruction.flow, Flow::Next | Flow::Nop | Flow::SystemCall) {
                address = end;
                continue;
            }

            self.blocks[block].end = end;
            return match instruction.flow {
                Flow::Return(register) => {
                    self.returns = true;
                    only(leave(&state, register))
                }
                // A jump to another stack, as in `longjmp`.
                Flow::Jump(Target::Register(_) | Target::Computed)
                    if state.depth().is_none() && state.rule(false).is_none() =>
                {
                    only(None)
                }
                _ if state.rule(false).is_none() => fault(Fault::Lost),
                Flow::Call(target) => only(self.call(block, end, target, pushes, &state)),
                Flow::Jump(Target::Direct(target)) => {
                    only(self.arrive(block, target, &state, None))
                }
                Flow::Jump(target) => only(self.jump(block, address, target, &state)),
                Flow::Branch { target, if_equal } => {
                    Some([(target, true), (end, false)].map(|(to, is_taken)| {
                        let Some(register) = compared.filter(|_| if_equal == Some(is_taken)) else {
                            return self.arrive(block, to, &state, None);
                        };
                        let mut state = state.clone();
                        state.equate_stack_pointer(register);
                        self.arrive(block, to, &state, None)
                    }))
                }
                _ => only(None),
            };
        }
    }

    fn call(
        &mut self,
        block: usize,
        end: u64,
        target: Target,
        pushes: usize,
        state: &State<A>,
    ) -> Option<Exit> {
        let Block {
            start, call_before, ..
        } = self.blocks[block];
        let call = Call {
            return_address: end,
            depth: state.depth(),
            is_aligned: state
                .depth()
                .is_none_or(|depth| depth % STACK_ALIGNMENT == 0),
            // A prologue may push one word to align the stack.
            has_pushed: pushes > 1
                || call_before.is_some_and(|before| before.depth < state.depth()),
            target,
        };
        self.blocks[block].call = Some(call);

        // Only the callers of leaves may spare themselves the alignment.
        let is_implausible = !call.is_aligned
            && call_before.is_none()
            && self.assumption.ground != Ground::Start
            && !self.known.is_leaf(target);
        if is_implausible {
            return Some(Exit::Fault(Fault::Lost));
        }
        if self.cuts.contains(&end)
            || self.known.never_returns(target)
            || !self.assumption.home.contains(&start) && !self.leads_home(end)
        {
            return None;
        }
        // The padding goes with the call, so that paths meet at the code after it.
        let next = self.known.skip_nops(end);
        self.blocks[block].end = next;
        match self.arrive(block, next, state, Some(call)) {
            Some(Exit::Fault(Fault::Unbalanced(_))) => None,
            exit => exit,
        }
    }

    /// Whether the cold code at `address` goes back to the main part, or returns.
    fn leads_home(&self, address: u64) -> bool {
        self.known
            .straight_run(address)
            .any(|(_, instruction)| match instruction.flow {
                Flow::Jump(Target::Direct(target)) | Flow::Branch { target, .. } => {
                    self.assumption.home.contains(&target)
                }
                flow => matches!(flow, Flow::Return(_)),
            })
    }

    /// A jump to an address that the instruction does not hold.
    fn jump(
        &mut self,
        block: usize,
        address: u64,
        target: Target,
        state: &State<A>,
    ) -> Option<Exit> {
        let value = match target {
            Target::Slot(_) => Value::Global,
            Target::Register(register) => state.get(register),
            _ => Value::Unknown,
        };
        let table = match (value, target) {
            (Value::Global, _)
                if state.depth() == Some(State::<A>::ENTRY_DEPTH + LAZY_BINDING_BYTES)
                    && self.is_stub() =>
            {
                return Some(Exit::Proof);
            }
            (Value::ReturnAddress, Target::Register(register)) => {
                return leave(state, Some(register));
            }
            (Value::Address(_), Target::Register(register))
                if A::VENEER_REGISTERS.contains(&register) =>
            {
                return fitting(state, &A::ON_ENTRY);
            }
            (Value::Global, _) => return fitting(state, &A::ON_ENTRY),
            // After an epilogue, it is a tail call.
            _ if self.blocks[block].state.depth() > state.depth()
                && state.fits(&A::ON_ENTRY) == Fit::Whole =>
            {
                return Some(Exit::Proof);
            }
            (Value::Entry(table), _) => Some(table),
            _ => None,
        };
        // All jumps through one table lead to the same places, and so have the same frame.
        if let Some(rule) = table.and_then(|table| self.known.rule_of_table(table)) {
            return fitting(state, &rule);
        }
        self.dispatches.insert(address, (table, state.clone()));
        None
    }

    /// Whether the code so far is as short and straight as a PLT's.
    fn is_stub(&self) -> bool {
        self.blocks.len() <= 2
            && self
                .blocks
                .iter()
                .all(|block| block.call.is_none() && block.end - block.start <= 32)
    }

    fn arrive(
        &mut self,
        from: usize,
        address: u64,
        state: &State<A>,
        call: Option<Call>,
    ) -> Option<Exit> {
        let is_own_start = address == self.blocks[0].start;
        if !is_own_start && let Some(rule) = self.known.rule_at(address) {
            return fitting(state, &rule);
        }
        let Some(&block) = self.by_start.get(&address) else {
            let is_code = self.known.code.addresses().contains(&address);
            return is_code.then(|| Exit::To(self.add_block(address, state, Some((from, call)))));
        };

        let other = &self.blocks[block];
        let mut met = other.state.clone();
        if met.meet(state, address) {
            let differs = other
                .state
                .depth()
                .zip(state.depth())
                .is_some_and(|(a, b)| a != b);
            let follows_call = call.or(other.parent.and_then(|(_, call)| call)).is_some();
            if differs && (follows_call || is_own_start) || met.rule(false).is_none() {
                return Some(Exit::Fault(Fault::Conflict(block)));
            }
            self.blocks[block].state = met;
            self.queue.insert((address, block));
        }
        Some(Exit::To(block))
    }
}

/// A return, to the address in `register` or else on top of the stack.
fn leave<A: InstructionSet>(state: &State<A>, register: Option<u8>) -> Option<Exit> {
    let rule = match register {
        Some(register) => Rule::offset(A::SP, 0, Slot::in_register(register)),
        None => A::ON_ENTRY,
    };
    fitting(state, &rule)
}

/// What it means to reach code in which `rule` holds.
fn fitting<A: InstructionSet>(state: &State<A>, rule: &Rule) -> Option<Exit> {
    match state.fits(rule) {
        _ if rule.form != form::OFFSET && rule.form != form::LOADED => None,
        Fit::Whole => Some(Exit::Proof),
        Fit::CallerOnly => None,
        Fit::Wrong => Some(Exit::Fault(Fault::Unbalanced(state.depth()))),
    }
}
