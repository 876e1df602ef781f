//! The confined process that parses the files of profiled programs, and the agent's handle on it.
//!
//! The agent is root, and the files come from any container. So a bad file may crash or hang a
//! worker, and cost its own frames, but no more. The worker's answers are as untrusted as the file.

mod client;
mod message;
mod serve;
mod watch;

pub use client::{Usage, Worker};
pub use message::Request;
pub use serve::serve;

/// The hidden subcommand that runs [`serve`].
pub const SUBCOMMAND: &str = "worker";
