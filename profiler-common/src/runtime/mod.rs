//! The frames of interpreters and virtual machines, one at a time.
//!
//! A runtime keeps its frames either on the machine's stack, between native ones, or apart from it.
//! The first kind is stepped by the kernel and, after a miss, by the agent. The second is stepped
//! only by the kernel, since those frames have moved on by the time that the agent could look.
//!
//! `profiler-inspect` has the other half of each runtime: detecting, attaching and naming.

pub mod cpython;
mod heap;
pub mod hotspot;
mod state;
pub mod v8;

use bytemuck::Pod;

pub use heap::{EPOCH_NOW, Heap, Region, Regions};
pub use state::{Cursor, LAYOUT_WORDS, State, Thread};

use crate::abi::RuntimeFrame;
use crate::unwind::{Arch, Ending, Memory, Registers, Trace};

/// Calls the macro `$then` with every runtime.
#[macro_export]
macro_rules! with_runtimes {
    ($then:ident) => {
        $then! {
            cpython::CPython,
            hotspot::HotSpot,
            v8::V8,
        }
    };
}

pub trait Runtime {
    /// What the agent found when it attached: addresses and offsets, in [`LAYOUT_WORDS`] at most.
    type Layout: Pod;

    /// Whether [`Self::step`] takes all code that is in no ELF file.
    const OWNS_GENERATED_CODE: bool = false;
    const HAS_FRAMES_APART: bool = false;

    /// Whether [`Self::step`] takes the code at `address`, whatever rules it has.
    #[inline(always)]
    fn owns(_layout: &Self::Layout, _address: u64) -> bool {
        false
    }

    /// As [`Self::owns`], for code that the runtime may have mapped anywhere, any number of times.
    #[inline(always)]
    fn owns_copy(
        _layout: &Self::Layout,
        _cursor: &mut Cursor,
        _address: u64,
        _walk: &mut (impl Regions + Heap),
    ) -> bool {
        false
    }

    /// Records the frame that `registers` describe, and turns them into its caller's.
    #[inline(always)]
    fn step<A: Arch>(
        _layout: &Self::Layout,
        _cursor: &mut Cursor,
        _registers: &mut Registers,
        _walk: &mut (impl Memory + Trace + Heap + RuntimeTrace + Regions),
    ) -> Result<(), Ending> {
        Err(Ending::BadRuntimeFrame)
    }

    /// Taken at a miss, so that [`Self::step`] in the agent can tell what has been replaced since.
    #[inline(always)]
    fn epoch(_layout: &Self::Layout, _heap: &mut impl Heap) -> u64 {
        0
    }

    /// Takes one step towards, or along, the frames that `thread` keeps apart from its stack.
    ///
    /// After each run of frames comes an address in the native frame that is executing them, and
    /// that they will replace. The last step gives [`Ending::Root`].
    #[inline(always)]
    fn step_apart(
        _layout: &Self::Layout,
        _cursor: &mut Cursor,
        _thread: &mut Thread,
        _walk: &mut (impl Heap + RuntimeTrace),
    ) -> Result<(), Ending> {
        Err(Ending::Root)
    }
}

/// Adds a word to the hash that is a frame's identity.
#[inline(always)]
fn mix(sum: u64, word: u64) -> u64 {
    (sum.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Where a runtime's frames go.
pub trait RuntimeTrace {
    fn push_runtime(&mut self, frame: RuntimeFrame) -> Result<(), Ending>;

    fn push_stack_address(&mut self, address: u64) -> Result<(), Ending>;
}

macro_rules! kinds {
    ($($module:ident::$runtime:ident,)*) => {
        /// One of the runtimes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Kind {
            $($runtime,)*
        }

        impl Kind {
            /// Ordered by value.
            pub const ALL: &[Self] = &[$(Self::$runtime,)*];

            /// The name in metrics, and of its BPF program.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$runtime => stringify!($module),)*
                }
            }

            pub const fn has_frames_apart(self) -> bool {
                match self {
                    $(Self::$runtime => <$module::$runtime>::HAS_FRAMES_APART,)*
                }
            }
        }

        $(const _: () = assert!(
            size_of::<<$module::$runtime as Runtime>::Layout>() <= 8 * LAYOUT_WORDS
        );)*
    };
}
with_runtimes!(kinds);

/// A set of runtimes, with a bit for each. BPF programs are built for constant sets.
pub type Kinds = u8;

pub const NONE: Kinds = 0;
pub const ALL: Kinds = (1 << Kind::ALL.len()) - 1;

impl Kind {
    pub const fn bit(self) -> Kinds {
        1 << self as u8
    }
}
