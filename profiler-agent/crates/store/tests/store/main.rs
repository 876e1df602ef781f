//! The store through its public interface. Random cases are seeded, and a failure names its seed.

mod cursor;
mod diff;
mod faults;
mod fixture;
mod formats;
mod history;
mod naive;
mod pprof;
mod profiles;
mod queries;
mod reports;
mod retention;
mod saved;
mod selector;
mod series;
mod stores;
mod tree;
mod types;
