//! How to get from a frame to its caller, in 16 bytes.
//!
//! As in DWARF, the *canonical frame address* (CFA) is the caller's stack pointer. The *base* is
//! the register that it is computed from. Registers go by [`Arch`](super::Arch)'s numbers.

use bytemuck::{Pod, Zeroable};

use super::Ending;

/// The values of [`Rule::form`].
pub mod form {
    /// CFA = base + offset.
    pub const OFFSET: u8 = 1;
    /// CFA = \[base + offset\] + 8 × addend. Code that realigns its stack does this.
    pub const LOADED: u8 = 2;
    /// CFA = \[base + offset + 8 × index\] + 8 × addend, as in OpenSSL's big-number code.
    pub const LOADED_INDEXED: u8 = 3;
    /// Like `OFFSET`, for code that is only presumed to keep a frame pointer, so checked harder.
    pub const FRAME_POINTER: u8 = 4;
    /// Like `OFFSET`, just after the `clone` system call. In the new thread this is the root.
    pub const AFTER_CLONE: u8 = 5;
    /// Like `OFFSET` if interrupted here. A return address that leads here was planted by the
    /// maker of a fiber, and the frame is the fiber's root.
    pub const BEFORE_FIBER_ENTRY: u8 = 6;
    /// The kernel saved every register on the stack, to run a signal handler.
    pub const SIGNAL: u8 = 7;
    /// The walk ends here, with the [`Ending`](super::Ending) in `addend`.
    pub const END: u8 = 8;
    /// Like `OFFSET`, for a call that a signal handler faked, as Go's does to preempt and to panic.
    /// The caller was interrupted. Its link register lies [`INJECTED_BYTES`](super::INJECTED_BYTES)
    /// below the CFA.
    pub const INJECTED: u8 = 9;
    /// CFA = top − depth + 8 × addend, where Go calls C. \[base + offset\] is the goroutine, whose
    /// second word is the top of its stack, and \[base + 8 × index\] is the depth.
    pub const MOVABLE_STACK: u8 = 10;
}

/// What faking a call pushes where there is a link register.
pub const INJECTED_BYTES: u8 = 16;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Rule {
    pub offset: i32,
    pub form: u8,
    pub base: u8,
    pub index: u8,
    pub addend: u8,
    pub return_address: Slot,
    /// The caller's [`Arch::FP`](super::Arch::FP) and [`Arch::SECOND`](super::Arch::SECOND).
    pub fp: Slot,
    pub second: Slot,
    pub spares: SpareSlots,
}

const _: () = assert!(size_of::<Rule>() == 16);

impl Rule {
    pub const ROOT: Self = Self::end(Ending::Root);
    pub const SIGNAL: Self = Self {
        form: form::SIGNAL,
        ..Self::offset(0, 0, Slot::UNKNOWN)
    };

    /// CFA = `base` + `offset`, and the callee has touched none of its caller's registers.
    pub const fn offset(base: u8, offset: i32, return_address: Slot) -> Self {
        Self {
            offset,
            form: form::OFFSET,
            base,
            index: 0,
            addend: 0,
            return_address,
            fp: Slot::UNCHANGED,
            second: Slot::UNCHANGED,
            spares: SpareSlots::UNCHANGED,
        }
    }

    /// The register `fp` points at the caller's frame pointer, with the return address above it.
    pub const fn frame_pointer(fp: u8) -> Self {
        Self {
            form: form::FRAME_POINTER,
            fp: Slot::encode(0, Slot::AT_BASE),
            second: Slot::UNKNOWN,
            spares: SpareSlots::UNKNOWN,
            ..Self::offset(fp, 16, Slot::encode(1, Slot::AT_BASE))
        }
    }

    pub const fn end(ending: Ending) -> Self {
        Self {
            form: form::END,
            addend: ending as u8,
            ..Self::offset(0, 0, Slot::UNKNOWN)
        }
    }

