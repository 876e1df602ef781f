//! Comparing our frames with gdb's, by address.
//!
//! gdb guesses where it has no rule, so where the two differ, it is believed unless there is
//! evidence against it. Our frames beyond that point must then pass the same test of evidence.

use std::collections::HashSet;
use std::time::Duration;

use profiler_common::unwind::Ending;

use super::session::{Frame, Session};
use super::unwinder::{Unwinder, Walk};

/// A server that is stopped is often waiting, always in the same place. That counts once.
const DISTINCT_STACKS: usize = 50;
const MAX_STOPS: usize = 2000;
const COMPLETENESS: f64 = 0.99;

/// Go's functions that switch stacks or start one, which its `.debug_frame` does not tell gdb. So
/// gdb takes whatever lies above the new stack pointer for their caller.
const GO_SWITCHES: &[&str] = &[
    "gogo",
    "runtime.clone",
    "runtime.goexit",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.mstart",
    "runtime.nanotime1",
    "runtime.rt0_go",
    "runtime.systemstack",
    "runtime.walltime",
    "time.now",
];

#[derive(Debug, Default)]
struct Tally {
    stops: usize,
    /// Frames that both have, that only gdb has, and that only we have.
    agreed: usize,
    missed: usize,
    beyond: usize,
}

#[track_caller]
pub fn assert_same_frames(pid: u32) {
    let (mut session, mut unwinder) = (Session::attach(pid), Unwinder::of(pid));
    let (mut seen, mut tally) = (HashSet::new(), Tally::default());
    while seen.len() < DISTINCT_STACKS || tally.stops < DISTINCT_STACKS {
        assert!(
            tally.stops < MAX_STOPS,
            "only {} distinct stacks",
            seen.len()
        );
        tally.stops += 1;
        for thread in session.stop_after(Duration::from_millis(fastrand::u64(1..20))) {
            if seen.insert(Vec::from_iter(thread.frames.iter().map(|frame| frame.pc))) {
                let walk = unwinder.walk(&thread.registers);
                tally.add(&unwinder, &walk, &thread.frames);
            }
        }
    }
    println!("{} distinct stacks: {tally:?}", seen.len());
    let completeness = tally.agreed as f64 / (tally.agreed + tally.missed) as f64;
    assert!(
        completeness >= COMPLETENESS,
        "{completeness:.3} as complete as gdb"
    );
}

impl Tally {
    #[track_caller]
    fn add(&mut self, process: &Unwinder, walk: &Walk, theirs: &[Frame]) {
        let both = || side_by_side(process, walk, theirs);
        let pairs = walk.frames.iter().zip(theirs);
        let agreed = pairs
            .take_while(|(ours, theirs)| ours.pc == theirs.pc)
            .count();
        assert!(agreed > 0, "{}", both());
        let is_possible = |frame: &Frame| match frame.is_call {
            true => process.follows_call(frame.pc),
            false => process.is_code(frame.pc),
        };
        let has_switched = GO_SWITCHES.contains(&theirs[agreed - 1].name.trim_end_matches(".abi0"));
        let believed = theirs[agreed..]
            .iter()
            .take_while(|frame| !has_switched && is_possible(frame));
        let (missed, mut beyond) = (believed.count(), &walk.frames[agreed..]);
        self.agreed += agreed;
        self.missed += missed;
        self.beyond += beyond.len();

        let is_whole = walk.ending == Ending::Root;
        if missed > 0 {
            assert!(beyond.is_empty(), "a wrong frame: {}", both());
            assert!(!is_whole, "a wrong root: {}", both());
            println!("{}", both());
        }
        // Go plants the return address at the root of a goroutine.
        if has_switched && is_whole && !beyond.is_empty() {
            beyond = &beyond[..beyond.len() - 1];
        }
        assert!(
            beyond.iter().all(is_possible),
            "a frame follows no call: {}",
            both()
        );
    }
}

fn side_by_side(process: &Unwinder, walk: &Walk, theirs: &[Frame]) -> String {
    let rows = (0..walk.frames.len().max(theirs.len())).map(|n| {
        let show = |frame: &Frame| format!("{} {:.60}", process.place(frame.pc), frame.name);
        let [ours, theirs] =
            [walk.frames.get(n), theirs.get(n)].map(|frame| frame.map(show).unwrap_or_default());
        format!("{n:4} {ours:60} {theirs}\n")
    });
    format!(
        "ours ({}), and gdb's:\n{}",
        walk.ending.reason(),
        rows.collect::<String>()
    )
}
