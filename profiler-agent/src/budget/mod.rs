//! The agent's budgets of memory and CPU, and what it sheds to keep them. See `docs/safety.md`.
//!
//! Nothing here has a thread or a timer: the collector reviews its use whenever it is drained.

mod flags;
mod governor;

pub use flags::Budgets;
pub use governor::{Governor, Shedding, Use};
