//! Unwind rules for a piece of a file, from the best source that covers each address.

mod cfi;
mod chunk;
mod coverage;
mod derive;
mod expression;
mod frame_sections;
mod go;
mod mend;
mod sources;
mod survey;
mod symbols;
mod trampolines;

use std::ops::Range;

use profiler_common::abi::table::CHUNK_BYTES;
use profiler_common::unwind::{Aarch64, Rule, X86_64, form};

pub use chunk::Chunk;
use coverage::{Coverage, Span};
pub use sources::Source;
use sources::Sources;
pub use survey::{SourceSurvey, Survey, survey};

use crate::{Error, Machine};

const NEAR_BYTES: u64 = 1024;

/// Compiles those of the numbered `chunks` of the file that hold code. A separate `debug_file`
/// adds its `.debug_frame` and its symbols, and is ignored if it cannot be read.
///
/// The cost follows the size of the piece, not of the file, and nothing is kept between calls.
pub fn compile_rules(
    bytes: &[u8],
    debug_file: Option<&[u8]>,
    chunks: Range<u32>,
) -> Result<Vec<Chunk>, Error> {
    let wanted = u64::from(chunks.start) * CHUNK_BYTES..u64::from(chunks.end) * CHUNK_BYTES;
    let (spans, _) = cover(&Sources::of(bytes, debug_file)?, wanted);
    Ok(chunk::encode(&spans))
}

/// The rule for one byte, at a small part of the cost of its chunk. `None` unless tables give it, and
/// all those near it: elsewhere the chunk may know better.
pub fn compile_rule(bytes: &[u8], file_offset: u32) -> Result<Option<Rule>, Error> {
    let start = u64::from(file_offset) / NEAR_BYTES * NEAR_BYTES;
    let (spans, has_derived) = cover(&Sources::of(bytes, None)?, start..start + NEAR_BYTES);
    let rule = Span::find(&spans, file_offset.into()).map(|span| span.rule);
    Ok(rule.filter(|rule| !has_derived && (rule.form != form::END || *rule == Rule::ROOT)))
}

/// As [`Sources::cover`], for offsets in the file.
fn cover(sources: &Sources, wanted: Range<u64>) -> (Vec<Span>, bool) {
    let (mut by_offset, mut has_derived) = (Coverage::new(wanted.clone()), false);
    for segment in sources.elf.code_segments() {
        let start = wanted.start.max(segment.file_offset);
        let end = wanted.end.min(segment.file_offset + segment.size);
        if start >= end {
            continue;
        }
        let bias = segment.address.wrapping_sub(segment.file_offset);
        let addresses = start.wrapping_add(bias)..end.wrapping_add(bias);
        let (mut spans, is_derived) = match sources.elf.machine {
            Machine::X86_64 => sources.cover::<X86_64>(&sources.elf.code(&segment), addresses),
            _ => sources.cover::<Aarch64>(&sources.elf.code(&segment), addresses),
        };
        for span in &mut spans {
            span.start = span.start.wrapping_sub(bias);
            span.end = span.end.wrapping_sub(bias);
        }
        by_offset.fill(spans);
        has_derived |= is_derived;
    }
    (by_offset.into_spans(), has_derived)
}
