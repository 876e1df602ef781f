//! x86-64 instructions, classed by their operands.

use profiler_common::unwind::X86_64;
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{self as x86, Opcode, Operand, register_class};

use super::{Class, Disassembled, Lanes, branch};

pub fn decode(bytes: &[u8], address: u64) -> (Disassembled, Lanes) {
    let Ok(decoded) = x86::InstDecoder::default().decode_slice(bytes) else {
        let data = Disassembled {
            address,
            length: 1,
            text: format!(".byte {:#04x}", bytes[0]),
            class: None,
            touches_memory: false,
            target: None,
        };
        return (data, Lanes::None);
    };
    let operands = || (0..decoded.operand_count()).map(|n| decoded.operand(n));
    let touches_memory = match decoded.opcode() {
        Opcode::LEA | Opcode::NOP => false,
        Opcode::PUSH | Opcode::POP | Opcode::LEAVE => true,
        _ => operands().any(|operand| operand.is_memory()),
    };
    let widest = operands().filter_map(vector_bytes).max();
    let lanes = widest.map_or(Lanes::None, |bytes| lanes(&decoded, bytes));
    let widest = widest.filter(|_| lanes != Lanes::One);
    let branch = branch::<X86_64>(bytes, address);
    let class = match widest {
        _ if branch.is_some() => Class::Branch,
        Some(register) => {
            let stored = decoded.mem_size().and_then(|size| size.bytes_size());
            Class::Vector(8 * u16::from(register.max(stored.unwrap_or(0))))
        }
        None if touches_memory => Class::Memory,
        None => Class::Scalar,
    };
    let formatter = x86::AbsoluteAddressFormatter::new(address);
    let instruction = Disassembled {
        address,
        length: decoded.len().to_const() as u8,
        text: formatter.display(&decoded).to_string(),
        class: Some(class),
        touches_memory,
        target: branch.flatten(),
    };
    (instruction, lanes)
}

fn vector_bytes(operand: Operand) -> Option<u8> {
    use register_class::{MM, X, Y, Z};
    match operand {
        Operand::Register { reg }
        | Operand::RegisterMaskMerge { reg, .. }
        | Operand::RegisterMaskMergeSae { reg, .. }
        | Operand::RegisterMaskMergeSaeNoround { reg, .. } => {
            [MM, X, Y, Z].contains(&reg.class()).then(|| reg.width())
        }
        _ => None,
    }
}

/// Of an instruction whose widest vector register has this many bytes.
fn lanes(decoded: &x86::Instruction, bytes: u8) -> Lanes {
    let mnemonic = decoded.opcode().to_string();
    let name = mnemonic.strip_prefix('v').unwrap_or(&mnemonic);
    let is_scalar = |part: &str| ["ss", "sd", "sh"].iter().any(|end| part.ends_with(end));
    let is_packed = name.starts_with('p') || name.starts_with("broadcast");
    let converts = name.starts_with("cvt") && name.split('2').any(is_scalar);
    let mut operands = (0..decoded.operand_count())
        .rev()
        .map(|n| decoded.operand(n));
    let [last, other] = [operands.next(), operands.next()];
    let is_copy = match name {
        "movaps" | "movapd" | "movdqa" => !last.iter().chain(&other).any(Operand::is_memory),
        "pxor" | "xorps" | "xorpd" => last == other,
        _ => false,
    };
    if matches!(name, "movd" | "movq" | "movw") || converts || is_scalar(name) && !is_packed {
        Lanes::One
    } else if is_copy && bytes == 16 {
        Lanes::Copy
    } else {
        Lanes::All
    }
}
