//! One module as the sum of its files: the function at each address.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use super::ElfFile;
use super::extent::{self, UnwindEntries};
use super::readable::{original, owner, readable};
use super::stubs::{Slot, Stubs};
use super::symbols::{NameId, Symbol, SymbolTable, Symbols};
use crate::{Disassembled, disassemble};

/// Nothing is read until a question needs it.
pub struct Program {
    files: Vec<Rc<ElfFile>>,
    /// The file that has the instructions, if one has.
    pub(super) code: Option<Rc<ElfFile>>,
    pub(super) stubs: Option<Stubs>,
    symbols: OnceCell<Symbols>,
    unwind_entries: OnceCell<UnwindEntries>,
    /// By the address of their symbols. A function has many addresses, and demangling is slow.
    functions: RefCell<HashMap<u64, Option<Rc<Function>>>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    /// Readable, and never empty.
    pub name: String,
    /// Where calls enter it, which is the same for its cold part. `None` if that is not certain.
    pub entry: Option<u64>,
    /// The names by which other modules can call it.
    pub exports: Vec<NameId>,
}

impl Program {
    /// The files must all be of one build, and debug files must come last.
    pub fn new(files: Vec<Rc<ElfFile>>) -> Self {
        let code = files.iter().find(|file| file.has_code()).cloned();
        Self {
            files,
            stubs: code.clone().map(Stubs::new),
            code,
            symbols: OnceCell::new(),
            unwind_entries: OnceCell::new(),
            functions: RefCell::default(),
        }
    }

