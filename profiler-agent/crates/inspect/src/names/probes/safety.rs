//! The instructions that the kernel can be trusted to run out of line, or to emulate.

use std::ops::Range;

use profiler_common::unwind::{Aarch64, X86_64};

use crate::Machine;
use crate::code::{Flow, InstructionSet};
use crate::names::ElfFile;

const MAX_INSTRUCTION_BYTES: u64 = 15;
/// How many instructions a probe may be moved past.
const MAX_SKIPPED: usize = 16;
const ENDBR: &[u8] = b"\xf3\x0f\x1e\xfa";

/// Where a probe sees each call of a function, with the stack as it was on entry.
pub(super) fn entry_probe(file: &ElfFile, function: Range<u64>) -> Option<u64> {
    // What follows is usually a push, which the kernel emulates at a fraction of the cost.
    let skipped = bytes_at(file, function.start).starts_with(ENDBR);
    let start = function
        .start
        .checked_add(u64::from(skipped) * ENDBR.len() as u64)?;
    next_probe(file, start..function.end)
}

/// The first instruction that can have a probe, if those before it neither branch nor use the stack.
pub(super) fn next_probe(file: &ElfFile, code: Range<u64>) -> Option<u64> {
    fn skip<A: InstructionSet>(bytes: &[u8], address: u64) -> Option<u64> {
        address.checked_add(MAX_INSTRUCTION_BYTES)?;
        let instruction = A::decode(bytes, address)?;
        let mut kept = [Some(A::SP), A::LINK].into_iter().flatten();
        (instruction.flow == Flow::Next && !kept.any(|register| instruction.writes(register)))
            .then_some(instruction.end)
    }
    let after = |&address: &u64| match file.machine {
        Machine::X86_64 => skip::<X86_64>(&bytes_at(file, address), address),
        _ => skip::<Aarch64>(&bytes_at(file, address), address),
    };
    std::iter::successors(Some(code.start), after)
        .take(MAX_SKIPPED)
        .take_while(|address| code.contains(address))
        .find(|&address| can_probe(file, address))
}

pub(super) fn can_probe(file: &ElfFile, address: u64) -> bool {
    let bytes = bytes_at(file, address);
    let flow = crate::names::extent::decode_one(file.machine, &bytes, address);
    flow.is_some_and(|(_, flow)| !matches!(flow, Flow::Trap | Flow::SystemCall))
        && match file.machine {
            Machine::X86_64 => is_safe_on_x86_64(&bytes),
            _ => (bytes.first_chunk())
                .is_some_and(|word| is_safe_on_aarch64(u32::from_le_bytes(*word))),
        }
}

fn bytes_at(file: &ElfFile, address: u64) -> Vec<u8> {
    file.read_loaded(address..address.saturating_add(MAX_INSTRUCTION_BYTES))
}

fn is_safe_on_x86_64(bytes: &[u8]) -> bool {
    const HARMLESS_PREFIXES: [u8; 6] = [0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3];
    /// The kernel refuses `lock`, and the segment prefixes, of which one is `notrack`.
    const REFUSED_PREFIXES: [u8; 5] = [0x26, 0x2e, 0x36, 0x3e, 0xf0];
    /// It looks up the opcodes of VEX and EVEX as if they had no prefix, and takes some for jumps.
    const VECTOR_PREFIXES: [u8; 3] = [0x62, 0xc4, 0xc5];
    /// The trap flag would show through these.
    const FLAGS: [u8; 2] = [0x9c, 0x9d];
    let first = bytes.iter().find(|byte| !HARMLESS_PREFIXES.contains(byte));
    first.is_some_and(|first| {
        !(REFUSED_PREFIXES.contains(first)
            || VECTOR_PREFIXES.contains(first)
            || FLAGS.contains(first))
    })
}

fn is_safe_on_aarch64(word: u32) -> bool {
    let is = |mask: u32, value: u32| word & mask == value;
    // Older kernels crash as they emulate this.
    let loads_literal = is(0x3b00_0000, 0x1800_0000);
    let is_exclusive = is(0x3f80_0000, 0x0800_0000);
    let authenticates_branch = is(0xfe00_0800, 0xd600_0800);
    !(loads_literal || is_exclusive || authenticates_branch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_that_the_kernel_mishandles_get_no_probe() {
        // `push rbp`, `rep ret` and `mov rax, fs:0x28`.
        for safe in [&b"\x55"[..], b"\xf3\xc3", b"\x64\x48\x8b\x04\x25\x28\0\0\0"] {
            assert!(is_safe_on_x86_64(safe), "{safe:x?}");
        }
        // `vzeroupper`, `vpbroadcastb ymm16, esi`, `lock inc [rdi]` and `notrack jmp rax`.
        for other in [
            &b"\xc5\xf8\x77"[..],
            b"\x62\xe2\x7d\x28\x7a\xc6",
            b"\xf0\xff\x07",
            b"\x3e\xff\xe0",
        ] {
            assert!(!is_safe_on_x86_64(other), "{other:x?}");
        }
        // `ret`, `paciasp` and `br x16`; then `ldr x0, .+8`, `ldaxr w0, [x1]` and `retaa`.
        assert!(
            [0xd65f_03c0, 0xd503_233f, 0xd61f_0200]
                .into_iter()
                .all(is_safe_on_aarch64)
        );
        assert!(
            ![0x5800_0040, 0x885f_fc20, 0xd65f_0bff]
                .into_iter()
                .any(is_safe_on_aarch64)
        );
    }
}
