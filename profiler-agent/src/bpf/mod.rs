//! The agent's side of the BPF programs, and its only use of aya.

mod btf;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod host;
mod kernel_names;
pub mod layout;
mod load;
mod probes;
mod programs;
mod records;
mod sampler;
mod scope;
mod side_band;
mod sweeper;
mod tables;

pub use host::address_mask;
pub use kernel_names::KernelNames;
pub use load::load;
pub use probes::{Link, Probes, Tallies};
pub use programs::{PerfPrograms, Programs};
pub use records::{CgroupPath, RawSample};
pub use sampler::{Batch, Sampler};
pub use scope::Members;
pub use side_band::{Change, Event};
pub use tables::{BlockStore, Occupancy};
