//! Time off the CPU, page faults and other events.

use std::process::Command;

use crate::support::programs::program;
use crate::support::{Recording, Running, frequency, is_guest, recorder};

const SLEEPING: &str = "[sleeping]_[k]";
const WAITING: &str = "[waiting for CPU]_[k]";
const LEAKED_MIB: u64 = 128;

fn record(flags: [&str; 2], source: &str, argument: &str) -> Recording {
    Recording::of(recorder().args(flags).arg(program(source)).arg(argument))
}

/// The samples in `function`, over the time that the program measured there.
fn ratio_to_truth(recording: &Recording, function: &str) -> f64 {
    let seconds = recording.count(|stack| stack.has(function)) as f64 / f64::from(frequency());
    seconds * 1e6 / recording.reported(&format!(" in {function}"))
}

#[test]
fn wall_time_is_split_between_computing_sleeping_and_a_lock() {
    let recording = record(["--profile", "wall"], "waits.c", "cycle");
    for function in ["compute", "nap", "wait_for_lock"] {
        recording.assert_whole(&["main", "cycle", function]);
        let ratio = ratio_to_truth(&recording, function);
        // A guest's timer skips the ticks at which its emulator was not running.
        let least = if is_guest() && function == "compute" {
            0.3
        } else {
            0.85
        };
        assert!(
            (least..1.15).contains(&ratio),
            "{ratio:.3} of {function}\n{recording}"
        );
    }
    let of = |function| recording.only(|stack| stack.has(function) && !stack.has(WAITING));
    of("compute").assert_share(0.97, |stack| !stack.has(SLEEPING));
    for (function, call) in [("nap", "nanosleep"), ("wait_for_lock", "futex")] {
        of(function).assert_share(0.9, |stack| {
            let is_in_call = |frame: &String| frame.contains(call) && frame.ends_with("_[k]");
            stack.frames.iter().any(is_in_call) && stack.frames.last().unwrap() == SLEEPING
        });
    }
    let off_cpu = recording.only(|stack| stack.has(SLEEPING));
    off_cpu.assert_share(1.0, |stack| !stack.has_part("bpf_"));
}

#[test]
fn thread_that_sleeps_throughout_has_all_of_the_time() {
    let target = Running::ready(Command::new(program("waits.c")).arg("hibernate"));
    // Longer than one window of the recorder.
    let flags = [
        "--profile=off-cpu",
        "--duration=6s",
        "--pid",
        &target.pid().to_string(),
    ];
    let recording = Recording::of(recorder().args(flags));
    recording.assert_whole(&["__libc_start_call_main", "main", "hibernate"]);
    recording.assert_share(0.97, |stack| stack.has("hibernate") && stack.has(SLEEPING));
    let seconds = recording.total() as f64 / f64::from(frequency());
    assert!((5.0..9.0).contains(&seconds), "{recording}");
}

#[test]
fn planted_leak_tops_page_faults_with_its_size() {
    let recording = record(
        ["--profile", "page-faults"],
        "leak.c",
        &LEAKED_MIB.to_string(),
    );
    for (function, mib) in [("leak", LEAKED_MIB), ("fill_large_pages", LEAKED_MIB / 2)] {
        let stacks = recording.only(|stack| stack.has(function));
        stacks.assert_share(0.9, |stack| {
            stack.is_whole() && stack.has_chain(&["main", function])
        });
        let bytes = stacks.total() * rustix::param::page_size() as u64;
        let ratio = bytes as f64 / (mib << 20) as f64;
        assert!(
            (0.9..1.1).contains(&ratio),
            "{ratio:.3} of {function}\n{recording}"
        );
    }
    assert!(
        recording.share(|stack| stack.has("reuse")) < 0.05,
        "{recording}"
    );
}

#[test]
fn system_calls_are_counted_by_stack() {
    let recording = record(["--event", "syscalls:sys_enter_write"], "leak.c", "100");
    recording.assert_share(0.95, |stack| {
        stack.is_whole() && stack.has_chain(&["main", "write_often"])
    });
    assert!(
        (90_000..110_000).contains(&recording.total()),
        "{recording}"
    );
}

mod host_only {
    use super::*;

    #[test]
    fn few_samples_of_very_many_switches_give_the_right_total() {
        // Each sample stands for hundreds of switches, so one long wait for a CPU can throw a run
        // far off. A bias would throw off all of them.
        let mut ratios = Vec::new();
        let is_right = (0..10).any(|_| {
            let recording = record(["--profile", "wall"], "waits.c", "chatter");
            recording.assert_whole(&["main", "chatter", "exchange"]);
            ratios.push(ratio_to_truth(&recording, "exchange"));
            (0.85..1.15).contains(ratios.last().unwrap())
        });
        assert!(is_right, "{ratios:.3?}");
    }

    #[test]
    fn waiting_for_a_cpu_is_told_from_sleeping() {
        let recording = record(["--profile", "off-cpu"], "waits.c", "crowd");
        let contending = recording.only(|stack| stack.has("contend"));
        contending.assert_share(0.95, |stack| stack.is_whole() && stack.has(WAITING));
        assert!(
            contending.total() > u64::from(frequency()) / 2,
            "{recording}"
        );
    }

    #[test]
    fn software_events_and_tracepoints_are_counted_by_stack() {
        for event in ["context-switches", "sched:sched_switch"] {
            let recording = record(["--event", event], "waits.c", "cycle");
            let naps = recording
                .count(|stack| stack.is_whole() && stack.has("nap") && stack.has_part("nanosleep"));
            assert!((20..30).contains(&naps), "{recording}");
        }
    }

    #[test]
    fn event_that_the_machine_lacks_is_named_before_anything_runs() {
        for (event, complaint) in [
            (
                "sched:no_such_thing",
                "this kernel has no tracepoint no_such_thing",
            ),
            // No processor prefetches into its table of branches.
            (
                "branch-prefetch-misses",
                "this machine cannot sample the event branch-prefetch-misses",
            ),
            ("cycle", "there is no such event"),
        ] {
            let output = recorder()
                .args(["--event", event, "echo", "ran"])
                .output()
                .unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert!(
                !output.status.success() && stderr.contains(complaint),
                "{stderr}"
            );
            assert!(!stderr.contains("ran\n") && output.stdout.is_empty());
        }
    }
}
