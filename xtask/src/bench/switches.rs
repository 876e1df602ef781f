//! How much an off-CPU profile slows a program that does little but switch between two threads.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::table::median_and_range;
use crate::command::CommandExt;

const TARGET: &str = "taskset -c 0 perf bench sched pipe -T -l 300000";
/// perf finds tracepoints in tracefs, which is mounted for it alone.
const PERF: &str = "unshare --mount sh -c 'mount -t tracefs none /sys/kernel/tracing && exec \"$@\"' sh \
                    perf record --quiet --no-buildid -o out -e sched:sched_switch";

/// Each is a title, and what goes before the target in a shell.
fn ways() -> [(&'static str, String); 4] {
    [
        ("none", String::new()),
        (
            "`profiler record --profile off-cpu`",
            "\"$0\" record --profile off-cpu -o out.folded --".into(),
        ),
        (
            "`perf record -e sched:sched_switch -g`",
            format!("{PERF} -g --"),
        ),
        (
            "the same with `--call-graph dwarf`",
            format!("{PERF} --call-graph dwarf --"),
        ),
    ]
}

pub fn report(ours: &Path, rounds: u32) -> Result<String> {
    let ways = ways();
    let mut micros = ways.each_ref().map(|_| Vec::new());
    for round in 1..=rounds {
        for ((title, prefix), micros) in ways.iter().zip(&mut micros) {
            eprintln!("round {round}: switching under {title}");
            micros.push(round_trip_micros(ours, prefix)?);
        }
    }
    let mut text = format!(
        "\n`{TARGET}`, with each profiler's default frequency.\n\n\
         | profiler | round trip, µs | slowdown, % |\n|---|--:|--:|\n"
    );
    let (alone, ..) = median_and_range(&mut micros[0]);
    for ((title, _), micros) in ways.iter().zip(&mut micros) {
        let (median, low, high) = median_and_range(micros);
        let slowdown = (median / alone - 1.0) * 100.0;
        text += &format!("| {title} | {median:.2} ({low:.2}–{high:.2}) | {slowdown:.0} |\n");
    }
    Ok(text)
}

fn round_trip_micros(ours: &Path, prefix: &str) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{prefix} {TARGET}")]).arg(ours);
    let output = shell.current_dir(&folder).stderr(Stdio::null()).read()?;
    let figure = output
        .lines()
        .find_map(|line| line.strip_suffix("usecs/op"));
    Ok(figure
        .with_context(|| format!("no time in:\n{output}"))?
        .trim()
        .parse()?)
}
