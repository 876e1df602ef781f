//! Unwind data that the code contradicts.
//!
//! Assembly often has an entry with nothing in it, which claims that the stack pointer never moves.
//! glibc's multiplication of big numbers and some of OpenSSL's helpers move it all the same.

use super::derive::derive_function;
use super::{Coverage, Span};
use crate::code::{Code, Flow, InstructionSet};
use profiler_common::unwind::{Ending, Rule};

/// Shorter functions are not worth reading a page for.
const MIN_BYTES: u64 = 64;
const PROLOGUE_INSTRUCTIONS: usize = 4;

pub fn mend<A: InstructionSet>(code: &Code<A>, coverage: &mut Coverage) {
    let is_suspect = |span: &&Span| {
        // A span that the window cuts off may not start at an instruction.
        span.rule == A::ON_ENTRY
            && span.end - span.start >= MIN_BYTES
            && span.start != coverage.wanted.start
    };
    let mut mended = Vec::new();
    for span in coverage.spans().iter().filter(is_suspect) {
        let function = code.within(&(span.start..span.end));
        let prologue = function.instructions().take(PROLOGUE_INSTRUCTIONS);
        let mut prologue = prologue.take_while(|(_, instruction)| instruction.flow == Flow::Next);
        if prologue.any(|(_, instruction)| instruction.writes(A::SP)) {
            let mut rules = Coverage::new(function.addresses());
            rules.fill(derive_function(&function, &A::ON_ENTRY));
            rules.fill(vec![Span::new(
                function.addresses(),
                Rule::end(Ending::DamagedUnwindData),
            )]);
            mended.extend(rules.into_spans());
        }
    }
    coverage.replace(mended);
}
