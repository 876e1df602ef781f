//! What works on running programs or by itself: exporters, `/metrics` and the other subcommands.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;

use super::agent::{Agent, eventually, wait_for_listener};
use super::clock::time;
use super::inputs::{Inputs, once};
use super::node;
use super::table::{Filter, Sizes, Table, each};
use crate::bench::workloads::free_port;
use crate::command::CommandExt;
use crate::paths;

const SERVICES: Sizes<u64> = [2, 20, 200];
const CALLS: Sizes<u64> = [100, 10_000, 100_000];
/// Enough for a service to earn its series in the moment for which it runs.
const SERVICE_FLAGS: &str = "--frequency 4999";

pub fn measure(inputs: &Inputs, filter: &Filter) -> Result<()> {
    exporters(inputs, filter)?;
    metrics(inputs, filter)?;
    commands(inputs, filter)
}

fn exporters(inputs: &Inputs, filter: &Filter) -> Result<()> {
    let sizes = inputs.stacks.map(|stacks| format!("{stacks} stacks"));
    let mut table = Table::new(filter, "export of one window", sizes);
    for (number, protocol) in ["http", "grpc"].into_iter().enumerate() {
        table.row(&format!("`--export-protocol {protocol}`"), || {
            let ports = [free_port()?, free_port()?].map(|port| port.to_string());
            let _sink = node("sink.mjs").args(&ports).start()?;
            let address = format!("127.0.0.1:{}", ports[number]);
            wait_for_listener(&address)?;
            let flags = format!("--export-protocol {protocol} --export-url http://{address}");
            // All at once, since an exporter pauses more than it works.
            let start = |file: &PathBuf| Agent::start(inputs, inputs.backlog(file)?, &flags);
            each(&each(inputs.files()?, start)?, exported)
        })?;
    }
    Ok(())
}

/// The exporter's CPU time, once it has sent all.
fn exported(agent: &Agent) -> Result<f64> {
    eventually("the export", || {
        let metrics = agent.curl("/metrics").read()?;
        let is_zero =
            |name: &str| (metrics.lines()).any(|line| line == format!("profiler_export_{name} 0"));
        Ok(!is_zero("sent_samples_total") && is_zero("lag_seconds"))
    })?;
    agent.thread_cpu("export")
}

fn metrics(inputs: &Inputs, filter: &Filter) -> Result<()> {
    let sizes = SERVICES.map(|count| format!("{count} services"));
    let start = |count: &u64| {
        let mut agent = Agent::start(inputs, paths::scratch()?, SERVICE_FLAGS)?;
        // A service is named after its executable.
        agent.profile(&format!(
            "for n in $(seq {count}); do cp /usr/bin/seq s$n; ./s$n 1000000 >/dev/null; done"
        ))?;
        // The first scrape also names and stores the samples.
        time(&mut agent.curl("/metrics"))?;
        Ok(agent)
    };
    let agents = OnceCell::new();
    Table::new(filter, "scrapes", sizes).medians(
        "`/metrics`",
        || once(&agents, || each(&SERVICES, start)),
        |agent| Ok(agent.answer(&mut agent.curl("/metrics"))?[0]),
    )
}

/// The times of `record` and `trace` include their command's.
fn commands(inputs: &Inputs, filter: &Filter) -> Result<()> {
    let sizes = CALLS.map(|count| format!("{count} calls"));
    let mut table = Table::new(filter, "other subcommands", sizes);
    let copy = |count: &u64| format!("dd if=/dev/zero of=/dev/null bs=1 count={count}");
    for words in ["record", "trace --function write"] {
        table.medians(
            &format!("`{words} -- dd`"),
            || Ok(&CALLS),
            |count| Ok(time(&mut inputs.profiler(&format!("{words} -- {}", copy(count))))?.cpu),
        )?;
    }
    let own = format!("doctor --pid {}", std::process::id());
    for (name, words) in [
        ("`doctor`", "doctor"),
        ("`doctor --pid PID`", &own),
        ("`completions`", "completions bash"),
    ] {
        table.fixed(name, || Ok(time(&mut inputs.profiler(words))?.cpu))?;
    }
    Ok(())
}
