//! ARM64 instructions, by the masks of their encoding classes.
//!
//! Signing and authenticating a pointer count as leaving it alone, since a walk strips signatures.

use std::ops::Range;

use profiler_common::unwind::{Aarch64, Arch};

use super::{Code, Effect, Flow, Instruction, InstructionSet, Sum, Target};

/// Depending on the operand, this number is the stack pointer or the zero register.
const SP_OR_ZERO: u8 = Aarch64::SP;
const NOP: u32 = 0xd503_201f;
const BTI_C: u32 = 0xd503_245f;

impl InstructionSet for Aarch64 {
    const ALIGNMENT: u64 = 4;
    /// `x0` to `x18`, and the link register.
    const CALLER_SAVED: u32 = 0x4007_ffff;
    const VENEER_REGISTERS: &[u8] = &[16, 17];

    /// `mov x8, 139` or `mov w8, 139`, and `svc 0`.
    const SIGNAL_RETURNS: &[&[u8]] = &[
        b"\x68\x11\x80\xd2\x01\0\0\xd4",
        b"\x68\x11\x80\x52\x01\0\0\xd4",
    ];
    const CLONE_NUMBERS: &[&[u8]] = &[b"\x88\x1b\x80\xd2", b"\x68\x36\x80\xd2"];

    fn fiber_exits(code: &Code<Self>, addresses: &Range<u64>) -> Vec<u64> {
        // `mov x0, x19; cbnz x0, setcontext; b exit`, shortly after `setcontext`.
        let glibc = code.find(addresses, b"\xe0\x03\x13\xaa").filter_map(|at| {
            let words = code.bytes_from(at.checked_sub(4)?).as_chunks().0;
            let [before, _, test, jump] = words
                .first_chunk()?
                .map(|word| Word(u32::from_le_bytes(word)));
            let start = if [NOP, BTI_C].contains(&before.0) {
                at - 4
            } else {
                at
            };
            let is_match = test.is(0xffff_f01f, 0xb5ff_f000) && jump.is(0xfc00_0000, 0x1400_0000);
            (is_match && start % 16 == 0).then_some(start)
        });
        // `mov x0, 0; bl _exit`, after `str x1, [x0, 0x98]; ret`.
        let boost = code.find(
            addresses,
            b"\x01\x4c\x00\xf9\xc0\x03\x5f\xd6\x00\x00\x80\xd2",
        );
        glibc.chain(boost.map(|at| at + 8)).collect()
    }

    fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
        let word = Word(u32::from_le_bytes(*bytes.first_chunk()?));
        let mut instruction = Instruction::new(address + 4, Flow::Next);
        match word.field(25, 4) {
            _ if !address.is_multiple_of(4) => return None,
            0b0000 if word.field(16, 16) == 0 => instruction.flow = Flow::Trap,
            // The matrix extension writes no general register.
            0b0000 if word.bit(31) => {}
            0b0000 | 0b0001 | 0b0011 => return None,
            0b0010 => scalable_vector(word, &mut instruction),
            0b1000 | 0b1001 => with_immediate(word, address, &mut instruction),
            0b1010 | 0b1011 => instruction.flow = control(word, address, &mut instruction)?,
            0b0101 | 0b1101 => with_registers(word, &mut instruction),
            0b0111 | 0b1111 => vector(word, &mut instruction),
            _ => memory(word, &mut instruction),
        }
        Some(instruction)
    }
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn bit(self, n: u32) -> bool {
        self.field(n, 1) != 0
    }

    fn field(self, lowest: u32, bits: u32) -> u32 {
        self.0 >> lowest & ((1 << bits) - 1)
    }

    fn signed(self, lowest: u32, bits: u32) -> i32 {
        (self.0 << (32 - lowest - bits)) as i32 >> (32 - bits)
    }

    fn register(self, lowest: u32) -> u8 {
        self.field(lowest, 5) as u8
    }
}

/// For an operand in which the last number is the zero register.
fn write(register: u8, instruction: &mut Instruction) {
    if register != SP_OR_ZERO {
        instruction.clobber(register);
    }
}

