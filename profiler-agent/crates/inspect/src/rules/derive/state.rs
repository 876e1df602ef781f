//! What registers and stack slots hold at an instruction, in terms of the caller's values.

use std::marker::PhantomData;

use profiler_common::unwind::{Place, Rule, Slot, form};

use crate::code::{Effect, Flow, Instruction, InstructionSet, Sum};

/// Room for every register that a rule restores, and a few copies.
const MAX_SAVED: usize = 10;
/// The anchor of addresses at a known distance from the CFA.
const CFA: u16 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    /// What a callee-saved register held on entry.
    Caller(u8),
    ReturnAddress,
    /// What a call that this function made left in the link register.
    Link,
    /// An address on the stack. Its anchor is the CFA, or else stands for the stack pointer after
    /// the instruction that realigned it or moved it by an unknown amount.
    Stack(u16, i32),
    Number(i32),
    /// The low bits of an address in the file.
    Address(u32),
    /// A word of a global variable, such as the address of an imported function.
    Global,
    /// An entry of the table at this address.
    Entry(u32),
}

impl Value {
    fn plus(self, amount: i32) -> Self {
        let sum = match self {
            _ if amount == 0 => Some(self),
            Self::Stack(anchor, offset) => offset
                .checked_add(amount)
                .map(|sum| Self::Stack(anchor, sum)),
            Self::Address(address) => Some(Self::Address(address.wrapping_add_signed(amount))),
            _ => None,
        };
        sum.unwrap_or(Self::Unknown)
    }

    fn is_in_rules(self) -> bool {
        matches!(
            self,
            Self::Caller(_) | Self::ReturnAddress | Self::Stack(..)
        )
    }

    fn anchored_at(address: u64) -> Self {
        Self::Stack((address % u64::from(u16::MAX)) as u16 + 1, 0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Saved {
    anchor: u16,
    offset: i32,
    value: Value,
    /// The value was loaded back, so other paths to the same code may never have saved it.
    is_restored: bool,
}

pub struct State<A> {
    registers: [Value; 32],
    saved: [Option<Saved>; MAX_SAVED],
    set: PhantomData<A>,
}

impl<A> Clone for State<A> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<A: InstructionSet> State<A> {
    pub const ENTRY_DEPTH: i32 = A::ON_ENTRY.offset;

    /// The state in which `rule` holds, if it is one of the plain rules.
    pub fn from_rule(rule: &Rule, address: u64) -> Option<Self> {
        (rule.form == form::OFFSET).then_some(())?;
        let mut state = Self {
            registers: [Value::Unknown; 32],
            saved: [None; MAX_SAVED],
            set: PhantomData,
        };
        state.put(A::SP, Value::anchored_at(address));
        state.put(rule.base, Value::Stack(CFA, rule.offset.checked_neg()?));
        for (value, slot) in Self::slots(rule) {
            match (locate(rule, slot), value) {
                (Location::Unchanged, Value::Caller(register))
                | (Location::Register(register), _) => {
                    state.put(register, value);
                }
                (Location::Memory(offset), _) => {
                    state.store(Value::Stack(CFA, offset), value, 8);
                }
                _ => {}
            }
        }
        Some(state)
    }

    /// The values that a rule recovers, each with where it looks for it.
    fn slots(rule: &Rule) -> impl Iterator<Item = (Value, Slot)> {
        let spares = (0..).zip(A::SPARES);
        let spares = spares.map(|(n, &register)| (Value::Caller(register), rule.spares.get(n)));
        let main = [
            (Value::ReturnAddress, rule.return_address),
            (Value::Caller(A::FP), rule.fp),
            (Value::Caller(A::SECOND), rule.second),
        ];
        main.into_iter().chain(spares)
    }

    pub fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register % 32)]
    }

    /// How far the stack pointer is below the CFA.
    pub fn depth(&self) -> Option<i32> {
        match self.get(A::SP) {
            Value::Stack(CFA, offset) => offset.checked_neg(),
            _ => None,
        }
    }

