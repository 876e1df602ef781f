//! `profiler record` as a command.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use crate::support::programs::program;
use crate::support::{
    Recorder, Recording, Running, eventually, profiler, profiler_path, record, recorder, run,
    workers_of,
};

const NOBODY: u32 = 65534;

fn stderr_of(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn open_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

/// The command failed with one message, which has each of `parts`.
#[track_caller]
fn assert_refused(command: &mut Command, parts: &[&str]) {
    let output = command.output().unwrap();
    let message = stderr_of(&output);
    assert!(
        !output.status.success() && output.stdout.is_empty(),
        "{message}"
    );
    assert!(
        message.starts_with("error: ") && message.lines().count() == 1,
        "{message}"
    );
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn every_format_is_written_beside_the_table() {
    let scratch = tempfile::tempdir().unwrap();
    let outputs = ["-o", "a.folded", "-o", "a.pb.gz", "-o", "a.svg"];
    let table = run(profiler()
        .current_dir(&scratch)
        .arg("record")
        .args(outputs)
        .arg(program("chain.c")));
    assert!(table.contains("inner"), "{table}");
    assert_eq!(names_in(&scratch), ["a.folded", "a.pb.gz", "a.svg"]);
    let read = |name| fs::read(scratch.path().join(name)).unwrap();
    Recording::parse(str::from_utf8(&read("a.folded")).unwrap())
        .assert_whole(&["main", "outer", "inner"]);
    assert!(str::from_utf8(&read("a.svg")).unwrap().contains(">inner"));
    let saved = profiler_store::format::read_pprof(&read("a.pb.gz")).unwrap();
    assert_eq!(
        saved.summary().total.count,
        Recording::parse(str::from_utf8(&read("a.folded")).unwrap()).total()
    );
}

#[test]
fn exit_status_is_passed_on() {
    let cases = [
        (&["sh", "-c", "exit 7"][..], 7),
        (&["sh", "-c", "kill -9 $$"], 137),
        (&["/no/such"], 127),
        (&["/"], 126),
    ];
    for (command, status) in cases {
        let output = profiler()
            .args(["record", "--repeat", "3", "--"])
            .args(command)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(status), "{}", stderr_of(&output));
    }
}

#[test]
fn repeat_goes_on_after_a_failure_and_passes_its_status_on() {
    let scratch = tempfile::tempdir().unwrap();
    let script = "echo >> runs; [ $(wc -l < runs) != 2 ] || exit 5";
    let mut command = profiler();
    let output = command
        .current_dir(&scratch)
        .args(["record", "--repeat", "4", "sh", "-c", script])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(5), "{}", stderr_of(&output));
    assert_eq!(fs::read(scratch.path().join("runs")).unwrap().len(), 4);
}

#[test]
fn command_runs_and_files_belong_to_the_user_who_called_sudo() {
    let scratch = open_folder();
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"ulimit -Sn 999; exec "$0" "$@""#])
        .arg(profiler_path())
        .current_dir(&scratch);
    command.envs([
        ("SUDO_UID", "65534"),
        ("SUDO_GID", "65534"),
        ("SUDO_USER", "nobody"),
    ]);
    let script = "id -u; id -G; echo $USER; ulimit -Sn; grep CapEff /proc/self/status";
    let output = run(command.args(["record", "-o", "a.folded", "sh", "-c", script]));
    assert!(
        output.starts_with("65534\n65534\nnobody\n999\nCapEff:\t0000000000000000\n"),
        "{output}"
    );
    assert_eq!(
        fs::metadata(scratch.path().join("a.folded")).unwrap().uid(),
        NOBODY
    );
}

#[test]
fn too_few_samples_are_called_so() {
    let brief = record(program("chain.c"), &["2"]);
    assert!(
        brief.stderr.contains("too few samples") && brief.stderr.contains("--repeat"),
        "{brief}"
    );
    let long = record(program("chain.c"), &["1500"]);
    assert!(
        !long.stderr.contains("too few") && long.stderr.contains("Recording: 1 s"),
        "{long}"
    );
}

#[test]
fn ctrl_c_keeps_what_was_gathered_and_leaves_the_target_running() {
    let mut target = Running::ready(Command::new(program("chain.c")).arg("60000"));
    let recorder = Recorder::start(recorder().args(["--pid", &target.pid().to_string()]));
    recorder.wait_for_samples();
    recorder.stop().assert_whole(&["main", "outer", "inner"]);
    assert!(target.0.try_wait().unwrap().is_none());
}

/// Starts recording a long command into `a.folded`, and returns once that has run for a while.
fn start_long_recording(scratch: &TempDir) -> Running {
    let script = r#""$0" 400 > /dev/null; echo $$ > "$1"; echo ready; exec "$0" 20000 > /dev/null"#;
    let mut command = profiler();
    command.current_dir(scratch).args([
        "record", "--repeat", "5", "-o", "a.folded", "sh", "-c", script,
    ]);
    Running::ready(
        command
            .arg(program("chain.c"))
            .arg("pid")
            .stderr(Stdio::null())
            .process_group(0),
    )
}

#[test]
fn signal_ends_the_command_and_keeps_the_profile() {
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let scratch = tempfile::tempdir().unwrap();
        let mut recorder = start_long_recording(&scratch);
        recorder.signal(signal);
        assert_eq!(recorder.0.wait().unwrap().code(), Some(status));
        let folded = fs::read_to_string(scratch.path().join("a.folded")).unwrap();
        Recording::parse(&folded).assert_whole(&["main", "outer", "inner"]);
    }
}

