//! Code that no unwind table covers, or that its table describes wrongly.

use crate::support::programs::{folder, program};
use crate::support::{Stack, record};

const CALLERS: [&str; 5] = ["main", "never_returns", "realigned", "huge", "jump_table"];

#[test]
fn every_build_without_tables_is_whole() {
    for build in [
        "no_tables",
        "frame-pointers",
        "small",
        "unoptimized",
        "static",
        "removed",
        "clang-lld",
        "hardened",
    ] {
        let recording = record(folder("no_tables.c").join(build), &[]);
        recording
            .only(|stack| stack.has("leaf"))
            .assert_share(0.97, |stack| {
                let frames = user_frames(stack);
                let [.., cold_part, "leaf"] = frames[..] else {
                    return false;
                };
                frames[0] == "_start"
                    && frames[..frames.len() - 2].ends_with(&CALLERS)
                    && cold_part.starts_with("cold_part")
            });
    }
}

#[test]
fn stripped_build_without_tables_has_as_many_frames() {
    let depth = |stack: &Stack| user_frames(stack).len();
    let named = record(program("no_tables.c"), &[]).only(|stack| stack.has("leaf"));
    let usual = named.stacks.iter().max_by_key(|stack| stack.count).unwrap();
    let stripped = record(folder("no_tables.c").join("stripped"), &[]);
    let in_loop = stripped.only(|stack| stack.frames.last().unwrap().starts_with("stripped+"));
    in_loop.assert_share(0.97, |stack| {
        stack.is_whole() && depth(stack) == depth(usual)
    });
}

#[test]
fn stubs_of_every_linker_and_the_vdso_have_their_callers() {
    for linker in ["bfd", "gold", "lld", "mold"] {
        let recording = record(folder("stubs.c").join(linker), &[]);
        recording.assert_share(0.99, Stack::is_whole);
        recording.assert_whole(&["main", "call_stub"]);
        recording.assert_whole(&["main", "read_clock"]);
    }
}

/// On x86-64, glibc's entries for this assembly deny that it pushes anything.
#[test]
fn printing_large_numbers_is_whole() {
    let recording = record(program("threaded_sort.c"), &[]);
    recording.assert_share(0.99, Stack::is_whole);
    recording.assert_whole(&["main", "print_numbers"]);
}

fn user_frames(stack: &Stack) -> Vec<&str> {
    let frames = stack.frames.iter().map(String::as_str);
    frames
        .filter(|frame| !frame.ends_with("_[k]") && !frame.ends_with("_[i]"))
        .collect()
}

mod host_only {
    use std::process::Command;

    use crate::support::{Stack, record, run};

    #[test]
    fn musl_is_whole_through_threads_signals_and_callbacks() {
        let scratch = tempfile::tempdir().unwrap();
        let source = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/programs/threaded_sort.c"
        );
        for (name, flag) in [("dynamic", "-pie"), ("static", "-static")] {
            let path = scratch.path().join(name);
            run(Command::new("musl-gcc")
                .args(["-O2", flag, source, "-o"])
                .arg(&path));
            let recording = record(&path, &[]);
            recording.assert_share(0.99, Stack::is_whole);
            recording.assert_whole(&["main", "print_numbers"]);
            recording
                .only(|stack| stack.has("compare"))
                .assert_share(0.97, |stack| {
                    stack.has_chain(&["second_thread", "raise"]) && stack.has("handler")
                });
        }
    }
}
