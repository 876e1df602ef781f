//! Whether the numbers are right.

use crate::support::programs::program;
use crate::support::{Recording, frequency, is_guest, record};

#[test]
fn time_is_split_three_to_one_and_adds_up_to_the_kernels_account() {
    let recording = record(program("ratio.c"), &[]);
    let burning = recording.only(|stack| stack.has("three_parts") || stack.has("one_part"));
    let share = burning.share(|stack| stack.has("three_parts"));
    assert!((0.70..0.80).contains(&share), "{share}\n{recording}");

    assert_time_agrees_with_the_kernel(&recording);
}

/// For a recording of `ratio.c`.
#[track_caller]
pub fn assert_time_agrees_with_the_kernel(recording: &Recording) {
    let ratio = recording.reported("s of CPU") / recording.reported("s by the kernel");
    assert!((0.95..1.05).contains(&ratio), "{ratio}\n{recording}");
}

#[test]
fn work_in_step_with_the_sampling_period_gets_its_true_share() {
    let frequency = frequency().to_string();
    for phase in ["0", "50"] {
        let recording = record(program("lockstep.c"), &[&frequency, phase, "1500"]);
        let cycles = recording.only(|stack| stack.has("one_fifth") || stack.has("four_fifths"));
        let share = cycles.share(|stack| stack.has("one_fifth"));
        // In step, it would be 0 or 1. Emulation blurs the phases, since a sample takes long.
        let margin = if is_guest() { 0.13 } else { 0.07 };
        assert!(
            (share - 0.2).abs() < margin,
            "{share} at phase {phase}\n{recording}"
        );
    }
}
