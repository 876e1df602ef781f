//! `profiler diff`, and what the query commands share.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::programs::folder;
use crate::support::{frequency, profiler, run};

/// Records one of the builds of `chain.c`, burning `millis` of CPU.
fn recording(scratch: &TempDir, build: &str, millis: &str) -> PathBuf {
    let file = scratch.path().join(format!("{build}-{millis}.pb.gz"));
    run(profiler()
        .args(["record", "--frequency", &frequency().to_string(), "-o"])
        .arg(&file)
        .arg("--")
        .arg(folder("chain.c").join(build))
        .arg(millis));
    file
}

fn diff(before: &PathBuf, after: &PathBuf) -> Command {
    let mut command = profiler();
    command
        .args(["diff", "--fail-above", "20%"])
        .args([before, after]);
    command
}

#[test]
fn gate_passes_a_rebuild_and_fails_twice_the_work() {
    let scratch = TempDir::new().unwrap();
    let base = recording(&scratch, "chain", "1000");
    let rebuilt = run(&mut diff(&base, &recording(&scratch, "no-pie", "1000")));
    assert!(!rebuilt.contains(" inner\n"), "{rebuilt}");

    let slower = recording(&scratch, "no-pie", "2000");
    let output = diff(&base, &slower).arg("--json").output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(answer["functions"][0]["function"], "inner");
    assert!(
        (0.6..1.4).contains(&answer["largest_rise"].as_f64().unwrap()),
        "{answer:#}"
    );
    let faster = run(&mut diff(&slower, &base));
    assert!(faster.contains("*  inner\n"), "{faster}");

    let mistyped = diff(&base, &slower)
        .args(["--selector", "process='chian'"])
        .output()
        .unwrap();
    assert_eq!(mistyped.status.code(), Some(1));
}

#[test]
fn closed_pipe_is_a_clean_exit() {
    let scratch = TempDir::new().unwrap();
    let file = recording(&scratch, "chain", "100");
    let file = file.to_str().unwrap();
    for arguments in [
        &["top", "--stacks", file][..],
        &["report", "--json", file],
        &["report", "--format", "svg", file],
        &["diff", file, file],
        &["completions", "zsh"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = profiler()
            .args(arguments)
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{arguments:?}: {output:?}"
        );
    }
}

mod host_only {
    use super::*;

    #[test]
    fn bash_completes_a_flag() {
        let script = run(profiler().args(["completions", "bash"]));
        let completion = r#"
            COMP_WORDS=(profiler diff --fail) COMP_CWORD=2
            _profiler profiler --fail diff
            echo "${COMPREPLY[@]}"
        "#;
        assert_eq!(
            run(Command::new("bash").arg("-c").arg(script + completion)),
            "--fail-above\n"
        );
    }
}
