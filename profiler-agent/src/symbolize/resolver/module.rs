//! One module's frames, from Go's table, the symbol tables and DWARF.

use std::cell::OnceCell;
use std::fs::File;
use std::rc::Rc;

use profiler_inspect::GoTable;
use profiler_inspect::names::dwarf::{SplitUnit, Storage};
use profiler_inspect::names::{Callee, Goal, Link, Program, Source, readable};
use profiler_store::{Frame, Origin};

use super::dwarf::{Dwarf, InflatedCache};
use super::gather::Files;
use super::mapped::{Mapped, Opened};
use crate::symbolize::question::{Named, TailCalls, Verdict, Wanted, Within};
use crate::symbolize::{Contents, DwarfState};

pub struct Module {
    /// Go's table needs no section headers, so this may be all that there is.
    own: Option<Rc<Mapped>>,
    pub(super) files: Files,
    /// Those that the current addresses need, once they have been listed.
    split_units: Option<Vec<SplitUnit>>,
    program: OnceCell<Program>,
    dwarf: OnceCell<Option<Rc<Dwarf>>>,
}

impl Module {
    pub fn new(own: Option<File>, build_id: Option<Vec<u8>>, reads_dwarf: bool) -> Self {
        let own = own.and_then(Mapped::new);
        Self {
            files: Files::new(own.clone().and_then(Opened::of), build_id),
            own,
            split_units: None,
            program: OnceCell::new(),
            dwarf: if reads_dwarf {
                OnceCell::new()
            } else {
                None.into()
            },
        }
    }

    pub fn next_wanted(&mut self, addresses: &[u64], cache: &mut InflatedCache) -> Option<Wanted> {
        if let Some(wanted) = self.files.next_wanted() {
            return Some(wanted);
        }
        let mut units = self.split_units.take().unwrap_or_else(|| {
            let go = self.go_table();
            let is_go = |address| go.as_ref().is_some_and(|go| !go.frames(address).is_empty());
            let mut others = addresses
                .iter()
                .copied()
                .filter(|&at| !is_go(at) && !self.program().is_stub(at))
                .peekable();
            let dwarf = others.peek().and_then(|_| self.dwarf(cache));
            dwarf.map_or_else(Vec::new, |dwarf| {
                dwarf.prepare(others.clone());
                dwarf.units.split_units(others)
            })
        });
        let wanted = self.files.next_wanted_of(&mut units);
        if wanted.is_some() {
            self.split_units = Some(units);
        } else if let Some(package) = self.files.take_new_package() {
            self.dwarf(cache)?.load(Some(&package));
        }
        wanted
    }

    pub fn offer(&mut self, file: Opened, is_linked: bool) -> Verdict {
        self.files.offer(file, is_linked)
    }

    pub fn name(&self, sites: &[(u64, bool)], cache: &mut InflatedCache) -> Vec<Named> {
        let go = self.go_table();
        let named = sites.iter().map(|&(address, is_call)| {
            let frames = go
                .as_ref()
                .map(|go| go_frames(go, address))
                .unwrap_or_default();
            if !frames.is_empty() {
                return Named {
                    frames,
                    ..Named::default()
                };
            }
            let dwarf = self.dwarf(cache);
            let units = dwarf.map(|dwarf| &dwarf.units);
            Named {
                frames: self.frames(address, dwarf, Origin::Physical),
                within: self.within(address),
                callee: is_call
                    .then(|| self.program().callee_of_call(address, units))
                    .flatten(),
            }
        });
        named.collect()
    }

