//! Hides a real file's unwind tables, and compares the rules that are then derived from its
//! machine code with the compiler's own, instruction by instruction.

use std::fmt;
use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, elf};
use profiler_common::unwind::{Aarch64, Arch, Place, Rule, Slot, X86_64, form};
use profiler_inspect::Machine;
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Opcode};

use super::rules::FileRules;

pub const TABLES: &[&str] = &[".eh_frame", ".eh_frame_hdr", ".debug_frame"];
pub const SYMBOLS: &[&str] = &[".symtab", ".dynsym"];

/// A copy of an ELF file in which the named sections are empty.
pub fn without(bytes: &[u8], names: &[&str]) -> Vec<u8> {
    let file = ElfFile64::<LittleEndian>::parse(bytes).unwrap();
    let header = file.elf_header();
    let mut copy = bytes.to_vec();
    for section in names.iter().filter_map(|name| file.section_by_name(name)) {
        let entry = header.e_shoff(LittleEndian) as usize + 64 * section.index().0;
        copy[entry + 32..][..8].fill(0);
    }
    for (n, segment) in file.elf_program_headers().iter().enumerate() {
        if segment.p_type(LittleEndian) == elf::PT_GNU_EH_FRAME && names.contains(&".eh_frame_hdr")
        {
            copy[header.e_phoff(LittleEndian) as usize + 56 * n..][..4].fill(0);
        }
    }
    copy
}

#[derive(Default)]
pub struct Comparison {
    /// Instructions that the compiler gave a rule, padding aside.
    pub instructions: usize,
    pub derived: usize,
    /// Derived rules with another base register, of which only the slots can be compared.
    pub other_base: usize,
    /// The address, the compiler's rule and ours.
    pub different: Vec<(u64, Rule, Rule)>,
}

impl Comparison {
    pub fn of(bytes: &[u8], hidden: &[u8], chunks_a_piece: u32) -> Self {
        let (given, derived) = (
            FileRules::of(bytes),
            FileRules::in_pieces(hidden, None, chunks_a_piece),
        );
        let mut comparison = Self::default();
        for address in instructions(bytes, given.facts.machine) {
            let (Some(given), Some(ours)) = (given.at(address), derived.at(address)) else {
                continue;
            };
            if given.form == form::END && given != Rule::ROOT {
                continue;
            }
            comparison.instructions += 1;
            if ours.form == form::END && ours != Rule::ROOT {
                continue;
            }
            comparison.derived += 1;
            comparison.other_base += usize::from(given.base != ours.base);
            let agrees = match derived.facts.machine {
                Machine::X86_64 => agree::<X86_64>(&given, &ours),
                _ => agree::<Aarch64>(&given, &ours),
            };
            if !agrees {
                comparison.different.push((address, given, ours));
            }
        }
        comparison
    }

    /// A few differences are allowed since compilers' tables have slips: some rows start late.
    #[track_caller]
    pub fn assert_agreement(&self, least_coverage: f64) {
        let addresses = Vec::from_iter(self.different.iter().take(20).map(|(address, ..)| address));
        assert!(
            self.different.len() <= self.instructions / 50_000,
            "{self}, at {addresses:#x?}\n{:?}",
            self.different[0]
        );
        assert!(self.coverage() >= least_coverage, "{self}");
    }

    pub fn coverage(&self) -> f64 {
        self.derived as f64 / self.instructions as f64
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} instructions, {:.2}% derived, {} on another base, {} different",
            self.instructions,
            100.0 * self.coverage(),
            self.other_base,
            self.different.len()
        )
    }
}

/// Whether two rules can both be right. A saved register is for a while in two places at once,
/// and compilers tell of that late.
fn agree<A: Arch>(given: &Rule, ours: &Rule) -> bool {
    let is_plain = |rule: &Rule| {
        [form::OFFSET, form::AFTER_CLONE, form::BEFORE_FIBER_ENTRY].contains(&rule.form)
    };
    if [given, ours]
        .iter()
        .any(|rule| [form::END, form::SIGNAL].contains(&rule.form))
    {
        return given.form == ours.form;
    }
    let is_comparable = given.base == ours.base && is_plain(given) == is_plain(ours);
    if !is_comparable && ours.base != A::FP && given.base == A::SP && is_plain(given) {
        return false;
    }
    if is_comparable && (given.offset, given.addend) != (ours.offset, ours.addend) {
        return false;
    }
    let slots = |rule: &Rule| {
        let spares = (0..A::SPARES.len()).map(|n| rule.spares.get(n));
        Vec::from_iter(
            [rule.return_address, rule.fp, rule.second]
                .into_iter()
                .chain(spares)
                .map(Slot::place),
        )
    };
    let mut pairs = slots(given).into_iter().zip(slots(ours));
    pairs.all(|pair| !matches!(pair, (Place::AtCfa(given), Place::AtCfa(ours)) if given != ours))
}

/// The address of each instruction that `.eh_frame` covers, padding aside.
fn instructions(bytes: &[u8], machine: Machine) -> Vec<u64> {
    let file = ElfFile64::<LittleEndian>::parse(bytes).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let mut addresses = Vec::new();
    for function in functions(&file) {
        let Ok(Some(mut code)) = text.data_range(function.start, function.end - function.start)
        else {
            continue;
        };
        while let Some((length, is_padding)) = decode(code, machine) {
            addresses.extend((!is_padding).then_some(function.end - code.len() as u64));
            code = &code[length..];
        }
    }
    addresses
}

fn decode(code: &[u8], machine: Machine) -> Option<(usize, bool)> {
    if machine == Machine::Aarch64 {
        return Some((4, u32::from_le_bytes(*code.first_chunk()?) == 0xd503_201f));
    }
    let instruction = InstDecoder::default().decode_slice(code).ok()?;
    let is_padding = matches!(
        instruction.opcode(),
        Opcode::NOP | Opcode::INT | Opcode::UD2
    );
    Some((instruction.len().to_const() as usize, is_padding))
}

fn functions(file: &ElfFile64<LittleEndian>) -> Vec<Range<u64>> {
    let section = file.section_by_name(".eh_frame").unwrap();
    let frames = EhFrame::new(section.data().unwrap(), gimli::LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let entries = frames
        .entries(&bases)
        .filter_map(|entry| match entry.unwrap() {
            CieOrFde::Fde(entry) => entry.parse(EhFrame::cie_from_offset).ok(),
            CieOrFde::Cie(_) => None,
        });
    entries
        .map(|entry| entry.initial_address()..entry.end_address())
        .collect()
}
