//! The function that the user has named, and its code.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, bail};
use profiler_inspect::Disassembled;
use profiler_store::format::printable;
use profiler_store::query::{Cost, tally};
use profiler_store::{Frame, Location, Module, Origin, Profile};

use crate::symbolize::Binary;

/// A long history can hold a build for each deploy.
const MAX_COPIES: usize = 5;
const MAX_SUGGESTIONS: usize = 10;

/// A function in one build of one module.
pub struct Function<'a> {
    pub name: Arc<str>,
    pub module: Arc<Module>,
    pub cost: Cost,
    /// Where it was on some stack, by address. Never empty.
    pub locations: Vec<&'a Location>,
}

/// An instruction with its frames, innermost first.
pub type Described = (Disassembled, Vec<Frame>);

impl<'a> Function<'a> {
    /// Its copies, hottest first.
    pub fn find(profile: &'a Profile, text: &str) -> Result<Vec<Self>> {
        let name = full_name(profile, text)?;
        let mut copies = tally(profile, |location, call, _| {
            (call.name == name).then(|| location.module.clone())
        });
        copies.sort_by_key(|(_, cost)| Reverse(cost.total_weight.nanos));
        if copies.len() > MAX_COPIES {
            log::warn!(
                "{} modules or builds have this function: showing the hottest {MAX_COPIES}. \
                 Choose with --selector",
                copies.len()
            );
        }
        let copies = copies.into_iter().take(MAX_COPIES).map(|(module, cost)| {
            let all = profile.locations.iter().map(|location| &**location);
            let own = all.filter(|at| at.module == module && at.calls().any(|c| c.name == name));
            let mut locations: Vec<_> = own.collect();
            locations.sort_by_key(|location| location.address);
            Self {
                name: name.clone(),
                module,
                cost,
                locations,
            }
        });
        Ok(copies.collect())
    }

    pub fn write_heading(&self, profile: &Profile, out: &mut impl Write) -> io::Result<()> {
        let build =
            (self.module.build_id.as_ref()).map(|id| format!(", build {:.12}", printable(id)));
        let Cost {
            self_weight,
            total_weight,
        } = self.cost;
        let of = &profile.profile_type;
        writeln!(
            out,
            "{} in {}{}\n{} ({:.1}% of the profile, {} {}), {} of that in itself. \
             Shares below are of its total.",
            printable(&self.name),
            printable(&self.module.path),
            build.unwrap_or_default(),
            of.describe(total_weight),
            100.0 * total_weight.share_of(profile.total()),
            total_weight.count,
            of.counted(),
            of.scale().amount(self_weight),
        )
    }

    /// Its own frame among these.
    pub fn frame_in<'f>(&self, frames: &'f [Frame]) -> Option<&'f Frame> {
        frames.iter().find(|frame| frame.function == self.name)
    }

    /// The machine functions in which it was sampled, be they itself or those it is inlined in.
    pub fn hosts(&self, binary: &mut Binary) -> Vec<Vec<Described>> {
        let (mut hosts, mut end) = (Vec::new(), 0);
        for location in &self.locations {
            // A tail call into another module has only the address of its caller.
            let frame = self.frame_in(&location.frames);
            let is_elsewhere = frame.is_some_and(|f| f.origin == Origin::Restored && f.line == 0);
            if location.address < end || is_elsewhere {
                continue;
            }
            let code = binary.function(location.address);
            if let Some(last) = code.last() {
                end = last.address.saturating_add(last.length.into());
                let frames = binary.frames(code.iter().map(|instruction| instruction.address));
                hosts.push(code.into_iter().zip(frames).collect());
            }
        }
        hosts
    }
}

/// The name that is `text`, or else the only one that has it as a word, or at all.
pub fn full_name(profile: &Profile, text: &str) -> Result<Arc<str>> {
    let text = text.trim().trim_end_matches(" (inlined)");
    let all = tally(profile, |_, call, _| {
        call.name.contains(text).then(|| call.name.clone())
    });
    let all = BTreeMap::from_iter(all);
    if let Some((name, _)) = all.get_key_value(text) {
        return Ok(name.clone());
    }
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let has_word = |name: &str| {
        name.match_indices(text).any(|(at, _)| {
            !name[..at].ends_with(is_in_word) && !name[at + text.len()..].starts_with(is_in_word)
        })
    };
    let (words, parts): (Vec<_>, Vec<_>) = all.into_iter().partition(|(name, _)| has_word(name));
    let mut found = if words.is_empty() { parts } else { words };
    found.sort_by_key(|(_, cost)| Reverse(cost.total_weight.nanos));
    match &found[..] {
        [] => bail!("no sample has a function named {text:?}"),
        [(name, _)] => Ok(name.clone()),
        _ => {
            let listed = found.iter().take(MAX_SUGGESTIONS).map(|(name, cost)| {
                let share = super::percent(cost.total_weight, profile.total());
                format!("\n{share}  {}", printable(name))
            });
            let listed: String = listed.collect();
            bail!(
                "{} functions have {text:?} in their names. Choose one:{listed}",
                found.len()
            )
        }
    }
}
