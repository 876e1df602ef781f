//! x86-64 instructions, through a full decoder.

use std::ops::Range;

use profiler_common::unwind::{Arch, X86_64};
use yaxpeax_x86::long_mode::{
    InstDecoder, Instruction as Decoded, Opcode, Operand, RegSpec, register_class,
};

use super::{Code, Effect, Flow, Instruction, InstructionSet, Sum, Target};

/// DWARF's number for each register, in the order of their encodings.
const DWARF_NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
/// A number that no register has, for the target of a jump through a table.
const SCRATCH: u8 = 31;
const SP: u8 = X86_64::SP;
const FP: u8 = X86_64::FP;

impl InstructionSet for X86_64 {
    const ALIGNMENT: u64 = 1;
    /// `r11` to `rdi`.
    const CALLER_SAVED: u32 = 0x7fc0;
    const VENEER_REGISTERS: &[u8] = &[];

    /// `mov rax, 15` or `mov eax, 15`, and `syscall`.
    const SIGNAL_RETURNS: &[&[u8]] =
        &[b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
    const CLONE_NUMBERS: &[&[u8]] = &[b"\xb8\x38\0\0\0", b"\xb8\xb3\x01\0\0", b"\x31\xc0\xb0\x38"];

    fn fiber_exits(code: &Code<Self>, addresses: &Range<u64>) -> Vec<u64> {
        let before = |address: u64, bytes: &[u8]| {
            let start = address.checked_sub(bytes.len() as u64)?;
            code.bytes_from(start).starts_with(bytes).then_some(start)
        };
        let with_endbr = |address| before(address, b"\xf3\x0f\x1e\xfa").unwrap_or(address);
        // `mov rsp, rbx; mov rdi, [rsp]; test rdi, rdi`.
        let glibc = code.find(addresses, b"\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff");
        // `xor rdi, rdi; call _exit`, after `push rbp; jmp rbx`.
        let boost = code.find(addresses, b"\x48\x31\xff\xe8").map(with_endbr);
        let boost = boost.filter(|&start| before(start, b"\x55\xff\xe3").is_some());
        glibc.map(with_endbr).chain(boost).collect()
    }

    fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
        let (decoded, mut instruction) = decode(bytes, address)?;
        let is_plain = matches!(instruction.flow, Flow::Next | Flow::SystemCall);
        if is_plain && add_exact_effects(&decoded, &mut instruction).is_none() {
            add_writes(&decoded, &mut instruction);
        } else if instruction.flow == Flow::Jump(Target::Computed)
            && let Some(load) = load_entry(SCRATCH, &decoded.operand(0))
        {
            instruction.add(load);
            instruction.flow = Flow::Jump(Target::Register(SCRATCH));
        }
        Some(instruction)
    }

    fn decode_flow(bytes: &[u8], address: u64) -> Option<Instruction> {
        Some(decode(bytes, address)?.1)
    }
}

