//! A walk through a process that may have a runtime.

use bytemuck::{Pod, Zeroable};

use super::{Heap, Kind, Kinds, Regions, Runtime, RuntimeTrace};
use crate::unwind::{self, Arch, Ending, Memory, Registers, Tables, Trace, form};

pub const LAYOUT_WORDS: usize = 48;

/// What a runtime remembers from one step to the next. It is zero at the start of a walk, and again
/// where the agent takes over. In BPF it lives in a map, so it also serves to spare the stack.
pub type Cursor = [u64; 8];

/// The thread whose frames are wanted.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thread {
    /// The base of its local storage.
    pub storage: u64,
    /// What a runtime left here at an earlier sample, most likely of this thread.
    pub hint: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct State {
    /// The bit of the process's runtime, or zero.
    pub runtime: u64,
    pub layout: [u64; LAYOUT_WORDS],
    pub cursor: Cursor,
}

#[inline(always)]
fn layout_of<R: Runtime>(words: &[u64; LAYOUT_WORDS]) -> Option<&R::Layout> {
    bytemuck::try_from_bytes(bytemuck::bytes_of(words).get(..size_of::<R::Layout>())?).ok()
}

macro_rules! dispatch {
    ($($module:ident::$runtime:ident,)*) => {
        impl State {
            #[inline(always)]
            fn owns<const KINDS: Kinds>(
                &mut self,
                address: u64,
                walk: &mut (impl Regions + Heap),
            ) -> bool {
                $(if self.is::<KINDS>(Kind::$runtime)
                    && let Some(layout) = layout_of::<super::$module::$runtime>(&self.layout)
                {
                    let cursor = &mut self.cursor;
                    return super::$module::$runtime::owns(layout, address)
                        || super::$module::$runtime::owns_copy(layout, cursor, address, walk);
                })*
                false
            }

            #[inline(always)]
            fn owns_generated_code<const KINDS: Kinds>(&self) -> bool {
                $(<super::$module::$runtime>::OWNS_GENERATED_CODE
                    && self.is::<KINDS>(Kind::$runtime))||*
            }

            #[inline(always)]
            pub fn has_frames_apart<const KINDS: Kinds>(&self) -> bool {
                $(Kind::$runtime.has_frames_apart() && self.is::<KINDS>(Kind::$runtime))||*
            }

            #[inline(always)]
            fn step_runtime<A: Arch, const KINDS: Kinds>(
                &mut self,
                registers: &mut Registers,
                walk: &mut (impl Memory + Trace + Heap + RuntimeTrace + Regions),
            ) -> Result<(), Ending> {
                $(if self.is::<KINDS>(Kind::$runtime)
                    && let Some(layout) = layout_of::<super::$module::$runtime>(&self.layout)
                {
                    let cursor = &mut self.cursor;
                    return super::$module::$runtime::step::<A>(layout, cursor, registers, walk);
                })*
                Err(Ending::BadRuntimeFrame)
            }

            /// See [`Runtime::epoch`].
            #[inline(always)]
            pub fn epoch<const KINDS: Kinds>(&self, heap: &mut impl Heap) -> u64 {
                $(if self.is::<KINDS>(Kind::$runtime)
                    && let Some(layout) = layout_of::<super::$module::$runtime>(&self.layout)
                {
                    return super::$module::$runtime::epoch(layout, heap);
                })*
                0
            }

            /// See [`Runtime::step_apart`].
            #[inline(always)]
            pub fn step_apart<const KINDS: Kinds>(
                &mut self,
                thread: &mut Thread,
                walk: &mut (impl Heap + RuntimeTrace),
            ) -> Result<(), Ending> {
                $(if self.is::<KINDS>(Kind::$runtime)
                    && let Some(layout) = layout_of::<super::$module::$runtime>(&self.layout)
                {
                    let cursor = &mut self.cursor;
                    return super::$module::$runtime::step_apart(layout, cursor, thread, walk);
                })*
                Err(Ending::Root)
            }
        }
    };
}
crate::with_runtimes!(dispatch);

impl State {
    #[inline(always)]
    fn is<const KINDS: Kinds>(&self, kind: Kind) -> bool {
        KINDS & kind.bit() != 0 && self.runtime == u64::from(kind.bit())
    }

    /// As [`unwind::step`], for a process whose runtime may be any of `KINDS`.
    ///
    /// Where frames are kept apart, each native frame is followed by the address where it ends.
    #[inline(always)]
    pub fn step<A: Arch, const KINDS: Kinds>(
        &mut self,
        registers: &mut Registers,
        walk: &mut (impl Memory + Tables + Trace + Heap + RuntimeTrace + Regions),
    ) -> Result<(), u8> {
        let code = |ending: Ending| ending as u8;
        let address = registers.frame::<A>().address();
        if !self.owns::<KINDS>(address, walk) {
            let rule = walk.rule(address).map_err(code)?;
            if rule.form != form::FRAME_POINTER || !self.owns_generated_code::<KINDS>() {
                unwind::follow::<A>(&rule, registers, walk)?;
                if self.has_frames_apart::<KINDS>() {
                    let end = registers.values[usize::from(A::SP)];
                    walk.push_stack_address(end).map_err(code)?;
                }
                return Ok(());
            }
        }
        self.step_runtime::<A, KINDS>(registers, walk).map_err(code)
    }
}
