//! One region of a program: a function or a range of lines, with all that it calls.

use anyhow::{Context, Result, ensure};
use profiler_store::format::printable;
use profiler_store::{Location, Profile};

use super::function::full_name;
use super::lines::Lines;

#[derive(clap::Args, Debug)]
pub struct Region {
    /// Keep only the samples taken in this function, inlined or not, or in what it calls
    #[arg(long, value_name = "FUNCTION")]
    within: Option<String>,

    /// Keep only the samples taken in these lines, such as parse.c:10-25, or in what they call
    #[arg(long, value_name = "FILE:A-B")]
    lines: Option<Lines>,
}

impl Region {
    pub fn is_everything(&self) -> bool {
        self.within.is_none() && self.lines.is_none()
    }

    /// The region's samples, and a line that says what part of `whole` they are. `None` if no
    /// region was asked for.
    pub fn cut(&self, whole: &Profile) -> Result<Option<(Profile, String)>> {
        let (mut part, mut places) = (None, Vec::new());
        if let Some(text) = &self.within {
            let name = full_name(whole, text).context("--within")?;
            part = Some(whole.through(|at| at.calls().any(|call| call.name == name)));
            places.push(printable(&name).into_owned());
        }
        if let Some(lines) = &self.lines {
            let has_lines = |at: &Location| at.frames.iter().any(|frame| lines.has(frame));
            let from = part.as_ref().unwrap_or(whole);
            let inner = from.through(has_lines);
            ensure!(
                !inner.samples.is_empty(),
                "--lines: no sample{} is in {lines}: {}",
                places
                    .first()
                    .map_or(String::new(), |f| format!(" within {f}")),
                lines.why_absent(from),
            );
            part = Some(inner);
            places.push(lines.to_string());
        }
        Ok(part.map(|part| {
            let (inside, all) = (part.total(), whole.total());
            let note = format!(
                "Within {}: {}, which is {:.1}% of the whole. Other shares are of this part\n",
                places.join(" and "),
                whole.profile_type.describe_with_samples(inside),
                100.0 * inside.share_of(all),
            );
            (part, note)
        }))
    }
}
