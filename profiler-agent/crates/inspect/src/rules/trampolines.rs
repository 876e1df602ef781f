//! Code that no call leads to: the starts of programs, threads and fibers, and the return from a
//! signal handler. Its unwind data is often missing or wrong, so it is known by its instructions.

use std::ops::Range;

use profiler_common::unwind::{Rule, form};

use super::{Coverage, Span};
use crate::code::{Code, Effect, Flow, InstructionSet, Sum, Target};
use crate::elf::Elf;

/// How far before a range of addresses a trampoline that reaches into it is looked for.
const REACH_BYTES: u64 = 256;
const MAX_ROOT_INSTRUCTIONS: usize = 128;
/// From the loading of a system call's number to the call, and from there to the last branch.
const MAX_SET_UP_INSTRUCTIONS: usize = 16;
const MAX_PARTING_INSTRUCTIONS: usize = 4;

#[derive(Default)]
pub struct Trampolines {
    roots: Vec<Range<u64>>,
    signal_returns: Vec<Range<u64>>,
    clones: Vec<ThreadStart>,
}

/// A system call that starts a thread.
struct ThreadStart {
    /// The instruction before the call.
    before: u64,
    /// What parent and child both run.
    shared: Range<u64>,
}

impl Trampolines {
    pub fn find<A: InstructionSet>(
        elf: &Elf,
        code: &Code<A>,
        coverage: &Coverage,
        has_go: bool,
    ) -> Self {
        let mut found = Self::default();
        let is_marked = coverage
            .span_at(elf.entry)
            .is_some_and(|span| span.rule == Rule::ROOT);
        let is_near = code
            .around(&coverage.wanted, 4 * REACH_BYTES, 0)
            .contains(&elf.entry);
        if is_near && !is_marked && (elf.is_program() || starts_loader(code, elf.entry)) {
            found
                .roots
                .extend(root_from(code, elf.entry).map(|root| root.addresses));
        }

        // A file that is linked to a C library leaves these jobs to it, short of plain assembly.
        let places = match !has_go && elf.needed().any(|name| name.starts_with(b"libc.")) {
            true => coverage.gaps(),
            false => vec![coverage.wanted.clone()],
        };
        let mut searched = 0;
        for place in places {
            let place = code.around(&place, REACH_BYTES, REACH_BYTES);
            found.search(code, &(place.start.max(searched)..place.end));
            searched = place.end.saturating_sub(REACH_BYTES);
        }
        found
    }

    fn search<A: InstructionSet>(&mut self, code: &Code<A>, place: &Range<u64>) {
        for bytes in A::SIGNAL_RETURNS {
            for start in code.find(place, bytes) {
                // Callers are looked up one byte early, and a thread that is in the system call
                // one byte late, where there is usually padding.
                let end = start + bytes.len() as u64;
                let is_spare = code.is_padding(&(end..end.saturating_add(1)));
                self.signal_returns
                    .push(start.saturating_sub(1)..end + u64::from(is_spare));
            }
        }
        for start in A::CLONE_NUMBERS
            .iter()
            .flat_map(|bytes| code.find(place, bytes))
        {
            if let Some((clone, child)) = clone_from(code, start) {
                self.clones.push(clone);
                self.roots.push(child);
            }
        }
        let exits = A::fiber_exits(code, place).into_iter();
        self.roots
            .extend(exits.filter_map(|start| Some(root_from(code, start)?.addresses)));
    }

    /// The rules that win over all others.
    pub fn spans(&self) -> Vec<Span> {
        let with = |rule| move |addresses: &Range<u64>| Span::new(addresses.clone(), rule);
        let roots = self.roots.iter().map(with(Rule::ROOT));
        roots
            .chain(self.signal_returns.iter().map(with(Rule::SIGNAL)))
            .collect()
    }