    /// The methods that change the state say whether its rule may have changed.
    fn put(&mut self, register: u8, value: Value) -> bool {
        let old = std::mem::replace(&mut self.registers[usize::from(register % 32)], value);
        old.is_in_rules() || value.is_in_rules()
    }

    fn set(&mut self, register: u8, mut value: Value, address: u64) -> bool {
        if register == A::SP {
            match (self.get(A::SP), value) {
                (Value::Stack(old_anchor, old), Value::Stack(anchor, new)) => {
                    if old_anchor == anchor && old < new {
                        self.forget(anchor, old.into()..new.into());
                    }
                }
                _ => value = Value::anchored_at(address),
            }
        }
        self.put(register, value)
    }

    /// Drops the slots that start within `offsets`.
    fn forget(&mut self, anchor: u16, offsets: std::ops::Range<i64>) -> bool {
        let is_hit =
            |saved: &mut Saved| saved.anchor == anchor && offsets.contains(&saved.offset.into());
        self.saved
            .iter_mut()
            .filter_map(|slot| slot.take_if(is_hit))
            .count()
            > 0
    }

    /// Stores through other pointers are taken to leave saved registers alone, as the ABI demands.
    fn store(&mut self, place: Value, value: Value, bytes: u8) -> bool {
        let Value::Stack(anchor, offset) = place else {
            return false;
        };
        let start = i64::from(offset);
        let has_changed = self.forget(anchor, start - 7..start + i64::from(bytes));
        let is_wanted = match value {
            // What lies above the CFA is the caller's.
            Value::Caller(_) | Value::ReturnAddress => anchor != CFA || offset < 0,
            // Code that realigns its stack may keep its way back there.
            Value::Stack(CFA, _) => anchor != CFA,
            _ => false,
        };
        let free = self.saved.iter_mut().find(|slot| slot.is_none());
        let Some(free) = free.filter(|_| is_wanted) else {
            return has_changed;
        };
        *free = Some(Saved {
            anchor,
            offset,
            value,
            is_restored: false,
        });
        true
    }

    fn load(&mut self, register: u8, place: Value) -> Value {
        if let Value::Address(_) = place {
            return Value::Global;
        }
        let mut slots = self.saved.iter_mut().flatten();
        let Some(saved) = slots.find(|saved| Value::Stack(saved.anchor, saved.offset) == place)
        else {
            return Value::Unknown;
        };
        saved.is_restored |= Self::home_of(saved.value) == Some(register);
        saved.value
    }

    /// The register that holds `value` on entry.
    fn home_of(value: Value) -> Option<u8> {
        match value {
            Value::Caller(register) => Some(register),
            Value::ReturnAddress => A::LINK,
            _ => None,
        }
    }

    /// Steps over `instruction`, which is at `address`.
    pub fn apply(&mut self, instruction: &Instruction, address: u64) -> bool {
        let mut has_changed = false;
        for &effect in instruction.effects.iter().flatten() {
            let sum = |Sum(register, amount)| self.get(register).plus(amount);
            let (to, value) = match effect {
                Effect::Set(to, from) => (to, sum(from)),
                Effect::SetNumber(to, number) => (to, Value::Number(number)),
                Effect::SetUpperHalf(to, half) => match self.get(to) {
                    Value::Number(low @ 0..) if half < 0x8000 => {
                        (to, Value::Number(low & 0xffff | i32::from(half) << 16))
                    }
                    _ => (to, Value::Unknown),
                },
                Effect::SetAddress(to, address) => (to, Value::Address(address)),
                Effect::LoadGlobal(to) => (to, Value::Global),
                Effect::LoadEntry(to, base, offset) => match base
                    .map_or(Value::Address(0), |base| self.get(base))
                {
                    Value::Address(table) => (to, Value::Entry(table.wrapping_add_signed(offset))),
                    _ => (to, Value::Unknown),
                },
                Effect::Add { to, left, right } | Effect::Subtract { to, left, right } => {
                    let sign = if let Effect::Add { .. } = effect {
                        1
                    } else {
                        -1
                    };
                    match self.get(right) {
                        Value::Number(number) => {
                            (to, self.get(left).plus(number.wrapping_mul(sign)))
                        }
                        _ => (to, Value::Unknown),
                    }
                }
                Effect::Load(to, from) => (to, self.load(to, sum(from))),
                Effect::Store(from, to) => {
                    has_changed |= self.store(sum(to), self.get(from), 8);
                    continue;
                }
                Effect::Overwrite(to, bytes) => {
                    has_changed |= self.store(sum(to), Value::Unknown, bytes);
                    continue;
                }
                Effect::Compare(..) => continue,
            };
            has_changed |= self.set(to, value, address);
        }

        let is_call = matches!(instruction.flow, Flow::Call(_));
        let mut clobbers = instruction.clobbers | if is_call { A::CALLER_SAVED } else { 0 };
        while clobbers != 0 {
            has_changed |= self.set(clobbers.trailing_zeros() as u8, Value::Unknown, address);
            clobbers &= clobbers - 1;
        }
        if is_call && let Some(link) = A::LINK {
            self.put(link, Value::Link);
        }
        has_changed
    }

