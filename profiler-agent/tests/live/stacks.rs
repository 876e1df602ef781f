//! Stacks of shapes that unwinders get wrong.

use std::process::Command;

use crate::support::programs::{folder, program};
use crate::support::{Running, Stack, is_guest, record, record_pid};

#[test]
fn every_way_to_build_a_program_gives_the_same_stack() {
    for build in [
        "chain",
        "static",
        "static-pie",
        "no-pie",
        "separate-code",
        "debug-frame",
        "hardened",
    ] {
        let recording = record(folder("chain.c").join(build), &["300"]);
        recording.assert_whole(&["main", "outer", "inner"]);
        recording
            .only(|stack| stack.has("inner"))
            .assert_share(0.97, |stack| stack.frames[0] == "_start");
    }
}

#[test]
fn stack_900_deep_is_whole() {
    let chain = [&["main"][..], &["descend"; 900], &["bottom"]].concat();
    // The second is larger than the copy that a miss sends, so it is marked until the rules are in.
    for (frame_bytes, least) in [("16", 0.97), ("1000", if is_guest() { 0.5 } else { 0.95 })] {
        let recording =
            record(program("deep.c"), &["900", frame_bytes]).only(|stack| stack.has("bottom"));
        recording.assert_share(least, Stack::is_whole);
        recording
            .only(Stack::is_whole)
            .assert_share(1.0, |stack| stack.has_chain(&chain));
        recording.assert_unwound_in_kernel();
    }
}

#[test]
fn stack_5000_deep_is_marked_and_keeps_its_leaf_end() {
    let recording = record(program("deep.c"), &["5000", "16"]).only(|stack| stack.has("bottom"));
    recording.assert_share(0.97, |stack| {
        stack.frames[0] == "[truncated: deeper than 1024 frames]"
            && stack.has_chain(&[&["descend"; 1015][..], &["bottom"]].concat())
    });
}

#[test]
fn each_system_call_is_under_its_own_caller() {
    let recording = record(program("syscalls.c"), &[]);
    let callers = [
        ("vfs_read_[k]", ["main", "read_zeros"]),
        ("sys_getrandom_[k]", ["second_thread", "draw_noise"]),
    ];
    for (call, chain) in callers {
        let in_call = recording.only(|stack| stack.has_part(call));
        in_call.assert_share(0.97, |stack| stack.is_whole() && stack.has_chain(&chain));
        in_call.assert_share(1.0, |stack| {
            stack
                .frames
                .is_sorted_by_key(|frame| frame.ends_with("_[k]"))
        });
    }
}

#[test]
fn signal_handler_is_whole_through_the_interrupted_function() {
    for (build, arguments) in [
        ("signals", &[][..]),
        ("signals", &["alternate"]),
        ("static", &["alternate"]),
    ] {
        let mut recording = record(folder("signals.c").join(build), arguments);
        // A second stack is marked until the rules are in, which takes long under emulation.
        if is_guest() && !arguments.is_empty() {
            recording.assert_share(0.6, Stack::is_whole);
            recording = recording.only(Stack::is_whole);
        }
        recording.assert_whole(&["handler", "in_handler"]);
        recording
            .only(|stack| stack.has("handler"))
            .assert_share(0.97, |stack| {
                let place = |name| stack.frames.iter().position(|frame| frame == name);
                // The trampoline's frame is between the two.
                stack.has_chain(&["main", "waiting", "interrupted"])
                    && place("handler") == place("interrupted").map(|place| place + 2)
            });
        recording.assert_unwound_in_kernel();
    }
}

#[test]
fn call_as_the_last_instruction_has_the_right_caller() {
    record(program("noreturn.c"), &[]).assert_whole(&["main", "last_call", "never_returns"]);
}

#[test]
fn frameless_leaf_has_each_caller_once_and_in_proportion() {
    let recording = record(program("tiny_leaf.c"), &[]);
    let calls = recording.only(|stack| {
        ["leaf", "often", "seldom"]
            .iter()
            .any(|name| stack.has(name))
    });
    calls.assert_share(1.0, |stack| {
        let own = stack.frames.iter().skip_while(|frame| *frame != "main");
        let own: Vec<_> = own
            .filter(|frame| !frame.ends_with("_[k]"))
            .map(String::as_str)
            .collect();
        matches!(
            own[..],
            ["main", "often" | "seldom"] | ["main", "often" | "seldom", "leaf"]
        )
    });
    let share = calls
        .only(|stack| stack.has("leaf"))
        .share(|stack| stack.has("often"));
    assert!((0.65..0.85).contains(&share), "{share}\n{recording}");
}

#[test]
fn fiber_ends_at_its_entry_with_no_junk() {
    for build in ["fiber", "static"] {
        let recording = record(folder("fiber.c").join(build), &[]);
        recording.assert_whole(&["fiber_entry", "fiber_work"]);
        let in_fiber = recording.only(|stack| stack.has("fiber_work"));
        in_fiber.assert_share(1.0, |stack| {
            stack.frames[1] == "fiber_entry" && !stack.has("junk")
        });
    }
}

#[test]
fn realigned_huge_and_hand_written_frames_are_whole() {
    let recording = record(program("odd_frames.c"), &[]);
    recording.assert_whole(&["clobber"]);
    for function in ["realigned", "huge", "in_spare_register"] {
        recording.assert_whole(&["main", function]);
    }
}

#[test]
fn openssl_assembly_is_whole_and_unwound_in_the_kernel() {
    for algorithm in ["rsa2048", "sha512", "-evp aes-256-gcm"] {
        // Under emulation, the rules take a second or two to be derived.
        let seconds = if is_guest() { 5 } else { 1 };
        let words = format!("speed -seconds {seconds} -bytes 16384 {algorithm}");
        let recording = record("openssl", &words.split(' ').collect::<Vec<_>>());
        recording.assert_share(0.97, |stack| stack.is_whole());
        recording.assert_unwound_in_kernel();
    }
}

#[test]
fn more_mappings_than_the_kernel_table_holds_stay_whole() {
    let library = folder("many_mappings.c").join("libstep.so");
    record(program("many_mappings.c"), &[library.to_str().unwrap()])
        .assert_whole(&["main", "step"]);
}

/// Many hosts cannot run a 32-bit program. The guests can.
mod guest_only {
    use super::*;

    #[test]
    fn process_of_32_bits_is_counted_and_marked() {
        let spinner = Running::start(&mut Command::new(program("bits32.c")));
        record_pid(spinner.pid(), "1s").assert_share(0.97, |stack| {
            stack.process == "bits32"
                && stack.frames[0] == "[truncated: 32-bit process]"
                && (stack.frames[1] == "spin" || stack.frames[1].starts_with("bits32+0x"))
        });
    }
}
