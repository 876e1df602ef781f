//! The stubs of the procedure linkage table, and the slots that calls to other modules go through.
//!
//! Linkers disagree on the size and order of stubs. So a stub is known by the slot that its own
//! instructions read, and the slot by its relocation.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::HashMap;
use object::{LittleEndian, elf};

use super::file::{ElfFile, Section};
use super::symbols::{read_name, table_of};
use crate::Machine;

type Relocation = elf::Rela64<LittleEndian>;

const MAX_RELOCATIONS: usize = 4 << 20;
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const BTI_C: u32 = 0xd503_245f;

/// What the loader puts in a slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    /// The address of this symbol, in whichever module has it first.
    Symbol(String),
    /// The result of the resolver at this address.
    Ifunc(u64),
    Address(u64),
}

pub(super) struct Stubs {
    file: Rc<ElfFile>,
    /// By slot, the relocations that are more than the address at which the file is loaded.
    relocations: OnceCell<HashMap<u64, Relocation>>,
}

impl Stubs {
    pub fn new(file: Rc<ElfFile>) -> Self {
        Self {
            file,
            relocations: OnceCell::new(),
        }
    }

    pub fn is_stub_section(section: &Section) -> bool {
        [".plt", ".iplt"].contains(&&*section.name) || section.name.starts_with(".plt.")
    }

    /// Where the stub goes that `address` is in. The table's header is no stub.
    pub fn at(&self, section: &Section, address: u64) -> Option<Slot> {
        let offset = address - section.addresses.start;
        match self.file.machine {
            Machine::X86_64 => [8, 16, 32].into_iter().find_map(|size| {
                let start = offset - offset % size;
                let bytes = self.file.read(section, start, size as usize);
                self.x86_64_stub(&bytes, section.addresses.start + start, size)
            }),
            Machine::Aarch64 => self.bound(self.aarch64_slot(section, offset & !3)?),
            Machine::Any32Bit => None,
        }
    }

    fn x86_64_stub(&self, bytes: &[u8], address: u64, size: u64) -> Option<Slot> {
        let number = |rest: &[u8]| Some(i32::from_le_bytes(*rest.first_chunk()?));
        let slot = |rest: &[u8]| {
            let end = address.wrapping_add((bytes.len() - rest.len() + 4) as u64);
            self.bound(end.wrapping_add_signed(number(rest)?.into()))
        };
        match bytes.strip_prefix(ENDBR64).unwrap_or(bytes) {
            // lld's retpoline: `mov r11, [slot]`.
            [0x4c, 0x8b, 0x1d, rest @ ..] => slot(rest),
            _ if size > 16 => None,
            // `jmp [slot]`: alone, with `bnd`, or after mold's `mov r11d, NUMBER`.
            [0xff, 0x25, rest @ ..]
            | [0xf2, 0xff, 0x25, rest @ ..]
            | [0x41, 0xbb, _, _, _, _, 0xff, 0x25, rest @ ..] => slot(rest),
            // `push NUMBER; jmp header`, in the lazy half of a table for branch tracking.
            [0x68, rest @ ..] if size == 16 => {
                let table = self.file.section(".rela.plt")?;
                self.meaning(&self.file.entry(table, number(rest)?.try_into().ok()?)?)
            }
            _ => None,
        }
    }

    /// A stub is `adrp x16; ldr x17, [x16, OFFSET]` and up to four more, perhaps after `bti c`.
    fn aarch64_slot(&self, section: &Section, offset: u64) -> Option<u64> {
        let word = |offset: u64| {
            let bytes = self.file.read(section, offset, 4);
            Some(u32::from_le_bytes(bytes.try_into().ok()?))
        };
        let offset = offset + if word(offset)? == BTI_C { 4 } else { 0 };
        let mut before = (0..6).filter_map(|back| offset.checked_sub(4 * back));
        let (at, page) = before.find_map(|at| {
            let page = word(at).filter(|word| word & 0x9f00_001f == 0x9000_0010)?;
            Some((at, page))
        })?;
        let load = word(at + 4).filter(|word| word & 0xffc0_03ff == 0xf940_0211)?;
        let pages = ((page >> 5 << 13) as i32 >> 11) | (page >> 29 & 3) as i32;
        let here = section.addresses.start.wrapping_add(at) & !0xfff;
        let in_page = u64::from(load >> 10 & 0xfff) * 8;
        Some(
            here.wrapping_add_signed(i64::from(pages) << 12)
                .wrapping_add(in_page),
        )
    }