    /// Learns that the stack pointer equals `register`, as at the end of a loop that probes pages.
    pub fn equate_stack_pointer(&mut self, register: u8) {
        if let value @ Value::Stack(CFA, _) = self.get(register) {
            self.put(A::SP, value);
        }
    }

    /// Keeps what also holds in `other`, where both reach `address`. Says whether anything went.
    pub fn meet(&mut self, other: &Self, address: u64) -> bool {
        let before = (self.registers, self.saved);
        for (register, (mine, theirs)) in (0..).zip(self.registers.iter_mut().zip(&other.registers))
        {
            if mine != theirs {
                *mine = if register == A::SP {
                    Value::anchored_at(address)
                } else {
                    Value::Unknown
                };
            }
        }
        for slot in &mut self.saved {
            *slot = slot.and_then(|mine| {
                let theirs = other
                    .saved_at(mine.anchor, mine.offset)
                    .filter(|theirs| theirs.value == mine.value)?;
                let is_restored = mine.is_restored || theirs.is_restored;
                Some(Saved {
                    is_restored,
                    ..mine
                })
            });
        }
        before != (self.registers, self.saved)
    }

    fn saved_at(&self, anchor: u16, offset: i32) -> Option<&Saved> {
        let mut slots = self.saved.iter().flatten();
        slots.find(|saved| (saved.anchor, saved.offset) == (anchor, offset))
    }

    /// Whether `rule` would find the caller, and whether it would also get its registers right.
    pub fn fits(&self, rule: &Rule) -> Fit {
        let Value::Stack(anchor, offset) = self.get(rule.base).plus(rule.offset) else {
            return Fit::Wrong;
        };
        let cfa = match (rule.form, self.saved_at(anchor, offset)) {
            (form::OFFSET, _) => Value::Stack(anchor, offset),
            (form::LOADED, Some(saved)) => saved.value.plus(8 * i32::from(rule.addend)),
            _ => return Fit::Wrong,
        };
        let holds = |(value, slot): (Value, Slot)| match (locate(rule, slot), value) {
            (Location::Unchanged, Value::Caller(register)) | (Location::Register(register), _) => {
                self.get(register) == value
            }
            (Location::Memory(offset), _) => {
                let is_there = self
                    .saved_at(CFA, offset)
                    .is_some_and(|saved| saved.value == value);
                // Compilers do not say when a register that was popped is back in its place.
                let is_popped = self.depth().is_some_and(|depth| offset < -depth);
                is_there
                    || is_popped && Self::home_of(value).is_some_and(|home| self.get(home) == value)
            }
            _ => true,
        };
        let mut slots = Self::slots(rule).map(holds);
        match cfa == Value::Stack(CFA, 0) && slots.next() == Some(true) {
            false => Fit::Wrong,
            true if slots.all(|holds| holds) => Fit::Whole,
            true => Fit::CallerOnly,
        }
    }

