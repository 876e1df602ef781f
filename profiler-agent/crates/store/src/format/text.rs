//! How names are spelled in every textual format.

use std::borrow::Cow;

use crate::{Call, Origin, Profile, Space};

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
pub fn truncation_reason(frame: &str) -> Option<&str> {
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

/// What follows the name of a function in a report.
pub fn origin_note(call: &Call) -> &'static str {
    match (call.space, call.origin) {
        (Space::User, Origin::Inlined) => " (inlined)",
        _ => "",
    }
}

/// Printable. Cuts from the middle, since both ends of a qualified name tell it from others.
pub fn shorten(name: &str, columns: usize) -> String {
    let mut chars: Vec<char> = printable(name).chars().collect();
    if chars.len() > columns {
        let tail = columns / 2;
        chars.splice(columns - tail - 1..chars.len() - tail, ['…']);
    }
    chars.into_iter().collect()
}

/// The size of a profile, in words.
pub(super) fn heading(profile: &Profile) -> String {
    let (of, total) = (&profile.profile_type, profile.total());
    if *of == crate::ProfileType::TRACED {
        let time = std::time::Duration::from_nanos(total.nanos);
        return format!("{} calls in {time:.1?}", total.count);
    }
    let mut heading = of.describe_with_samples(total);
    if profile.lost.count > 0 {
        heading += &format!(
            ", {} more {} lost",
            profile.lost.count,
            of.counted_when_lost()
        );
    }
    heading
}
