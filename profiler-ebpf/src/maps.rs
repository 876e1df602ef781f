//! The maps and the configuration. The agent sets the sizes that stand at 1 here.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use profiler_common::abi::table::Words;
use profiler_common::abi::{Config, Counters, KernelName, Sleep, source};
use profiler_common::thinning::Thinner;

use crate::kernel::Pointer;
use crate::sample::Scratch;

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain numbers, so zeros are a valid value.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads a field of `CONFIG`. A plain read would be compiled to the zero above.
macro_rules! config {
    ($($field:ident).+) => {{
        let field = &raw const crate::maps::CONFIG.$($field).+;
        // SAFETY: the pointer is to a field of a static that nothing writes once loaded.
        unsafe { field.read_volatile() }
    }};
}
pub(crate) use config;

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(1, 0);

#[map]
static COUNTERS: PerCpuArray<Counters> = PerCpuArray::with_max_entries(1, 0);

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn slot(source: u16) -> u32 {
    let slots = (&raw const CONFIG.slots).cast::<u32>();
    let slot = slots.wrapping_add(usize::from(source).min(source::COUNT - 1));
    // SAFETY: as in `config!`. There is a slot for each source.
    unsafe { slot.read_volatile() }
}

#[inline(always)]
pub fn counters(source: u16) -> Option<&'static mut Counters> {
    // SAFETY: the value is this CPU's, and only this source's program writes it.
    Some(unsafe { &mut *COUNTERS.get_ptr_mut(slot(source))? })
}

#[inline(always)]
pub fn scratch(source: u16) -> Option<&'static mut Scratch> {
    // SAFETY: the value is this CPU's, and only this source's program uses it.
    Some(unsafe { &mut *SCRATCH.get_ptr_mut(slot(source))? })
}

/// By a hash of the thread and the source.
#[map]
pub static THINNERS: Array<Thinner> = Array::with_max_entries(1, 0);

/// By the address of the task.
#[map]
pub static SLEEPS: HashMap<u64, Sleep> = HashMap::with_max_entries(1, 0);

/// A bit for each PID, set for the processes in scope.
#[map]
pub static MEMBERS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
static ARENA: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Where each block starts in `ARENA`, by its key.
#[map]
pub static BLOCKS: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);

pub const RULE_CACHE_BITS: u32 = 13;

/// Rules by [`CodeKey`](profiler_common::abi::table::CodeKey): a check word, the rule, and padding
/// that keeps an entry in one cache line. A hit costs one cache miss where a search costs six.
#[map]
pub static RULE_CACHE: Array<[u64; 4]> = Array::with_max_entries(1 << RULE_CACHE_BITS, 0);

pub const SEEN_BITS: u32 = 13;

/// Pairs of hashes of the runtimes' frames that the agent has been sent lately.
#[map]
pub static SEEN: Array<u64> = Array::with_max_entries(1 << SEEN_BITS, 0);

pub const HINT_BITS: u32 = 11;

/// [`Thread::hint`](profiler_common::runtime::Thread::hint), by a hash of the thread's ID.
#[map]
pub static HINTS: Array<u64> = Array::with_max_entries(1 << HINT_BITS, 0);

#[map]
pub static KERNEL_NAME: Array<KernelName> = Array::with_max_entries(1, 0);

pub struct Arena;

impl Arena {
    /// Whether a block is still the one for `key`.
    ///
    /// Comparing the result of `word` would read a register that `None` leaves unset, and the
    /// verifier refuses that.
    #[inline(always)]
    pub fn holds(block: u32, key: u64) -> bool {
        // SAFETY: as in `word`.
        (ARENA.get_ptr(block)).is_some_and(|word| unsafe { word.read_volatile() } == key)
    }

    #[inline(always)]
    pub fn copy_to(first: u32, into: &mut [u64]) -> Option<()> {
        Pointer(ARENA.get_ptr(first)? as u64).copy_to(into);
        Some(())
    }
}

impl Words for Arena {
    #[inline(always)]
    fn word(&self, index: u32) -> Option<u64> {
        // SAFETY: the pointer is to a map value. The read is volatile as the agent writes these.
        Some(unsafe { ARENA.get_ptr(index)?.read_volatile() })
    }
}

#[inline(always)]
pub fn find_block(key: u64) -> Option<u32> {
    // SAFETY: the pointer is to a value of a preallocated map, whose memory is never freed.
    Some(unsafe { *BLOCKS.get_ptr(key)? })
}
