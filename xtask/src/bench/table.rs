//! Prints the results as Markdown.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use fs_err as fs;

use super::cost::{Options, Results, Run};
use super::meter::field;
use crate::arch::Arch;
use crate::command::CommandExt;

struct Column {
    title: &'static str,
    decimals: usize,
    with_range: bool,
    value: fn(&Run) -> Option<f64>,
}

const fn column(title: &'static str, decimals: usize, value: fn(&Run) -> Option<f64>) -> Column {
    Column {
        title,
        decimals,
        with_range: false,
        value,
    }
}

const fn headline(title: &'static str, decimals: usize, value: fn(&Run) -> Option<f64>) -> Column {
    Column {
        with_range: true,
        ..column(title, decimals, value)
    }
}

const COLUMNS: [Column; 8] = [
    headline("CPU, ms", 0, |run| {
        Some(millis(run.usage.cpu + run.usage.bpf))
    }),
    column("of which BPF", 0, |run| Some(millis(run.usage.bpf))),
    headline("BPF a sample, µs", 1, |run| {
        Some(millis(run.usage.bpf) * 1e3 / run.quality.samples as f64)
    }),
    headline("peak memory, MiB", 0, |run| {
        Some(mib(run.usage.peak.total_bytes()))
    }),
    column("of which maps", 0, |run| {
        Some(mib(run.usage.peak.map_bytes))
    }),
    column("samples", 0, |run| Some(run.quality.samples as f64)),
    column("reach the root, %", 1, |run| {
        Some(run.quality.rooted? * 100.0)
    }),
    column("frames named, %", 1, |run| Some(run.quality.named? * 100.0)),
];

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

pub fn report(options: &Options, results: &Results) -> Result<String> {
    let versions = options.workloads.iter().map(|workload| workload.version());
    let mut text = format!(
        "{}. {}.\n\n{} Hz for {} s. Medians of {} rounds, with the range in brackets.\n\n",
        machine()?,
        versions.collect::<Result<Vec<_>>>()?.join(", "),
        options.frequency,
        options.duration.as_secs(),
        options.rounds,
    );
    let titles = COLUMNS.map(|column| column.title).join(" | ");
    text += &format!("| program | profiler | {titles} |\n");
    text += &format!("|---|---|{}\n", "--:|".repeat(COLUMNS.len()));
    for ((workload, profiler), runs) in results {
        let cells =
            COLUMNS.map(|column| column.cell(runs.iter().filter_map(column.value).collect()));
        text += &format!("| {workload} | {profiler} | {} |\n", cells.join(" | "));
    }
    Ok(text)
}

impl Column {
    fn cell(&self, mut values: Vec<f64>) -> String {
        if values.is_empty() {
            return "–".to_owned();
        }
        let ((median, low, high), decimals) = (median_and_range(&mut values), self.decimals);
        if self.with_range && values.len() > 1 {
            format!("{median:.decimals$} ({low:.decimals$}–{high:.decimals$})")
        } else {
            format!("{median:.decimals$}")
        }
    }
}

pub fn median_and_range(values: &mut [f64]) -> (f64, f64, f64) {
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
    (median, values[0], values[last])
}

pub fn machine() -> Result<String> {
    let cpu = Command::new("lscpu").env("LC_ALL", "C").read()?;
    let model = cpu
        .lines()
        .find_map(|line| line.trim().strip_prefix("Model name:"));
    let kib = field(&fs::read_to_string("/proc/meminfo")?, "MemTotal");
    Ok(format!(
        "{} ({}), {} CPUs, {:.0} GiB, Linux {}",
        model.context("lscpu names no model")?.trim(),
        Arch::HOST,
        std::thread::available_parallelism()?,
        mib(kib.context("/proc/meminfo has no total")? * 1024) / 1024.0,
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_the_median_and_a_headline_adds_the_range() {
        let cell = |column: Column, values: &[f64]| column.cell(values.to_vec());
        assert_eq!(cell(headline("", 0, |_| None), &[9.0, 1.0, 2.0]), "2 (1–9)");
        assert_eq!(cell(column("", 1, |_| None), &[9.0, 1.0, 2.0, 3.0]), "2.5");
    }
}
