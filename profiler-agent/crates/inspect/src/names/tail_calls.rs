//! The functions that left the stack by jumping to another, as far as a module's files prove them.
//!
//! A call that names its target proves that the target ran. From there, a further function is proven
//! only if every way to the function on the stack leads through it.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::dwarf::{Referent, Units};
use super::extent::{decode, decode_one};
use super::stubs::Slot;
use super::{NameId, Program, readable};
use crate::code::{Flow, Target};

/// The most functions that are examined for one chain.
const MAX_FUNCTIONS: usize = 64;
/// The most pieces of one function, such as its cold part, that are examined.
const MAX_PIECES: usize = 16;
const MAX_CALL_BYTES: u64 = 6;

/// Where a call or a jump goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Callee {
    /// The function of the same module with this entry.
    Local(u64),
    Import(Import),
}

/// A function that the loader finds by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Import {
    pub id: NameId,
    /// Readable.
    pub name: String,
}

/// The function that is on the stack in place of the one that was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Goal {
    /// The function of the same module with this entry.
    Local(u64),
    /// Code of another module, or a stub on the way there.
    Elsewhere,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// The function that was called comes first.
    pub links: Vec<Link>,
    /// What the last of them jumped to, if that was certainly through this import.
    pub onward: Option<Import>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub entry: u64,
    /// An address in the jump by which it left, if only one could have been.
    pub jump: Option<u64>,
}

/// A way out of a function. Without a callee, it may lead anywhere.
#[derive(Clone)]
struct Exit {
    address: u64,
    callee: Option<Callee>,
}

impl Program {
    /// What the call that ends with the byte at `address` calls.
    pub fn callee_of_call(&self, address: u64, dwarf: Option<&Units>) -> Option<Callee> {
        let end = address.checked_add(1)?;
        let described = || self.described(&dwarf?.call_returning_to(end)?);
        let Some(file) = &self.code else {
            return described();
        };
        let start = end
            .saturating_sub(MAX_CALL_BYTES)
            .max(file.section_at(address)?.addresses.start);
        let bytes = file.read_loaded(start..end);
        // Instructions cannot be decoded backwards. But a false start would have to hit an entry.
        (start..end).find_map(|at| {
            match decode_one(file.machine, bytes.get((at - start) as usize..)?, at)? {
                (after, _) if after != end => None,
                (_, Flow::Call(Target::Register(_))) => described(),
                (_, Flow::Call(Target::Direct(target))) if !self.is_stub(target) => {
                    self.entered_at(target)
                }
                (_, Flow::Call(target)) => self.callee_of(target),
                _ => None,
            }
        })
    }

    fn entered_at(&self, address: u64) -> Option<Callee> {
        let is_entry = self.code_around(address)?.start == address;
        is_entry.then(|| self.callee_of(Target::Direct(address)))?
    }

    fn callee_of(&self, target: Target) -> Option<Callee> {
        let slot = match target {
            Target::Direct(address) if self.is_stub(address) => self.stub_at(address)?,
            Target::Direct(address) => Slot::Address(address),
            Target::Slot(slot) => self.stubs.as_ref()?.slot(slot)?,
            Target::Register(_) | Target::Computed => return None,
        };
        match slot {
            Slot::Symbol(name) => Some(import(&name)),
            Slot::Address(address) if !self.is_stub(address) => {
                let function = self.function_at(address)?;
                function
                    .entry
                    .filter(|_| !is_veneer(&function.name))
                    .map(Callee::Local)
            }
            Slot::Address(_) | Slot::Ifunc(_) => None,
        }
    }

    fn described(&self, origin: &Referent) -> Option<Callee> {
        if let Some(start) = origin.start {
            return self.entered_at(start);
        }
        let name = origin.symbol.as_ref()?;
        let is_defined = |name: &str| self.symbols().named(NameId::of(name)).next().is_some();
        // The compiler does not know what the linker's `--wrap` does to the call.
        if is_defined(&format!("__wrap_{name}")) {
            return None;
        }
        match self.only_symbol(name) {
            Some(symbol) if symbol.is_ifunc() => None,
            Some(symbol) => self.entered_at(symbol.address),
            None => (!is_defined(name)).then(|| import(name)),
        }
    }

    /// The entry of the function that other modules get for this name. `Some(None)` if the name is
    /// exported, but as an ifunc or in several versions.
    pub fn export(&self, name: NameId) -> Option<Option<u64>> {
        let mut symbols = self
            .symbols()
            .named(name)
            .filter(|symbol| symbol.is_global());
        let first = symbols.next()?;
        let is_plain = !first.is_ifunc() && symbols.all(|other| other.address == first.address);
        Some(is_plain.then_some(first.address))
    }

