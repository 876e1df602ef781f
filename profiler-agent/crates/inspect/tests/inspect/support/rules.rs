//! The rules of a whole file, looked up as BPF does.

use std::collections::HashMap;

use profiler_common::abi::table::{CHUNK_BITS, CodeKey, find_rule};
use profiler_common::unwind::Rule;
use profiler_inspect::{Facts, compile_rules, describe};

/// The largest piece that the agent asks for.
pub const MEBIBYTE_CHUNKS: u32 = 16;

pub struct FileRules {
    pub facts: Facts,
    blocks: HashMap<u32, Vec<u64>>,
}

impl FileRules {
    pub fn of(bytes: &[u8]) -> Self {
        Self::in_pieces(bytes, None, MEBIBYTE_CHUNKS)
    }

    pub fn in_pieces(bytes: &[u8], debug_file: Option<&[u8]>, chunks: u32) -> Self {
        let starts = (0..=(bytes.len() >> CHUNK_BITS) as u32).step_by(chunks as usize);
        let compiled = starts
            .flat_map(|start| compile_rules(bytes, debug_file, start..start + chunks).unwrap());
        Self {
            facts: describe(bytes, 0).unwrap(),
            blocks: compiled
                .map(|chunk| (chunk.number, chunk.words().unwrap()))
                .collect(),
        }
    }

    /// The rule at an ELF address. `None` outside the code.
    pub fn at(&self, address: u64) -> Option<Rule> {
        let offset = self.facts.segments.iter().find_map(|segment| {
            let into = address
                .checked_sub(segment.address)
                .filter(|&into| into < segment.size)?;
            Some((segment.file_offset + into) as u32)
        })?;
        find_rule(
            &self.blocks.get(&(offset >> CHUNK_BITS))?[..],
            0,
            CodeKey::new(0, offset),
        )
    }
}