    /// The rule for this state, unless the way to the caller is lost.
    ///
    /// A frame pointer, where there is one, stays right on paths that the analysis has not seen.
    pub fn rule(&self, prefers_frame_pointer: bool) -> Option<Rule> {
        if self.depth().is_some_and(|depth| depth < 0) {
            return None;
        }
        let direct = |base: u8| match self.get(base) {
            Value::Stack(CFA, offset) => {
                Some(Rule::offset(base, offset.checked_neg()?, Slot::UNKNOWN))
            }
            _ => None,
        };
        let loaded = |base: u8| {
            let Value::Stack(anchor, from) = self.get(base) else {
                return None;
            };
            self.saved
                .iter()
                .flatten()
                .find_map(|saved| match saved.value {
                    Value::Stack(CFA, offset @ -2040..=0)
                        if saved.anchor == anchor && offset % 8 == 0 =>
                    {
                        Some(Rule {
                            form: form::LOADED,
                            addend: (-offset / 8) as u8,
                            ..Rule::offset(base, saved.offset.checked_sub(from)?, Slot::UNKNOWN)
                        })
                    }
                    _ => None,
                })
        };
        let frame_record = direct(A::FP).filter(|rule| {
            let saved = self.saved_at(CFA, -rule.offset);
            prefers_frame_pointer && saved.is_some_and(|saved| saved.value == Value::Caller(A::FP))
        });
        let mut others = [A::SECOND]
            .into_iter()
            .chain(A::SPARES.iter().copied())
            .chain(0..32);
        let mut rule = frame_record
            .or_else(|| direct(A::SP))
            .or_else(|| direct(A::FP))
            .or_else(|| loaded(A::FP))
            .or_else(|| loaded(A::SP))
            .or_else(|| others.find_map(direct))?;

        let base = self.get(rule.base);
        let slot = |value| self.slot(value, base).unwrap_or(Slot::UNKNOWN);
        rule.return_address = self.slot(Value::ReturnAddress, base)?;
        rule.fp = slot(Value::Caller(A::FP));
        rule.second = slot(Value::Caller(A::SECOND));
        for (n, &register) in A::SPARES.iter().enumerate() {
            rule.spares = rule.spares.with(n, slot(Value::Caller(register)));
        }
        Some(rule)
    }

    /// Where `value` is, for a rule whose base register holds `base`.
    fn slot(&self, value: Value, base: Value) -> Option<Slot> {
        let at_home = Self::home_of(value).filter(|&home| self.get(home) == value);
        let copies = self.saved.iter().flatten();
        let mut copies = copies
            .filter(|saved| saved.value == value && !(saved.is_restored && at_home.is_some()));
        let in_memory = copies.find_map(|saved| {
            let from_base = match base {
                Value::Stack(anchor, from) if anchor == saved.anchor => {
                    Slot::at_base(i64::from(saved.offset) - i64::from(from))
                }
                _ => None,
            };
            let from_cfa = Slot::at_cfa(saved.offset.into()).filter(|_| saved.anchor == CFA);
            from_cfa.or(from_base)
        });
        in_memory.or_else(|| match (at_home, value) {
            (Some(_), Value::Caller(_)) => Some(Slot::UNCHANGED),
            _ => at_home
                .or_else(|| (0..32).find(|&register| self.get(register) == value))
                .map(Slot::in_register),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Wrong,
    CallerOnly,
    Whole,
}

enum Location {
    Unchanged,
    Unknown,
    Register(u8),
    /// At this distance from the CFA.
    Memory(i32),
}

fn locate(rule: &Rule, slot: Slot) -> Location {
    match slot.place() {
        Place::Unchanged => Location::Unchanged,
        Place::InRegister(register) => Location::Register(register),
        Place::AtCfa(offset) => Location::Memory(offset),
        Place::AtBase(offset) if rule.form == form::OFFSET => {
            Location::Memory(offset.wrapping_sub(rule.offset))
        }
        _ => Location::Unknown,
    }
}
