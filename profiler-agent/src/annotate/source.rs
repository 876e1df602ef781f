//! A function's source, with the time of each line.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use profiler_store::Frame;
use profiler_store::format::printable;
use profiler_store::query::tally;

use super::function::Function;
use super::{Annotator, has_machine_code, shares};
use crate::symbolize::Build;

/// The lines shown before and after one that has code.
const CONTEXT: u32 = 3;
/// A longer stretch without code is left out.
const MAX_GAP: u32 = 20;

impl Annotator<'_> {
    pub(super) fn write_source(&mut self, function: &Function, out: &mut Vec<u8>) -> Result<()> {
        let locations = function.locations.iter();
        let mut frames = Vec::from_iter(locations.flat_map(|at| at.frames.iter().cloned()));
        let mut build = Build::default();
        if has_machine_code(function.locations[0]) {
            // The binary knows the lines that were never sampled, and what they were compiled from.
            match self.binaries.open(&function.locations, self.on_progress) {
                Ok(mut binary) => {
                    build = binary.build(function.locations[0].address);
                    let code = function.hosts(&mut binary).into_iter().flatten();
                    frames.extend(code.flat_map(|(_, frames)| frames));
                }
                Err(error) => log::warn!("the source cannot be checked against the build: {error}"),
            }
        }
        let costs = tally(self.profile, |location, call, frame| {
            let is_own = call.name == function.name && location.module == function.module;
            frame.filter(|_| is_own).map(place)
        });
        let costs = HashMap::from_iter(costs);
        ensure!(
            costs.keys().any(Option::is_some),
            "the profile has no lines for {} in {}. Build it with -g, or give its debug file with \
             --debug-dir or --debuginfod",
            printable(&function.name),
            printable(&function.module.path),
        );

        // For each file, the frame with the last line, and the lines that have code.
        let mut files = BTreeMap::<Arc<str>, (&Frame, BTreeSet<u32>)>::new();
        for frame in frames
            .iter()
            .filter(|frame| frame.function == function.name)
        {
            if let Some((file, line)) = place(frame) {
                let (last, lines) = files.entry(file).or_insert((frame, BTreeSet::new()));
                *last = if line > last.line { frame } else { last };
                lines.extend(
                    [line, frame.start_line]
                        .into_iter()
                        .filter(|&line| line > 0),
                );
            }
        }

        let total = function.cost.total_weight;
        function.write_heading(self.profile, out)?;
        for (path, (last, lines)) in files {
            let cost = |line| costs.get(&Some((path.clone(), line)));
            if !lines.iter().any(|&line| cost(line).is_some()) {
                continue;
            }
            let file = self.sources.read(&function.module, last, &build);
            let file = file.inspect_err(|error| log::warn!("{error}")).ok();
            let shown = (file.as_ref()).map_or(printable(&path), |file| file.shown.as_str().into());
            writeln!(out, "\n  SELF   TOTAL    LINE  {shown}")?;
            for line in with_context(&lines) {
                let text = line.and_then(|line| file.as_ref()?.line(line));
                match line {
                    Some(line) if text.is_some() || cost(line).is_some() => {
                        let text = text.unwrap_or_default();
                        let row = format!("{}  {line:6}  {text}", shares(cost(line), total));
                        writeln!(out, "{}", row.trim_end())?;
                    }
                    None if file.is_some() => writeln!(out, "{:>22}", "⋮")?,
                    _ => {}
                }
            }
        }
        if let Some(cost) = costs.get(&None) {
            writeln!(out, "{}          (no line)", shares(Some(cost), total))?;
        }
        Ok(())
    }
}

pub fn place(frame: &Frame) -> Option<(Arc<str>, u32)> {
    Some((frame.file.clone()?, frame.line)).filter(|_| frame.line > 0)
}

/// The lines to show, with `None` where some are left out.
fn with_context(lines: &BTreeSet<u32>) -> Vec<Option<u32>> {
    let (mut shown, mut end) = (Vec::new(), 0_u32);
    for &line in lines {
        let mut start = line.saturating_sub(CONTEXT).max(1);
        if end > 0 && start <= end.saturating_add(MAX_GAP) {
            start = end.saturating_add(1);
        } else if end > 0 {
            shown.push(None);
        }
        end = line.saturating_add(CONTEXT);
        shown.extend((start..=end).map(Some));
    }
    shown
}
