//! Where to put breakpoints, so as to see each call of a function begin and end.
//!
//! A call ends at one of the function's own return instructions, so no return address is replaced.
//! A breakpoint anywhere but on an instruction would corrupt the program: what is in doubt gets none.

mod body;
mod safety;

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use profiler_common::abi::trace::role;
use serde::{Deserialize, Serialize};

use super::readable::{original, owner, without_version};
use super::{ElfFile, Program, readable};
use crate::code::{Flow, Target};
use crate::{GoTable, Machine};
use body::Body;

/// What the linker adds to every program to start and end it.
const START_UP: [&str; 4] = ["_start", "_init", "_fini", "call_weak_fn"];

/// One copy of a function in a module.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    /// Readable.
    pub name: String,
    pub symbol: String,
    pub code: Range<u64>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Plain,
    /// Compiled Go, which has its goroutine in a register.
    Go,
    /// Only the code that chooses an implementation when the module is loaded.
    Chooser,
    StartUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub address: u64,
    /// Bits of [`role`].
    pub roles: u16,
}

impl Candidate {
    /// Whether the compiler made it from another function, for some of that one's callers.
    pub fn is_clone(&self) -> bool {
        self.kind != Kind::Go && self.source_symbol() != without_version(&self.symbol)
    }

    fn source_symbol(&self) -> &str {
        match self.kind {
            Kind::Go => &self.symbol,
            _ => original(without_version(&self.symbol)),
        }
    }

    /// Whether this is what was left of `whole` when its first lines were split off.
    fn is_rest_of(&self, whole: &Self) -> bool {
        let is_rest = |copy: &Self| copy.symbol.contains(".part.");
        is_rest(self) && !is_rest(whole) && self.source_symbol() == whole.source_symbol()
    }
}

impl Program {
    /// The functions that `is_wanted` by any of their names, mangled or readable, in order of address.
    /// It is asked about every name.
    pub fn candidates(
        &self,
        go: Option<&GoTable>,
        mut is_wanted: impl FnMut(&str) -> bool,
    ) -> Vec<Candidate> {
        let mut found = Vec::new();
        let mut of_go = HashSet::default();
        for function in go.iter().flat_map(|go| go.functions(0..u64::MAX)) {
            of_go.insert(function.addresses.start);
            let name = String::from_utf8_lossy(function.name());
            if !name.is_empty() && is_wanted(&name) {
                found.push(Candidate {
                    name: name.to_string(),
                    symbol: name.to_string(),
                    code: function.addresses.clone(),
                    kind: match function.is_assembly() || function.frame_sizes().next().is_none() {
                        true => Kind::Plain,
                        false => Kind::Go,
                    },
                });
            }
        }

        let symbols = self.symbols();
        let groups = symbols.all().chunk_by(|a, b| a.address == b.address);
        let groups = groups.filter(|group| group.iter().any(|symbol| symbol.is_function()));
        for address in groups.map(|group| group[0].address) {
            let aliases = symbols.aliases(address);
            let names = aliases.iter().map(|(_, name)| name);
            if of_go.contains(&address)
                || names.clone().any(|name| owner(name).is_some())
                || names
                    .filter(|name| is_wanted(&readable(name)) | is_wanted(without_version(name)))
                    .count()
                    == 0
            {
                continue;
            }
            let code = self
                .code_around(address)
                .filter(|code| code.start == address);
            if let Some((code, function)) = code.zip(self.function_at(address)) {
                let symbol = aliases[0].1.clone();
                let kind = if aliases.iter().any(|(symbol, _)| symbol.is_ifunc()) {
                    Kind::Chooser
                } else if START_UP.contains(&&*symbol) || aliases.iter().all(|(s, _)| s.size == 0) {
                    Kind::StartUp
                } else {
                    Kind::Plain
                };
                found.push(Candidate {
                    name: function.name.clone(),
                    symbol,
                    code,
                    kind,
                });
            }
        }
        found.sort_unstable_by_key(|candidate| candidate.code.start);
        found
    }

