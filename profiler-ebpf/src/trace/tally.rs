//! The sums of calls and durations. They stay in the kernel, so no rate of calls can lose any.

use core::intrinsics::{AtomicOrdering, atomic_xadd};
use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use profiler_common::abi::trace::{Bucket, Node, total};

use crate::kernel::{mix, search};

/// A cycle of more calls than this is not recognized as recursion.
const MAX_CYCLE: u32 = 64;

#[map]
static NODES: HashMap<u64, Node> = HashMap::with_max_entries(1, 0);

#[map]
static BUCKETS: HashMap<u64, Bucket> = HashMap::with_max_entries(1, 0);

#[map]
static TRACE_TOTALS: Array<u64> = Array::with_max_entries(1, 0);

/// # Safety
///
/// `sum` must point into a map's value.
#[inline(always)]
unsafe fn add(sum: *mut u64, amount: u64) {
    // SAFETY: a map's values are aligned, and outlive the program's run.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(sum, amount) };
}

#[inline(always)]
fn add_to_total(index: u32) {
    if let Some(total) = TRACE_TOTALS.get_ptr_mut(index) {
        // SAFETY: it is a map's value.
        unsafe { add(total, 1) };
    }
}

/// Odd, unlike the keys that stand for no node.
#[inline(always)]
fn key_of(node: &Node) -> u64 {
    let stir = |hash: u64, word: u64| mix(hash.rotate_left(32) ^ word);
    let numbers = u64::from(node.function) << 32 | u64::from(node.space);
    stir(stir(stir(mix(numbers), node.site), node.parent), 0) | 1
}

/// Counts a call, and returns the key of its node.
#[inline(never)]
pub fn count(parent: u64, site: u64, function: u32, space: u32) -> u64 {
    let mut node = Node {
        parent,
        site,
        function,
        space,
        calls: 0,
        nanos: 0,
    };
    let mut key = key_of(&node);
    if NODES.get_ptr(key).is_none() {
        key = same_call_around(&node);
        if key == 0 {
            if TRACE_TOTALS
                .get(total::NODES)
                .is_some_and(|&n| n >= u64::from(Node::LIMIT / 2))
            {
                node.parent = Node::CUT;
            }
            key = key_of(&node);
            if NODES.get_ptr(key).is_none() && NODES.insert(key, &node, BPF_NOEXIST.into()).is_ok()
            {
                add_to_total(total::NODES);
            }
        }
    }
    match NODES.get_ptr_mut(key) {
        // SAFETY: it is a map's value.
        Some(node) => unsafe { add(&raw mut (*node).calls, 1) },
        None => add_to_total(total::LOST_CALLS),
    }
    key
}

/// The key of an ancestor with the same function and site, or zero. Recursion is folded into it.
#[inline(always)]
fn same_call_around(node: &Node) -> u64 {
    let (mut key, site, function) = (node.parent, node.site, node.function);
    search(MAX_CYCLE, move |_| {
        let Some(outer) = NODES.get_ptr(key) else {
            return Break(0);
        };
        // SAFETY: it is a map's value, and these fields never change.
        let outer = unsafe { ((*outer).site, (*outer).function, (*outer).parent) };
        if (outer.0, outer.1) == (site, function) {
            return Break(key);
        }
        key = outer.2;
        Continue(())
    })
}

#[inline(always)]
pub fn charge(key: u64, nanos: u64) {
    if let Some(node) = NODES.get_ptr_mut(key) {
        // SAFETY: it is a map's value.
        unsafe { add(&raw mut (*node).nanos, nanos) };
    }
}

/// A duration for which there is no room counts as missed.
#[inline(never)]
pub fn time(function: u32, nanos: u64) {
    let key = Bucket::key(function, nanos);
    if BUCKETS.get_ptr(key).is_none() {
        let empty = Bucket {
            function: function.into(),
            count: 0,
            nanos: 0,
        };
        let _ = BUCKETS.insert(key, &empty, BPF_NOEXIST.into());
    }
    if let Some(bucket) = BUCKETS.get_ptr_mut(key) {
        // SAFETY: it is a map's value.
        unsafe {
            add(&raw mut (*bucket).count, 1);
            add(&raw mut (*bucket).nanos, nanos);
        }
    }
}
