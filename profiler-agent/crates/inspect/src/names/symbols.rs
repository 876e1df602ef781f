//! The symbols for code in all of a module's tables, by address and by name.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use object::read::elf::Sym;
use object::{LittleEndian, elf};
use serde::{Deserialize, Serialize};

use super::file::{ElfFile, Section};
use super::readable::without_version;
use crate::Machine;

/// At 24 bytes each.
const MAX_SYMBOLS: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 16 << 10;
/// Folding of identical code can give one address thousands of names.
const MAX_ALIASES: usize = 256;
/// How many addresses with symbols of their own may lie inside a function.
const MAX_LABELS: usize = 64;
const STRINGS_PIECE_BYTES: usize = 4 * MAX_NAME_BYTES;

/// Stands for a symbol's name, without its version, in any module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NameId(u64);

impl NameId {
    pub fn of(name: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(without_version(name).as_bytes()))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Symbol {
    pub address: u64,
    pub size: u32,
    name: u32,
    table: u8,
    kind: u8,
    binding: u8,
    is_dynamic: bool,
    /// Only programs that were linked long ago can reach it.
    is_outdated: bool,
}

impl Symbol {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.size.into())
    }

    /// The address is that of a function that chooses the implementation.
    pub fn is_ifunc(&self) -> bool {
        self.kind == elf::STT_GNU_IFUNC
    }

    /// Others may be labels, even of data.
    pub fn is_function(&self) -> bool {
        self.kind != elf::STT_NOTYPE
    }

    pub fn is_global(&self) -> bool {
        self.binding != elf::STB_LOCAL
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SymbolTable {
    /// `.dynsym`
    Exported,
    /// `.symtab`
    Full,
    MiniDebugInfo,
}

#[derive(Default)]
pub(super) struct Symbols {
    /// The file and the strings of each table.
    tables: Vec<(Rc<ElfFile>, Section)>,
    by_address: Vec<Symbol>,
    /// Indexes into `by_address`. Making them reads every name, which few modules ever need.
    by_name: OnceCell<Vec<(NameId, u32)>>,
    /// Whether static functions have symbols too, so that none lies unseen between two others.
    pub is_complete: bool,
    /// The tables that name any code.
    pub sources: Vec<SymbolTable>,
}

impl Symbols {
    pub fn read(files: &[Rc<ElfFile>]) -> Self {
        let mut symbols = Self::default();
        for (kind, source) in [
            (elf::SHT_DYNSYM, SymbolTable::Exported),
            (elf::SHT_SYMTAB, SymbolTable::Full),
        ] {
            // A later file is a debug file, whose table has all that the earlier ones have.
            let table = files
                .iter()
                .rev()
                .find_map(|file| Some((file, table_of(file, kind)?)));
            if let Some((file, table)) = table {
                symbols.add(file, table, source);
            }
        }
        if !symbols.is_complete
            && let Some(mini) = files.iter().find_map(|file| file.mini_debug_info())
            && let mini = Rc::new(mini)
            && let Some(table) = table_of(&mini, elf::SHT_SYMTAB)
        {
            symbols.add(&mini, table, SymbolTable::MiniDebugInfo);
        }
        symbols
            .by_address
            .sort_unstable_by_key(|symbol| symbol.address);
        symbols.by_address.shrink_to_fit();
        symbols
    }

    fn add(&mut self, file: &Rc<ElfFile>, table: &Section, source: SymbolTable) {
        let before = self.by_address.len();
        if let Some(strings) = file.sections.get(table.link) {
            match file.machine {
                Machine::Any32Bit => self.add_entries::<elf::Sym32<_>>(file, table),
                _ => self.add_entries::<elf::Sym64<_>>(file, table),
            }
            self.tables.push((file.clone(), strings.clone()));
        }
        self.sources
            .extend((self.by_address.len() > before).then_some(source));
    }

    fn add_entries<S: Sym<Endian = LittleEndian>>(&mut self, file: &ElfFile, table: &Section) {
        let is_dynamic = table.kind == elf::SHT_DYNSYM;
        let versions = table_of(file, elf::SHT_GNU_VERSYM).filter(|_| is_dynamic);
        let mut versions = (versions.into_iter())
            .flat_map(|versions| file.entries::<elf::Versym<LittleEndian>>(versions, 0));
        let strings = &file.sections[table.link];
        for entry in file.entries::<S>(table, 0) {
            let version = versions
                .next()
                .map_or(0, |version| version.0.get(LittleEndian));
            let symbol = Symbol {
                address: entry.st_value(LittleEndian).into(),
                size: (entry.st_size(LittleEndian).into()).try_into().unwrap_or(0),
                name: entry.st_name(LittleEndian),
                table: self.tables.len() as u8,
                kind: entry.st_type(),
                binding: entry.st_bind(),
                is_dynamic,
                is_outdated: version & elf::VERSYM_HIDDEN != 0,
            };
            let section = match entry.st_shndx(LittleEndian) {
                elf::SHN_UNDEF => None,
                number if file.has_headers => file.sections.get(usize::from(number)),
                _ => file.section_at(symbol.address),
            };
            let is_in_code = section.is_some_and(|section| {
                section.has_flag(elf::SHF_EXECINSTR) && section.addresses.contains(&symbol.address)
            });
            let is_wanted = match symbol.kind {
                _ if !is_in_code || symbol.name == 0 => false,
                elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                elf::STT_NOTYPE => names_code(&file.read(strings, symbol.name.into(), 16)),
                _ => false,
            };
            if is_wanted && self.by_address.len() < MAX_SYMBOLS {
                self.is_complete |= !is_dynamic && !symbol.is_global() && symbol.size > 0;
                self.by_address.push(symbol);
            }
        }
    }

    /// The innermost symbol whose size covers `address`.
    pub fn covering(&self, address: u64) -> Option<Symbol> {
        let before = &self.by_address[..self.count_up_to(address)];
        let groups = before.chunk_by(|a, b| a.address == b.address).rev();
        let mut near = groups.take(MAX_LABELS).flatten();
        near.find(|symbol| address < symbol.end()).copied()
    }

    /// The addresses from the last symbol at or before `address` to the next one.
    pub fn gap_around(&self, address: u64) -> Option<Range<u64>> {
        let (before, after) = self.by_address.split_at(self.count_up_to(address));
        Some(before.last()?.address..after.first().map_or(u64::MAX, |next| next.address))
    }

    fn count_up_to(&self, address: u64) -> usize {
        self.by_address
            .partition_point(|symbol| symbol.address <= address)
    }

    pub fn all(&self) -> &[Symbol] {
        &self.by_address
    }

    fn at(&self, address: u64) -> &[Symbol] {
        let before = &self.by_address[..self.count_up_to(address)];
        &before[before.partition_point(|symbol| symbol.address < address)..]
    }

    /// The symbols at `address` with their names, the one that people know first.
    pub fn aliases(&self, address: u64) -> Vec<(Symbol, String)> {
        let symbols = self.at(address).iter().take(MAX_ALIASES);
        let mut aliases: Vec<_> = symbols.filter_map(|s| Some((*s, self.name(s)?))).collect();
        aliases.sort_by(|(a, a_name), (b, b_name)| rank(a, a_name).cmp(&rank(b, b_name)));
        aliases
    }

    fn name(&self, symbol: &Symbol) -> Option<String> {
        let (file, strings) = &self.tables[usize::from(symbol.table)];
        read_name(file, strings, symbol.name)
    }

    /// The symbols of one name. Static functions can share it, and so can versions.
    pub fn named(&self, name: NameId) -> impl Iterator<Item = Symbol> {
        let index = self.by_name.get_or_init(|| self.index_names());
        let first = index.partition_point(|&(id, _)| id < name);
        let same = index[first..].iter().take_while(move |(id, _)| *id == name);
        same.take(MAX_ALIASES)
            .map(|&(_, at)| self.by_address[at as usize])
    }

    fn index_names(&self) -> Vec<(NameId, u32)> {
        let mut index = Vec::with_capacity(self.by_address.len());
        for (table, (file, strings)) in self.tables.iter().enumerate() {
            let symbols = self.by_address.iter().zip(0..);
            let own = symbols.filter(|(symbol, _)| usize::from(symbol.table) == table);
            let mut in_order: Vec<_> = own.map(|(symbol, at)| (symbol.name, at)).collect();
            in_order.sort_unstable();
            let mut names = Names::new(file, strings);
            index.extend(in_order.into_iter().filter_map(|(name, at)| {
                Some((NameId::of(str::from_utf8(names.get(name)).ok()?), at))
            }));
        }
        index.sort_unstable();
        index
    }
}

pub(super) fn table_of(file: &ElfFile, kind: u32) -> Option<&Section> {
    let mut sections = file.sections.iter();
    sections.find(|section| section.kind == kind && !section.stored.is_empty())
}

/// A name that is not empty.
pub(super) fn read_name(file: &ElfFile, strings: &Section, offset: u32) -> Option<String> {
    let bytes = [256, MAX_NAME_BYTES].into_iter().find_map(|length| {
        let mut bytes = file.read(strings, offset.into(), length);
        let end = memchr::memchr(0, &bytes).or((bytes.len() == MAX_NAME_BYTES).then_some(length))?;
        bytes.truncate(end);
        Some(bytes)
    })?;
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// Assembly often leaves out a function's type. But so do marks that are no function at all.
fn names_code(name: &[u8]) -> bool {
    const MARKS: [&[u8]; 4] = [b"$", b".", b"__start_", b"__stop_"];
    !MARKS.iter().any(|mark| name.starts_with(mark))
}

/// Lower is better. Exported names lead, so that a debug file does not change the choice.
fn rank<'a>(symbol: &Symbol, full_name: &'a str) -> impl Ord + use<'a> {
    let name = without_version(full_name);
    let is_outdated =
        symbol.is_outdated || full_name.len() > name.len() && !full_name.contains("@@");
    // The plain names in the vDSO would look like the C library's functions calling themselves.
    let is_of_vdso = name.starts_with("__vdso_");
    let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
    (
        (
            !symbol.is_dynamic,
            !is_of_vdso,
            is_outdated,
            symbol.size == 0,
        ),
        (
            symbol.is_ifunc(),
            name.starts_with("__GI_"),
            name.contains('.'),
        ),
        (
            !symbol.is_global(),
            underscores,
            symbol.binding == elf::STB_WEAK,
        ),
        (name.len(), name),
    )
}

/// Reads many names of a table, in the order of their offsets.
struct Names<'a> {
    file: &'a ElfFile,
    strings: &'a Section,
    start: usize,
    piece: Vec<u8>,
}

impl<'a> Names<'a> {
    fn new(file: &'a ElfFile, strings: &'a Section) -> Self {
        Self {
            file,
            strings,
            start: 0,
            piece: Vec::new(),
        }
    }

    fn get(&mut self, offset: u32) -> &[u8] {
        let offset = offset as usize;
        let end = (offset + MAX_NAME_BYTES).min(self.strings.stored_bytes() as usize);
        if offset < self.start || end > self.start + self.piece.len() {
            self.piece = self
                .file
                .read(self.strings, offset as u64, STRINGS_PIECE_BYTES);
            self.start = offset;
        }
        let rest = self.piece.get(offset - self.start..).unwrap_or_default();
        let rest = &rest[..rest.len().min(MAX_NAME_BYTES)];
        &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
    }
}
