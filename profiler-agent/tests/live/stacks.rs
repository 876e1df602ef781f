//! Stacks of shapes that unwinders get wrong.

use crate::support::programs::{folder, program};
use crate::support::record;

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
    // The second is larger than the copy that a miss sends.
    for frame_bytes in ["16", "1000"] {
        let recording = record(program("deep.c"), &["900", frame_bytes]);
        recording.assert_whole(&[&["main"][..], &["descend"; 900], &["bottom"]].concat());
        assert!(
            recording.reported("unwound in the kernel") > 50.0,
            "{recording}"
        );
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