fn with_immediate(word: Word, address: u64, instruction: &mut Instruction) {
    let (to, from) = (word.register(0), word.register(5));
    let (is_wide, operation) = (word.bit(31), word.field(29, 2));
    let half = word.field(5, 16);
    match (word.field(23, 3), operation) {
        // ADD and SUB, with tags or without, and the logical operations can set the stack pointer.
        (0b010, 0b00 | 0b10) if is_wide => {
            let amount = (word.field(10, 12) << (12 * word.field(22, 1))) as i32;
            let amount = if operation == 0 { amount } else { -amount };
            instruction.add(Effect::Set(to, Sum(from, amount)));
        }
        (0b010 | 0b011, 0b00 | 0b10) | (0b100, 0b00..=0b10) => instruction.clobber(to),
        _ if to == SP_OR_ZERO => {}
        (0b000 | 0b001, _) => {
            let page_bits = if is_wide { 12 } else { 0 };
            let distance = (word.signed(5, 19) << 2) as u32 | operation;
            let target = ((address >> page_bits) as u32).wrapping_add(distance) << page_bits;
            instruction.add(Effect::SetAddress(to, target));
        }
        // MOVN, MOVZ and MOVK, as they build the size of a large frame.
        (0b101, _) => match (operation, word.field(21, 2)) {
            (0b00, 0) if is_wide => instruction.add(Effect::SetNumber(to, !(half as i32))),
            (0b10, 0) => instruction.add(Effect::SetNumber(to, half as i32)),
            (0b10, 1) if half < 0x8000 => {
                instruction.add(Effect::SetNumber(to, (half << 16) as i32))
            }
            (0b11, 1) => instruction.add(Effect::SetUpperHalf(to, half as u16)),
            _ => instruction.clobber(to),
        },
        _ => instruction.clobber(to),
    }
}

fn with_registers(word: Word, instruction: &mut Instruction) {
    let (to, left, right) = (word.register(0), word.register(5), word.register(16));
    let is_extended_sum = word.is(0x1fe0_0000, 0x0b20_0000);
    let is_plain_sum = match is_extended_sum {
        true => word.is(0x8000_fc00, 0x8000_6000),
        false => word.is(0x9fe0_fc00, 0x8b00_0000) && left != SP_OR_ZERO,
    };
    let (subtracts, sets_flags) = (word.bit(30), word.bit(29));
    let sets_sp = is_extended_sum && !sets_flags;

    if is_plain_sum && right != SP_OR_ZERO && (to != SP_OR_ZERO || sets_sp) {
        instruction.add(match subtracts {
            true => Effect::Subtract { to, left, right },
            false => Effect::Add { to, left, right },
        });
    } else if is_plain_sum && right != SP_OR_ZERO && subtracts {
        instruction.add(Effect::Compare(left, right));
    } else if sets_sp {
        instruction.clobber(to);
    } else if word.is(0xffe0_ffe0, 0xaa00_03e0) && to != SP_OR_ZERO && right != SP_OR_ZERO {
        instruction.add(Effect::Set(to, Sum(right, 0)));
    } else if word.is(0x1fe0_0000, 0x1a40_0000) || word.is(0xffff_0000, 0xdac1_0000) {
        // Conditional comparisons, and pointer authentication.
    } else {
        write(to, instruction);
    }
}

fn vector(word: Word, instruction: &mut Instruction) {
    let converts = word.is(0x5f20_fc00, 0x1e20_0000) || word.is(0x5f20_0000, 0x1e00_0000);
    let from_integer = matches!(word.field(16, 3), 0b010 | 0b011 | 0b111);
    let extracts_lane = word.is(0xbfe0_ec00, 0x0e00_2c00);
    if converts && !from_integer || extracts_lane {
        write(word.register(0), instruction);
    }
}

fn scalable_vector(word: Word, instruction: &mut Instruction) {
    let counts = word.is(0xff20_e000, 0x0420_e000) || word.is(0xff30_c000, 0x2520_8000);
    let extracts_lane = word.is(0xff2e_e000, 0x0520_a000);
    if word.is(0xffa0_f000, 0x0420_5000) {
        // ADDVL and ADDPL.
        instruction.clobber(word.register(0));
    } else if counts || extracts_lane || word.is(0xffff_f000, 0x04bf_5000) {
        write(word.register(0), instruction);
    }
}

fn control(word: Word, address: u64, instruction: &mut Instruction) -> Option<Flow> {
    let target =
        |lowest, bits| address.wrapping_add_signed(4 * i64::from(word.signed(lowest, bits)));
    let branch = |target, if_equal| Flow::Branch { target, if_equal };
    Some(match word.field(24, 8) {
        0x14..=0x17 => Flow::Jump(Target::Direct(target(0, 26))),
        0x94..=0x97 => Flow::Call(Target::Direct(target(0, 26))),
        0x34 | 0x35 | 0xb4 | 0xb5 => branch(target(5, 19), None),
        0x36 | 0x37 | 0xb6 | 0xb7 => branch(target(5, 14), None),
        0x54 => branch(
            target(5, 19),
            (word.field(1, 3) == 0).then_some(!word.bit(0)),
        ),
        0xd4 if word.is(0xffe0_001f, 0xd400_0001) => {
            instruction.clobber(Aarch64::RESULT);
            Flow::SystemCall
        }
        0xd4 => Flow::Trap,
        0xd5 if word.0 == NOP => Flow::Nop,
        0xd5 => {
            // MRS and SYSL.
            if word.bit(21) {
                write(word.register(0), instruction);
            }
            Flow::Next
        }
        0xd6 | 0xd7 => match (word.field(21, 3), word.register(5)) {
            (0, register) => Flow::Jump(Target::Register(register)),
            (1, register) => Flow::Call(Target::Register(register)),
            // RETAA and RETAB.
            (2, SP_OR_ZERO) => Flow::Return(Some(Aarch64::LR)),
            (2, register) => Flow::Return(Some(register)),
            _ => return None,
        },
        _ => return None,
    })
}

