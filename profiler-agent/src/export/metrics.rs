//! The export's part of `/metrics`.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, Opts, PullingGauge, Result};

use crate::history::now_unix_nanos;

pub struct Metrics {
    pub sent: IntCounter,
    pub refused: IntCounter,
    pub partial: IntCounter,
    pub too_old: IntCounter,
    pub gone: IntCounter,
    pub rejected_profiles: IntCounter,
    pub requests: IntCounter,
    pub failures: IntCounter,
    dropped: IntCounterVec,
    /// The end of the oldest window that waits.
    waiting_since: Arc<AtomicI64>,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let counter = |name, help| IntCounter::new(format!("profiler_export_{name}_total"), help);
        let dropped = Opts::new(
            "profiler_export_dropped_samples_total",
            "Samples that will never reach the back end, by reason.",
        );
        let dropped = IntCounterVec::new(dropped, &["reason"])?;
        Ok(Self {
            sent: counter("sent_samples", "Samples that the back end has accepted.")?,
            refused: dropped.with_label_values(&["refused"]),
            partial: dropped.with_label_values(&["partial"]),
            too_old: dropped.with_label_values(&["too_old"]),
            gone: dropped.with_label_values(&["gone"]),
            rejected_profiles: counter(
                "rejected_profiles",
                "Profiles that the back end left out of a request that it accepted.",
            )?,
            requests: counter("requests", "Attempts to deliver a request.")?,
            failures: counter(
                "failed_requests",
                "Attempts that the back end did not accept.",
            )?,
            dropped,
            waiting_since: AtomicI64::new(i64::MAX).into(),
        })
    }

    /// `None` if nothing waits.
    pub fn set_waiting_since(&self, unix_nanos: Option<i64>) {
        (self.waiting_since).store(unix_nanos.unwrap_or(i64::MAX), Relaxed);
    }

    pub fn register(&self) -> Result<()> {
        let since = self.waiting_since.clone();
        let lag = PullingGauge::new(
            "profiler_export_lag_seconds",
            "How long the oldest unsent window has been closed. Zero if none waits.",
            Box::new(move || {
                now_unix_nanos().saturating_sub(since.load(Relaxed)).max(0) as f64 / 1e9
            }),
        )?;
        let counters = [
            &self.sent,
            &self.rejected_profiles,
            &self.requests,
            &self.failures,
        ];
        let counters = counters.map(|counter| Box::new(counter.clone()) as Box<dyn Collector>);
        let others: [Box<dyn Collector>; 2] = [Box::new(self.dropped.clone()), Box::new(lag)];
        counters
            .into_iter()
            .chain(others)
            .try_for_each(prometheus::register)
    }
}