    /// What a slot of the global offset table holds. A variable could hold anything by now.
    pub fn slot(&self, address: u64) -> Option<Slot> {
        let section = self.file.section_at(address)?;
        if ![".got", ".got.plt"].contains(&&*section.name) {
            return None;
        }
        self.bound(address).or_else(|| {
            let stored = self.file.read_loaded(address..address.checked_add(8)?);
            match u64::from_le_bytes(stored.try_into().ok()?) {
                0 => self.relative(address),
                stored => Some(stored),
            }
            .map(Slot::Address)
        })
    }

    fn bound(&self, slot: u64) -> Option<Slot> {
        let relocations = self.relocations.get_or_init(|| {
            let tables = [".rela.dyn", ".rela.plt", ".rela.iplt"].into_iter();
            let tables = tables.filter_map(|name| self.file.section(name));
            let all =
                tables.flat_map(|table| self.file.entries(table, self.leading_relative(table)));
            let all = all.take(MAX_RELOCATIONS).filter(|r| self.is_binding(r));
            all.map(|r| (r.r_offset.get(LittleEndian), r)).collect()
        });
        self.meaning(relocations.get(&slot)?)
    }

    fn meaning(&self, relocation: &Relocation) -> Option<Slot> {
        match relocation.r_sym(LittleEndian, false) {
            0 => Some(Slot::Ifunc(relocation.r_addend.get(LittleEndian) as u64)),
            index => {
                let table = table_of(&self.file, elf::SHT_DYNSYM)?;
                let symbol: elf::Sym64<LittleEndian> = self.file.entry(table, index.into())?;
                let strings = self.file.sections.get(table.link)?;
                read_name(&self.file, strings, symbol.st_name.get(LittleEndian)).map(Slot::Symbol)
            }
        }
    }

    fn is_binding(&self, relocation: &Relocation) -> bool {
        let kinds = match self.file.machine {
            Machine::Aarch64 => [
                elf::R_AARCH64_JUMP_SLOT,
                elf::R_AARCH64_GLOB_DAT,
                elf::R_AARCH64_IRELATIVE,
            ],
            _ => [
                elf::R_X86_64_JUMP_SLOT,
                elf::R_X86_64_GLOB_DAT,
                elf::R_X86_64_IRELATIVE,
            ],
        };
        kinds.contains(&relocation.r_type(LittleEndian, false))
    }

    /// Linkers put the relative relocations first and in order. They can fill megabytes.
    fn leading_relative(&self, table: &Section) -> u64 {
        self.partition_point(table, is_relative)
    }

    fn relative(&self, slot: u64) -> Option<u64> {
        let table = self.file.section(".rela.dyn")?;
        let offset = |r: &Relocation| r.r_offset.get(LittleEndian);
        let index = self.partition_point(table, |r| is_relative(r) && offset(r) < slot);
        let found: Relocation = self.file.entry(table, index)?;
        (is_relative(&found) && offset(&found) == slot)
            .then(|| found.r_addend.get(LittleEndian) as u64)
    }

    fn partition_point(&self, table: &Section, is_before: impl Fn(&Relocation) -> bool) -> u64 {
        let (mut low, mut high) = (0, table.stored_bytes() / size_of::<Relocation>() as u64);
        while low < high {
            let middle = low.midpoint(high);
            match self
                .file
                .entry(table, middle)
                .is_some_and(|r| is_before(&r))
            {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }
}

fn is_relative(relocation: &Relocation) -> bool {
    [elf::R_X86_64_RELATIVE, elf::R_AARCH64_RELATIVE]
        .contains(&relocation.r_type(LittleEndian, false))
}
