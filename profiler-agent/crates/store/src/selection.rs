//! What every query asks of a source, and what its answer rests on.

use std::ops::Range;

use crate::{ProfileType, Selector, StackFilter, Weight};

/// The length of a window, the unit in which samples are stored and selected.
pub const WINDOW_NANOS: i64 = 10_000_000_000;

/// The start of the window that holds a moment. Windows are aligned to the epoch.
pub fn window_start(unix_nanos: i64) -> i64 {
    align(unix_nanos, WINDOW_NANOS)
}

pub(crate) fn align(unix_nanos: i64, step_nanos: i64) -> i64 {
    unix_nanos.saturating_sub(unix_nanos.rem_euclid(step_nanos))
}

/// The default is all CPU time.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The name of a [`ProfileType`].
    pub profile_type: String,
    /// Nanoseconds since the epoch. Every window that overlaps this is taken whole.
    pub range: Range<i64>,
    pub selector: Selector,
    pub filter: StackFilter,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            profile_type: ProfileType::CPU.name().into(),
            range: i64::MIN..i64::MAX,
            selector: Selector::default(),
            filter: StackFilter::default(),
        }
    }
}

impl Selection {
    /// The range, widened to whole windows.
    pub fn window_range(&self) -> Range<i64> {
        let last = window_start(self.range.end.saturating_sub(1));
        window_start(self.range.start)..last.saturating_add(WINDOW_NANOS)
    }
}

/// What an answer rests on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// What the weights measure.
    pub profile_type: ProfileType,
    /// The selected range, widened to the windows and roll-ups that it touches.
    pub range: Range<i64>,
    /// The time in the range for which there is data. About the rest nothing is known.
    pub observed_nanos: u64,
    /// The longest nominal time between two samples of one CPU.
    pub period_nanos: u64,
    /// All selected samples.
    pub total: Weight,
    /// Samples that were dropped in the range. They have no labels or stacks to be selected by.
    pub lost: Weight,
    /// The part of the total whose stacks do not reach their root.
    pub truncated: Weight,
    /// The part of the total whose stacks have a location without a name.
    pub unnamed: Weight,
    /// Blocks in the range that could not be read. Their time is not observed.
    pub damaged_blocks: u32,
}
