//! Names, inlined frames, files and lines for addresses. The only user of blazesym.
//!
//! The agent finds a module's debug files ([`debug_files`]) and asks a worker ([`client`]), in which
//! blazesym reads just those files ([`resolver`]).

mod client;
mod debug_files;
mod kernel;
mod namer;
mod resolver;

use serde::{Deserialize, Serialize};

pub use namer::Namer;
pub use resolver::Resolvers;

/// A question to the worker. The answer has the frames of each address, innermost first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    /// The worker keeps what it has parsed under this number.
    module: u32,
    /// The paths at which the worker sees the files that come with the query.
    paths: Vec<String>,
    /// False to use symbol tables alone.
    reads_dwarf: bool,
    addresses: Vec<u64>,
}

/// The paths of a module's own file and of its separate debug file, in the worker.
const MODULE_PATH: &str = "/module";
const DEBUG_PATH: &str = "/debug";
