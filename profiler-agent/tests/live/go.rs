//! Go, whose runtime switches stacks.
//!
//! The copy that a miss sends holds one stack, so the first samples on a second one end marked.

use crate::support::programs::{folder, program};
use crate::support::{Recording, Stack, is_guest, record};

/// The share of samples that must be whole on a second stack, the first ones included.
const WHOLE_FROM_COLD: f64 = 0.8;

/// The symbols of assembly functions have a suffix that Go's own table leaves out.
fn record_go(path: std::path::PathBuf, arguments: &[&str]) -> Recording {
    // Emulation makes the start long, and the samples few.
    let millis = if is_guest() { "6000" } else { "1500" };
    let mut recording = record(path, &[arguments, &[millis]].concat());
    for frame in recording
        .stacks
        .iter_mut()
        .flat_map(|stack| &mut stack.frames)
    {
        frame.truncate(frame.trim_end_matches(".abi0").len());
    }
    recording
}

fn is_under(stack: &Stack, function: &str) -> bool {
    stack.has_chain(&[
        "runtime.goexit",
        "runtime.main",
        "main.main",
        "main.repeat",
        function,
    ])
}

/// Most stacks with `frame` lead on to `function`, and the others are marked.
#[track_caller]
fn assert_under(recording: &Recording, frame: impl Fn(&Stack) -> bool, function: &str) {
    let stacks = recording.only(frame);
    stacks.assert_share(WHOLE_FROM_COLD, |stack| is_under(stack, function));
    stacks.assert_share(0.99, |stack| is_under(stack, function) || !stack.is_whole());
}

#[test]
fn stripped_builds_have_the_frames_of_the_unstripped_one() {
    for build in ["pure", "stripped", "pie"] {
        let recording = record_go(folder("pure.go").join(build), &["compute"]);
        recording.assert_share(0.97, Stack::is_whole);
        recording.assert_share(0.6, |stack| is_under(stack, "main.compute"));
        recording.assert_share(0.1, |stack| {
            stack.has_chain(&["main.compute", "main.mix_[i]"])
        });
        recording.assert_unwound_in_kernel();
    }
}

#[test]
fn allocation_on_the_system_stack_has_the_goroutines_callers() {
    let recording = record_go(program("pure.go"), &["allocate"]);
    let allocates = |stack: &Stack| {
        stack.has("runtime.systemstack")
            && stack.has_part("allocSpan")
            && !stack.has_part("allocManual")
    };
    // Before Go 1.21, the switch kept no frame pointer, and so there is no way back.
    if ["go1.18", "go1.19", "go1.20"]
        .iter()
        .any(|old| recording.stderr.contains(old))
    {
        recording
            .only(allocates)
            .assert_share(1.0, |stack| !stack.is_whole());
    } else {
        recording.assert_share(0.9, Stack::is_whole);
        assert_under(&recording, allocates, "main.allocate");
    }
}

#[test]
fn clock_in_the_vdso_has_the_goroutines_callers() {
    assert_under(
        &record_go(program("pure.go"), &["clock"]),
        |stack| {
            stack.has_part("clock_gettime")
                && !stack.has("runtime.mstart")
                && !stack.has("runtime.mcall")
        },
        "main.readClock",
    );
}

#[test]
fn assembly_is_whole() {
    assert_under(
        &record_go(program("pure.go"), &["hash"]),
        |stack| stack.has_part("sha256.block"),
        "main.hash",
    );
}

#[test]
fn signal_handler_leads_to_the_interrupted_goroutine() {
    let recording = record_go(program("pure.go"), &["signals"]);
    recording.assert_share(WHOLE_FROM_COLD, Stack::is_whole);
    // The runtime sends a few signals of its own, which may land anywhere.
    recording
        .only(|stack| stack.has("runtime.sigtramp"))
        .assert_share(WHOLE_FROM_COLD, |stack| is_under(stack, "main.takeSignals"));
}

#[test]
fn panic_from_a_fault_keeps_the_faulting_function() {
    record_go(program("pure.go"), &["fault"]).assert_whole(&[
        "main.repeat",
        "main.fault",
        "main.load",
        "runtime.sigpanic",
    ]);
}

#[test]
fn scheduler_and_stack_growth_are_roots_of_their_own() {
    let recording = record_go(program("pure.go"), &["switch"]);
    recording.assert_share(0.9, Stack::is_whole);
    recording
        .only(|stack| stack.has("runtime.newstack"))
        .assert_share(0.97, |stack| stack.frames[0] == "runtime.morestack");
}

#[test]
fn c_has_its_go_callers_even_after_a_callback_moved_their_stack() {
    let into_c = [
        "main.main",
        "main.callC",
        "main._Cfunc_library",
        "runtime.cgocall",
        "runtime.asmcgocall",
        "library",
    ];
    for build in ["with_c", "pie"] {
        let recording = record_go(folder("with_c.go").join(build), &[]);
        for function in ["before_callback", "within_callback", "after_callback"] {
            let stacks = recording.only(|stack| stack.has(function));
            stacks.assert_share(WHOLE_FROM_COLD, |stack| {
                stack.is_whole() && stack.has_chain(&into_c)
            });
            stacks.assert_share(1.0, |stack| stack.has_chain(&into_c) || !stack.is_whole());
        }
    }
}
