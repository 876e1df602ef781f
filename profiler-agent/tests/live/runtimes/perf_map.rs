//! Generated code of no known runtime, named by the perf map that it writes.

use std::process::Command;

use crate::support::programs::program;
use crate::support::{Recording, recorder};

/// Its own PID namespace and /tmp make the map's path differ from what the profiler would guess.
fn record(arguments: &[&str]) -> Recording {
    let mut command = recorder();
    let script = r#"exec 3<"$0"; mount -t tmpfs none /tmp; cd /tmp; mkdir in; cd in; cat <&3 >jit
                    chmod +x jit; exec ./jit "$@" >/dev/null"#;
    command.args(["unshare", "--pid", "--fork", "--mount", "sh", "-ec", script]);
    recorded(command.arg(program("jit.c")).args(arguments))
}

fn recorded(command: &mut Command) -> Recording {
    Recording::of(command).only(|stack| stack.has("before") || stack.has("after"))
}

#[test]
fn newest_whole_line_names_the_code() {
    let recording = record(&["plain"]);
    recording.assert_whole(&["main", "after", "second code"]);
    let before = recording.only(|stack| stack.has("before"));
    before.assert_share(0.9, |stack| stack.has_chain(&["before", "first code"]));
}

#[test]
fn map_that_is_not_the_process_s_own_plain_file_is_not_read() {
    for arguments in [
        &["foreign"][..],
        &["fifo", "/tmp/other"],
        &["link", "/tmp/other"],
    ] {
        let recording = record(arguments);
        recording.assert_share(0.9, |stack| stack.is_whole() && stack.has_part("[anon]+"));
        assert_eq!(
            recording.count(|stack| stack.has_part(" code")),
            0,
            "{recording}"
        );
    }
}
