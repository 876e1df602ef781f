//! Interpreters and virtual machines: detecting one in a file, attaching to a process that runs it,
//! and naming its frames. [`profiler_common::runtime`] steps through them.
//!
//! Detection parses a file, so it runs in the worker. The rest reads the process's memory through a
//! [`Target`], in the agent: nothing there may panic, recurse without limit, or allocate by a
//! length that it has not bounded.

mod cpython;
mod hotspot;
mod target;
mod v8;

use std::collections::BTreeMap;

use profiler_common::abi::RuntimeFrame;
use profiler_common::runtime::{self as common, Kind};
use serde::{Deserialize, Serialize};

pub use target::Target;

use crate::SourceFrame;
use crate::elf::Elf;

/// What a file says of the runtime in it: numbers by name, such as the addresses of symbols.
pub type Values = BTreeMap<String, u64>;

trait Runtime {
    const ABOUT: About;

    /// `None`, and quickly, for a file without this runtime. One of any version is detected.
    fn detect(elf: &Elf) -> Option<Values>;

    /// `bias` is what the process has added to the file's addresses.
    fn attach(values: &Values, bias: u64, target: &mut Target) -> Attaching;
}

#[derive(Clone, Copy)]
pub struct About {
    /// As its makers write it.
    pub title: &'static str,
    /// The stand-in module of its frames.
    pub module: &'static str,
    /// Whether a library of this name may hold it. Programs are always looked into.
    pub is_library: fn(&str) -> bool,
}

pub type Attaching = Result<Box<dyn Attached>, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The runtime has not got far enough in its start. Try again.
    NotReady,
    /// Says what was found and what is supported, after the title: "3.9 is not supported: …".
    Unsupported(String),
}

/// A runtime in one process.
pub trait Attached: Send {
    fn version(&self) -> String;

    /// The bytes of its [`Layout`](common::Runtime::Layout). They are asked for at each sample, and
    /// may change.
    fn layout(&self) -> &[u8];

    /// The calls that a frame stands for, innermost first: all but the last were inlined. Empty for
    /// a frame that is not to be shown, and `None` if what it refers to is no longer there.
    ///
    /// Answers are kept by the caller, so each distinct frame is asked about once.
    fn name(&mut self, frame: RuntimeFrame, target: &mut Target) -> Option<Vec<SourceFrame>>;
}

/// A runtime in a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Detection {
    kind: u8,
    values: Values,
}

impl Detection {
    pub fn kind(&self) -> Option<Kind> {
        Kind::ALL.get(usize::from(self.kind)).copied()
    }
}

macro_rules! dispatch {
    ($($module:ident::$runtime:ident,)*) => {
        pub const fn about(kind: Kind) -> About {
            match kind {
                $(Kind::$runtime => <common::$module::$runtime>::ABOUT,)*
            }
        }

        pub(crate) fn detect(elf: &Elf) -> Option<Detection> {
            $(if let Some(values) = <common::$module::$runtime>::detect(elf) {
                let kind = Kind::$runtime as u8;
                return Some(Detection { kind, values });
            })*
            None
        }

        impl Detection {
            pub fn attach(&self, bias: u64, target: &mut Target) -> Attaching {
                match self.kind().ok_or(Refusal::NotReady)? {
                    $(Kind::$runtime => {
                        <common::$module::$runtime>::attach(&self.values, bias, target)
                    })*
                }
            }
        }
    };
}
profiler_common::with_runtimes!(dispatch);
