//! One pass over the code without rules, for the places at which something new may start.

use std::ops::Range;

use foldhash::HashSet;

use super::imports;
use super::known::Known;
use crate::code::{Flow, InstructionSet, Target};
use crate::elf::Elf;

/// What looks like a call this near to bytes that are no instruction is taken for data.
const DATA_BYTES: u64 = 256;

/// Adds the targets of calls to the known starts, and notes which callees never return.
///
/// Gives, in order, every address that the instruction before it may not fall into.
pub fn sweep<A: InstructionSet>(elf: &Elf, known: &mut Known<A>, gaps: &[Range<u64>]) -> Vec<u64> {
    let (mut places, mut padding) = (Vec::new(), Vec::new());
    // Each callee, and where the code after its call starts.
    let mut calls: Vec<(Target, u64)> = Vec::new();
    for gap in gaps {
        let mut address = gap.start.next_multiple_of(A::ALIGNMENT);
        let mut symbols = known.starts.range(address..).copied().peekable();
        let (mut is_adrift, mut callee, mut code_from) = (true, None, 0);
        while address < gap.end {
            if let Some(end) = is_adrift.then(|| known.code.padding_at(address)).flatten() {
                // Some functions start with a `nop`, to be patched.
                padding.push(address);
                address = end;
            } else if let Some(instruction) = known.code.decode_flow(address) {
                places.extend(is_adrift.then_some(address));
                calls.extend(callee.take().map(|callee| (callee, address)));
                if let Flow::Call(target) = instruction.flow {
                    callee = (address >= code_from).then_some(target);
                }
                is_adrift =
                    matches!(instruction.flow, Flow::Call(_)) || !instruction.flow.falls_through();
                address = instruction.end;
            } else {
                while calls
                    .pop_if(|&mut (_, after)| after.abs_diff(address) < DATA_BYTES)
                    .is_some()
                {}
                (is_adrift, callee, code_from) = (true, None, address + DATA_BYTES);
                address += A::ALIGNMENT;
            }
            // Data among the code can put the decoder out of step.
            if let Some(symbol) = symbols.next_if(|&symbol| symbol <= address) {
                (address, is_adrift) = (symbol, true);
            }
        }
        calls.extend(callee.map(|callee| (callee, address)));
    }

    // Any other data that looks like a call is unlikely to hit one of the places.
    for &(callee, after) in &calls {
        if let Target::Direct(start) = callee
            && start != after
            && (places.binary_search(&start).is_ok() || padding.binary_search(&start).is_ok())
        {
            known.starts.insert(start);
        }
    }
    let mut seen = HashSet::default();
    for (callee, after) in calls {
        let is_fixed = matches!(callee, Target::Direct(_) | Target::Slot(_));
        if is_fixed && known.starts.contains(&after)
            || seen.insert(callee) && imports::never_returns(elf, known.code, callee)
        {
            known.dead_ends.insert(callee);
        }
    }
    places
}
