//! Machine code as people read it, and what kind of work each instruction does.

mod aarch64;
mod x86_64;

use serde::{Deserialize, Serialize};

use super::{Flow, InstructionSet, Target};
use crate::Machine;

/// How many instructions are searched for the use of a copy.
const LOOKAHEAD: usize = 16;

/// An instruction is of the first that fits: a branch, a vector, memory, scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Class {
    /// Integer or floating-point.
    Scalar,
    /// With the width of its widest operand, in bits.
    Vector(u16),
    /// SVE or SME, whose width is the processor's.
    ScalableVector,
    Memory,
    /// Calls and returns too.
    Branch,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disassembled {
    pub address: u64,
    pub length: u8,
    /// In Intel's or Arm's syntax.
    pub text: String,
    /// `None` for bytes that are no instruction.
    pub class: Option<Class>,
    /// Whether an operand is in memory, whatever the class.
    pub touches_memory: bool,
    /// Where it branches to, if it says.
    pub target: Option<u64>,
}

/// What an instruction does with the vector registers, which scalar floating-point code uses too.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lanes {
    None,
    One,
    All,
    /// It copies or clears a whole register, as compilers also do for one number.
    Copy,
}

/// The instructions in `bytes`, which lie at `address`. There are none for a 32-bit machine.
pub fn disassemble(
    machine: Machine,
    bytes: &[u8],
    address: u64,
) -> impl Iterator<Item = Disassembled> {
    let mut rest = decode(machine, bytes, address);
    std::iter::from_fn(move || {
        let (mut instruction, lanes) = rest.next()?;
        if lanes == Lanes::Copy {
            // It belongs to the code that next uses the registers. Calls mostly pass scalars.
            let next = rest.clone().take(LOOKAHEAD).find(|(next, lanes)| {
                matches!(lanes, Lanes::One | Lanes::All) || next.class == Some(Class::Branch)
            });
            if next.is_none_or(|(_, lanes)| lanes != Lanes::All) {
                instruction.class = Some(Class::Scalar);
            }
        }
        Some(instruction)
    })
}

fn decode(
    machine: Machine,
    mut bytes: &[u8],
    mut address: u64,
) -> impl Iterator<Item = (Disassembled, Lanes)> + Clone {
    // No address within the code or just after it can then overflow.
    let fits = address < 1 << 63;
    std::iter::from_fn(move || {
        let (instruction, lanes) = match machine {
            _ if bytes.is_empty() || !fits => return None,
            Machine::X86_64 => x86_64::decode(bytes, address),
            Machine::Aarch64 => aarch64::decode(*bytes.first_chunk()?, address),
            Machine::Any32Bit => return None,
        };
        bytes = &bytes[instruction.length.into()..];
        address += u64::from(instruction.length);
        Some((instruction, lanes))
    })
}

/// Whether the instruction is a branch, and its target.
fn branch<A: InstructionSet>(bytes: &[u8], address: u64) -> Option<Option<u64>> {
    match A::decode_flow(bytes, address)?.flow {
        Flow::Call(Target::Direct(target))
        | Flow::Jump(Target::Direct(target))
        | Flow::Branch { target, .. } => Some(Some(target)),
        Flow::Call(_) | Flow::Jump(_) | Flow::Return(_) => Some(None),
        Flow::Next | Flow::Nop | Flow::SystemCall | Flow::Trap => None,
    }
}
