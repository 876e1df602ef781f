//! What sets off a sample: the values of [`RecordHeader::source`](super::RecordHeader::source).
//!
//! One source's program can interrupt another's, so each has its own scratch space and counters.

/// A CPU's timer. The weight is the time since its previous tick.
pub const TIMER: u16 = 0;
/// A thread leaving its CPU. The weight is the number of such sleeps that this one stands for.
pub const SWITCH: u16 = 1;
/// A thread found off its CPU with no sample. The agent walks its stack where it lies.
pub const SWEEP: u16 = 2;
/// A perf event. The weight is the number of events.
pub const COUNTER: u16 = 3;
/// A tracepoint. The weight is the number of events, or of pages.
pub const TRACEPOINT: u16 = 4;

pub const COUNT: usize = 5;

/// The values of [`Config::tracepoint_filter`](super::Config::tracepoint_filter).
pub mod filter {
    pub const NONE: u32 = 0;
    /// For `mm_page_alloc`: what a fault brings in beyond the one page that it is counted as.
    pub const LARGE_PAGES: u32 = 1;
    /// Add a system call's number, to take only the events during that call.
    pub const SYSTEM_CALL: u32 = 2;
}
