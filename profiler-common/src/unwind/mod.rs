//! Unwinding, one frame at a time. The kernel and the agent run the same [`step`].

mod aarch64;
mod arch;
mod ending;
mod rule;
mod step;
mod x86_64;

pub use aarch64::Aarch64;
pub use arch::{Arch, Registers};
pub use ending::Ending;
pub use rule::{INJECTED_BYTES, Place, Rule, Slot, SpareSlots, form};
pub use step::{Memory, Tables, Trace, follow, step};
pub use x86_64::X86_64;
