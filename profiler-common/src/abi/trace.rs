//! What the tracer and its BPF program share.

use bytemuck::{Pod, Zeroable};

/// What a probe does. One may have several roles, which it plays in this order.
pub mod role {
    /// The conditional jump before this instruction was not taken.
    pub const STAY: u16 = 1;
    /// A call returns to this instruction, from a function that had jumped to untraced code.
    pub const LANDING: u16 = 1 << 1;
    pub const ENTRY: u16 = 1 << 2;
    /// Jumps to the function's own entry, or to a clone's. That is no new call.
    pub const LOOP: u16 = 1 << 3;
    /// Calls the part that the compiler split off the function. That is none either.
    pub const CALL_REST: u16 = 1 << 4;
    /// Jumps to another function.
    pub const JUMP: u16 = 1 << 5;
    /// That function may be untraced, so only a probe at the return address can see the call end.
    pub const ESCAPE: u16 = 1 << 6;
    pub const RETURN: u16 = 1 << 7;
    /// The loader has changed the list of libraries.
    pub const LOADER: u16 = 1 << 8;
    /// The code runs on a goroutine's stack.
    pub const GO: u16 = 1 << 9;
}

/// What the kernel hands the program for each probe.
#[derive(Clone, Copy)]
pub struct Cookie(pub u64);

impl Cookie {
    pub const IMAGES: u32 = 1 << 28;
    pub const FUNCTIONS: u32 = 1 << 20;

    pub fn new(image: u32, function: u32, roles: u16) -> Self {
        Self(u64::from(image) << 36 | u64::from(function) << 16 | u64::from(roles))
    }

    /// The [`TracedProcess::image`] that the probe was set for. It can outlive that, and can fire
    /// in a child that shares the memory.
    pub fn image(self) -> u32 {
        (self.0 >> 36) as u32
    }

    pub fn function(self) -> u32 {
        (self.0 >> 16) as u32 % Self::FUNCTIONS
    }

    pub fn has(self, role: u16) -> bool {
        self.0 as u16 & role != 0
    }
}

/// Nothing is counted in a process that has none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct TracedProcess {
    /// Differs for each process, and after each `exec`.
    pub image: u32,
    /// The tracer's number for its present mappings.
    pub space: u32,
}

/// A thread or a goroutine.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TracedThread {
    /// The stack pointer at the entry of its innermost traced call, or zero.
    pub top: u64,
    /// Its time has been charged to nodes up to this moment.
    pub charged_nanos: u64,
    /// How long the tracer has held it. Its clock stands still for that time.
    pub held_nanos: u64,
    /// When it asked to be held. Zero if it has not.
    pub hold_since_nanos: u64,
    /// The return address that it wants a probe at, or zero after a change of libraries.
    pub hold_for: u64,
    /// One more than the function whose next entry is no new call.
    pub skipped: u64,
}

/// The calls of one function from one place, under one chain of traced calls.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Node {
    /// The key of the innermost traced call around them, or [`Self::ROOT`] or [`Self::CUT`].
    pub parent: u64,
    /// The return address, or [`Self::JUMPED`] and the function that made a tail call.
    pub site: u64,
    pub function: u32,
    pub space: u32,
    pub calls: u64,
    /// The time for which one of them was the innermost traced call.
    pub nanos: u64,
}

impl Node {
    pub const ROOT: u64 = 0;
    /// There was no room to keep the chain.
    pub const CUT: u64 = 2;
    pub const JUMPED: u64 = 1 << 63;
    /// Half of them may have chains.
    pub const LIMIT: u32 = 1 << 17;
}

/// The durations of one function that are within an eighth of each other.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Bucket {
    pub function: u64,
    pub count: u64,
    pub nanos: u64,
}

impl Bucket {
    #[inline(always)]
    pub fn key(function: u32, nanos: u64) -> u64 {
        // Without branches, which the verifier would follow one by one.
        let mut below = nanos >> 4;
        for shift in [1, 2, 4, 8, 16, 32] {
            below |= below >> shift;
        }
        (nanos & !below) << 20 | u64::from(function)
    }
}

/// The indexes of the program's totals.
pub mod total {
    pub const NODES: u32 = 0;
    /// Calls for which no node had room.
    pub const LOST_CALLS: u32 = 1;
    pub const COUNT: u32 = 2;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_spans_at_most_an_eighth() {
        for nanos in [16, 100, 12_345, 1 << 30, 3_600_000_000_000] {
            let lowest = Bucket::key(0, nanos) >> 20;
            assert!(lowest <= nanos && nanos - lowest <= lowest / 8, "{nanos}");
            assert_ne!(Bucket::key(0, nanos), Bucket::key(1, nanos));
        }
    }
}