    /// Changes the form of the rules around trampolines, once every source has given its own.
    pub fn mark_surroundings<A: InstructionSet>(&self, code: &Code<A>, coverage: &mut Coverage) {
        let mut marks = Vec::new();
        for clone in &self.clones {
            let before = coverage.span_at(clone.before).map(|span| span.rule);
            if let Some(rule) = before.filter(|rule| rule.form == form::OFFSET) {
                let form = form::AFTER_CLONE;
                marks.push(Span::new(clone.shared.clone(), Rule { form, ..rule }));
            }
        }
        // A thread in the signal return's system call is just past it, where data may follow.
        for [signal, after] in coverage.spans().array_windows() {
            if signal.rule == Rule::SIGNAL
                && after.rule.form == form::END
                && after.rule != Rule::ROOT
            {
                marks.push(Span::new(after.start..after.start + 1, Rule::SIGNAL));
            }
        }
        // Any root may be a planted return address, unless a call that never returns ends there.
        for [before, root] in coverage.spans().array_windows() {
            let is_plain = before.rule.form == form::OFFSET || before.rule.form == form::END;
            if root.rule == Rule::ROOT
                && before.rule != Rule::ROOT
                && before.end == root.start
                && is_plain
                && !code.follows_call(root.start)
            {
                let form = form::BEFORE_FIBER_ENTRY;
                marks.push(Span::new(
                    root.start - 1..root.start,
                    Rule {
                        form,
                        ..before.rule
                    },
                ));
            }
        }
        coverage.replace(marks);
    }
}

/// Whether a library's entry point hands on its stack pointer, as a dynamic loader's does. That of
/// any other library is just its first function.
fn starts_loader<A: InstructionSet>(code: &Code<A>, entry: u64) -> bool {
    let code = code.within(&(entry..u64::MAX));
    let instructions = code.instructions().take(4);
    let mut effects = instructions
        .flat_map(|(_, instruction)| instruction.effects)
        .flatten();
    let first = effects.find(|effect| !matches!(effect, Effect::SetNumber(..)));
    matches!(first, Some(Effect::Set(to, from)) if to != A::FP && from == Sum(A::SP, 0))
}

struct Root {
    addresses: Range<u64>,
    /// It calls through a pointer and then makes a system call, to end its thread.
    runs_a_thread: bool,
}

/// The code from `start` that has nothing to return to. `None` if it does return.
fn root_from<A: InstructionSet>(code: &Code<A>, start: u64) -> Option<Root> {
    let (mut furthest, mut first_call_end) = (start, None);
    let (mut calls_pointer, mut runs_a_thread) = (false, false);
    for (_, instruction) in code.run_from(start).take(MAX_ROOT_INSTRUCTIONS) {
        let end = instruction.end;
        let is_last = match instruction.flow {
            Flow::Return(_) => break,
            Flow::Branch { target, .. } => {
                if target.wrapping_sub(start) < REACH_BYTES {
                    furthest = furthest.max(target);
                }
                false
            }
            Flow::Call(target) => {
                first_call_end.get_or_insert(end);
                calls_pointer |= !matches!(target, Target::Direct(_));
                let next = code.decode_flow(end).map(|next| next.flow);
                target == Target::Direct(end) || matches!(next, None | Some(Flow::Nop))
            }
            Flow::SystemCall => {
                runs_a_thread |= calls_pointer;
                runs_a_thread
            }
            flow => !flow.falls_through(),
        };
        if is_last && end > furthest {
            let addresses = start..end;
            return Some(Root {
                addresses,
                runs_a_thread,
            });
        }
    }
    // A call that never returns let us run on into the next function.
    Some(Root {
        addresses: start..first_call_end?,
        runs_a_thread: false,
    })
}

/// The system call whose number is loaded at `start`, and the code that only its child runs.
fn clone_from<A: InstructionSet>(code: &Code<A>, start: u64) -> Option<(ThreadStart, Range<u64>)> {
    let mut set_up = code.run_from(start).take(MAX_SET_UP_INSTRUCTIONS);
    let (at, call) = set_up.find(|(_, instruction)| instruction.flow != Flow::Next)?;
    if call.flow != Flow::SystemCall {
        return None;
    }
    let is_branch = |at| {
        matches!(
            code.decode_flow(at).map(|next| next.flow),
            Some(Flow::Branch { .. })
        )
    };
    let parting = code.run_from(call.end).take(MAX_PARTING_INSTRUCTIONS);
    let mut parting = parting.take_while(|(_, instruction)| instruction.flow.falls_through());
    parting.find_map(|(_, instruction)| {
        let Flow::Branch { target, .. } = instruction.flow else {
            return None;
        };
        let ways = [target, instruction.end]
            .into_iter()
            .filter(|&way| !is_branch(way));
        let child = ways
            .filter_map(|way| root_from(code, way))
            .find(|root| root.runs_a_thread)?;
        let clone = ThreadStart {
            before: at.checked_sub(1)?,
            shared: call.end..instruction.end,
        };
        Some((clone, child.addresses))
    })
}
