//! A range of source lines, as the user names it.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use profiler_store::{Frame, Profile};

#[derive(Clone, Debug, PartialEq)]
pub struct Lines {
    /// They are in any file whose path ends so.
    end: PathBuf,
    range: RangeInclusive<u32>,
}

impl Lines {
    /// `None` unless `text` has the form `FILE:A-B` or `FILE:A`.
    pub(super) fn parse(text: &str) -> Option<Result<Self>> {
        let (file, lines) = text.trim().rsplit_once(':')?;
        let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
        let range = first.parse().ok()?..=last.parse().ok()?;
        Some(Self::new(file.trim_start_matches("./"), range))
    }

    fn new(end: &str, range: RangeInclusive<u32>) -> Result<Self> {
        ensure!(!end.is_empty(), "the file's name is missing");
        ensure!(!range.is_empty(), "the first line is after the last");
        let end = end.into();
        Ok(Self { end, range })
    }

    pub(super) fn has(&self, frame: &Frame) -> bool {
        self.range.contains(&frame.line) && self.is_in_file(frame)
    }

    fn is_in_file(&self, frame: &Frame) -> bool {
        (frame.file.as_deref()).is_some_and(|file| Path::new(file).ends_with(&self.end))
    }

    /// Why no frame of `profile` is in them.
    pub(super) fn why_absent(&self, profile: &Profile) -> String {
        let frames = profile.locations.iter().flat_map(|at| &at.frames);
        let sampled = frames.filter(|frame| frame.line > 0 && self.is_in_file(frame));
        let nearest = sampled.min_by_key(|frame| {
            let within = frame.line.clamp(*self.range.start(), *self.range.end());
            frame.line.abs_diff(within)
        });
        match nearest {
            Some(frame) => format!("the nearest line that was sampled is {}", frame.line),
            None => "the profile has no line data for a file of that name. If its code ran, build \
                     it with -g, or give its debug file with --debug-dir or --debuginfod"
                .into(),
        }
    }
}

impl FromStr for Lines {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).context("expected a file and lines, such as parse.c:10-25")?
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (self.range.start(), self.range.end());
        write!(f, "{}:{first}", self.end.display())?;
        if first < last {
            write!(f, "-{last}")?;
        }
        Ok(())
    }
}
