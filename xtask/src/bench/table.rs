//! Prints the results as Markdown.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use fs_err as fs;

use super::cost::{Options, Results};
use super::meter::field;
use super::profilers::{Profiler, Run};
use super::workloads::Workload;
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

const CPU: Column = headline("CPU, ms", 0, |run| {
    Some(millis(run.usage.cpu + run.usage.bpf))
});
const WARM: Column = headline("warm, ms a second", 2, |run| Some(run.warm_rate? * 1e3));
const BPF: Column = headline("BPF a sample, µs", 1, Run::bpf_micros);
const MEMORY: Column = headline("peak memory, MiB", 0, |run| {
    Some(mib(run.usage.peak.total_bytes()))
});
const ROOTED: Column = column("reach the root, %", 1, |run| {
    Some(run.quality.rooted? * 100.0)
});
/// A peer's time in BPF is compared only if this many of its stacks in a hundred are whole.
const WHOLE_ENOUGH: f64 = 95.0;

const COLUMNS: [Column; 7] = [
    CPU,
    WARM,
    BPF,
    MEMORY,
    column("samples", 0, |run| Some(run.quality.samples as f64)),
    ROOTED,
    column("frames named, %", 1, |run| Some(run.quality.named? * 100.0)),
];

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

pub fn heading(options: &Options) -> Result<String> {
    let versions = options.workloads.iter().map(|workload| workload.version());
    Ok(format!(
        "{}. {}.\n\nRuns of {} s. Medians of {} rounds, with the range in brackets.\n",
        machine()?,
        versions.collect::<Result<Vec<_>>>()?.join(", "),
        options.duration.as_secs(),
        options.rounds,
    ))
}

pub fn report(frequency: u32, results: &Results) -> String {
    let titles = COLUMNS.map(|column| column.title).join(" | ");
    let mut text = format!("\n{frequency} Hz.\n\n| program | profiler | {titles} |\n");
    text += &format!("|---|---|{}\n", "--:|".repeat(COLUMNS.len()));
    for ((workload, profiler), runs) in results {
        let cells = COLUMNS.map(|column| column.cell(column.values(runs)));
        text += &format!("| {workload} | {profiler} | {} |\n", cells.join(" | "));
    }
    text += "\nAs a share of the best peer's, in %.\n\n\
             | program | profiler | CPU | warm | BPF a sample | peak memory |\n|---|---|--:|--:|--:|--:|\n";
    for &(workload, profiler) in results.keys().filter(|(_, profiler)| profiler.is_ours()) {
        let shares =
            [CPU, WARM, BPF, MEMORY].map(|column| column.share(results, workload, profiler));
        if shares.iter().any(Option::is_some) {
            let cells = shares.map(|share| spread(share.into_iter().collect(), 0));
            text += &format!("| {workload} | {profiler} | {} |\n", cells.join(" | "));
        }
    }
    text
}

impl Column {
    fn values(&self, runs: &[Run]) -> Vec<f64> {
        runs.iter().filter_map(self.value).collect()
    }

    fn median(&self, runs: &[Run]) -> Option<f64> {
        let mut values = self.values(runs);
        (!values.is_empty()).then(|| median_and_range(&mut values).0)
    }

    fn share(&self, results: &Results, workload: Workload, ours: Profiler) -> Option<f64> {
        let is_whole = |runs| {
            ROOTED
                .median(runs)
                .is_some_and(|share| share >= WHOLE_ENOUGH)
        };
        let peers = results.iter().filter(|((other, profiler), runs)| {
            *other == workload && !profiler.is_ours() && (self.title != BPF.title || is_whole(runs))
        });
        let best = peers
            .filter_map(|(_, runs)| self.median(runs))
            .min_by(f64::total_cmp)?;
        Some(self.median(&results[&(workload, ours)])? / best * 100.0)
    }

    fn cell(&self, mut values: Vec<f64>) -> String {
        if !self.with_range && !values.is_empty() {
            values = vec![median_and_range(&mut values).0];
        }
        spread(values, self.decimals)
    }
}

/// The median, and the range of more than one value.
pub fn spread(mut values: Vec<f64>, decimals: usize) -> String {
    match values[..] {
        [] => "–".to_owned(),
        [only] => format!("{only:.decimals$}"),
        _ => {
            let (median, low, high) = median_and_range(&mut values);
            format!("{median:.decimals$} ({low:.decimals$}–{high:.decimals$})")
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
