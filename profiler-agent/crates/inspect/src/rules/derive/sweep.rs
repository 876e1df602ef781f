//! One pass over the code without rules, for the places at which something new may start.

use std::ops::Range;

use super::known::Known;
use crate::code::{Flow, InstructionSet, Target};

/// What looks like a call this near to bytes that are no instruction is taken for data.
const DATA_BYTES: u64 = 256;

/// Adds the targets of calls to the known starts, and notes which callees never return.
///
/// Gives, in order, every address that the instruction before it may not fall into.
pub fn sweep<A: InstructionSet>(known: &mut Known<A>, gaps: &[Range<u64>]) -> Vec<u64> {
    let (mut places, mut padding) = (Vec::new(), Vec::new());
    // Each callee, and where the code after its call starts.
    let mut calls: Vec<(Target, u64)> = Vec::new();
    for gap in gaps {
        let mut address = gap.start.next_multiple_of(A::ALIGNMENT);
        let mut symbols = known.starts.range(address..).copied().peekable();
        let (mut is_adrift, mut callee, mut code_from) = (true, None, 0);
        while address < gap.end {
            let instruction = known.code.decode_flow(address);
            let flow = instruction.map(|instruction| instruction.flow);
            if is_adrift && matches!(flow, Some(Flow::Nop | Flow::Trap)) {
                // Some functions start with a `nop`, to be patched.
                padding.push(address);
            } else {
                if is_adrift && flow.is_some() {
                    places.push(address);
                }
                calls.extend(
                    callee
                        .take()
                        .filter(|_| address >= code_from)
                        .map(|callee| (callee, address)),
                );
                if let Some(Flow::Call(target)) = flow {
                    callee = Some(target);
                }
                is_adrift = callee.is_some() || !flow.is_some_and(Flow::falls_through);
            }
            if instruction.is_none() {
                while calls
                    .pop_if(|&mut (_, after)| after.abs_diff(address) < DATA_BYTES)
                    .is_some()
                {}
                code_from = address.saturating_add(DATA_BYTES);
            }
            address = instruction.map_or(address + A::ALIGNMENT, |instruction| instruction.end);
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
    for (callee, after) in calls {
        if matches!(callee, Target::Direct(_) | Target::Slot(_)) && known.starts.contains(&after) {
            known.dead_ends.insert(callee);
        }
    }
    places
}
