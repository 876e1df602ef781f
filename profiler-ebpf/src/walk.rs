//! The shared step, over BPF's maps and helpers.

use profiler_common::abi::table::{self, CodeKey, MappingEntry};
use profiler_common::abi::{FrameAddress, MAX_STEPS, MAX_USER_FRAMES, RuntimeFrame};
use profiler_common::runtime::{self, Heap, Kinds, Region, Regions, RuntimeTrace};
use profiler_common::unwind::{Ending, Memory, Registers, Rule, Tables, Trace, form};

use crate::Native;
use crate::kernel::{Loop, mix, read_user};
use crate::maps::{Arena, RULE_CACHE, RULE_CACHE_BITS, config, find_block};
use crate::outgoing::Outgoing;

/// The stack is read in aligned windows, so that small frames share one helper call.
const WINDOW_BYTES: u64 = 256;
const WINDOW_WORDS: usize = WINDOW_BYTES as usize / 8;
const NO_WINDOW: u64 = 1;

/// What a walk remembers between frames. It lives in a map, where the verifier tracks no values,
/// so every frame looks the same to it.
#[repr(C)]
pub struct State {
    block: u32,
    mappings: u32,
    mapping: MappingEntry,
    window_address: u64,
    window: [u64; WINDOW_WORDS],
}

/// Walks from `registers` with the `mappings` entries of a process block, appending to `out`.
#[inline(always)]
pub fn run<const KINDS: Kinds>(
    (block, mappings): (u32, u32),
    registers: &mut Registers,
    runtime: &mut runtime::State,
    state: &mut State,
    out: &mut Outgoing,
) {
    state.block = block;
    state.mappings = mappings;
    state.mapping.end = state.mapping.start;
    state.window_address = NO_WINDOW;
    let walk = Walk { state, out };
    if KINDS != runtime::NONE {
        runtime.cursor = [0; _];
    }
    walk.out.sample.ending = Ending::TooDeep as u8;
    Steps::<KINDS> {
        registers,
        runtime,
        walk,
    }
    .repeat(match KINDS {
        runtime::NONE => MAX_USER_FRAMES as u32,
        _ => MAX_STEPS,
    });
}

struct Steps<'a, const KINDS: Kinds> {
    registers: &'a mut Registers,
    runtime: &'a mut runtime::State,
    walk: Walk<'a>,
}

impl<const KINDS: Kinds> Loop for Steps<'_, KINDS> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> Option<()> {
        let outcome = self
            .runtime
            .step::<Native, KINDS>(self.registers, &mut self.walk);
        outcome
            .map_err(|code| self.walk.out.sample.ending = code)
            .ok()
    }
}

struct Walk<'a> {
    state: &'a mut State,
    out: &'a mut Outgoing,
}

impl Memory for Walk<'_> {
    const FOLLOWS_SPARES: bool = false;

    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        let state = &mut *self.state;
        // A misaligned address gives a misaligned window, which still holds it as a whole word.
        let window_address = address & !(WINDOW_BYTES - 8);
        if window_address != state.window_address {
            state.window_address = NO_WINDOW;
            read_user(window_address, &mut state.window)?;
            state.window_address = window_address;
        }
        Some(state.window[address as usize / 8 % WINDOW_WORDS])
    }

    #[inline(always)]
    fn read_words(&mut self, address: u64, words: &mut [u64]) -> Option<()> {
        read_user(address, words)
    }

    #[inline(always)]
    fn address_mask(&self) -> u64 {
        config!(address_mask)
    }
}

impl Tables for Walk<'_> {
    #[inline(always)]
    fn rule(&mut self, address: u64) -> Result<Rule, Ending> {
        let state = &mut *self.state;
        if !state.mapping.covers(address) && !enter_mapping(state, address) {
            return Err(Ending::RulesNotLoaded);
        }
        if state.mapping.key_bias != 0 {
            let code = CodeKey(address.wrapping_add(state.mapping.key_bias));
            if !load_rule(code, &mut state.mapping.rule) {
                return Err(Ending::RulesNotLoaded);
            }
        }
        Ok(Rule::from_words(state.mapping.rule))
    }
}

impl Regions for Walk<'_> {
    #[inline(always)]
    fn region(&mut self, address: u64) -> Region {
        let state = &mut *self.state;
        if !state.mapping.covers(address) && !enter_mapping(state, address) {
            // What was found is not to be used for the next rule either.
            state.mapping.end = state.mapping.start;
            return Region::default();
        }
        let mapping = &state.mapping;
        Region {
            start: mapping.start,
            bytes: mapping.end.wrapping_sub(mapping.start),
            is_generated: mapping.key_bias == 0
                && Rule::from_words(mapping.rule).form == form::FRAME_POINTER,
        }
    }
}

impl Trace for Walk<'_> {
    #[inline(always)]
    fn push(&mut self, frame: FrameAddress) -> Result<(), Ending> {
        self.out.push([frame.to_word()])
    }
}

impl RuntimeTrace for Walk<'_> {
    #[inline(always)]
    fn push_runtime(&mut self, frame: RuntimeFrame) -> Result<(), Ending> {
        self.out.push_runtime(frame)
    }

    #[inline(always)]
    fn push_stack_address(&mut self, address: u64) -> Result<(), Ending> {
        self.out.push_stack_address(address)
    }
}

impl Heap for Walk<'_> {
    #[inline(always)]
    fn load_bytes(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        self.out.load_bytes(address, into)
    }
}

#[inline(never)]
fn enter_mapping(state: &mut State, address: u64) -> bool {
    let mapping = &mut state.mapping;
    if mapping
        .find(&Arena, state.block, state.mappings, address)
        .is_none()
    {
        return false;
    }
    // A page that is not in memory proves nothing. The agent's own check then has the last word.
    let mut found = [0u64];
    mapping.witness_address == 0
        || read_user(mapping.witness_address, &mut found).is_none()
        || found[0] == mapping.witness
}

#[inline(always)]
fn load_rule(code: CodeKey, rule: &mut [u64; 2]) -> bool {
    let slot = mix(code.0) >> (64 - RULE_CACHE_BITS);
    let Some(entry) = RULE_CACHE.get_ptr_mut(slot as u32) else {
        return false;
    };
    let entry = entry.cast::<[u64; 3]>();
    // CPUs share the cache without a lock. The check word is mixed with the rule, so an entry that
    // is half written matches no key.
    // SAFETY: the pointer is to a map value, and the accesses are volatile as it is shared.
    let [check, low, high] = unsafe { entry.read_volatile() };
    *rule = [low, high];
    if check ^ low ^ high == code.0 {
        return true;
    }
    if !search_rule(code, rule) {
        return false;
    }
    let [low, high] = *rule;
    // SAFETY: as above.
    unsafe { entry.write_volatile([code.0 ^ low ^ high, low, high]) };
    true
}

#[inline(never)]
fn search_rule(code: CodeKey, rule: &mut [u64; 2]) -> bool {
    let Some(block) = find_block(code.chunk()) else {
        return false;
    };
    let Some(found) = table::find_rule(&Arena, block, code) else {
        return false;
    };
    *rule = found.to_words();
    Arena::holds(block, code.chunk())
}
