//! `/metrics`, in Prometheus's text format.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use profiler_store::{Status, label};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, Result, TEXT_FORMAT, TextEncoder};

use super::Access;
use crate::budget::Governor;
use crate::collect::Health;
use crate::history::{History, Totals, Usage};
use crate::throttling::Throttled;

pub async fn scrape(State((history, access)): State<(History, Access)>) -> Response {
    let is_stale = access.borrow().is_stale;
    let metrics = history.metrics().await;
    match metrics.map(|(totals, usage)| render(&totals, &usage, is_stale)) {
        Ok(Ok(text)) => ([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Ok(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response(),
    }
}

fn render(totals: &Totals, usage: &Usage, credentials_are_stale: bool) -> Result<String> {
    let page = Page(Registry::new());
    add_usage(&page, usage)?;
    add_throttling(&page, usage)?;
    page.gauge(
        "profiler_credentials_stale",
        "1 while a token or certificate file holds a replacement that cannot be used.",
        credentials_are_stale.into(),
    )?;
    page.counter(
        "profiler_lost_cpu_seconds_total",
        "CPU time whose samples were dropped.",
        totals.lost.seconds(),
    )?;
    add_sampling(&page, &totals.health)?;
    add_runtimes(&page, &totals.health)?;
    add_cost(&page, &totals.health)?;
    add_limits(&page, &totals.health)?;
    (totals.governor.iter()).try_for_each(|governor| add_budgets(&page, governor))?;
    add_store(&page, &totals.store)?;
    page.gauges(
        "profiler_build_info",
        "The version of the agent.",
        "version",
        [(env!("CARGO_PKG_VERSION"), 1.0)],
    )?;
    // The exporter, if there is one, keeps its own in the default registry.
    TextEncoder::new().encode_to_string(&[page.0.gather(), prometheus::gather()].concat())
}

fn add_usage(page: &Page, usage: &Usage) -> Result<()> {
    page.counters(
        "profiler_cpu_seconds_total",
        "Sampled CPU time by service. Services beyond the cap on series are in `other`.",
        label::SERVICE_NAME,
        (usage.services.iter()).map(|(service, weight)| (&**service, weight.seconds())),
    )?;
    page.counters_by(
        "profiler_function_cpu_seconds_total",
        "Sampled self time of hot functions. The rest of each service's time is in `other`.",
        [label::SERVICE_NAME, "function"],
        (usage.functions.iter())
            .map(|([service, function], weight)| ([&**service, function], weight.seconds())),
    )
}

fn add_throttling(page: &Page, usage: &Usage) -> Result<()> {
    let add = |name, help, value: fn(&Throttled) -> f64| {
        let series = usage.throttling.iter();
        let series = series.map(|(service, total)| (&**service, value(total)));
        page.counters(name, help, label::SERVICE_NAME, series)
    };
    add(
        "profiler_cpu_throttled_seconds_total",
        "Time that a cgroup's CPU limit held the service back, summed over CPUs.",
        |total| total.nanos as f64 / 1e9,
    )?;
    add(
        "profiler_cpu_periods_total",
        "Periods of that limit in which there was work to do.",
        |total| total.periods as f64,
    )?;
    add(
        "profiler_cpu_throttled_periods_total",
        "Periods in which that limit was reached.",
        |total| total.throttled_periods as f64,
    )
}

fn add_store(page: &Page, store: &Status) -> Result<()> {
    page.gauges(
        "profiler_store_bytes",
        "The size of the history on disk, and an estimate of it in memory.",
        "place",
        [
            ("disk", store.disk_bytes as f64),
            ("memory", store.memory_bytes as f64),
        ],
    )?;
    page.counter(
        "profiler_store_written_bytes_total",
        "What the history has written to disk.",
        store.written_bytes as f64,
    )?;
    page.gauge(
        "profiler_store_failing",
        "1 while new history cannot be written to disk.",
        store.problem.is_some().into(),
    )?;
    page.gauge(
        "profiler_store_damaged_blocks",
        "Blocks that queries have found to be damaged.",
        store.damaged_blocks as f64,
    )?;
    store.oldest_unix_nanos.map_or(Ok(()), |oldest| {
        page.gauge(
            "profiler_store_oldest_timestamp_seconds",
            "The oldest time held.",
            oldest as f64 / 1e9,
        )
    })
}

fn add_sampling(page: &Page, health: &Health) -> Result<()> {
    let as_float = |&(name, count): &(&'static str, u64)| (name, count as f64);
    page.counter(
        "profiler_samples_total",
        "Samples that reached a profile.",
        health.samples as f64,
    )?;
    page.counters(
        "profiler_lost_samples_total",
        "Samples that were dropped, by reason.",
        "reason",
        health.lost_samples.iter().map(as_float),
    )?;
    page.counter(
        "profiler_lost_events_total",
        "Process events that the kernel dropped.",
        health.lost_events as f64,
    )?;
    page.counters(
        "profiler_walks_total",
        "Stack walks by how they ended. Whole stacks are under `root`.",
        "ending",
        health.endings.iter().map(as_float),
    )?;
    page.counter(
        "profiler_unwound_in_kernel_total",
        "Samples whose walk ended in the kernel. The agent finished the others.",
        health.unwound_in_kernel as f64,
    )?;
    page.gauge(
        "profiler_unwound_in_kernel_ratio",
        "The share of samples whose walk ended in the kernel, since the agent started.",
        health.unwound_in_kernel as f64 / health.samples.max(1) as f64,
    )
}

fn add_runtimes(page: &Page, health: &Health) -> Result<()> {
    let counts = || health.runtimes.iter();
    page.counters_by(
        "profiler_runtime_processes_total",
        "Processes with an interpreter or a virtual machine, by whether its frames can be read.",
        ["runtime", "outcome"],
        counts().map(|count| {
            let outcome = count.outcome.as_ref().map_or("unsupported", |_| "attached");
            ([count.kind.name(), outcome], count.processes as f64)
        }),
    )?;
    page.counters(
        "profiler_runtime_attach_seconds_total",
        "The time from a runtime's first sample until it was attached, summed over processes.",
        "runtime",
        counts().map(|count| (count.kind.name(), count.time_to_attach.as_secs_f64())),
    )
}

fn add_cost(page: &Page, health: &Health) -> Result<()> {
    page.counters(
        "profiler_self_cpu_seconds_total",
        "The CPU time of the agent's process and of its workers.",
        "part",
        [
            ("agent", health.agent_cpu.as_secs_f64()),
            ("worker", health.worker_cpu.as_secs_f64()),
        ],
    )?;
    page.gauges(
        "profiler_self_memory_bytes",
        "The resident memory of the agent's process and of its workers, and that of its BPF maps.",
        "part",
        [
            ("agent", health.agent_memory_bytes as f64),
            ("worker", health.worker_memory_bytes as f64),
            ("maps", health.map_memory_bytes as f64),
        ],
    )?;
    page.counter(
        "profiler_worker_restarts_total",
        "Times that a worker died and was replaced.",
        health.worker_restarts as f64,
    )
}

fn add_limits(page: &Page, health: &Health) -> Result<()> {
    let parts = || ["processes", "rules"].into_iter().zip(health.tables);
    page.gauges(
        "profiler_table_blocks",
        "What the kernel's tables hold: a block for each process, and for each 64 KiB of code.",
        "part",
        parts().map(|(part, table)| (part, table.blocks as f64)),
    )?;
    page.counters(
        "profiler_table_evictions_total",
        "Blocks that had to make way for newer ones.",
        "part",
        parts().map(|(part, table)| (part, table.evictions as f64)),
    )?;
    page.gauge(
        "profiler_stalled_calls",
        "Calls to a profiled program's file system that have not returned, and were given up on.",
        crate::stall::count() as f64,
    )
}

fn add_budgets(page: &Page, governor: &Governor) -> Result<()> {
    page.gauge(
        "profiler_memory_budget_bytes",
        "The most memory for the agent's process, its workers and its BPF maps.",
        governor.memory_bytes as f64,
    )?;
    page.gauge(
        "profiler_cpu_budget_cores",
        "The most CPU for collecting.",
        governor.cores,
    )?;
    let shedding = governor.shedding;
    page.gauges(
        "profiler_shedding",
        "1 for what the agent does without, to keep its budgets.",
        "what",
        [
            ("lines", shedding.lines.into()),
            ("caches", shedding.caches.into()),
            ("frequency", (shedding.halvings > 0).into()),
        ],
    )?;
    page.gauge(
        "profiler_frequency_hertz",
        "Samples a second on each CPU, after shedding.",
        governor.frequency(),
    )
}

/// The metrics of one scrape. Their values are kept elsewhere, so none outlives its subject.
struct Page(Registry);

impl Page {
    fn counter(&self, name: &str, help: &str, value: f64) -> Result<()> {
        let counter = prometheus::Counter::new(name, help)?;
        counter.inc_by(value);
        self.0.register(Box::new(counter))
    }

    fn gauge(&self, name: &str, help: &str, value: f64) -> Result<()> {
        let gauge = prometheus::Gauge::new(name, help)?;
        gauge.set(value);
        self.0.register(Box::new(gauge))
    }

    fn counters<'a>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<()> {
        let series = series.into_iter().map(|(key, value)| ([key], value));
        self.counters_by(name, help, [label], series)
    }

    fn counters_by<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        series: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> Result<()> {
        let counters = CounterVec::new(Opts::new(name, help), &labels)?;
        for (keys, value) in series {
            counters.with_label_values(&keys).inc_by(value);
        }
        self.0.register(Box::new(counters))
    }

    fn gauges<'a>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<()> {
        let gauges = GaugeVec::new(Opts::new(name, help), &[label])?;
        for (key, value) in series {
            gauges.with_label_values(&[key]).set(value);
        }
        self.0.register(Box::new(gauges))
    }
}