    /// The probes of each of the functions that are traced together. `None` for one that has no
    /// place for a probe before it uses the stack or branches.
    pub fn probes(&self, traced: &[Candidate]) -> Vec<Option<Vec<Probe>>> {
        let by_entry = traced.iter().map(|copy| (copy.code.start, copy)).collect();
        let place = |copy| self.probes_of(self.code.as_deref()?, copy, &by_entry);
        traced.iter().map(place).collect()
    }

    fn probes_of(
        &self,
        file: &ElfFile,
        copy: &Candidate,
        traced: &HashMap<u64, &Candidate>,
    ) -> Option<Vec<Probe>> {
        let entry = safety::entry_probe(file, copy.code.clone())?;
        let body = Body::read(self, file, copy);
        let mut roles = BTreeMap::from([(entry, role::ENTRY)]);
        for (&address, step) in &body.steps {
            let (target, is_conditional) = match step.flow {
                Flow::Jump(target) => (target, false),
                Flow::Branch { target, .. } => (Target::Direct(target), true),
                Flow::Return(_) => {
                    if safety::can_probe(file, address) {
                        *roles.entry(address).or_default() |= role::RETURN;
                    }
                    continue;
                }
                Flow::Call(Target::Direct(to))
                    if traced.get(&to).is_some_and(|to| to.is_rest_of(copy)) =>
                {
                    *roles.entry(address).or_default() |= role::CALL_REST;
                    continue;
                }
                _ => continue,
            };
            let role = match target {
                Target::Direct(to) if (copy.code.start..=entry).contains(&to) => role::LOOP,
                Target::Direct(to) if body.contains(to) => continue,
                Target::Direct(to) => match traced.get(&to) {
                    Some(to) if to.source_symbol() == copy.source_symbol() => role::LOOP,
                    Some(_) => role::JUMP,
                    None if step.is_reached || self.starts_function(to) => {
                        role::JUMP | role::ESCAPE
                    }
                    None => continue,
                },
                // Go has no tail calls through pointers, so this is a `switch`.
                _ if copy.kind == Kind::Go => continue,
                _ => role::JUMP | role::ESCAPE,
            };
            if safety::can_probe(file, address) {
                *roles.entry(address).or_default() |= role;
                let next = is_conditional.then(|| safety::next_probe(file, step.end..u64::MAX));
                if let Some(next) = next.flatten().filter(|&next| body.contains(next)) {
                    *roles.entry(next).or_default() |= role::STAY;
                }
            }
        }
        let for_all = if copy.kind == Kind::Go { role::GO } else { 0 };
        let probes = roles.into_iter().map(|(address, roles)| Probe {
            address,
            // A goroutine's stack moves, and with it the place that a call returns to.
            roles: (roles | for_all)
                & !if copy.kind == Kind::Go {
                    role::ESCAPE
                } else {
                    0
                },
        });
        Some(probes.collect())
    }

    /// The place for a probe in the function that a loader calls for debuggers' sake.
    pub fn loader_hook(&self) -> Option<u64> {
        let hook = self.only_symbol("_dl_debug_state")?.address;
        safety::entry_probe(self.code.as_deref()?, self.code_around(hook)?)
    }

    fn starts_function(&self, address: u64) -> bool {
        self.is_stub(address)
            || self
                .code_around(address)
                .is_some_and(|code| code.start == address)
    }

    /// Whether `address` is proven to follow a call, and can have a probe.
    pub fn can_probe_return_to(&self, address: u64) -> bool {
        let inside = address.wrapping_sub(1);
        let caller =
            || (self.code_around(inside)).or_else(|| self.unwind_entries().find(inside).ok());
        let check = |(file, caller): (&ElfFile, Range<u64>)| {
            let mut body = Body::new(file, caller.clone());
            body.explore(caller.start, |_| None);
            let last = body.steps.range(..address).next_back();
            last.is_some_and(|(_, last)| last.end == address && matches!(last.flow, Flow::Call(_)))
                && caller.contains(&address)
                && safety::can_probe(file, address)
        };
        let file = self
            .code
            .as_deref()
            .filter(|file| file.machine != Machine::Any32Bit);
        file.zip(caller()).is_some_and(check)
    }
}
