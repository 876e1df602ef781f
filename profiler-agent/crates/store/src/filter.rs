//! Choosing stacks by the functions in them.

use std::str::FromStr;

use foldhash::HashMap;
use regex_lite::Regex;

use crate::format::truncation_reason;
use crate::selector::compile;
use crate::{Profile, Sample};

const MAX_PATTERN_BYTES: usize = 4 << 10;

/// A regular expression that may match any part of a function's name.
#[derive(Clone, Debug)]
pub struct FunctionPattern(Regex);

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("it is longer than {MAX_PATTERN_BYTES} bytes")]
    TooLong,
    #[error("bad regular expression: {0}")]
    Regex(regex_lite::Error),
}

impl FunctionPattern {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for FunctionPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::TooLong);
        }
        compile(text).map(Self).map_err(PatternError::Regex)
    }
}

/// Keeps or drops whole stacks. The default keeps all.
#[derive(Clone, Debug, Default)]
pub struct StackFilter {
    /// A function of the stack must match this.
    pub focus: Option<FunctionPattern>,
    /// No function of the stack may match this.
    pub ignore: Option<FunctionPattern>,
    /// A function of the stack must have exactly this name.
    pub function: Option<String>,
    /// The stack must begin with exactly these names, from its root, as a flame graph shows it.
    pub root: Vec<String>,
}

impl StackFilter {
    pub fn keeps_all(&self) -> bool {
        let names_none = self.function.is_none() && self.root.is_empty();
        self.focus.is_none() && self.ignore.is_none() && names_none
    }

    /// A bit for each condition that `name` meets. A stack has the union of its functions' marks.
    pub(crate) fn marks(&self, name: &str) -> u8 {
        let found = |pattern: &Option<FunctionPattern>| {
            u8::from(pattern.as_ref().is_some_and(|p| p.0.is_match(name)))
        };
        let named = u8::from(self.function.as_deref() == Some(name));
        found(&self.focus) | named << 1 | found(&self.ignore) << 2
    }

    pub(crate) fn keeps(&self, marks: u8) -> bool {
        marks == u8::from(self.focus.is_some()) | u8::from(self.function.is_some()) << 1
    }

    /// The reason of the truncation with which `root` begins, if it does, and its other names.
    pub(crate) fn split_root(&self) -> (Option<&str>, &[String]) {
        let reason = self.root.first().and_then(|name| truncation_reason(name));
        (reason, &self.root[usize::from(reason.is_some())..])
    }

    /// Tells whether a sample of `profile` is kept. Each name is matched once.
    pub(crate) fn on(&self, profile: &Profile) -> impl Fn(&Sample) -> bool {
        let (keeps_all, mut by_name) = (self.keeps_all(), HashMap::default());
        let locations = profile.locations.iter().take_while(|_| !keeps_all);
        let marks = Vec::from_iter(locations.map(|location| {
            location.calls().fold(0, |marks, call| {
                marks | *(by_name.entry(call.name)).or_insert_with_key(|name| self.marks(name))
            })
        }));
        let (reason, names) = self.split_root();
        let has_root = move |sample: &Sample| {
            let locations = sample.stack.iter().rev();
            let mut calls = locations.flat_map(|&at| {
                Vec::from_iter(profile.locations[at as usize].calls())
                    .into_iter()
                    .rev()
            });
            let comes_next = |name: &String| calls.next().is_some_and(|call| *call.name == **name);
            sample.truncated.as_deref() == reason && names.iter().all(comes_next)
        };
        move |sample| {
            let marks = || (sample.stack.iter()).fold(0, |all, &at| all | marks[at as usize]);
            keeps_all || self.keeps(marks()) && (self.root.is_empty() || has_root(sample))
        }
    }
}
