//! The attributes that the agent sends and a gateway reads. docs/export.md says what they mean.

use profiler_store::Origin;

pub const SAMPLES: &str = "profiler.samples";
pub const WEIGHT: &str = "profiler.weight";
pub const PERIOD: &str = "profiler.period";
pub const LOST_SAMPLES: &str = "profiler.lost.samples";
pub const LOST_WEIGHT: &str = "profiler.lost.weight";
pub const SAMPLE_COUNTS: &str = "profiler.sample_counts";
pub const SAMPLE_WEIGHTS: &str = "profiler.sample_weights";
pub const BUILD_ID: &str = "process.executable.build_id.gnu";
pub const FRAME_TYPE: &str = "profile.frame.type";
pub const UNNAMED: &str = "profiler.unnamed";
pub const TRUNCATED: &str = "profiler.truncated";
pub const ORIGINS: &str = "profiler.origins";

pub const ORIGIN_WORDS: [(Origin, &str); 3] = [
    (Origin::Physical, "called"),
    (Origin::Inlined, "inlined"),
    (Origin::Restored, "tail_call"),
];
