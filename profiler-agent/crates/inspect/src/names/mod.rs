//! Which function an address belongs to, what people call it, and which calls became jumps.
//!
//! Lines and inlined frames are blazesym's job. [`dwarf`] prepares the files that it cannot read, or
//! would read without a limit.

pub mod dwarf;
mod extent;
mod file;
mod inflate;
mod links;
pub mod probes;
mod program;
mod readable;
mod segments;
mod stubs;
mod symbols;
mod tail_calls;
#[cfg(test)]
mod tests;

pub use file::{ElfFile, Source};
pub use links::{DebugLink, SupplementLink};
pub use program::{Function, Program};
pub use readable::readable;
pub use symbols::{NameId, SymbolTable};
pub use tail_calls::{Callee, Chain, Goal, Import, Link};
