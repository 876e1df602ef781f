//! The export, as the OpenTelemetry Collector's own receiver takes it.

mod collector;
mod host_only;
