//! What every query asks of a store, and what it gets.

use std::ops::Range;

use crate::{Profile, Selector};

/// The length of a window, the unit in which samples are stored and selected.
pub const WINDOW_NANOS: i64 = 10_000_000_000;

/// The start of the window that holds a moment. Windows are aligned to the epoch.
pub fn window_start(unix_nanos: i64) -> i64 {
    unix_nanos.saturating_sub(unix_nanos.rem_euclid(WINDOW_NANOS))
}

#[derive(Clone, Debug)]
pub struct Selection {
    /// Nanoseconds since the epoch. Every window that overlaps this is taken whole.
    pub range: Range<i64>,
    pub selector: Selector,
}

impl Selection {
    /// The range, widened to whole windows.
    pub fn window_range(&self) -> Range<i64> {
        let last = window_start(self.range.end.saturating_sub(1));
        window_start(self.range.start)..last.saturating_add(WINDOW_NANOS)
    }
}

#[derive(Clone, Debug)]
pub struct Selected {
    /// The sum of the selected samples.
    pub profile: Profile,
    /// The time in the range for which the store has data. About the rest nothing is known.
    pub observed_nanos: u64,
}
