//! Tests that run the `profiler` command on real programs. They need root.
//!
//! Those in a module named `host_only` need tools that guests lack. Those in one named `guest_only`
//! profile or change the whole machine, so they run only in a guest.

mod accounting;
mod annotating;
mod beyond_cpu;
mod comparing;
mod debug_files;
mod debuginfod;
mod doctor;
mod export;
mod first_cases;
mod fleet;
mod gdb;
mod go;
mod grafana;
mod labels;
mod lifecycle;
mod machine;
mod monitoring;
mod names;
mod page;
mod profile_types;
mod readers;
mod real_programs;
mod record;
mod regions;
mod report;
mod runtimes;
mod safety;
mod serving;
mod stacks;
mod support;
mod tail_calls;
mod trace;
mod without_unwind_data;

/// Guests have no compilers, so the host runs this for them.
#[test]
fn prebuild_programs() {
    assert!(support::programs::build_all() > 0);
}