    /// For code that switches stacks, as `longjmp` does: the same rule with the caller's stack
    /// pointer, and so the CFA, taken from `slot`. `None` if that loses the return address.
    pub fn with_stack_pointer_in(self, slot: Slot) -> Option<Self> {
        let from_base = |slot: Slot| match slot.kind() {
            Slot::AT_CFA if self.form == form::OFFSET => {
                Some(8 * slot.number() + i64::from(self.offset))
            }
            Slot::AT_BASE => Some(8 * slot.number()),
            _ => None,
        };
        let mut rule = match slot.kind() {
            Slot::IN_REGISTER => Self::offset(slot.number() as u8, 0, Slot::UNKNOWN),
            _ => Self {
                form: form::LOADED,
                ..Self::offset(self.base, from_base(slot)?.try_into().ok()?, Slot::UNKNOWN)
            },
        };
        let base = rule.base;
        let carry = |slot: Slot| match slot.kind() {
            Slot::AT_CFA | Slot::AT_BASE => from_base(slot)
                .filter(|_| base == self.base)
                .and_then(Slot::at_base)
                .unwrap_or(Slot::UNKNOWN),
            _ => slot,
        };
        rule.return_address = carry(self.return_address);
        rule.fp = carry(self.fp);
        rule.second = carry(self.second);
        rule.spares = SpareSlots::UNKNOWN;
        (rule.return_address != Slot::UNKNOWN).then_some(rule)
    }

    /// How a walk ends at this rule, if it does.
    pub fn ending(&self) -> Option<Ending> {
        (self.form == form::END).then(|| Ending::from_code(self.addend))
    }

    #[inline(always)]
    pub fn from_words(words: [u64; 2]) -> Self {
        bytemuck::cast(words)
    }

    #[inline(always)]
    pub fn to_words(self) -> [u64; 2] {
        bytemuck::cast(self)
    }
}

/// Where the caller's value of a register is: two bits of kind under a signed 14-bit number.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Slot(i16);

impl Slot {
    pub(super) const AT_CFA: i16 = 1;
    pub(super) const AT_BASE: i16 = 2;
    pub(super) const IN_REGISTER: i16 = 3;

    pub const UNCHANGED: Self = Self(0);
    pub const UNKNOWN: Self = Self::encode(1, 0);

    const fn encode(number: i16, kind: i16) -> Self {
        Self(number << 2 | kind)
    }

    const fn in_memory(bytes: i64, kind: i16) -> Option<Self> {
        if bytes % 8 == 0 && bytes >= -(1 << 16) && bytes < 1 << 16 {
            Some(Self::encode((bytes / 8) as i16, kind))
        } else {
            None
        }
    }

    /// In memory at CFA + `bytes`, if that is aligned and within 64 KiB.
    pub const fn at_cfa(bytes: i64) -> Option<Self> {
        Self::in_memory(bytes, Self::AT_CFA)
    }

    /// In memory at base + `bytes`, with the same limits.
    pub const fn at_base(bytes: i64) -> Option<Self> {
        Self::in_memory(bytes, Self::AT_BASE)
    }

    pub const fn in_register(register: u8) -> Self {
        Self::encode(register as i16, Self::IN_REGISTER)
    }

    pub const fn place(self) -> Place {
        match (self.kind(), self.number() as i32) {
            (Self::AT_CFA, words) => Place::AtCfa(8 * words),
            (Self::AT_BASE, words) => Place::AtBase(8 * words),
            (Self::IN_REGISTER, register) => Place::InRegister(register as u8),
            (_, 0) => Place::Unchanged,
            _ => Place::Unknown,
        }
    }

    #[inline(always)]
    pub(super) const fn kind(self) -> i16 {
        self.0 & 3
    }

    #[inline(always)]
    pub(super) const fn number(self) -> i64 {
        (self.0 >> 2) as i64
    }
}

/// A [`Slot`], unpacked. Offsets are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Unchanged,
    Unknown,
    AtCfa(i32),
    AtBase(i32),
    InRegister(u8),
}

/// The slots of [`Arch::SPARES`](super::Arch::SPARES), in four bits each: words below the CFA.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct SpareSlots(u16);

impl SpareSlots {
    pub const UNCHANGED: Self = Self(0);
    pub const UNKNOWN: Self = Self(0xffff);

    /// Sets the slot of spare number `n`. One that does not fit is recorded as unknown.
    pub const fn with(self, n: usize, slot: Slot) -> Self {
        let code = match (slot.kind(), -slot.number()) {
            (0, 0) => 0,
            (Slot::AT_CFA, words @ 1..15) => words as u16,
            _ => 15,
        };
        Self(self.0 & !(15 << (4 * n)) | code << (4 * n))
    }

    pub const fn get(self, n: usize) -> Slot {
        match self.0 >> (4 * n) & 15 {
            0 => Slot::UNCHANGED,
            15 => Slot::UNKNOWN,
            words => Slot::encode(-(words as i16), Slot::AT_CFA),
        }
    }
}
