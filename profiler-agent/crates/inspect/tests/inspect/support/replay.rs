//! The shared step, over registers and memory that a test lays out.

use std::collections::HashMap;
use std::marker::PhantomData;

use bytemuck::Zeroable;
use profiler_common::abi::FrameAddress;
use profiler_common::unwind::{Arch, Ending, Memory, Registers, Rule, Tables, Trace, step};

use super::rules::FileRules;

pub const STACK: u64 = 0x7000_0000;

pub struct Replay<'a, A> {
    rules: &'a FileRules,
    registers: Registers,
    memory: HashMap<u64, u64>,
    frames: Vec<u64>,
    arch: PhantomData<A>,
}

impl<'a, A: Arch> Replay<'a, A> {
    /// A thread that was interrupted at `pc`, with its stack pointer at [`STACK`].
    pub fn at(rules: &'a FileRules, pc: u64) -> Self {
        let mut registers = Registers::zeroed();
        registers.values.fill(0xbad);
        registers.values[A::PC] = pc;
        registers.mark_interrupted();
        let replay = Self {
            rules,
            registers,
            memory: HashMap::new(),
            frames: Vec::new(),
            arch: PhantomData,
        };
        replay.register(A::SP, STACK)
    }

    pub fn register(mut self, register: u8, value: u64) -> Self {
        self.registers.values[usize::from(register)] = value;
        self
    }

    pub fn words(mut self, address: u64, words: &[u64]) -> Self {
        self.memory
            .extend((address..).step_by(8).zip(words.iter().copied()));
        self
    }

    /// The address of each frame from the leaf, a caller's being in its call, and how the walk ends.
    pub fn walk(mut self) -> (Vec<u64>, Ending) {
        let mut registers = self.registers;
        loop {
            if let Err(code) = step::<A>(&mut registers, &mut self) {
                return (self.frames, Ending::from_code(code));
            }
        }
    }
}

impl<A> Memory for Replay<'_, A> {
    const FOLLOWS_SPARES: bool = true;

    fn read(&mut self, address: u64) -> Option<u64> {
        self.memory.get(&address).copied()
    }

    fn address_mask(&self) -> u64 {
        (1 << 48) - 1
    }
}

impl<A> Tables for Replay<'_, A> {
    fn rule(&mut self, address: u64) -> Result<Rule, Ending> {
        self.rules.at(address).ok_or(Ending::BadReturnAddress)
    }
}

impl<A> Trace for Replay<'_, A> {
    fn push(&mut self, frame: FrameAddress) -> Result<(), Ending> {
        self.frames.push(frame.address());
        (self.frames.len() < 100)
            .then_some(())
            .ok_or(Ending::TooDeep)
    }
}
