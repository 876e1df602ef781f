//! The functions of other files that are known never to return.

use object::LittleEndian;
use object::elf::{DT_JMPREL, DT_PLTRELSZ, DT_STRTAB, DT_SYMTAB};

use crate::code::{Code, Effect, Flow, InstructionSet, Sum, Target};
use crate::elf::Elf;

const NAMES: &[&str] = &[
    "_Exit",
    "_Unwind_Resume",
    "_ZSt9terminatev",
    "__assert_fail",
    "__chk_fail",
    "__cxa_bad_cast",
    "__cxa_bad_typeid",
    "__cxa_call_terminate",
    "__cxa_call_unexpected",
    "__cxa_rethrow",
    "__cxa_throw",
    "__cxa_throw_bad_array_new_length",
    "__longjmp_chk",
    "__stack_chk_fail",
    "_exit",
    "_longjmp",
    "abort",
    "err",
    "errx",
    "exit",
    "longjmp",
    "pthread_exit",
    "siglongjmp",
];
const STUB_INSTRUCTIONS: usize = 3;
const SYMBOL_BYTES: u64 = 24;
const MAX_NAME_BYTES: usize = 128;

/// Whether `callee` is the PLT's stub for one of them.
pub fn never_returns<A: InstructionSet>(elf: &Elf, code: &Code<A>, callee: Target) -> bool {
    let Target::Direct(stub) = callee else {
        return false;
    };
    let name = slot_of(&code.within(&(stub..u64::MAX))).and_then(|slot| name_of(elf, slot));
    name.is_some_and(|name| {
        NAMES.contains(&name) || name.starts_with("_ZSt") && name.contains("__throw_")
    })
}

/// The low bits of the address of the word that a stub jumps through.
fn slot_of<A: InstructionSet>(stub: &Code<A>) -> Option<u32> {
    let mut page = None;
    stub.instructions()
        .take(STUB_INSTRUCTIONS)
        .find_map(
            |(_, instruction)| match (instruction.flow, instruction.effects[0]) {
                (Flow::Jump(Target::Slot(slot)), _) => Some(Some(slot as u32)),
                (Flow::Next, Some(Effect::Load(_, Sum(_, offset)))) => {
                    Some(page.map(|page: u32| page.wrapping_add_signed(offset)))
                }
                (Flow::Next, effect) => {
                    if let Some(Effect::SetAddress(_, address)) = effect {
                        page = Some(address);
                    }
                    None
                }
                _ => Some(None),
            },
        )?
}

fn name_of<'data>(elf: &Elf<'data>, slot: u32) -> Option<&'data str> {
    let relocations = elf.relocations(DT_JMPREL, DT_PLTRELSZ)?;
    // Linkers list these in the order of their slots.
    let found = relocations.binary_search_by_key(&slot, |relocation| {
        relocation.r_offset.get(LittleEndian) as u32
    });
    let symbol = u64::from(relocations[found.ok()?].r_sym(LittleEndian, false));
    let symbol = elf.bytes_from(
        elf.dynamic_value(DT_SYMTAB)?
            .checked_add(SYMBOL_BYTES * symbol)?,
    )?;
    let offset = u32::from_le_bytes(*symbol.first_chunk()?);
    let name = elf.bytes_from(elf.dynamic_value(DT_STRTAB)?.checked_add(offset.into())?)?;
    let length = name
        .iter()
        .take(MAX_NAME_BYTES)
        .position(|&byte| byte == 0)?;
    str::from_utf8(&name[..length]).ok()
}
