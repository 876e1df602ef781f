//! The sources of rules, and the order in which they are asked.

use std::ops::Range;

use profiler_common::unwind::{Ending, Rule};
use serde::{Deserialize, Serialize};

use super::trampolines::Trampolines;
use super::{Coverage, Span, derive, frame_sections, go, mend, symbols};
use crate::code::{Code, InstructionSet};
use crate::elf::Elf;
use crate::{Error, GoTable};

/// The rules at the edges of a piece depend on the instructions just outside it.
const MARGIN_BYTES: u64 = 64;
/// How far before a piece the start of a function without a table is looked for.
const LOOK_BACK_BYTES: u64 = 64 << 10;

/// Where rules come from. An earlier source wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Go's function table.
    GoTable,
    EhFrame,
    /// In the file itself or in its debug file.
    DebugFrame,
    /// The instructions, where they prove a rule.
    MachineCode,
}

pub struct Sources<'data> {
    pub elf: Elf<'data>,
    pub debug_file: Option<Elf<'data>>,
    pub go: Option<GoTable<'data>>,
}

/// The rules for some addresses, as the sources are laid one under another.
pub struct Layers {
    pub coverage: Coverage,
    /// Each source that was asked, the bytes covered after it, and whether it is damaged.
    pub tally: Vec<(Source, u64, bool)>,
    has_derived: bool,
}

impl Layers {
    fn note(&mut self, source: Source, addresses: &Range<u64>, is_damaged: bool) {
        self.tally
            .push((source, self.coverage.bytes_within(addresses), is_damaged));
    }
}

impl<'data> Sources<'data> {
    pub fn of(bytes: &'data [u8], debug_file: Option<&'data [u8]>) -> Result<Self, Error> {
        let elf = Elf::parse(bytes)?;
        let debug_file = debug_file.and_then(|bytes| Elf::parse(bytes).ok());
        Ok(Self {
            debug_file: debug_file.filter(|debug_file| debug_file.machine == elf.machine),
            go: GoTable::of(&elf),
            elf,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &Elf<'data>> {
        [&self.elf].into_iter().chain(&self.debug_file)
    }

    /// Rules for all of `addresses` that lie in `code`, and maybe for some around them. Also whether
    /// they depend on instructions, which say more the more of them are read.
    pub fn cover<A: InstructionSet>(
        &self,
        code: &Code<A>,
        addresses: Range<u64>,
    ) -> (Vec<Span>, bool) {
        let (layers, trampolines) = self.lay(code, &addresses);

        let (mut coverage, has_derived) = (layers.coverage, layers.has_derived);
        let ending = match layers.tally.iter().any(|&(_, _, is_damaged)| is_damaged) {
            true => Ending::DamagedUnwindData,
            false => Ending::NoUnwindData,
        };
        coverage.fill(vec![Span::new(coverage.wanted.clone(), Rule::end(ending))]);
        trampolines.mark_surroundings(code, &mut coverage);
        let mut spans = coverage.into_spans();
        // ARM64's vDSO ends with the return from a signal: a thread in that call is past the code.
        if let Some(last) = spans
            .last_mut()
            .filter(|last| last.rule == Rule::SIGNAL && last.end == code.addresses().end)
        {
            last.end += 1;
        }
        (spans, has_derived)
    }

    pub fn lay<A: InstructionSet>(
        &self,
        code: &Code<A>,
        addresses: &Range<u64>,
    ) -> (Layers, Trampolines) {
        let window = code.around(addresses, MARGIN_BYTES, MARGIN_BYTES);
        let mut layers = self.read_tables(code, window.clone(), addresses);
        let first_rule = layers.coverage.spans().first();
        if window.start < addresses.start
            && first_rule.is_none_or(|span| span.start > addresses.start)
        {
            let window = code.around(addresses, LOOK_BACK_BYTES, MARGIN_BYTES);
            layers = self.read_tables(code, window, addresses);
        }

        let coverage = &mut layers.coverage;
        layers.has_derived = mend::mend(code, coverage);
        let trampolines = Trampolines::find(&self.elf, code, coverage, self.go.is_some());
        coverage.replace(trampolines.spans());
        let mut gaps = coverage.gaps();
        gaps.retain(|gap| !code.is_padding(gap));
        if !gaps.is_empty() {
            layers.has_derived = true;
            let starts = self
                .files()
                .flat_map(|file| symbols::function_starts(file, &gaps));
            coverage.fill(derive::derive(
                &self.elf,
                code,
                coverage,
                &gaps,
                window.start,
                starts,
            ));
        }
        layers.note(Source::MachineCode, addresses, false);
        (layers, trampolines)
    }

    fn read_tables<A: InstructionSet>(
        &self,
        code: &Code<A>,
        window: Range<u64>,
        addresses: &Range<u64>,
    ) -> Layers {
        let mut layers = Layers {
            coverage: Coverage::new(window),
            tally: Vec::new(),
            has_derived: false,
        };
        if let Some(table) = &self.go {
            go::read(table, code, &mut layers.coverage);
            layers.note(Source::GoTable, addresses, false);
        }
        let outcome = frame_sections::read_eh_frame::<A>(&self.elf, &mut layers.coverage);
        layers.note(Source::EhFrame, addresses, outcome.is_err());
        // This section has no index and may be compressed, so it is read only if it can help.
        for file in self.files().filter(|file| file.has_section(".debug_frame")) {
            if !layers
                .coverage
                .gaps()
                .iter()
                .all(|gap| code.is_padding(gap))
            {
                let outcome = frame_sections::read_debug_frame::<A>(file, &mut layers.coverage);
                layers.note(Source::DebugFrame, addresses, outcome.is_err());
            }
        }
        layers
    }
}
