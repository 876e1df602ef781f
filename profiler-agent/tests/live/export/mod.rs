//! The export, as the OpenTelemetry Collector's own receiver takes it.

pub mod collector;
mod host_only;
