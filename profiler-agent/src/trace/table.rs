//! Calls, callers and durations, for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::time::Duration;

use profiler_store::format::printable;

use super::calls::{Called, Calls};

const BAR_COLUMNS: u64 = 40;

pub fn write_table(calls: &Calls, shows_histograms: bool, out: &mut dyn Write) -> io::Result<()> {
    if calls.functions.is_empty() {
        return writeln!(out, "No calls.");
    }
    let modules = calls
        .functions
        .iter()
        .map(|function| function.module.name().chars().count());
    let width = modules.fold("MODULE".len(), usize::max);
    let mut row = |numbers: [String; 6], module: &str, function: &str| {
        numbers
            .iter()
            .try_for_each(|number| write!(out, "{number:>10} "))?;
        writeln!(
            out,
            " {:width$}  {}",
            printable(module),
            printable(function)
        )
    };
    let headings = ["CALLS", "MISSED", "TOTAL", "SELF", "MEDIAN", "P99"];
    row(headings.map(Into::into), "MODULE", "FUNCTION")?;
    for function in &calls.functions {
        let percentile = |percent| function.percentile(percent).map_or("-".into(), time);
        let numbers = [
            function.calls.to_string(),
            function.missed().to_string(),
            time(function.total_nanos),
            time(function.self_nanos),
            percentile(50),
            percentile(99),
        ];
        row(numbers, function.module.name(), &function.name)?;
    }

    for function in &calls.functions {
        writeln!(out, "\nCallers of {}", printable(&function.name))?;
        let mut callers = Vec::from_iter(&function.callers);
        callers.sort_by_key(|&(_, &calls)| Reverse(calls));
        for (caller, calls) in callers {
            writeln!(out, "{calls:>10}  {}", printable(caller))?;
        }
        if shows_histograms {
            write_histogram(function, out)?;
        }
    }
    Ok(())
}

/// A row for each power of two.
fn write_histogram(function: &Called, out: &mut dyn Write) -> io::Result<()> {
    let mut counts = [0; 64];
    for bucket in &function.durations {
        counts[(bucket.nanos / bucket.count).max(1).ilog2() as usize] += bucket.count;
    }
    let most = counts.iter().copied().fold(1, u64::max);
    let is_used = |&count: &u64| count > 0;
    writeln!(out, "Durations of {}", printable(&function.name))?;
    if let Some((first, last)) = counts
        .iter()
        .position(is_used)
        .zip(counts.iter().rposition(is_used))
    {
        for (power, &count) in counts.iter().enumerate().take(last + 1).skip(first) {
            let (from, to) = (time(1 << power), time(2 << power));
            let bar = "#".repeat((count * BAR_COLUMNS).div_ceil(most) as usize);
            writeln!(
                out,
                "{}",
                format!("{count:>10}  {from:>8} to {to:>8}  {bar}").trim_end()
            )?;
        }
    }
    match function.missed() {
        0 => Ok(()),
        missed => writeln!(out, "{missed:>10}  missed: not seen to return"),
    }
}

fn time(nanos: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanos))
}

impl Called {
    fn timed(&self) -> u64 {
        self.durations.iter().map(|bucket| bucket.count).sum()
    }

    fn missed(&self) -> u64 {
        self.calls.saturating_sub(self.timed())
    }

    /// The mean of the bucket that holds it.
    fn percentile(&self, percent: u64) -> Option<u64> {
        let (rank, mut seen) = ((self.timed() * percent).div_ceil(100), 0);
        let bucket = self.durations.iter().find(|bucket| {
            seen += bucket.count;
            seen >= rank
        })?;
        Some(bucket.nanos / bucket.count)
    }
}
