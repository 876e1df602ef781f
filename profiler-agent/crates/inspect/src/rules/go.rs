//! Rules for Go code, from the runtime's table of frame sizes.
//!
//! The runtime's assembly switches stacks, which that table does not describe. Those functions
//! keep their frame pointer on the goroutine's stack, so following their instructions leads from
//! the system stack back to the goroutine. See `runtime/asm_amd64.s` and `runtime/asm_arm64.s`.

use std::ops::Range;

use profiler_common::unwind::{Ending, INJECTED_BYTES, Place, Rule, Slot, SpareSlots, form};

use super::derive::derive_function;
use super::{Coverage, Span};
use crate::code::{Code, Effect, Flow, Instruction, InstructionSet, Sum};
use crate::go::{Function, GoTable};

/// The frame pointer is saved within this many bytes after the frame is made.
const PROLOGUE_BYTES: u64 = 16;
/// No function in assembly is longer. It bounds what a made-up table can cost.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

pub fn read<A: InstructionSet>(table: &GoTable, code: &Code<A>, coverage: &mut Coverage) {
    let mut spans = Vec::new();
    for function in table.functions(coverage.wanted.clone()) {
        // The C functions of an internally linked program are listed too.
        if function.frame_sizes().next().is_some() {
            spans.extend(cover(&function, &code.within(&function.addresses)));
        }
    }
    coverage.fill(spans);
}

fn cover<A: InstructionSet>(function: &Function, code: &Code<A>) -> Vec<Span> {
    let addresses = code.addresses();
    let name = function
        .name()
        .strip_prefix(b"runtime.")
        .unwrap_or_default();
    // A signal handler has a caller after all. One that grows a stack has none: it frees the old.
    if function.is_top_frame() && name != b"sigtramp" || name.starts_with(b"morestack") {
        return vec![Span::new(addresses, Rule::ROOT)];
    }

    // A signal handler makes it look as if the interrupted code had called these.
    let is_injected = matches!(name, b"asyncPreempt" | b"sigpanic" | b"sigpanic0");
    let mut on_entry = A::ON_ENTRY;
    if is_injected && A::LINK.is_some() {
        on_entry.offset += i32::from(INJECTED_BYTES);
    }

    let mut coverage = Coverage::new(addresses.clone());
    let mut rest = Rule::end(Ending::UnsupportedRule);
    let by_size = by_frame_size(function, code, &on_entry);
    let is_followed =
        function.is_assembly() && addresses.end - addresses.start <= MAX_FUNCTION_BYTES;
    if is_followed && function.writes_stack_pointer() {
        // These leave their goroutine for good. Another thread may be running it by now.
        if name == b"mcall" || function.name() == b"gogo" {
            rest = Rule::ROOT;
            let switch = code
                .instructions()
                .find(|(_, instruction)| switches_stack::<A>(instruction));
            coverage.fill(Vec::from_iter(
                switch.map(|(_, switch)| Span::new(switch.end..addresses.end, rest)),
            ));
        } else if name == b"asmcgocall" {
            coverage.fill(Vec::from_iter(call_into_c(code, &by_size)));
        }
        coverage.fill(epilogues(code, &by_size));
    }
    if is_followed {
        coverage.fill(derive_function(code, &on_entry));
    }
    if !function.writes_stack_pointer() {
        coverage.fill(by_size);
    }
    coverage.fill(vec![Span::new(addresses, rest)]);

    let mut spans = coverage.into_spans();
    for span in spans
        .iter_mut()
        .filter(|span| is_injected && span.rule.form == form::OFFSET)
    {
        span.rule.form = form::INJECTED;
    }
    spans
}

