//! x86-64: a call pushes its return address.

use super::{Arch, Memory, Registers, Rule, Slot};

pub struct X86_64;

const R15: u8 = 0;
const R14: u8 = 1;
const R13: u8 = 2;
const R12: u8 = 3;
const RBP: u8 = 4;
const RBX: u8 = 5;
const R11: u8 = 6;
const R10: u8 = 7;
const R9: u8 = 8;
const R8: u8 = 9;
const RAX: u8 = 10;
const RCX: u8 = 11;
const RDX: u8 = 12;
const RSI: u8 = 13;
const RDI: u8 = 14;
const RIP: u8 = 16;
const RSP: u8 = 19;

const DWARF_ORDER: [u8; 16] = [
    RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
];
/// `struct sigcontext`, and its offset in the `ucontext` that a handler returns to.
const SIGNAL_ORDER: [u8; 17] = [
    R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP, RIP,
];
const SIGNAL_OFFSET: u64 = 40;

impl Arch for X86_64 {
    const REGISTERS: usize = 21;
    const PC: usize = RIP as usize;
    const SYSTEM_CALL: usize = 15;
    const SP: u8 = RSP;
    const FP: u8 = RBP;
    /// The loader's lazy binding keeps its frame in `rbx`.
    const SECOND: u8 = RBX;
    const SPARES: &[u8] = &[R12, R13, R14, R15];
    const SCRATCH: u32 = (2 << RDI) - (1 << R11);
    const LINK: Option<u8> = None;
    const RESULT: u8 = RAX;
    const ON_ENTRY: Rule = Rule::offset(RSP, 8, Slot::at_cfa(-8).unwrap());

    fn from_dwarf(register: u16) -> Option<u8> {
        DWARF_ORDER.get(usize::from(register)).copied()
    }

    #[inline(always)]
    fn leave_signal_frame(registers: &mut Registers, memory: &mut impl Memory) -> Option<()> {
        // The words beyond `pt_regs` are free, but too few: read the frame in two halves.
        let address = registers.values[usize::from(RSP)].wrapping_add(SIGNAL_OFFSET);
        let (values, free) = registers.values.split_at_mut(Self::REGISTERS);
        for (first, count) in [(0, 8), (8, 9)] {
            memory.read_words(address.wrapping_add(8 * first as u64), &mut free[..count])?;
            for n in 0..count {
                values[usize::from(SIGNAL_ORDER[first + n])] = free[n];
            }
        }
        Some(())
    }
}
