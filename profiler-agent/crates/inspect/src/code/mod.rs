//! Machine code, reduced to what unwinding needs to know of each instruction.

mod aarch64;
mod listing;
mod x86_64;

use std::marker::PhantomData;
use std::ops::Range;

use profiler_common::unwind::Arch;

pub use listing::{Class, Disassembled, disassemble};

pub trait InstructionSet: Arch + Sized {
    /// Instructions start at multiples of this.
    const ALIGNMENT: u64;
    /// A bit for each register that a callee may change.
    const CALLER_SAVED: u32;
    /// What linkers jump through to reach a function that is too far away.
    const VENEER_REGISTERS: &[u8];

    /// Whole trampolines that make the `rt_sigreturn` system call.
    const SIGNAL_RETURNS: &[&[u8]];
    /// Instructions that load the number of `clone` or `clone3`.
    const CLONE_NUMBERS: &[&[u8]];

    /// Where in `addresses` the code starts that a fiber's first function returns to, for the
    /// libraries whose unwind data does not say so.
    fn fiber_exits(code: &Code<Self>, addresses: &Range<u64>) -> Vec<u64>;

    /// The instruction at the start of `bytes`, which lie at `address`.
    fn decode(bytes: &[u8], address: u64) -> Option<Instruction>;

    /// Like [`decode`](Self::decode), but may save time by leaving out the effects.
    fn decode_flow(bytes: &[u8], address: u64) -> Option<Instruction> {
        Self::decode(bytes, address)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub end: u64,
    pub flow: Flow,
    /// In order. Those of a call or a return on the stack pointer are left out.
    pub effects: [Option<Effect>; 3],
    /// A bit for each register that is then left with some other value.
    pub clobbers: u32,
}

impl Instruction {
    fn new(end: u64, flow: Flow) -> Self {
        Self {
            end,
            flow,
            effects: [None; 3],
            clobbers: 0,
        }
    }

    pub fn writes(&self, register: u8) -> bool {
        let mut effects = self.effects.iter().flatten();
        self.clobbers & 1 << register != 0
            || effects.any(|effect| effect.target() == Some(register))
    }

    fn add(&mut self, effect: Effect) {
        if let Some(free) = self.effects.iter_mut().find(|effect| effect.is_none()) {
            *free = Some(effect);
        }
    }

    fn clobber(&mut self, register: u8) {
        self.clobbers |= 1 << register;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Nop,
    SystemCall,
    Call(Target),
    Jump(Target),
    /// `if_equal` says whether equal operands take the branch, if it tests just that.
    Branch {
        target: u64,
        if_equal: Option<bool>,
    },
    /// To the address in a register, or else to the one on top of the stack.
    Return(Option<u8>),
    Trap,
}

impl Flow {
    pub fn falls_through(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::Return(_) | Self::Trap)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Direct(u64),
    /// The word at this address, as in the global offset table.
    Slot(u64),
    Register(u8),
    Computed,
}

/// A register plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum(pub u8, pub i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Set(u8, Sum),
    SetNumber(u8, i32),
    /// Replaces bits 16 to 31 of a number.
    SetUpperHalf(u8, u16),
    /// Sets a register to an address in the file, given by its low bits.
    SetAddress(u8, u32),
    /// Sets a register to a word of the table at a register, if any, plus an offset.
    LoadEntry(u8, Option<u8>, i32),
    /// Sets a register to the word at an address in the file.
    LoadGlobal(u8),
    Add {
        to: u8,
        left: u8,
        right: u8,
    },
    Subtract {
        to: u8,
        left: u8,
        right: u8,
    },
    Load(u8, Sum),
    Store(u8, Sum),
    /// Stores this many bytes of anything else.
    Overwrite(Sum, u8),
    Compare(u8, u8),
}

impl Effect {
    /// The register that is written.
    fn target(self) -> Option<u8> {
        match self {
            Self::Set(to, _)
            | Self::SetNumber(to, _)
            | Self::SetUpperHalf(to, _)
            | Self::SetAddress(to, _)
            | Self::LoadEntry(to, ..)
            | Self::LoadGlobal(to)
            | Self::Add { to, .. }
            | Self::Subtract { to, .. }
            | Self::Load(to, _) => Some(to),
            Self::Store(..) | Self::Overwrite(..) | Self::Compare(..) => None,
        }
    }
}

/// Machine code, and the address of its first byte.
pub struct Code<'data, A> {
    start: u64,
    bytes: &'data [u8],
    set: PhantomData<A>,
}

