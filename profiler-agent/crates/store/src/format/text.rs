//! How names are spelled in every textual format.

use std::borrow::Cow;

use crate::{Origin, Space};

const TRUNCATED: &str = "[truncated: ";

/// `text` with U+FFFD in place of whatever could end a line, steer a terminal, reorder the
/// characters around it or invalidate an XML document.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_to_show = |c: char| {
        c.is_control()
            || matches!(
                c,
                '\u{061c}'
                    | '\u{200e}'..='\u{200f}'
                    | '\u{2028}'..='\u{202e}'
                    | '\u{2066}'..='\u{2069}'
                    | '\u{fffe}'..='\u{ffff}'
            )
    };
    if text.contains(unsafe_to_show) {
        text.replace(unsafe_to_show, "\u{fffd}").into()
    } else {
        text.into()
    }
}

/// The name of the frame that stands in for the missing root of a stack.
pub fn truncation_frame(reason: &str) -> String {
    format!("{TRUNCATED}{reason}]")
}

/// The inverse of [`truncation_frame`].
pub(crate) fn truncation_reason(frame: &str) -> Option<&str> {
    frame.strip_prefix(TRUNCATED)?.strip_suffix(']')
}

/// What follows the name of a frame in a folded stack.
pub fn origin_suffix(space: Space, origin: Origin) -> &'static str {
    match (space, origin) {
        (Space::Kernel, _) => "_[k]",
        (Space::User, Origin::Inlined) => "_[i]",
        (Space::User, Origin::Restored) => "_[t]",
        (Space::User, Origin::Physical) => "",
    }
}
