//! ARM64: a call leaves its return address in the link register, and the callee may sign it.

use super::{Arch, Memory, Registers, Rule, Slot};

pub struct Aarch64;

/// A handler returns to a `siginfo` (128 bytes) and a `ucontext`, whose `sigcontext` (at 176)
/// holds the fault address and then the registers in the order of `pt_regs`.
const SIGNAL_OFFSET: u64 = 128 + 176 + 8;

impl Aarch64 {
    pub const LR: u8 = 30;
}

impl Arch for Aarch64 {
    const REGISTERS: usize = 34;
    const PC: usize = 32;
    const SYSTEM_CALL: usize = 35;
    const SP: u8 = 31;
    const FP: u8 = 29;
    const SECOND: u8 = 19;
    const SPARES: &[u8] = &[];
    /// A linker's veneer may overwrite `x16` and `x17`.
    const SCRATCH: u32 = (1 << 16) - 1;
    const LINK: Option<u8> = Some(Self::LR);
    const RESULT: u8 = 0;
    const ON_ENTRY: Rule = Rule::offset(Self::SP, 0, Slot::in_register(Self::LR));

    fn from_dwarf(register: u16) -> Option<u8> {
        (register < 32).then_some(register as u8)
    }

    #[inline(always)]
    fn leave_signal_frame(registers: &mut Registers, memory: &mut impl Memory) -> Option<()> {
        let address = registers.values[usize::from(Self::SP)].wrapping_add(SIGNAL_OFFSET);
        memory.read_words(address, &mut registers.values[..=Self::PC])
    }
}
