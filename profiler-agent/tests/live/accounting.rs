//! Whether the numbers are right.

use crate::support::programs::program;
use crate::support::record;

#[test]
fn time_is_split_three_to_one_and_adds_up_to_the_kernels_account() {
    let recording = record(program("ratio.c"), &[]);
    let burning = recording.only(|stack| stack.has("three_parts") || stack.has("one_part"));
    let share = burning.share(|stack| stack.has("three_parts"));
    assert!((0.70..0.80).contains(&share), "{share}\n{recording}");

    let ratio = recording.reported("s of CPU") / recording.reported("s by the kernel");
    assert!((0.95..1.05).contains(&ratio), "{ratio}\n{recording}");
}