    /// Whether there is no file to read.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn symbol_tables(&self) -> &[SymbolTable] {
        &self.symbols().sources
    }

    /// Whether half of its global functions have no entry in `.eh_frame`. Unlike a share of the
    /// code, that leaves out stubs, which are most of a small file.
    pub fn lacks_unwind_entries(&self) -> bool {
        let functions = self
            .symbols()
            .all()
            .iter()
            .filter(|symbol| symbol.is_global() && symbol.size > 0);
        let bare = functions
            .clone()
            .filter(|symbol| self.unwind_entries().find(symbol.address).is_err());
        2 * bare.count() >= functions.count().max(1)
    }

    pub(super) fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(&self.files))
    }

    /// Whether `address` is in the procedure linkage table.
    pub fn is_stub(&self, address: u64) -> bool {
        let section = self.files.first().and_then(|file| file.section_at(address));
        section.is_some_and(Stubs::is_stub_section)
    }

    /// `NAME@plt`, for an address of which [`Self::is_stub`] holds.
    pub fn stub_name(&self, address: u64) -> Option<String> {
        let name = match self.stub_at(address)? {
            Slot::Symbol(name) => name,
            Slot::Ifunc(resolver) | Slot::Address(resolver) => {
                // A linker that lets the stub be the function's address moves the symbol to it.
                let at_stub = || self.symbols().aliases(address & !15).into_iter().next();
                let aliases = self.symbols().aliases(resolver);
                let ifunc = aliases
                    .iter()
                    .find(|(symbol, _)| symbol.is_ifunc())
                    .cloned();
                ifunc.or_else(at_stub).or(aliases.into_iter().next())?.1
            }
        };
        // mold gives its stubs symbols.
        let name = name
            .strip_suffix("$pltgot")
            .or(name.strip_suffix("$plt"))
            .unwrap_or(&name);
        Some(format!("{}@plt", readable(name)))
    }

    pub(super) fn stub_at(&self, address: u64) -> Option<Slot> {
        let section = self.code.as_ref()?.section_at(address)?;
        self.stubs.as_ref()?.at(section, address)
    }

    /// The function that a symbol proves `address` to be in.
    pub fn function_at(&self, address: u64) -> Option<Rc<Function>> {
        let Some(code) = self.code_around(address) else {
            return self.body_in_vdso(address);
        };
        self.function_of(code.start)
    }

    /// The code of the function at `address`, by its symbol or else by its unwind entry.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.code.as_ref()?;
        (self.code_around(address)).or_else(|| self.unwind_entries().find(address).ok())
    }

    /// Up to `limit` instructions from the start of `addresses` on.
    pub fn disassemble(&self, addresses: Range<u64>, limit: usize) -> Vec<Disassembled> {
        self.code.as_ref().map_or_else(Vec::new, |file| {
            let bytes = file.read_loaded(addresses.clone());
            Vec::from_iter(disassemble(file.machine, &bytes, addresses.start).take(limit))
        })
    }

    /// The code of the symbol that `address` belongs to.
    pub(super) fn code_around(&self, address: u64) -> Option<Range<u64>> {
        let symbols = self.symbols();
        if let Some(symbol) = symbols.covering(address) {
            return Some(symbol.address..symbol.end());
        }
        let gap = symbols.gap_around(address)?;
        // A label inside a function ends with it.
        if symbols.covering(gap.start).is_some() {
            return None;
        }
        let file = self.code.as_ref().or(self.files.first())?;
        let end = extent::end_of(
            file,
            self.unwind_entries(),
            gap.clone(),
            symbols.is_complete,
        );
        (address < end).then_some(gap.start..end)
    }

    pub(super) fn unwind_entries(&self) -> &UnwindEntries {
        let file = self.code.as_ref().unwrap_or(&self.files[0]);
        self.unwind_entries
            .get_or_init(|| UnwindEntries::read(file))
    }

    fn function_of(&self, start: u64) -> Option<Rc<Function>> {
        let mut functions = self.functions.borrow_mut();
        let function = functions.entry(start);
        function
            .or_insert_with(|| self.describe(start).map(Rc::new))
            .clone()
    }

    fn describe(&self, start: u64) -> Option<Function> {
        let mut aliases = self.symbols().aliases(start);
        let mut entry = Some(start);
        let own_name = aliases.first()?.1.clone();
        if let Some(owner) = owner(&own_name) {
            entry = self.only_symbol(owner).map(|symbol| symbol.address);
            aliases = entry.map_or_else(Vec::new, |entry| self.symbols().aliases(entry));
        }
        let exports = aliases.iter().filter(|(symbol, _)| symbol.is_global());
        let mut exports: Vec<_> = exports.map(|(_, name)| NameId::of(name)).collect();
        exports.sort_unstable();
        exports.dedup();

        // A clone is named for one of its function's aliases, and in C that may be an obscure one.
        let name = aliases.first().map_or(&own_name, |(_, name)| name);
        let is_c_clone =
            original(name) != name && !name.starts_with("_Z") && !name.starts_with("_R");
        let known = is_c_clone
            .then(|| self.only_symbol(original(name)))
            .flatten();
        let known =
            known.and_then(|symbol| self.symbols().aliases(symbol.address).into_iter().next());
        Some(Function {
            name: readable(known.as_ref().map_or(name, |(_, name)| name)),
            entry,
            exports,
        })
    }

    /// The symbol of this name, unless there are several at different addresses.
    pub(super) fn only_symbol(&self, name: &str) -> Option<Symbol> {
        let mut symbols = self.symbols().named(NameId::of(name));
        let first = symbols.next()?;
        symbols
            .all(|other| other.address == first.address)
            .then_some(first)
    }

    /// The vDSO has no static symbols, and some of its exported functions only jump to their bodies.
    fn body_in_vdso(&self, address: u64) -> Option<Rc<Function>> {
        const MAX_VDSO_BYTES: usize = 64 << 10;
        let file = self
            .code
            .as_ref()
            .filter(|file| file.source.bytes().len() <= MAX_VDSO_BYTES)?;
        let symbols = self.symbols();
        let is_vdso = |name| symbols.named(NameId::of(name)).next().is_some();
        if !is_vdso("__vdso_clock_gettime") && !is_vdso("__kernel_clock_gettime") {
            return None;
        }
        let body = self.unwind_entries().find(address).ok()?;
        let mut owners = symbols.all().iter().filter(|symbol| {
            extent::lone_jump(file, symbol.address..symbol.end()) == Some(body.start)
        });
        let first = owners.next()?.address;
        owners
            .all(|other| other.address == first)
            .then(|| self.function_of(first))?
    }
}