    /// The functions that must have run, if the one at `entry` was called and `goal` is running.
    pub fn chain(&self, entry: u64, goal: Goal, dwarf: Option<&Units>) -> Chain {
        let name_of = |entry| {
            self.function_at(entry)
                .map(|function| function.name.clone())
        };
        let last_name = match goal {
            Goal::Local(last) => name_of(last),
            Goal::Elsewhere => None,
        };
        let mut search = Search {
            program: self,
            dwarf,
            goal,
            exits: HashMap::default(),
        };
        let mut chain = Chain::default();
        let mut next = Some(Callee::Local(entry));
        while let Some(Callee::Local(entry)) = next
            // A clone of the goal, such as `f.part.0` for `f`, is the same function to people.
            && (goal != Goal::Local(entry) && name_of(entry) != last_name)
            && chain.links.iter().all(|link| link.entry != entry)
        {
            let mut exits = search.exits_of(entry);
            exits.retain(|exit| search.may_reach_goal(exit));
            // With no way to the goal, the stack and the file disagree.
            let [first, others @ ..] = &exits[..] else {
                return Chain::default();
            };
            let jump = others.is_empty().then_some(first.address);
            chain.links.push(Link { entry, jump });
            let is_agreed = others.iter().all(|other| other.callee == first.callee);
            next = first.callee.clone().filter(|_| is_agreed);
        }
        if let Some(Callee::Import(import)) = next {
            chain.onward = Some(import);
        }
        chain
    }

    /// From the instructions where there are any, and else from DWARF.
    fn exits(&self, entry: u64, dwarf: Option<&Units>) -> Option<Vec<Exit>> {
        let described = || dwarf?.tail_calls_of(entry);
        let Some(file) = &self.code else {
            let exits = described()?.into_iter().map(|call| Exit {
                address: call.address,
                callee: call.origin.and_then(|origin| self.described(&origin)),
            });
            return Some(exits.collect());
        };

        let (mut exits, mut computed) = (Vec::new(), Vec::new());
        let mut pieces = vec![self.code_around(entry)?];
        for n in 0.. {
            let Some(piece) = pieces.get(n).cloned() else {
                break;
            };
            let mut instructions = decode(file, piece.clone());
            if n == MAX_PIECES || instructions.last()?.0.end != piece.end {
                return None;
            }
            // Assembly may run on into the next function.
            if let Some((last, Flow::Next | Flow::Branch { .. })) = instructions.last().cloned() {
                instructions.push((last, Flow::Jump(Target::Direct(piece.end))));
            }
            for (addresses, flow) in instructions {
                let target = match flow {
                    Flow::Jump(target) => target,
                    Flow::Branch { target, .. } => Target::Direct(target),
                    _ => continue,
                };
                match (target, addresses.start) {
                    (Target::Direct(to), _) if pieces.iter().any(|own| own.contains(&to)) => {}
                    (Target::Register(_), _) => computed.push(addresses),
                    (_, address) => match (target, self.callee_of(target)) {
                        (Target::Direct(to), Some(callee)) if callee == Callee::Local(entry) => {
                            pieces.extend(self.code_around(to));
                        }
                        (_, callee) => exits.push(Exit { address, callee }),
                    },
                }
            }
        }
        // A jump through a register is a `switch` if the compiler lists no tail call there.
        if !computed.is_empty() {
            let calls = described();
            exits.extend(computed.into_iter().filter_map(|jump| {
                let origin = match &calls {
                    Some(calls) => {
                        &calls
                            .iter()
                            .find(|call| jump.contains(&call.address))?
                            .origin
                    }
                    None => &None,
                };
                Some(Exit {
                    address: jump.start,
                    callee: origin.as_ref().and_then(|origin| self.described(origin)),
                })
            }));
        }
        Some(exits)
    }
}

struct Search<'a> {
    program: &'a Program,
    dwarf: Option<&'a Units>,
    goal: Goal,
    exits: HashMap<u64, Vec<Exit>>,
}

impl Search<'_> {
    fn exits_of(&mut self, entry: u64) -> Vec<Exit> {
        if let Some(exits) = self.exits.get(&entry) {
            return exits.clone();
        }
        let known =
            (self.exits.len() < MAX_FUNCTIONS).then(|| self.program.exits(entry, self.dwarf));
        let Some(mut exits) = known.flatten() else {
            // Two, so that neither is taken for the jump.
            let anywhere = Exit {
                address: entry,
                callee: None,
            };
            return vec![anywhere; 2];
        };
        // A library calls its own exported functions through its stubs. Had another module's
        // definition taken their place, the goal would be there.
        for exit in exits.iter_mut().filter(|_| self.goal != Goal::Elsewhere) {
            if let Some(Callee::Import(import)) = &exit.callee
                && let Some(own) = self.program.export(import.id)
            {
                exit.callee = own.map(Callee::Local);
            }
        }
        self.exits.insert(entry, exits.clone());
        exits
    }

    fn may_reach_goal(&mut self, exit: &Exit) -> bool {
        let (mut open, mut seen) = (vec![exit.callee.clone()], HashSet::default());
        while let Some(callee) = open.pop() {
            match callee {
                Some(Callee::Local(entry)) if self.goal != Goal::Local(entry) => {
                    if seen.insert(entry) {
                        open.extend(self.exits_of(entry).into_iter().map(|exit| exit.callee));
                    }
                }
                _ => return true,
            }
        }
        false
    }
}

fn import(symbol: &str) -> Callee {
    Callee::Import(Import {
        id: NameId::of(symbol),
        name: readable(symbol),
    })
}

/// Code that a linker or a compiler puts between a call and its target.
fn is_veneer(name: &str) -> bool {
    const STARTS: [&str; 4] = [
        "__AArch64",
        "__x86_indirect_thunk",
        "__llvm_retpoline",
        "__llvm_slsblr",
    ];
    STARTS.iter().any(|start| name.starts_with(start))
        || name.starts_with("__") && name.ends_with("_veneer")
        || name.contains("$thunk")
}
