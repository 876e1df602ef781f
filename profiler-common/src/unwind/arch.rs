//! What unwinding needs to know of a processor.

use bytemuck::{Pod, Zeroable};

use super::{Memory, Rule};
use crate::abi::FrameAddress;

/// A register's number is its place in the kernel's `pt_regs`, so one copy fills [`Registers`].
pub trait Arch {
    /// The words of `pt_regs` that hold user state.
    const REGISTERS: usize;
    const PC: usize;
    /// The word whose lower half is the number of the system call under way, or else negative.
    const SYSTEM_CALL: usize;
    const SP: u8;
    const FP: u8;
    /// The other callee-saved register that the kernel follows from frame to frame.
    const SECOND: u8;
    /// Callee-saved registers that only the agent follows, since rules rarely need them.
    const SPARES: &[u8];
    /// A bit for each register that any callee may overwrite. Assembly can still keep its frame in
    /// one across a call to its own helper, as OpenSSL's AES-GCM does in `rax`.
    const SCRATCH: u32;
    /// Where a call leaves its return address, unless it pushes it.
    const LINK: Option<u8>;
    /// Where a system call leaves its result.
    const RESULT: u8;
    /// The rule at a function's first instruction.
    const ON_ENTRY: Rule;

    fn from_dwarf(register: u16) -> Option<u8>;

    /// Restores what the kernel saved in the signal frame at the stack pointer.
    fn leave_signal_frame(registers: &mut Registers, memory: &mut impl Memory) -> Option<()>;
}

/// One frame's registers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers {
    pub values: [u64; 34],
    /// A bit for each of the first 32 values that is right for this frame.
    pub known: u32,
    /// Non-zero if the frame was interrupted, zero if it made a call.
    pub interrupted: u32,
}

impl Registers {
    /// Declares `values` to be the state of an interrupted thread, in which all of them are known.
    #[inline(always)]
    pub fn mark_interrupted(&mut self) {
        self.known = u32::MAX;
        self.interrupted = 1;
    }

    #[inline(always)]
    pub fn frame<A: Arch>(&self) -> FrameAddress {
        match self.interrupted {
            0 => FrameAddress::call_before(self.values[A::PC]),
            _ => FrameAddress::exact(self.values[A::PC]),
        }
    }

    /// Becomes a caller of which nothing but these three registers is known.
    #[inline(always)]
    pub fn return_to<A: Arch>(&mut self, pc: u64, sp: u64, fp: Option<u64>) {
        (self.known, self.interrupted) = (0, 0);
        self.values[A::PC] = pc;
        self.set(A::SP, Some(sp));
        self.set(A::FP, fp);
    }

    #[inline(always)]
    pub fn get(&self, register: u8) -> Option<u64> {
        let register = usize::from(register % 32);
        (self.known >> register & 1 != 0).then_some(self.values[register])
    }

    #[inline(always)]
    pub fn set(&mut self, register: u8, value: Option<u64>) {
        if let Some(value) = value {
            self.values[usize::from(register % 32)] = value;
            self.known |= 1 << (register % 32);
        }
    }
}