    pub fn tail_calls(
        &self,
        from: &Callee,
        to: Option<Goal>,
        cache: &mut InflatedCache,
    ) -> Option<TailCalls> {
        let entry = match from {
            Callee::Local(entry) => Some(*entry),
            Callee::Import(import) => self.program().export(import.id)?,
        };
        let Some((entry, goal)) = entry.zip(to) else {
            return Some(TailCalls::default());
        };
        let dwarf = self.dwarf(cache);
        let chain = self
            .program()
            .chain(entry, goal, dwarf.map(|dwarf| &dwarf.units));
        let jumps = chain.links.into_iter().map(|Link { entry, jump }| {
            // Unless the jump is known, neither is its line.
            let address = jump.unwrap_or(entry);
            (
                address,
                self.frames(address, jump.and(dwarf), Origin::Restored),
            )
        });
        Some(TailCalls {
            jumps: jumps.collect(),
            onward: chain.onward,
        })
    }

    pub fn contents(&self, cache: &mut InflatedCache) -> Contents {
        let storage = self.files.with_dwarf().map(|file| file.elf.storage());
        Contents {
            lacks_unwind_entries: self.program().lacks_unwind_entries(),
            is_go: self.go_table().is_some(),
            symbols: self.program().symbol_tables().into(),
            dwarf: match (storage, self.dwarf(cache)) {
                (None, _) => DwarfState::Absent,
                (Some(Storage::TooLarge), _) => DwarfState::TooLarge,
                (_, None) => DwarfState::Unreadable,
                (_, Some(dwarf)) => dwarf
                    .units
                    .damage()
                    .map_or(DwarfState::Sound, DwarfState::Damaged),
            },
        }
    }

    /// A symbol's name wins over DWARF's, so that installing a debug file renames nothing.
    fn frames(&self, address: u64, dwarf: Option<&Dwarf>, origin: Origin) -> Vec<Frame> {
        let program = self.program();
        let (name, dwarf) = match program.is_stub(address) {
            true => (program.stub_name(address), None),
            false => (program.function_at(address).map(|f| f.name.clone()), dwarf),
        };
        let described = dwarf
            .and_then(|dwarf| dwarf.describe(address))
            .unwrap_or_default();
        let Some(name) = name.or_else(|| described.function.as_deref().map(readable)) else {
            return Vec::new();
        };
        let mut frames = described.inlined;
        frames.push(Frame {
            function: name.into(),
            file: described.file.map(Into::into),
            line: described.line,
            start_line: 0,
            origin,
        });
        frames
    }

    fn within(&self, address: u64) -> Within {
        let program = self.program();
        if program.is_empty() {
            return Within::Unknown;
        }
        if program.is_stub(address) {
            return Within::Linkage;
        }
        let function = program.function_at(address);
        match function
            .as_ref()
            .and_then(|function| Some((function.entry?, function)))
        {
            Some((entry, function)) => Within::Function {
                entry,
                exports: function.exports.clone(),
            },
            None => Within::Unnamed,
        }
    }

    pub(super) fn program(&self) -> &Program {
        self.program.get_or_init(|| Program::new(self.files.main()))
    }

    pub(super) fn dwarf(&self, cache: &mut InflatedCache) -> Option<&Dwarf> {
        let load = || cache.get(self.files.with_dwarf()?, self.files.supplement.as_ref());
        let dwarf = self.dwarf.get_or_init(load).as_deref()?;
        // Another module that shares it may have let go of its own descriptor.
        dwarf.units.read_from(&self.files.with_dwarf()?.elf);
        Some(dwarf)
    }

    pub(super) fn go_table(&self) -> Option<GoTable<'_>> {
        let file = self
            .own
            .as_ref()
            .or(self.files.with_code().map(|file| &file.mapped))?;
        GoTable::find(file.bytes())
    }
}

fn go_frames(table: &GoTable, address: u64) -> Vec<Frame> {
    let frames = table.frames(address).into_iter().map(|frame| Frame {
        function: frame.function.into(),
        file: (!frame.file.is_empty()).then(|| frame.file.into()),
        line: frame.line,
        start_line: frame.start_line,
        origin: Origin::Inlined,
    });
    let mut frames: Vec<_> = frames.collect();
    if let Some(outermost) = frames.last_mut() {
        outermost.origin = Origin::Physical;
    }
    frames
}
