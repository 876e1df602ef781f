//! The step from one frame to its caller.

use super::{Arch, Ending, INJECTED_BYTES, Registers, Rule, Slot, form};
use crate::abi::FrameAddress;

/// The memory of the thread that is being unwound.
pub trait Memory {
    /// Whether to follow [`Arch::SPARES`]. The kernel does not, and leaves to the agent the rare
    /// walk that needs one.
    const FOLLOWS_SPARES: bool;

    fn read(&mut self, address: u64) -> Option<u64>;

    fn read_words(&mut self, address: u64, words: &mut [u64]) -> Option<()> {
        (0..).zip(words).try_for_each(|(n, word)| {
            *word = self.read(address.wrapping_add(8 * n))?;
            Some(())
        })
    }

    /// The bits of a return address that are not its signature.
    fn address_mask(&self) -> u64;
}

/// The rules of a process.
pub trait Tables {
    /// An error means that the address is not known to be code, so it makes no frame.
    fn rule(&mut self, address: u64) -> Result<Rule, Ending>;
}

/// Where the frames go.
pub trait Trace {
    fn push(&mut self, frame: FrameAddress) -> Result<(), Ending>;
}

/// Records the frame that `registers` describe, and turns them into its caller's.
///
/// The error is the code of an [`Ending`]. After one from [`Tables::rule`], `registers` are
/// unchanged, and the walk can go on from them.
#[inline(always)]
pub fn step<A: Arch>(
    registers: &mut Registers,
    walk: &mut (impl Memory + Tables + Trace),
) -> Result<(), u8> {
    let rule = walk.rule(registers.frame::<A>().address());
    follow::<A>(&rule.map_err(code)?, registers, walk)
}

/// [`step`], once the frame's rule is known.
#[inline(always)]
pub fn follow<A: Arch>(
    rule: &Rule,
    registers: &mut Registers,
    walk: &mut (impl Memory + Trace),
) -> Result<(), u8> {
    let pc = registers.values[A::PC];
    let interrupted = registers.interrupted != 0;
    let mut frame = registers.frame::<A>();

    // No call comes before a return address that the kernel or a fiber's maker planted.
    if rule.form == form::SIGNAL || rule.form == form::BEFORE_FIBER_ENTRY {
        frame = FrameAddress::exact(pc);
    }
    walk.push(frame).map_err(code)?;

    match rule.form {
        form::END => Err(rule.addend),
        form::BEFORE_FIBER_ENTRY if !interrupted => Err(code(Ending::Root)),
        form::AFTER_CLONE if interrupted && registers.get(A::RESULT) == Some(0) => {
            Err(code(Ending::Root))
        }
        form::SIGNAL => {
            A::leave_signal_frame(registers, walk).ok_or(code(Ending::UnreadableStack))?;
            registers.mark_interrupted();
            Ok(())
        }
        _ => leave_call::<A, _>(registers, rule, walk).map_err(|ending| match rule.form {
            form::FRAME_POINTER => code(Ending::NoFramePointer),
            _ => code(ending),
        }),
    }
}

#[inline(always)]
fn code(ending: Ending) -> u8 {
    ending as u8
}

#[inline(always)]
fn leave_call<A: Arch, M: Memory>(
    registers: &mut Registers,
    rule: &Rule,
    memory: &mut M,
) -> Result<(), Ending> {
    let sp = registers.values[usize::from(A::SP)];
    let base = registers.get(rule.base).ok_or(Ending::UnknownRegister)?;
    let mut cfa = base.wrapping_add_signed(rule.offset.into());
    if matches!(
        rule.form,
        form::LOADED | form::LOADED_INDEXED | form::MOVABLE_STACK
    ) {
        let mut depth = 0;
        if rule.form == form::LOADED_INDEXED {
            let index = registers.get(rule.index).ok_or(Ending::UnknownRegister)?;
            cfa = cfa.wrapping_add(index.wrapping_mul(8));
        } else if rule.form == form::MOVABLE_STACK {
            let slot = base.wrapping_add(8 * u64::from(rule.index));
            depth = memory.read(slot).ok_or(Ending::UnreadableStack)?;
            let goroutine = memory.read(cfa).ok_or(Ending::UnreadableStack)?;
            cfa = goroutine.wrapping_add(8);
        }
        let loaded = memory.read(cfa).ok_or(Ending::UnreadableStack)?;
        cfa = loaded
            .wrapping_sub(depth)
            .wrapping_add(8 * u64::from(rule.addend));
    } else if rule.form == form::FRAME_POINTER && (base < sp || base % 8 != 0) {
        return Err(Ending::NoFramePointer);
    }

    let frame = Frame { cfa, base };
    let signed = frame.load(rule.return_address, registers, memory)?;
    let pc = signed & memory.address_mask();
    if pc == 0 {
        // Makers of threads and fibers end a stack this way.
        return Err(Ending::Root);
    }
    if pc == registers.values[A::PC] && cfa == sp {
        return Err(Ending::BadReturnAddress);
    }

    let fp = frame.restore(A::FP, rule.fp, registers, memory);
    let second = frame.restore(A::SECOND, rule.second, registers, memory);
    let mut spares = [None; 4];
    if M::FOLLOWS_SPARES {
        for (n, (value, &register)) in spares.iter_mut().zip(A::SPARES).enumerate() {
            *value = frame.restore(register, rule.spares.get(n), registers, memory);
        }
    }

    // A caller's rule names a scratch register only if its callee leaves that one alone.
    let is_leaf = registers.interrupted != 0 && rule.form != form::INJECTED;
    registers.known &= if is_leaf { A::SCRATCH } else { 0 };
    registers.interrupted = u32::from(rule.form == form::INJECTED);
    registers.values[A::PC] = pc;
    registers.set(A::SP, Some(cfa));
    registers.set(A::FP, fp);
    registers.set(A::SECOND, second);
    if let (Some(link), form::INJECTED) = (A::LINK, rule.form) {
        registers.set(link, memory.read(cfa.wrapping_sub(INJECTED_BYTES.into())));
    }
    if M::FOLLOWS_SPARES {
        for (&register, value) in A::SPARES.iter().zip(spares) {
            registers.set(register, value);
        }
    }
    Ok(())
}

/// The two addresses that a rule's slots count from.
struct Frame {
    cfa: u64,
    base: u64,
}

impl Frame {
    #[inline(always)]
    fn load(
        &self,
        slot: Slot,
        registers: &Registers,
        memory: &mut impl Memory,
    ) -> Result<u64, Ending> {
        let anchor = match slot.kind() {
            Slot::AT_CFA => self.cfa,
            Slot::AT_BASE => self.base,
            Slot::IN_REGISTER => {
                let value = registers.get(slot.number() as u8);
                return value.ok_or(Ending::UnknownRegister);
            }
            _ => return Err(Ending::UnknownRegister),
        };
        let value = memory.read(anchor.wrapping_add_signed(8 * slot.number()));
        value.ok_or(Ending::UnreadableStack)
    }

    /// The caller's value of `register`. Lacking it matters only to a rule that needs it.
    #[inline(always)]
    fn restore(
        &self,
        register: u8,
        slot: Slot,
        registers: &Registers,
        memory: &mut impl Memory,
    ) -> Option<u64> {
        match slot {
            Slot::UNCHANGED => registers.get(register),
            _ => self.load(slot, registers, memory).ok(),
        }
    }
}
