//! Which sources of rules a file has, and how much of its code each covers.

use object::elf::PT_GNU_EH_FRAME;
use profiler_common::unwind::{Aarch64, X86_64};
use serde::{Deserialize, Serialize};

use super::{Source, Sources};
use crate::code::{Code, InstructionSet};
use crate::{Error, Machine};

/// Code is surveyed in pieces, which bounds the memory.
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    /// Those that the file has, the one that wins first. Machine code is always the last.
    pub sources: Vec<SourceSurvey>,
    /// Without the index, all of `.eh_frame` is read for each piece of the file.
    pub has_eh_frame_index: bool,
    /// Code in which a walk ends marked. The padding between functions does not count.
    pub uncovered_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceSurvey {
    pub source: Source,
    /// Code that takes its rules from this source.
    pub covered_bytes: u64,
    /// Some entries could not be read.
    pub is_damaged: bool,
}

impl Survey {
    pub fn code_bytes(&self) -> u64 {
        let covered = self.sources.iter().map(|source| source.covered_bytes);
        covered.sum::<u64>() + self.uncovered_bytes
    }

    /// The share of the code that `bytes` are, from 0 to 1.
    pub fn share(&self, bytes: u64) -> f64 {
        bytes as f64 / self.code_bytes().max(1) as f64
    }

    pub fn source(&self, source: Source) -> Option<&SourceSurvey> {
        self.sources.iter().find(|found| found.source == source)
    }

    fn add<A: InstructionSet>(&mut self, sources: &Sources, code: &Code<A>) {
        for start in code.addresses().step_by(PIECE_BYTES as usize) {
            let piece = code.around(&(start..start), 0, PIECE_BYTES);
            let (layers, _) = sources.lay(code, &piece);
            let mut before = 0;
            for (source, covered, is_damaged) in layers.tally {
                if let Some(found) = self.sources.iter_mut().find(|found| found.source == source) {
                    found.covered_bytes += covered - before;
                    found.is_damaged |= is_damaged;
                }
                before = covered;
            }
            for gap in layers.coverage.gaps() {
                let gap = gap.start.max(piece.start)..gap.end.min(piece.end);
                self.uncovered_bytes += gap.end.saturating_sub(code.skip_padding(&gap));
            }
        }
    }
}

/// Compiles all the rules of a file, to say where they come from.
pub fn survey(bytes: &[u8], debug_file: Option<&[u8]>) -> Result<Survey, Error> {
    let sources = Sources::of(bytes, debug_file)?;
    let elf = &sources.elf;
    let has_eh_frame_index = elf
        .segment_address(PT_GNU_EH_FRAME)
        .is_some_and(|index| elf.bytes_from(index).is_some());
    let present = [
        (Source::GoTable, sources.go.is_some()),
        (
            Source::EhFrame,
            has_eh_frame_index || elf.has_section(".eh_frame"),
        ),
        (
            Source::DebugFrame,
            sources.files().any(|file| file.has_section(".debug_frame")),
        ),
        (Source::MachineCode, true),
    ];
    let present = present.into_iter().filter(|&(_, is_present)| is_present);
    let mut survey = Survey {
        sources: Vec::from_iter(present.map(|(source, _)| SourceSurvey {
            source,
            covered_bytes: 0,
            is_damaged: false,
        })),
        has_eh_frame_index,
        uncovered_bytes: 0,
    };
    for segment in elf.code_segments() {
        match elf.machine {
            Machine::X86_64 => survey.add::<X86_64>(&sources, &elf.code(&segment)),
            _ => survey.add::<Aarch64>(&sources, &elf.code(&segment)),
        }
    }
    Ok(survey)
}
