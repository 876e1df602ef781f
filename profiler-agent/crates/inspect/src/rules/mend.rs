//! Unwind data that the code contradicts.
//!
//! Assembly often has an entry with nothing in it, which claims that the stack pointer never moves.
//! glibc's multiplication of big numbers and some of OpenSSL's helpers move it all the same.

use super::derive::derive_function;
use super::{Coverage, Span};
use crate::code::{Code, Flow, InstructionSet};
use profiler_common::unwind::{Ending, Rule, Slot};

/// Shorter functions are not worth reading a page for.
const MIN_BYTES: u64 = 64;
const PROLOGUE_INSTRUCTIONS: usize = 4;

/// Returns whether a wider window might mend more, or otherwise.
pub fn mend<A: InstructionSet>(code: &Code<A>, coverage: &mut Coverage) -> bool {
    let is_suspect = |span: &&Span| span.rule == A::ON_ENTRY && span.end - span.start >= MIN_BYTES;
    let (mut mended, mut has_doubts) = (Vec::new(), false);
    for span in coverage.spans().iter().filter(is_suspect) {
        // A span that the window cuts off may not start at an instruction.
        if span.start == coverage.wanted.start {
            has_doubts = true;
            continue;
        }
        let function = code.within(&(span.start..span.end));
        let prologue = function.instructions().take(PROLOGUE_INSTRUCTIONS);
        let mut prologue = prologue.take_while(|(_, instruction)| instruction.flow == Flow::Next);
        if prologue.any(|(_, instruction)| instruction.writes(A::SP)) {
            mended.extend(rederive(&function, &A::ON_ENTRY));
        }
    }

    // ARM64's PLT pushes a pair of words before it enters the loader, and glibc's entry for that
    // leaves them out: it puts the return address in the caller's frame.
    let is_outside =
        |span: &Span| span.rule.base == A::SP && Some(span.rule.return_address) == Slot::at_cfa(8);
    for run in coverage
        .spans()
        .chunk_by(|a, b| a.end == b.start && is_outside(a) == is_outside(b))
    {
        if let [first, .., last] = run
            && is_outside(first)
            && first.rule.offset == 0
            && let Some(pushed) = Slot::at_cfa(-8)
        {
            // The landing pad comes before the first of those rows.
            let function = code.within(&(first.start.saturating_sub(4)..last.end));
            mended.extend(rederive(&function, &Rule::offset(A::SP, 16, pushed)));
        }
    }
    has_doubts |= !mended.is_empty() || coverage.spans().iter().any(is_outside);
    coverage.replace(mended);
    has_doubts
}

fn rederive<A: InstructionSet>(function: &Code<A>, on_entry: &Rule) -> Vec<Span> {
    let mut rules = Coverage::new(function.addresses());
    rules.fill(derive_function(function, on_entry));
    rules.fill(vec![Span::new(
        function.addresses(),
        Rule::end(Ending::DamagedUnwindData),
    )]);
    rules.into_spans()
}
