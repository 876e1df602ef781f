//! Unwind rules for a piece of a file, from the best source that covers each address.

mod cfi;
mod chunk;
mod coverage;
mod expression;
mod frame_sections;
mod trampolines;

use std::ops::Range;

use profiler_common::abi::table::CHUNK_BYTES;
use profiler_common::unwind::{Aarch64, Ending, Rule, X86_64};

pub use chunk::Chunk;
use coverage::{Coverage, Span};

use trampolines::Trampolines;

use crate::code::{Code, InstructionSet};
use crate::elf::Elf;
use crate::{Error, Machine};

/// Compiles those of the numbered `chunks` of the file that hold code.
///
/// The cost follows the size of the piece, not of the file, and nothing is kept between calls.
pub fn compile_rules(bytes: &[u8], chunks: Range<u32>) -> Result<Vec<Chunk>, Error> {
    let elf = Elf::parse(bytes)?;
    let wanted = u64::from(chunks.start) * CHUNK_BYTES..u64::from(chunks.end) * CHUNK_BYTES;

    let mut by_offset = Coverage::new(wanted.clone());
    for segment in elf.code_segments() {
        let start = wanted.start.max(segment.file_offset);
        let end = wanted.end.min(segment.file_offset + segment.size);
        if start >= end {
            continue;
        }
        let bias = segment.address.wrapping_sub(segment.file_offset);
        let addresses = start.wrapping_add(bias)..end.wrapping_add(bias);
        let code = bytes
            .get(segment.file_offset as usize..)
            .unwrap_or_default();
        let code = &code[..code.len().min(segment.size as usize)];
        let mut spans = match elf.machine {
            Machine::X86_64 => cover::<X86_64>(&elf, &Code::new(segment.address, code), addresses),
            _ => cover::<Aarch64>(&elf, &Code::new(segment.address, code), addresses),
        };
        for span in &mut spans {
            span.start = span.start.wrapping_sub(bias);
            span.end = span.end.wrapping_sub(bias);
        }
        by_offset.fill(spans);
    }
    Ok(chunk::encode(&by_offset.into_spans()))
}

/// A rule for every one of `addresses`.
fn cover<A: InstructionSet>(elf: &Elf, code: &Code<A>, addresses: Range<u64>) -> Vec<Span> {
    let mut coverage = Coverage::new(code.around(&addresses, 64, 64));
    let mut is_damaged = frame_sections::read_eh_frame::<A>(elf, &mut coverage).is_err();
    is_damaged |= frame_sections::read_debug_frame::<A>(elf, &mut coverage).is_err();

    let trampolines = Trampolines::find(elf, code, &coverage);
    coverage.replace(trampolines.spans());

    let ending = match is_damaged {
        true => Ending::DamagedUnwindData,
        false => Ending::NoUnwindData,
    };
    coverage.fill(vec![Span::new(addresses, Rule::end(ending))]);
    trampolines.mark_surroundings(code, &mut coverage);
    coverage.into_spans()
}
