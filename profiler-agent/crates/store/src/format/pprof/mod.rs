//! pprof's format.
//!
//! What the format has no field for is kept by conventions that other readers ignore:
//!
//! - A user mapping starts at zero, so that addresses are those of the ELF file.
//! - A kernel mapping starts at [`KERNEL_START`], which is no machine's real address.
//! - A truncated stack ends in a location named `[truncated: REASON]`.
//! - A frame whose origin is not [`implied_origin`] has a `system_name` that ends in a mark.
//! - Lost samples are a comment, so that they stay out of the totals.

mod read;
mod wire;
mod write;

pub use read::{MAX_PPROF_BYTES, PprofError, read_pprof};
pub use write::encode_pprof;
pub(super) use write::write;

use crate::{Origin, ProfileType, Weight};

const KERNEL_START: u64 = 1 << 63;

const ORIGIN_MARKS: [(Origin, &str); 3] = [
    (Origin::Physical, " [called]"),
    (Origin::Inlined, " [inlined]"),
    (Origin::Restored, " [tail call]"),
];

/// In pprof, all lines of a location but the last are inlined.
fn implied_origin(index: usize, lines: usize) -> Origin {
    if index + 1 == lines {
        Origin::Physical
    } else {
        Origin::Inlined
    }
}

fn lost_comment(of: &ProfileType, Weight { count, nanos }: Weight) -> String {
    format!(
        "Lost: {count} {}, {nanos} {}",
        of.counted_when_lost(),
        of.unit()
    )
}

fn parse_lost_comment(comment: &str) -> Option<Weight> {
    let (count, value) = comment.strip_prefix("Lost: ")?.split_once(", ")?;
    let number = |figure: &str| figure.split_once(' ')?.0.parse().ok();
    Some(Weight {
        count: number(count)?,
        nanos: number(value)?,
    })
}