/// The rules of a function with the frame that the toolchain lays out.
fn by_frame_size<A: InstructionSet>(
    function: &Function,
    code: &Code<A>,
    on_entry: &Rule,
) -> Vec<Span> {
    let first_frame = function.frame_sizes().find(|&(_, size)| size > 0);
    let saved_from = first_frame.and_then(|(run, _)| {
        let mut prologue = code
            .instructions()
            .take_while(|&(at, _)| at < run.start + PROLOGUE_BYTES);
        let saves =
            |effect: &Effect| matches!(*effect, Effect::Store(register, _) if register == A::FP);
        let (_, save) =
            prologue.find(|(_, instruction)| instruction.effects.iter().flatten().any(saves))?;
        Some(save.end)
    });

    let mut spans = Vec::new();
    for (run, size) in function.frame_sizes() {
        let Some(offset) = on_entry.offset.checked_add(size).filter(|_| size >= 0) else {
            continue;
        };
        // Go has no callee-saved registers but the frame pointer.
        let mut rule = Rule {
            offset,
            second: Slot::UNKNOWN,
            spares: SpareSlots::UNKNOWN,
            ..*on_entry
        };
        let mut add = |addresses: Range<u64>, rule| {
            spans.extend((!addresses.is_empty()).then(|| Span::new(addresses, rule)))
        };
        let Some(saved_from) = saved_from.filter(|_| size > 0) else {
            // Without a frame of the usual kind, only a pushed return address can be found.
            if size == 0 || A::LINK.is_none() {
                add(run, rule);
            }
            continue;
        };
        // ARM64 has the return address at the bottom of the frame, and the frame pointer below.
        let saved_fp = match A::LINK {
            Some(_) => {
                rule.return_address = const { Slot::at_base(0).unwrap() };
                const { Slot::at_base(-8).unwrap() }
            }
            None => const { Slot::at_cfa(-16).unwrap() },
        };
        let split = saved_from.clamp(run.start, run.end);
        add(run.start..split, rule);
        add(
            split..run.end,
            Rule {
                fp: saved_fp,
                ..rule
            },
        );
    }
    spans
}

/// Whether the stack pointer gets a value that does not follow from the old one.
fn switches_stack<A: InstructionSet>(instruction: &Instruction) -> bool {
    let steps = |effect: &Effect| matches!(*effect, Effect::Set(to, Sum(from, _)) if to == A::SP && from == A::SP);
    instruction.writes(A::SP) && !instruction.effects.iter().flatten().any(steps)
}

/// Code that runs straight to a return is back on its first stack, where the frame sizes hold.
fn epilogues<A: InstructionSet>(code: &Code<A>, by_size: &[Span]) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut start = code.addresses().start;
    for (_, instruction) in code.instructions() {
        if let Flow::Return(_) = instruction.flow {
            let mut epilogue = Coverage::new(start..instruction.end);
            let from = by_size.partition_point(|span| span.end <= start);
            let near = by_size[from..]
                .iter()
                .take_while(|span| span.start < instruction.end);
            epilogue.fill(near.copied().collect());
            spans.extend(epilogue.into_spans());
        }
        if !matches!(instruction.flow, Flow::Next | Flow::Nop) || switches_stack::<A>(&instruction)
        {
            start = instruction.end;
        }
    }
    spans
}

/// The rule while `asmcgocall` has C running on the system stack. A callback into Go may move the
/// goroutine's stack, so it saves the goroutine and a depth, and its frame pointer may go stale.
fn call_into_c<A: InstructionSet>(code: &Code<A>, by_size: &[Span]) -> Option<Span> {
    let mut run = code.instructions();
    let mut slots = Vec::new();
    let start = run.find_map(|(at, instruction)| {
        for effect in instruction.effects.iter().flatten() {
            match *effect {
                Effect::Store(_, Sum(base, offset @ 0..)) if base == A::SP => slots.push(offset),
                Effect::Set(to, _) | Effect::Load(to, _) if to == A::SP => slots.clear(),
                _ => {}
            }
        }
        (matches!(instruction.flow, Flow::Call(_)) && slots.len() == 2).then_some(at)
    })?;
    let (_, switch_back) = run.find(|(_, instruction)| switches_stack::<A>(instruction))?;

    let usual = Span::find(by_size, start)?.rule;
    let from_cfa = |slot: Slot| match slot.place() {
        Place::AtBase(offset) => Slot::at_cfa(i64::from(offset) - i64::from(usual.offset)),
        _ => Some(slot),
    };
    let rule = Rule {
        form: form::MOVABLE_STACK,
        // The goroutine is stored first.
        offset: slots[0],
        index: (slots[1] / 8).try_into().ok()?,
        addend: (usual.offset / 8).try_into().ok()?,
        return_address: from_cfa(usual.return_address)?,
        fp: from_cfa(usual.fp)?,
        ..usual
    };
    Some(Span::new(start..switch_back.end, rule))
}