impl<'data, A: InstructionSet> Code<'data, A> {
    /// The sum of `start` and the length must not overflow.
    pub fn new(start: u64, bytes: &'data [u8]) -> Self {
        let set = PhantomData;
        Self { start, bytes, set }
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    /// As much of `addresses`, and of a margin around them, as lies in the segment.
    pub fn around(&self, addresses: &Range<u64>, before: u64, after: u64) -> Range<u64> {
        let Range { start, end } = self.addresses();
        let first = addresses.start.saturating_sub(before).clamp(start, end);
        first..addresses.end.saturating_add(after).clamp(first, end)
    }

    pub fn within(&self, addresses: &Range<u64>) -> Self {
        let Range { start, end } = self.around(addresses, 0, 0);
        Self::new(start, &self.bytes_from(start)[..(end - start) as usize])
    }

    pub fn bytes_from(&self, address: u64) -> &'data [u8] {
        let skip = address.checked_sub(self.start);
        skip.and_then(|skip| self.bytes.get(skip as usize..))
            .unwrap_or_default()
    }

    pub fn decode(&self, address: u64) -> Option<Instruction> {
        A::decode(self.bytes_from(address), address)
    }

    pub fn decode_flow(&self, address: u64) -> Option<Instruction> {
        A::decode_flow(self.bytes_from(address), address)
    }

    /// The instructions that lie one after another from the first byte, each with its address.
    pub fn instructions(&self) -> impl Iterator<Item = (u64, Instruction)> {
        let at = |address| Some((address, self.decode(address)?));
        std::iter::successors(at(self.start), move |(_, last)| at(last.end))
    }

    /// The same from `start`, for their flow alone.
    pub fn run_from(&self, start: u64) -> impl Iterator<Item = (u64, Instruction)> {
        let at = |address| Some((address, self.decode_flow(address)?));
        std::iter::successors(at(start), move |(_, last)| at(last.end))
    }

    /// The end of the instruction at `address`, if it is of a kind that fills the space between
    /// functions. That includes a lone zero, which would swallow the next function's first bytes.
    pub fn padding_at(&self, address: u64) -> Option<u64> {
        if A::ALIGNMENT == 1 && self.bytes_from(address).first() == Some(&0) {
            return Some(address + 1);
        }
        let instruction = self.decode_flow(address)?;
        matches!(instruction.flow, Flow::Nop | Flow::Trap).then_some(instruction.end)
    }

    /// Where the padding at the start of `addresses` ends.
    pub fn skip_padding(&self, addresses: &Range<u64>) -> u64 {
        let next = |&address: &u64| {
            addresses
                .contains(&address)
                .then(|| self.padding_at(address))?
        };
        std::iter::successors(Some(addresses.start), next)
            .last()
            .unwrap_or(addresses.start)
    }

    pub fn is_padding(&self, addresses: &Range<u64>) -> bool {
        self.skip_padding(addresses) >= addresses.end
    }

    /// Whether a call could have left `address` as its return address.
    pub fn follows_call(&self, address: u64) -> bool {
        let starts = (1..=7).filter(|length| length % A::ALIGNMENT == 0);
        starts
            .filter_map(|length| self.decode_flow(address.checked_sub(length)?))
            .any(|before| before.end == address && matches!(before.flow, Flow::Call(_)))
    }

    /// Where `needle` lies within `addresses`.
    pub fn find(&self, addresses: &Range<u64>, needle: &[u8]) -> impl Iterator<Item = u64> {
        let Self { start, bytes, .. } = self.within(addresses);
        memchr::memmem::find_iter(bytes, needle)
            .map(move |offset| start + offset as u64)
            .filter(|address| address % A::ALIGNMENT == 0)
    }
}
