//! Names, inlined frames, files and lines for addresses. The only user of blazesym.
//!
//! A worker parses ([`resolver`]) and says which further files it wants. The agent only finds and
//! opens those ([`finder`], [`search`], [`debuginfod`]), and checks the answers ([`client`]). Windows are named
//! by [`namer`] and saved profiles by [`saved`], and both get their tail calls from [`restore`].

mod binaries;
mod client;
mod debuginfod;
mod finder;
mod folder;
mod kernel;
mod namer;
mod options;
mod planner;
mod provenance;
mod question;
mod resolver;
mod restore;
mod saved;
mod search;

pub use binaries::{Binaries, Binary, Build};
pub use client::Subject;
pub use debuginfod::{OnProgress, Progress};
pub use kernel::is_tracing;
pub use namer::Namer;
pub use options::DebugOptions;
pub use planner::{Choice, MAX_FUNCTIONS, Planner};
pub use provenance::{Contents, DwarfState, Examiner, Lookup, Provenance};
pub use question::{Question, Verdict, Wanted};
pub use resolver::Resolvers;
pub use restore::{NamedSite, NamedSites};
pub use saved::name_profile;