fn decode(bytes: &[u8], address: u64) -> Option<(Decoded, Instruction)> {
    // Zeros decode as an addition that no compiler emits. They are a linker's filling.
    if bytes.starts_with(&[0, 0]) {
        return Some((
            Decoded::invalid(),
            Instruction::new(address + 1, Flow::Trap),
        ));
    }
    let decoded = InstDecoder::default().decode_slice(bytes).ok()?;
    let end = address + yaxpeax_arch::LengthedInstruction::len(&decoded).to_const();
    let target = || {
        let operand = decoded.operand(0);
        let direct = immediate(&operand)
            .map(|distance| Target::Direct(end.wrapping_add_signed(distance.into())));
        direct
            .or_else(|| global(&operand, end).map(Target::Slot))
            .or_else(|| whole_register(&operand).map(Target::Register))
            .unwrap_or(Target::Computed)
    };
    let branch = |if_equal| match target() {
        Target::Direct(target) => Some(Flow::Branch { target, if_equal }),
        _ => None,
    };
    let flow = match decoded.opcode() {
        Opcode::NOP => Flow::Nop,
        Opcode::SYSCALL => Flow::SystemCall,
        Opcode::CALL => Flow::Call(target()),
        Opcode::JMP => Flow::Jump(target()),
        Opcode::RETURN if decoded.operand_count() == 0 => Flow::Return(None),
        Opcode::JZ => branch(Some(true))?,
        Opcode::JNZ => branch(Some(false))?,
        Opcode::JRCXZ | Opcode::JECXZ | Opcode::LOOP | Opcode::LOOPZ | Opcode::LOOPNZ => {
            branch(None)?
        }
        opcode if opcode.is_jcc() || opcode == Opcode::XBEGIN => branch(None)?,
        Opcode::HLT | Opcode::INT | Opcode::UD0 | Opcode::UD1 | Opcode::UD2 => Flow::Trap,
        // No function of a 64-bit program has these, so the bytes are data.
        Opcode::RETURN | Opcode::RETF | Opcode::CALLF | Opcode::JMPF | Opcode::ENTER => {
            return None;
        }
        Opcode::IRET | Opcode::IRETD | Opcode::IRETQ => return None,
        Opcode::IN | Opcode::OUT | Opcode::INS | Opcode::OUTS => return None,
        _ => Flow::Next,
    };
    Some((decoded, Instruction::new(end, flow)))
}

/// Describes the instructions that move whole words about. `None` for all others.
fn add_exact_effects(decoded: &Decoded, instruction: &mut Instruction) -> Option<()> {
    let operands = || (decoded.operand(0), decoded.operand(1));
    let end = instruction.end;
    match decoded.opcode() {
        _ if decoded.prefixes.operand_size() => return None,
        Opcode::PUSH | Opcode::PUSHF => {
            let pushed = (decoded.operand_count() > 0).then(|| decoded.operand(0));
            instruction.add(match pushed.as_ref().and_then(whole_register) {
                Some(register) => Effect::Store(register, Sum(SP, -8)),
                None => Effect::Overwrite(Sum(SP, -8), 8),
            });
            instruction.add(Effect::Set(SP, Sum(SP, -8)));
        }
        Opcode::POP | Opcode::POPF => {
            let popped = (decoded.operand_count() > 0).then(|| decoded.operand(0));
            match popped.as_ref().and_then(whole_register) {
                Some(SP) => return None,
                Some(register) => instruction.add(Effect::Load(register, Sum(SP, 0))),
                None => {}
            }
            instruction.add(Effect::Set(SP, Sum(SP, 8)));
        }
        Opcode::LEAVE => {
            instruction.add(Effect::Set(SP, Sum(FP, 0)));
            instruction.add(Effect::Load(FP, Sum(SP, 0)));
            instruction.add(Effect::Set(SP, Sum(SP, 8)));
        }
        Opcode::MOV if !decoded.prefixes.fs() && !decoded.prefixes.gs() => {
            let (to, from) = operands();
            instruction.add(match (whole_register(&to), whole_register(&from)) {
                (Some(to), Some(from)) => Effect::Set(to, Sum(from, 0)),
                (Some(to), None) if global(&from, end).is_some() => Effect::LoadGlobal(to),
                (Some(to), None) => {
                    load_entry(to, &from).or_else(|| Some(Effect::Load(to, place(&from)?)))?
                }
                (None, from) => Effect::Store(from?, place(&to)?),
            });
        }
        Opcode::LEA => {
            let (to, from) = operands();
            instruction.add(match global(&from, end) {
                Some(address) => Effect::SetAddress(whole_register(&to)?, address as u32),
                None => Effect::Set(whole_register(&to)?, place(&from)?),
            });
        }
        opcode @ (Opcode::ADD | Opcode::SUB) => {
            let (to, amount) = operands();
            let sign = if opcode == Opcode::ADD { 1 } else { -1 };
            let to = whole_register(&to)?;
            instruction.add(Effect::Set(
                to,
                Sum(to, immediate(&amount)?.checked_mul(sign)?),
            ));
        }
        Opcode::CMP => {
            let (left, right) = operands();
            instruction.add(Effect::Compare(
                whole_register(&left)?,
                whole_register(&right)?,
            ));
        }
        _ => return None,
    }
    Some(())
}

