//! Callers that left the stack by a jump come back where that is proven, and nowhere else.

use profiler_store::Origin;

use crate::support::names::{line_of, read_profile, reporter, saver};
use crate::support::programs::folder;
use crate::support::{Recording, record, run};

/// What the instructions prove, with or without debug data.
const PROVEN: [&[&str]; 11] = [
    &["from_chain", "first_[t]", "second_[t]", "work"],
    &["from_one_way", "one_way_[t]", "second_[t]", "work"],
    &[
        "from_library",
        "to_library_[t]",
        "library_entry_[t]",
        "library_middle_[t]",
        "library_work",
    ],
    &["from_relay", "relay_[t]", "library_work"],
    &["from_callback", "apply_[t]", "work"],
    // Either of two functions may have come between.
    &["from_fork", "fork_in_the_road_[t]", "work"],
    // Nothing says what was called.
    &["from_pointer", "work"],
    &["from_signal"],
    // The function that was called is the one that runs.
    &["from_cold", "with_cold_part"],
    &["from_alias", "aliased"],
    &["from_ifunc", "implementation"],
];
const THROUGH_SWITCH: [&str; 4] = ["from_switch", "with_switch_[t]", "second_[t]", "work"];

#[track_caller]
fn assert_restored(recording: &Recording, chain: &[&str]) {
    let last = chain.last().unwrap();
    recording
        .only(|stack| stack.has(chain[0]) && stack.has(last))
        .assert_whole(&[&["main"], chain].concat());
}

#[test]
fn instructions_alone_restore_what_they_prove() {
    let recording = record(folder("tail_calls.c").join("tail_calls"), &[]);
    PROVEN
        .iter()
        .for_each(|chain| assert_restored(&recording, chain));
    // Nobody calls a signal handler, so its jump leaves no trace.
    assert_eq!(recording.count(|stack| stack.has("handler_[t]")), 0);
    // If the `switch` is a table, its jump might be a tail call too.
    let in_switch = recording.only(|stack| stack.has("from_switch") && stack.has("work"));
    in_switch.assert_share(1.0, |stack| stack.has_chain(&THROUGH_SWITCH[..2]));
}

#[test]
fn call_sites_prove_more_and_give_the_line_of_the_jump() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("profile.pb.gz");
    run(saver(&file).arg(folder("tail_calls.c").join("described")));
    let recording = Recording::of(&mut reporter(&file));
    PROVEN
        .iter()
        .for_each(|chain| assert_restored(&recording, chain));
    assert_restored(&recording, &THROUGH_SWITCH);

    let profile = read_profile(&file);
    let mut frames = profile
        .locations
        .iter()
        .flat_map(|location| &location.frames);
    let first =
        frames.find(|frame| &*frame.function == "first" && frame.origin == Origin::Restored);
    let source = include_str!("../programs/tail_calls.c");
    assert_eq!(first.unwrap().line, line_of(source, "// line of the jump"));
}

#[test]
fn debug_file_without_code_restores_calls_in_a_saved_profile() {
    let (scratch, built) = (tempfile::tempdir().unwrap(), folder("tail_calls.c"));
    let file = scratch.path().join("profile.pb.gz");
    run(saver(&file).arg(built.join("described4")));
    let unnamed = Recording::of(&mut reporter(&file));
    assert_eq!(unnamed.count(|stack| stack.has_part("first")), 0);

    for name in ["described4.debug", "libtail.so"] {
        std::fs::copy(built.join(name), scratch.path().join(name)).unwrap();
    }
    let named = Recording::of(reporter(&file).arg("--debug-dir").arg(scratch.path()));
    PROVEN
        .iter()
        .for_each(|chain| assert_restored(&named, chain));
    assert_restored(&named, &THROUGH_SWITCH);
}
