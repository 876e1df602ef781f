//! ARM64 instructions, classed by their encodings.

use profiler_common::unwind::Aarch64;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64;

use super::{Class, Disassembled, Lanes, branch};

pub fn decode(bytes: [u8; 4], address: u64) -> (Disassembled, Lanes) {
    let word = u32::from_le_bytes(bytes);
    let decoded = a64::InstDecoder::default().decode(&mut U8Reader::new(&bytes));
    let (class, touches_memory) = classify(word);
    let text = match decoded {
        Ok(decoded) => {
            let is_paged = decoded.opcode == a64::Opcode::ADRP;
            let base = if is_paged { address & !0xfff } else { address };
            let operands = decoded.operands.iter();
            operands.fold(decoded.to_string(), |text, operand| match *operand {
                a64::Operand::PCOffset(offset) => {
                    let absolute = format!("{:#x}", base.wrapping_add_signed(offset));
                    text.replace(&operand.to_string(), &absolute)
                }
                _ => text,
            })
        }
        Err(_) if class == Some(Class::ScalableVector) => {
            format!(".inst {word:#010x} ; SVE or SME")
        }
        Err(_) => format!(".inst {word:#010x}"),
    };
    let instruction = Disassembled {
        address,
        length: 4,
        text,
        class,
        touches_memory,
        target: branch::<Aarch64>(&bytes, address).flatten(),
    };
    (instruction, lanes(word, class))
}

/// By the groups of the encoding, which also hold for extensions that the decoder lacks.
fn classify(word: u32) -> (Option<Class>, bool) {
    let bits = |high: u32, low: u32| word >> low & ((2 << (high - low)) - 1);
    let by_q_bit = Class::Vector(64 << bits(30, 30));
    let (class, touches_memory) = match bits(28, 25) {
        0b0000 if bits(31, 31) == 1 => (Class::ScalableVector, bits(30, 29) == 0b11),
        0b0010 => (Class::ScalableVector, bits(31, 31) == 1),
        0b0000 | 0b0001 | 0b0011 => return (None, false),
        // Exceptions, hints, barriers and system registers are among the branches.
        0b1010 if bits(31, 29) == 0b110 => (Class::Scalar, false),
        0b1010 | 0b1011 => (Class::Branch, false),
        0b0100 | 0b1100 => (Class::Memory, true),
        // Loads and stores of the floating-point and vector registers.
        0b0110 | 0b1110 => {
            let class = match (bits(29, 28), bits(31, 30)) {
                (0b00, _) => by_q_bit,
                (0b01 | 0b10, 0b10) => Class::Vector(128),
                (0b11, 0b00) if bits(23, 23) == 1 => Class::Vector(128),
                _ => Class::Memory,
            };
            (class, true)
        }
        0b0111 => (by_q_bit, false),
        // SHA-1 and SHA-256 are among the scalar instructions.
        0b1111
            if bits(31, 24) == 0x5e
                && (bits(23, 21) == 0 && bits(10, 10) == 0 || bits(23, 16) == 0x28) =>
        {
            (Class::Vector(128), false)
        }
        _ => (Class::Scalar, false),
    };
    (Some(class), touches_memory)
}

fn lanes(word: u32, class: Option<Class>) -> Lanes {
    // `mov` is an `orr` of a register with itself. The others are `movi` of zero.
    let is_move = word & 0xbfe0_fc00 == 0x0ea0_1c00 && (word >> 5) & 31 == (word >> 16) & 31;
    let is_clear = matches!(word & !31, 0x6f00_e400 | 0x4f00_0400 | 0x0f00_0400);
    match class {
        _ if is_move || is_clear => Lanes::Copy,
        Some(Class::Vector(_) | Class::ScalableVector) => Lanes::All,
        _ if (word >> 26) & 0b11 == 0b11 => Lanes::One,
        _ => Lanes::None,
    }
}