fn add_writes(decoded: &Decoded, instruction: &mut Instruction) {
    let mut write = |operand: Operand| {
        if let Operand::Register { reg } = operand
            && let Some(register) = containing_register(reg)
        {
            instruction.clobber(register);
        } else if let Some(place) = place(&operand) {
            let size = decoded.mem_size().and_then(|size| size.bytes_size());
            instruction.add(Effect::Overwrite(place, size.unwrap_or(1)));
        }
    };
    let behavior = decoded.behavior();
    match behavior.all_operands() {
        Ok(operands) => {
            let written = operands.iter().filter(|(_, access)| access.is_write());
            written.for_each(|(operand, _)| write(operand));
        }
        // Whatever else such an instruction changes is no register that a callee must save.
        Err(_) => {
            let written = (0..decoded.operand_count()).filter(|&n| {
                behavior
                    .operand_access(n)
                    .is_some_and(|access| access.is_write())
            });
            written.for_each(|n| write(decoded.operand(n)));
            instruction.clobbers |= match decoded.opcode() {
                Opcode::SYSCALL => [RegSpec::rax(), RegSpec::rcx(), RegSpec::r11()]
                    .into_iter()
                    .filter_map(containing_register)
                    .fold(0, |mask, register| mask | 1 << register),
                _ => X86_64::CALLER_SAVED,
            };
        }
    }
}

fn containing_register(register: RegSpec) -> Option<u8> {
    let encoding = match register.class() {
        register_class::Q | register_class::D | register_class::W | register_class::RB => {
            register.num()
        }
        // The second four are `ah` to `bh`.
        register_class::B => register.num() % 4,
        _ => return None,
    };
    X86_64::from_dwarf(*DWARF_NUMBERS.get(usize::from(encoding))?)
}

fn whole_register(operand: &Operand) -> Option<u8> {
    match *operand {
        Operand::Register { reg } if reg.class() == register_class::Q => containing_register(reg),
        _ => None,
    }
}

fn place(operand: &Operand) -> Option<Sum> {
    let (reg, offset) = match *operand {
        Operand::MemDeref { base } => (base, 0),
        Operand::Disp { base, disp } => (base, disp),
        _ => return None,
    };
    Some(Sum(whole_register(&Operand::Register { reg })?, offset))
}

/// The address of an operand that counts from the `end` of its instruction.
fn global(operand: &Operand, end: u64) -> Option<u64> {
    match *operand {
        Operand::Disp { base, disp } if base == RegSpec::rip() => {
            Some(end.wrapping_add_signed(disp.into()))
        }
        _ => None,
    }
}

fn load_entry(to: u8, operand: &Operand) -> Option<Effect> {
    let (base, offset) = match *operand {
        Operand::MemIndexScaleDisp { scale: 8, disp, .. } => {
            return Some(Effect::LoadEntry(to, None, disp));
        }
        Operand::MemBaseIndexScale { base, scale: 8, .. } => (base, 0),
        Operand::MemBaseIndexScaleDisp {
            base,
            scale: 8,
            disp,
            ..
        } => (base, disp),
        _ => return None,
    };
    Some(Effect::LoadEntry(
        to,
        Some(containing_register(base)?),
        offset,
    ))
}

fn immediate(operand: &Operand) -> Option<i32> {
    match *operand {
        Operand::ImmediateI8 { imm } => Some(imm.into()),
        Operand::ImmediateI32 { imm } => Some(imm),
        Operand::ImmediateI64 { imm } => imm.try_into().ok(),
        _ => None,
    }
}
