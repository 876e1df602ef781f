//! `profiler trace`, against the counters that programs keep themselves.

mod host_only;

use std::collections::BTreeMap;
use std::process::{Command, Output};

use crate::support::{profiler, programs};

/// What a trace printed.
struct Traced {
    code: Option<i32>,
    table: String,
    stderr: String,
}

/// Runs in the folder of what `source` builds. The words are split at spaces.
fn tracer(source: &str, words: &str) -> Command {
    let mut command = profiler();
    command.current_dir(programs::folder(source));
    command.arg("trace").args(words.split(' '));
    command
}

fn trace(source: &str, words: &str) -> Traced {
    Traced::from(tracer(source, words).output().unwrap())
}

impl From<Output> for Traced {
    fn from(output: Output) -> Self {
        let [table, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        // Shown if the test fails.
        println!("{table}\n{stderr}");
        let code = output.status.code();
        Self {
            code,
            table,
            stderr,
        }
    }
}

impl Traced {
    /// The columns of a function's row.
    fn row(&self, function: &str) -> Vec<&str> {
        let mut rows = self.table.lines().take_while(|line| !line.is_empty());
        let row = rows.find(|row| row.ends_with(&format!("  {function}")));
        row.unwrap_or_else(|| panic!("no row for {function}"))
            .split_whitespace()
            .collect()
    }

    /// The calls of a function, and how many of their durations were missed.
    fn calls(&self, function: &str) -> (u64, u64) {
        let row = self.row(function);
        (row[0].parse().unwrap(), row[1].parse().unwrap())
    }

    fn section(&self, heading: String) -> impl Iterator<Item = (&str, u64)> {
        let lines = self.table.lines().skip_while(move |line| *line != heading);
        lines.skip(1).map_while(|line| {
            let (count, rest) = line.trim_start().split_once("  ")?;
            Some((rest, count.parse().ok()?))
        })
    }

    fn assert_callers<const N: usize>(&self, function: &str, expected: [(&str, u64); N]) {
        let callers = BTreeMap::from_iter(self.section(format!("Callers of {function}")));
        assert_eq!(callers, BTreeMap::from(expected), "{function}");
    }

    /// Compares each `counted FUNCTION N` of the program with the calls, and with the histogram.
    fn assert_counters(&self, how_many: usize) {
        let counters = self
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("counted ")?.rsplit_once(' '));
        assert_eq!(counters.clone().count(), how_many);
        for (function, count) in counters {
            let count = count.parse::<u64>().unwrap();
            assert_eq!(self.calls(function).0, count, "{function}");
            let durations = self.section(format!("Durations of {function}"));
            assert_eq!(
                durations.map(|(_, count)| count).sum::<u64>(),
                count,
                "{function}"
            );
        }
    }

    fn assert_says(&self, words: &str) {
        assert!(self.stderr.contains(words), "{words}");
    }
}

const COUNTED: &str = "-f leaf -f descend -f escape -f nap -f spin -f plugin_w*";

fn assert_counted(traced: &Traced) {
    traced.assert_callers("leaf", [("in_thread", 2000), ("in_child", 70)]);
    traced.assert_callers("descend", [("main", 1), ("descend", 999)]);
    traced.assert_callers("plugin_work", [("plugin_start", 2), ("load_plugin", 20)]);
    assert_eq!(traced.calls("leaf"), (2070, 0));
    assert_eq!(traced.calls("descend"), (1000, 0));
    assert_eq!(traced.calls("escape"), (30, 10));
    assert_eq!(traced.calls("spin"), (5, 0));
    assert_eq!(traced.calls("nap"), (5, 0));
    // It sleeps for 20 ms after its tail call.
    let median = humantime::parse_duration(traced.row("nap")[4]).unwrap();
    assert!(median.as_millis() >= 19, "{median:?}");
}

#[test]
fn counts_are_exact_across_threads_children_recursion_and_libraries() {
    let traced = trace("counted.c", &format!("{COUNTED} -- ./counted"));
    assert_eq!(traced.code, Some(7));
    traced.assert_counters(5);
    assert_counted(&traced);
}

#[test]
fn goroutines_survive_with_stacks_that_move_and_panic() {
    let traced = trace(
        "goroutines.go",
        "-f main.descend -f main.refuse -f main.tiny -- ./goroutines",
    );
    assert_eq!(traced.code, Some(0));
    traced.assert_counters(2);
    assert_eq!(traced.calls("main.descend"), (4000, 0));
    assert_eq!(traced.calls("main.refuse"), (80, 40));
    traced.assert_callers("main.refuse", [("main.attempt", 80)]);
    traced.assert_says("main.tiny exists only inlined in goroutines");
    traced.assert_says("in main.descend at ");
}

#[test]
fn own_code_has_tail_calls_and_calls_through_pointers() {
    let traced = trace("brief.c", "--own-code -- ./brief");
    traced.assert_callers(
        "add",
        [("main", 6), ("jump_to_add", 4), ("jump_through_pointer", 3)],
    );
    traced.assert_callers("subtract", [("main", 3), ("jump_through_pointer", 1)]);
    traced.assert_callers("is_even", [("main", 1), ("is_odd", 10)]);
    assert_eq!(traced.calls("jump_through_pointer"), (4, 0));
    assert_eq!(traced.calls("fibonacci"), (177, 0));
    traced.assert_says("Functions called: 9 of 10 traced");
}
