//! Rules in the form that BPF reads: see [`profiler_common::abi::table`].

use foldhash::HashMap;
use profiler_common::abi::table::{
    BUCKET_BITS, BUCKETS, BUCKETS_AT, CHUNK_BITS, CHUNK_BYTES, MAX_CHUNK_WORDS, ROWS_AT,
};
use profiler_common::unwind::{Ending, Rule};
use serde::{Deserialize, Serialize};

use super::Span;

const NO_RULE: Rule = Rule::end(Ending::NoUnwindData);

/// The rules of one chunk of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// The file offset of the chunk, divided by its size.
    pub number: u32,
    /// The words of a chunk block, whose key is left for the agent to set.
    #[serde(with = "serde_bytes")]
    pub block: Vec<u8>,
}

impl Chunk {
    /// A chunk in which every walk ends the same way.
    pub fn ending(number: u32, ending: Ending) -> Self {
        build(number, &[(0, Rule::end(ending))])
    }

    /// The block, if its size is that of one. Any such block is safe to search.
    pub fn words(&self) -> Option<Vec<u64>> {
        let (words, rest) = self.block.as_chunks::<8>();
        let is_block = rest.is_empty() && (ROWS_AT..=MAX_CHUNK_WORDS).contains(&words.len());
        is_block.then(|| words.iter().map(|word| u64::from_le_bytes(*word)).collect())
    }
}

/// Cuts ordered spans of file offsets into chunks.
pub fn encode(spans: &[Span]) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    let mut rows: Vec<(u16, Rule)> = Vec::new();
    let mut add_row = |offset: u64, rule: Rule, number: &mut u32| {
        if (offset >> CHUNK_BITS) as u32 != *number && !rows.is_empty() {
            chunks.push(build(*number, &rows));
            rows.clear();
        }
        *number = (offset >> CHUNK_BITS) as u32;
        if rows.is_empty() && offset as u16 != 0 {
            rows.push((0, NO_RULE));
        }
        if rows.last().is_none_or(|(_, last)| *last != rule) {
            rows.push((offset as u16, rule));
        }
    };

    let mut number = 0;
    for (n, span) in spans.iter().enumerate() {
        let mut offset = span.start;
        while offset < span.end {
            add_row(offset, span.rule, &mut number);
            offset = (offset + 1).next_multiple_of(CHUNK_BYTES);
        }
        let is_joined = spans.get(n + 1).is_some_and(|next| next.start == span.end);
        if !is_joined && span.end % CHUNK_BYTES != 0 {
            add_row(span.end, NO_RULE, &mut number);
        }
    }
    if !rows.is_empty() {
        chunks.push(build(number, &rows));
    }
    chunks
}

/// `rows` are ordered, and the first is at zero.
fn build(number: u32, rows: &[(u16, Rule)]) -> Chunk {
    let mut words = vec![0u64; ROWS_AT + rows.len().div_ceil(2)];

    let mut row = 0;
    for bucket in 0..=BUCKETS {
        while rows
            .get(row + 1)
            .is_some_and(|next| usize::from(next.0) <= bucket << BUCKET_BITS)
        {
            row += 1;
        }
        words[BUCKETS_AT + bucket / 4] |= (row as u64) << (bucket % 4 * 16);
    }

    let mut places = HashMap::default();
    for (n, &(offset, rule)) in rows.iter().enumerate() {
        let mut rule = rule.to_words();
        // The last place is kept for the rules that find no room, which only a made-up file has.
        if words.len() + 4 > MAX_CHUNK_WORDS && !places.contains_key(&rule) {
            rule = Rule::end(Ending::UnsupportedRule).to_words();
        }
        let place = *places.entry(rule).or_insert_with(|| {
            words.extend(rule);
            words.len() as u64 - 2
        });
        words[ROWS_AT + n / 2] |= (place << 16 | u64::from(offset)) << (n % 2 * 32);
    }
    let block = bytemuck::cast_slice(&words).to_vec();
    Chunk { number, block }
}
