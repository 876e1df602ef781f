//! The gateway's `/metrics`.

use prometheus::core::Collector;
use prometheus::{
    Counter, IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result, TextEncoder,
};

pub struct Metrics {
    pub exports: IntCounterVec,
    pub samples: IntCounter,
    pub insert_seconds: Counter,
    pub failed_inserts: IntCounter,
    pub database_up: IntGauge,
    pub pending_hours: IntGauge,
    pub named_stacks: IntCounter,
    credentials_stale: IntGauge,
    registry: Registry,
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let about = |name, help| Opts::new(format!("profiler_gateway_{name}"), help);
        let counter = |name, help| add(&registry, IntCounter::with_opts(about(name, help)));
        let gauge = |name, help| add(&registry, IntGauge::with_opts(about(name, help)));
        let exports = about("exports_total", "Export requests, by outcome.");
        let exports = add(&registry, IntCounterVec::new(exports, &["outcome"]))?;
        for outcome in ["accepted", "partial", "deferred", "refused"] {
            exports.with_label_values(&[outcome]);
        }
        let insert_seconds = about("insert_seconds_total", "Time spent waiting for inserts.");
        let stale = IntGauge::new(
            "profiler_credentials_stale",
            "1 while a token or certificate file holds a replacement that cannot be used.",
        );
        Ok(Self {
            exports,
            samples: counter(
                "samples_total",
                "Samples that ClickHouse has accepted, with repeats.",
            )?,
            insert_seconds: add(&registry, Counter::with_opts(insert_seconds))?,
            failed_inserts: counter("failed_inserts_total", "Batches that were not accepted.")?,
            database_up: gauge("database_up", "1 if ClickHouse answered the last check.")?,
            pending_hours: gauge(
                "pending_rollup_hours",
                "Past hours that wait to be rolled up.",
            )?,
            named_stacks: counter(
                "named_stacks_total",
                "Stacks that were named from debug files.",
            )?,
            credentials_stale: add(&registry, stale)?,
            registry,
        })
    }

    pub fn render(&self, credentials_are_stale: bool) -> Result<String> {
        self.credentials_stale.set(credentials_are_stale.into());
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
