//! The store through its public interface. Random cases are seeded, and a failure names its seed.

mod formats;
mod memory;
mod pprof;
mod profiles;
mod queries;
mod selector;
mod series;