fn memory(word: Word, instruction: &mut Instruction) {
    let (first, base) = (word.register(0), word.register(5));
    let is_vector = word.bit(26);
    let (size, operation) = (word.field(30, 2), word.field(22, 2));
    let mut transfer = |register: u8, offset: i32, scale: u32, loads: bool| {
        let is_word = !is_vector && scale == 3 && register != SP_OR_ZERO;
        match (loads, is_word) {
            (true, true) => instruction.add(Effect::Load(register, Sum(base, offset))),
            (true, false) if is_vector => {}
            (true, false) => write(register, instruction),
            (false, true) => instruction.add(Effect::Store(register, Sum(base, offset))),
            (false, false) => instruction.add(Effect::Overwrite(Sum(base, offset), 1 << scale)),
        }
    };
    let is_prefetch = !is_vector && size == 3 && operation == 2;
    let (scale, loads) = match is_vector {
        true => (size + 4 * (operation >> 1), operation & 1 != 0),
        false => (size, operation != 0),
    };

    // The arms that fall out give what is then added to the base.
    let step = match (word.field(28, 2), word.bit(24)) {
        // A pair: with no step, with one after, with none, with one before.
        (0b10, _) => {
            let scale = if is_vector { 2 + size } else { 2 + size / 2 };
            let (offset, mode) = (word.signed(15, 7) << scale, word.field(23, 2));
            let at = if mode == 0b01 { 0 } else { offset };
            let mut pair = [(first, at), (word.register(10), at + (1 << scale))];
            if first == base {
                pair.reverse();
            }
            for (register, at) in pair {
                transfer(register, at, scale, word.bit(22));
            }
            if mode & 1 == 0 {
                return;
            }
            offset
        }
        (0b11, _) if is_prefetch && (word.bit(24) || !word.is(0x0020_0400, 0x0020_0400)) => {
            // Atomic operations share these bits with prefetches.
            if word.is(0x0120_0c00, 0x0020_0000) {
                write(first, instruction);
            }
            return;
        }
        (0b11, true) => return transfer(first, (word.field(10, 12) << scale) as i32, scale, loads),
        (0b11, false) if !word.bit(21) => {
            let (offset, mode) = (word.signed(12, 9), word.field(10, 2));
            transfer(first, if mode == 0b01 { 0 } else { offset }, scale, loads);
            if mode & 1 == 0 {
                return;
            }
            offset
        }
        _ => return add_other_writes(word, loads, instruction),
    };
    instruction.add(Effect::Set(base, Sum(base, step)));
}

/// For the loads and stores that no prologue or epilogue uses.
fn add_other_writes(word: Word, loads: bool, instruction: &mut Instruction) {
    let (first, base, other) = (word.register(0), word.register(5), word.register(16));
    match (word.field(28, 2), word.bit(26)) {
        // Structures of vectors, which may step their base.
        (0b00, true) if word.bit(23) => instruction.clobber(base),
        (_, true) => {}
        // Exclusive and ordered accesses, and compare-and-swap.
        (0b00, false) => {
            let (is_ordered, is_pair) = (word.bit(23), word.bit(21));
            if is_pair && (is_ordered || !word.bit(31)) {
                write(other, instruction);
                write(other | u8::from(!is_ordered), instruction);
            } else if word.bit(22) {
                write(first, instruction);
                write(word.register(10), instruction);
            } else {
                write(other, instruction);
            }
        }
        (0b01, false) if !word.bit(24) => match word.field(30, 2) {
            0b01 if first != SP_OR_ZERO => instruction.add(Effect::LoadGlobal(first)),
            0b11 => {}
            _ => write(first, instruction),
        },
        // Copying and setting memory steps all three operands.
        (0b01, false) if word.is(0x0020_0c00, 0x0000_0400) => {
            for register in [first, base, other] {
                write(register, instruction);
            }
        }
        // With an index in a register.
        (0b11, false) if word.field(10, 2) == 0b10 && !loads => {}
        (0b11, false) if word.is(0xffe0_0c00, 0xf860_0800) && first != SP_OR_ZERO => {
            instruction.add(Effect::LoadEntry(first, Some(base), 0));
        }
        (0b01, false) if !loads => {}
        _ => write(first, instruction),
    }
}
