//! What the agent asks a worker about names, and the answers.

use profiler_inspect::names::{Callee, Goal, Import, NameId};
use profiler_store::Frame;
use serde::{Deserialize, Serialize};

use super::binaries::CodeQuestion;

/// The worker keeps what it knows of a module under this number.
pub type ModuleKey = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// The ID by which the file that comes with this is found, if it has one.
    Identify,
    /// Starts on a module. Its own file comes with this, unless the profile was saved.
    Open {
        module: ModuleKey,
        build_id: Option<Vec<u8>>,
        /// False to use symbol tables alone.
        reads_dwarf: bool,
    },
    /// The next [`Wanted`] file for these addresses, if there is one. None is wanted twice.
    Wants {
        module: ModuleKey,
        addresses: Vec<u64>,
    },
    /// The [`Verdict`] on the file that comes with this, as the one last wanted.
    Offer {
        module: ModuleKey,
        /// Whether it was found by the name in the debug link, and so must have its checksum.
        is_linked: bool,
    },
    /// A [`Named`] for each address. Each comes with whether it is in a call.
    Names {
        module: ModuleKey,
        sites: Vec<(u64, bool)>,
    },
    /// The [`TailCalls`] from one function to another. `None` if `from` is not exported.
    TailCalls {
        module: ModuleKey,
        from: Callee,
        to: Option<Goal>,
    },
    /// The module's [`Contents`](super::Contents).
    Contents { module: ModuleKey },
    /// About the module's instructions.
    Code {
        module: ModuleKey,
        question: CodeQuestion,
    },
    /// The [`Plan`](super::planner::Plan) for tracing the chosen functions.
    Plan {
        module: ModuleKey,
        choice: super::Choice,
    },
    /// Where the functions that match are [`Inlined`](super::planner::Inlined).
    Inlined {
        module: ModuleKey,
        patterns: Vec<String>,
    },
    /// Whether a call returns to this address, and it can have a probe.
    Landing { module: ModuleKey, address: u64 },
    /// Lets go of these modules' files.
    Forget { modules: Vec<ModuleKey> },
}

/// Every name and path in it is as untrusted as the file that it came from.
#[derive(Debug, Serialize, Deserialize)]
pub enum Wanted {
    /// The module's own file.
    Code,
    Debug {
        link: Option<Vec<u8>>,
    },
    /// What `dwz` has moved out of the debug file.
    Supplement {
        path: Vec<u8>,
        id: Vec<u8>,
    },
    /// The `.dwp` file.
    Package,
    /// A `.dwo` file.
    Unit {
        directory: Vec<u8>,
        path: Vec<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// It is of another build, or no ELF file.
    Wrong,
    /// It is of this build, but another file may have more.
    Partial,
    Complete,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Named {
    /// Innermost first. Empty if there is no name.
    pub frames: Vec<Frame>,
    pub within: Within,
    /// What the call at the address calls, if it says.
    pub callee: Option<Callee>,
}

/// What an address lies in, as far as that bears on tail calls to it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub enum Within {
    /// Nothing is known, or it is Go's code, whose tracebacks hide jumps on purpose.
    #[default]
    Unknown,
    /// Code without a symbol. It may be the cold part of any function.
    Unnamed,
    /// A stub, or the loader that binds it. The function that was called may not have started.
    Linkage,
    Function {
        entry: u64,
        exports: Vec<NameId>,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TailCalls {
    /// The address and frames of each function that left, from the one that was called on.
    pub jumps: Vec<(u64, Vec<Frame>)>,
    /// What the last of them certainly jumped to.
    pub onward: Option<Import>,
}