#[test]
fn kill_leaves_the_old_file_and_no_worker() {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("a.folded"), "old 1\n").unwrap();
    let recorder = start_long_recording(&scratch);
    let workers = workers_of(recorder.pid());
    drop(recorder);
    let command = fs::read_to_string(scratch.path().join("pid")).unwrap();
    run(Command::new("sh").args(["-c", &format!("kill {command}")]));

    assert_eq!(names_in(&scratch), ["a.folded", "pid"]);
    assert_eq!(
        fs::read_to_string(scratch.path().join("a.folded")).unwrap(),
        "old 1\n"
    );
    assert_eq!(workers.len(), 2);
    for (_, pid) in workers {
        let status =
            || fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or("zombie".into());
        eventually("a worker to end", || {
            status().contains("zombie").then_some(())
        });
    }
}

#[test]
fn confined_workers_read_private_programs_and_are_replaced_when_killed() {
    let scratch = tempfile::tempdir().unwrap();
    // Too large to be copied, so the worker gets the private file itself.
    let private = scratch.path().join("private");
    run(Command::new("sh")
        .args(["-ec", r#"cp "$0/static" "$1"; chmod 700 "$1""#])
        .arg(crate::support::programs::folder("chain.c"))
        .arg(&private));
    let script = r#"read go || exec "$0" 400"#;
    let mut target = Running::start(
        Command::new("sh")
            .args(["-c", script])
            .arg(&private)
            .stdin(Stdio::piped())
            .stdout(Stdio::null()),
    );
    let recorder = Recorder::start(recorder().args(["--pid", &target.pid().to_string()]));

    let workers = workers_of(recorder.pid());
    assert_eq!(workers.len(), 2);
    for (status, pid) in workers {
        for line in [
            "Uid:\t65534\t65534\t65534",
            "CapPrm:\t0000000000000000",
            "NoNewPrivs:\t1",
            "Seccomp:\t2",
        ] {
            assert!(status.contains(line), "no {line:?} in\n{status}");
        }
        run(Command::new("sh").args(["-c", &format!("kill -9 {pid}")]));
        eventually("a worker to die", || {
            fs::read_to_string(format!("/proc/{pid}/status"))
                .unwrap()
                .contains("zombie")
                .then_some(())
        });
    }
    drop(target.0.stdin.take());
    recorder.wait().assert_whole(&["main", "outer", "inner"]);
}

#[test]
fn odd_thread_names_stay_text_and_secrets_stay_out() {
    const SECRET: &str = "hunter2-marker";
    let scratch = tempfile::tempdir().unwrap();
    let mut command = profiler();
    command
        .current_dir(&scratch)
        .env("TOKEN", SECRET)
        .env("PROFILER_LOG", "debug");
    command
        .args(["record", "-o", "a.folded", "-o", "a.svg", "-o", "a.pb.gz"])
        .arg(program("odd_names.c"))
        .arg(SECRET);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", stderr_of(&output));

    let read = |name| fs::read(scratch.path().join(name)).unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let (folded, svg) = (text(read("a.folded")), text(read("a.svg")));
    let recording = Recording::parse(&folded).only(|stack| stack.has("work"));
    recording.assert_share(0.97, |stack| stack.frames[0] == "_start");
    assert!(!svg.contains("<script>&") && svg.contains("&lt;script"));

    let profile = profiler_store::format::read_pprof(&read("a.pb.gz")).unwrap();
    let threads: Vec<_> = profile
        .label_sets
        .iter()
        .map(|labels| &*labels["thread"])
        .collect();
    for name in ["a\nb;c\"d' 7", "<script>&\x1b[2J", "half \u{fffd}"] {
        assert!(threads.contains(&name), "{threads:?}");
    }
    for text in [
        folded,
        svg,
        text(output.stdout),
        text(output.stderr),
        format!("{profile:?}"),
    ] {
        assert!(!text.contains(SECRET) && !text.contains('\x1b'));
    }
}

#[test]
fn without_privileges_one_message_gives_the_remedy() {
    let scratch = open_folder();
    let copy = scratch.path().join("profiler");
    run(Command::new("cp").arg(profiler_path()).arg(&copy));
    let data = scratch.path().join("data");
    let agent = [
        "agent",
        "--pid",
        "1",
        "--listen",
        "127.0.0.1:0",
        "--data-dir",
        data.to_str().unwrap(),
    ];
    for arguments in [&["record", "true"][..], &agent] {
        assert_refused(
            Command::new(&copy).args(arguments).uid(NOBODY).gid(NOBODY),
            &["privileges", "sudo"],
        );
    }
}

#[test]
fn on_a_kernel_without_btf_one_message_gives_the_remedy() {
    let script = r#"mount -t tmpfs hidden /sys/kernel/btf; exec "$0" record true"#;
    let mut command = Command::new("unshare");
    assert_refused(
        command
            .args(["--mount", "sh", "-ec", script])
            .arg(profiler_path()),
        &["CONFIG_DEBUG_INFO_BTF"],
    );
}

#[test]
fn bad_targets_and_outputs_are_refused_before_anything_runs() {
    assert_refused(
        profiler().args(["record", "--pid", "4194303"]),
        &["no process 4194303"],
    );
    assert_refused(
        profiler().args(["record", "--cgroup", "/tmp"]),
        &["/tmp is not a cgroup"],
    );
    assert_refused(
        profiler().args(["record", "-o", "/no/such/a.svg", "echo", "ran"]),
        &["/no/such"],
    );
}
