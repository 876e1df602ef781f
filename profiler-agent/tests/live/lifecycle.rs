//! Processes and files that come, go and change places.

use std::fs;
use std::process::{Command, Stdio};

use crate::support::programs::{folder, program};
use crate::support::{
    Recorder, Recording, Running, Stack, eventually, is_guest, profiler_path, record, record_pid,
    record_script, recorder,
};

const TWINS: [(&str, &str); 2] = [("alpha", "omega"), ("omega", "alpha")];

/// Each twin is whole, and no stack has the name of one under the label or a frame of the other.
#[track_caller]
pub fn assert_twins_apart(recording: &Recording) {
    for (twin, other) in TWINS {
        recording.assert_whole(&[&format!("{twin}_entry"), &format!("{twin}_work")]);
        let is_mixed = |stack: &Stack| {
            stack.process == other
                || stack.has_part(&format!("{other}_"))
                || stack.has(&format!("run_{other}"))
        };
        let named = recording.only(|stack| stack.has_part(&format!("{twin}_")));
        named.assert_share(1.0, |stack| !is_mixed(stack));
    }
}

#[test]
fn exec_at_the_same_addresses_changes_names_and_labels_together() {
    let script =
        r#"for n in 1 2 3; do "$0/alpha" 60 "$0/omega" 60 "$0/alpha" 5 "$0/omega" 5; done"#;
    assert_twins_apart(&record_script(script, folder("twins.c")));
}

fn record_plugins(suffix: &str) -> Recording {
    let libraries =
        ["alpha", "omega"].map(|twin| folder("twins.c").join(format!("lib{twin}{suffix}.so")));
    Recording::of(recorder().arg(program("plugins.c")).args(libraries))
}

#[test]
fn library_loaded_where_another_was_has_its_own_rules_and_names() {
    for suffix in ["", "-no-id"] {
        let recording = record_plugins(suffix);
        assert_twins_apart(&recording);
        recording.assert_whole(&["main", "run_omega", "omega_entry", "omega_work"]);
    }
}

#[test]
fn many_brief_programs_that_are_each_a_new_file_are_whole() {
    // Half are written over the last one's inode, and half are deleted as soon as they end.
    let rounds = if is_guest() { 30 } else { 200 };
    let script = format!(
        r#"mkdir one two
        for n in $(seq {rounds}); do
            cp "$0/alpha" one/alpha; echo $n >> one/alpha; one/alpha 20
            cp "$0/omega" two/omega; echo $n >> two/omega; two/omega 20; rm two/omega
        done"#
    );
    let recording = record_script(&script, folder("twins.c"));
    assert_twins_apart(&recording);
    let twins = recording.only(|stack| stack.process == "alpha" || stack.process == "omega");
    twins.assert_share(0.97, Stack::is_whole);
    let expected = f64::from(2 * rounds * crate::support::frequency()) * 0.020;
    let in_work = twins.count(|stack| stack.has_part("_work")) as f64;
    // An emulated timer is often late, and its samples then stand for more time.
    let least = if is_guest() { 0.6 } else { 0.9 };
    assert!(
        in_work > least * expected,
        "{in_work} of {expected}\n{recording}"
    );
}

#[test]
fn program_written_over_in_place_gives_each_build_its_names() {
    let script = r#"for n in 1 2 3; do for twin in alpha omega; do
        cat "$0/$twin" > app; chmod +x app; ln -sf app $twin; ./$twin 80
    done; done"#;
    assert_twins_apart(&record_script(script, folder("twins.c")));
}

#[test]
fn replaced_and_deleted_programs_keep_their_own_names() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("app");
    let running = ["alpha", "omega"].map(|twin| {
        // A copy made here would be open for writing in other tests' forks, and so not runnable.
        crate::support::run(
            Command::new("cp")
                .arg(folder("twins.c").join(twin))
                .arg(&path),
        );
        let running = Running::ready(Command::new(&path).arg("60000").env("SAY_READY", "1"));
        fs::remove_file(&path).unwrap();
        running
    });
    for (running, (twin, other)) in running.iter().zip(TWINS) {
        let recording = record_pid(running.pid(), "1s");
        recording.assert_whole(&["main", &format!("{twin}_entry"), &format!("{twin}_work")]);
        assert_eq!(
            recording.count(|stack| stack.has_part(other)),
            0,
            "{recording}"
        );
    }
}

#[test]
fn program_in_a_memfd_is_named() {
    let alpha = folder("twins.c").join("alpha");
    let recording = record(program("from_memory.c"), &[alpha.to_str().unwrap(), "300"]);
    recording.assert_whole(&["main", "alpha_entry", "alpha_work"]);
}

/// Records a script in a mount namespace of its own.
fn record_with_mounts(script: &str) -> Recording {
    let scratch = tempfile::tempdir().unwrap();
    let unshare = ["unshare", "--mount", "sh", "-ec", script];
    Recording::of(
        recorder()
            .current_dir(&scratch)
            .args(unshare)
            .arg(folder("twins.c")),
    )
}

