//! A module's instructions, and what it knows of its source files.

use std::time::SystemTime;

use profiler_inspect::Disassembled;
use serde::Serialize;

use super::dwarf::InflatedCache;
use super::module::Module;
use crate::symbolize::binaries::{Build, CodeQuestion};

/// The most that is listed of one function, around the address that was asked for.
const MAX_FUNCTION_BYTES: u64 = 512 << 10;
/// An instruction's class can depend on those that follow it.
const LOOKAHEAD_BYTES: u64 = 256;

/// Sent as the value inside it, whose type the question implies.
#[derive(Serialize)]
#[serde(untagged)]
pub enum CodeAnswer {
    Build(Build),
    Function(Vec<Disassembled>),
    Instructions(Vec<Option<Disassembled>>),
}

impl Module {
    pub fn code(&self, question: CodeQuestion, cache: &mut InflatedCache) -> CodeAnswer {
        match question {
            CodeQuestion::Build { address } => {
                let dwarf = address.and_then(|address| Some((self.dwarf(cache)?, address)));
                let checksums = dwarf.map(|(dwarf, at)| dwarf.units.source_checksums(at));
                CodeAnswer::Build(Build {
                    modified: self.modified(),
                    checksums: checksums.unwrap_or_default(),
                })
            }
            CodeQuestion::Function { address } => {
                let in_go = self.go_table().and_then(|go| go.extent(address));
                let extent = self.program().extent(address).or(in_go);
                let extent = extent.map(|code| {
                    let start = code
                        .start
                        .max(address.saturating_sub(MAX_FUNCTION_BYTES / 2));
                    start..code.end.min(start.saturating_add(MAX_FUNCTION_BYTES))
                });
                let listed = extent.map(|code| self.program().disassemble(code, usize::MAX));
                CodeAnswer::Function(listed.unwrap_or_default())
            }
            CodeQuestion::Instructions { addresses } => {
                let one = |at: u64| {
                    let code = at..at.saturating_add(LOOKAHEAD_BYTES);
                    self.program().disassemble(code, 1).pop()
                };
                CodeAnswer::Instructions(addresses.into_iter().map(one).collect())
            }
        }
    }

    fn modified(&self) -> Option<SystemTime> {
        let file = &self.files.with_code()?.mapped.file;
        let time = file.metadata().ok()?.modified().ok()?;
        Some(time.max(SystemTime::UNIX_EPOCH))
    }
}
