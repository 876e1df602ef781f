//! `profiler gateway`, on the real ClickHouse engine.

mod harness;
mod host_only;
mod relay;