#[test]
fn programs_with_one_inode_number_on_two_mounts_do_not_mix() {
    assert_twins_apart(&record_with_mounts(
        r#"mkdir a b; mount -t tmpfs a a; mount -t tmpfs b b
        cp "$0/alpha" a; cp "$0/omega" b
        [ "$(stat -c %i a/alpha)" = "$(stat -c %i b/omega)" ]
        a/alpha 150 b/omega 150 a/alpha 150 b/omega 150"#,
    ));
}

#[test]
fn overlay_file_has_its_own_names_before_and_after_copy_up() {
    assert_twins_apart(&record_with_mounts(
        r#"mkdir layers; mount -t tmpfs layers layers; cd layers; mkdir lower upper work merged
        cp "$0/alpha" lower/app; ln -s merged/app alpha; ln -s merged/app omega
        mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work merged; sleep 1
        ./alpha 150; touch merged/app; ./alpha 150
        cat "$0/omega" > merged/app; ./omega 300"#,
    ));
}

#[test]
fn child_stays_whole_after_its_parent_exits() {
    let recording = Recording::of(
        recorder()
            .args(["--duration", "2m"])
            .arg(program("survivors.c")),
    );
    recording.assert_whole(&["main", "survive"]);
}

#[test]
fn program_that_is_touched_while_it_runs_keeps_its_names() {
    let scratch = tempfile::tempdir().unwrap();
    let app = scratch.path().join("app");
    // Too large to be known by all of its content.
    crate::support::run(
        Command::new("cp")
            .arg(folder("chain.c").join("static"))
            .arg(&app),
    );
    let running = Running::ready(Command::new(&app).arg("600000"));
    let recorder = Recorder::start(recorder().args(["--pid", &running.pid().to_string()]));
    recorder.wait_for_samples();
    crate::support::run(Command::new("touch").arg(&app));
    // Into the next window, which opens the file anew.
    std::thread::sleep(std::time::Duration::from_secs(5));
    let recording = recorder.stop();
    recording.assert_share(0.97, |stack| {
        stack.is_whole() && stack.has_chain(&["main", "outer", "inner"])
    });
}

#[test]
fn thread_stays_whole_after_the_first_thread_exits() {
    let mut process = Running::ready(
        Command::new(program("survivors.c"))
            .arg("thread")
            .stdin(Stdio::piped()),
    );
    let stat = format!("/proc/{}/stat", process.pid());
    eventually("the first thread to exit", || {
        fs::read_to_string(&stat)
            .unwrap()
            .contains(") Z")
            .then_some(())
    });
    let recorder = Recorder::start(recorder().args(["--pid", &process.pid().to_string()]));
    drop(process.0.stdin.take());
    recorder.wait().assert_whole(&["second_thread", "survive"]);
}

#[test]
fn scope_has_descendants_old_and_new_and_nothing_else() {
    let twins = folder("twins.c");
    let _outside = Running::ready(Command::new(program("chain.c")).arg("60000"));
    let script = r#"(SAY_READY=1 "$0/alpha" 60000 & echo $! > "$1"; wait) & read go; "$0/omega" 400; kill $(cat "$1")"#;
    let pid_file = tempfile::NamedTempFile::new().unwrap();
    let mut shell = Running::ready(
        Command::new("sh")
            .args(["-c", script])
            .arg(twins)
            .arg(pid_file.path())
            .stdin(Stdio::piped()),
    );
    let recorder = Recorder::start(recorder().args(["--pid", &shell.pid().to_string()]));
    drop(shell.0.stdin.take());
    let recording = recorder.wait();
    assert_twins_apart(&recording);
    recording.assert_share(1.0, |stack| {
        ["sh", "cat", "alpha", "omega"].contains(&&*stack.process)
    });
}

#[test]
fn agent_in_a_pid_namespace_finds_targets_beside_it_and_one_level_deeper() {
    let script = r#"sh -c 'sleep 0.2; "$0/alpha" 60000' "$1" & beside=$!
        unshare --pid --fork "$1/omega" 60000 & deeper=$!
        sleep 0.5
        "$0" record --format folded --frequency 397 --duration 1.5s --pid $beside --pid $deeper"#;
    // Both targets end with the namespace.
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork", "--mount-proc", "sh", "-ec", script])
        .arg(profiler_path())
        .arg(folder("twins.c"));
    let recording = Recording::of(&mut command);
    assert_twins_apart(&recording);
    recording.assert_share(0.97, |stack| stack.has_part("_work"));
}

mod host_only {
    use super::*;

    #[test]
    fn library_whose_record_found_no_room_does_not_get_the_names_of_the_last() {
        let libraries = ["libalpha.so", "libomega.so"].map(|name| folder("twins.c").join(name));
        let recording = Recording::of(recorder().arg(program("overflow.c")).args(libraries));
        let named_alpha = recording.only(|stack| stack.has("alpha_work"));
        named_alpha.assert_share(0.9, |stack| stack.has("run_alpha"));
    }
}
