//! A function's instructions, with the time of each.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use profiler_store::format::{printable, shorten};
use profiler_store::query::tally;
use profiler_store::{Frame, Module};

use super::function::{Described, Function};
use super::source::place;
use super::{Annotator, SKID, has_machine_code, shares};
use crate::symbolize::{Binary, Build};

const INLINED_NAME_COLUMNS: usize = 60;

impl Annotator<'_> {
    pub(super) fn write_assembly(&mut self, function: &Function, out: &mut Vec<u8>) -> Result<()> {
        let (name, module) = (printable(&function.name), printable(&function.module.path));
        ensure!(
            has_machine_code(function.locations[0]),
            "{name} is in {module}, which has no file of machine code"
        );
        let mut binary = self.binaries.open(&function.locations, self.on_progress)?;
        let hosts = function.hosts(&mut binary);
        ensure!(
            !hosts.is_empty(),
            "nothing in {module} tells where {name} begins, or it is not x86-64 or ARM64 code"
        );
        let callees = callees(&hosts, &mut binary);
        let build = binary.build(function.locations[0].address);

        // A caller's address lies inside its call.
        let code = hosts.iter().flatten();
        let lengths = BTreeMap::from_iter(code.map(|(at, _)| (at.address, u64::from(at.length))));
        let costs = tally(self.profile, |location, _, _| {
            let (start, length) = lengths.range(..=location.address).next_back()?;
            (location.address - start < *length && location.module == function.module)
                .then_some(*start)
        });
        let costs = HashMap::from_iter(costs);

        function.write_heading(self.profile, out)?;
        if self.profile.profile_type.counts_samples() {
            writeln!(out, "{SKID}")?;
        }
        for host in &hosts {
            let is_own = |(_, frames): &Described| function.frame_in(frames).is_some();
            let outermost = host.iter().find_map(|(_, frames)| frames.last());
            let outermost = outermost.filter(|frame| frame.function != function.name);
            // Without its debug file, a binary does not tell which of the code was inlined.
            let is_part = outermost.is_some() && host.iter().any(is_own);
            let title = outermost.map(|frame| {
                let how = if is_part { "inlined in" } else { "all of" };
                format!(", {how} {}", printable(&frame.function))
            });
            writeln!(
                out,
                "\n  SELF   TOTAL   ADDRESS  INSTRUCTION{}",
                title.unwrap_or_default()
            )?;

            let (mut next_address, mut last_place) = (None, None);
            for (instruction, frames) in host.iter().filter(|at| !is_part || is_own(at)) {
                let address = instruction.address;
                if next_address.is_some_and(|next| next != address) {
                    writeln!(out, "{:>24}", "⋮")?;
                }
                next_address = address.checked_add(instruction.length.into());
                let here = frames.first().and_then(place);
                if here.is_some() && here != last_place {
                    writeln!(out, "{:16}{}", "", self.quote(function, &frames[0], &build))?;
                    last_place = here;
                }
                let callee = instruction.target.and_then(|target| callees.get(&target));
                writeln!(
                    out,
                    "{}  {address:8x}  {}{}",
                    shares(costs.get(&address), function.cost.total_weight),
                    printable(&instruction.text),
                    callee.map_or("", |name| name),
                )?;
            }
        }
        Ok(())
    }

    /// The place of a frame, with its text if that can be read.
    fn quote(&mut self, function: &Function, frame: &Frame, build: &Build) -> String {
        let file = self.sources.read(&function.module, frame, build).ok();
        let text = file
            .and_then(|file| file.line(frame.line))
            .unwrap_or_default();
        let name = Module::name_of(frame.file.as_deref().unwrap_or_default());
        let mut quote = format!("{}:{}", printable(name), frame.line);
        if frame.function != function.name {
            quote += &format!(" ({})", shorten(&frame.function, INLINED_NAME_COLUMNS));
        }
        format!("{quote}  {}", text.trim()).trim_end().to_owned()
    }
}

/// By address, the names of the functions that are branched to from outside them.
fn callees(hosts: &[Vec<Described>], binary: &mut Binary) -> HashMap<u64, String> {
    let targets = hosts.iter().flat_map(|host| {
        let (start, end) = (host[0].0.address, host[host.len() - 1].0.address);
        let targets = host
            .iter()
            .filter_map(|(instruction, _)| instruction.target);
        targets.filter(move |&target| target <= start || target > end)
    });
    let targets: Vec<_> = targets.collect();
    let frames = binary.frames(targets.iter().copied());
    let named = targets
        .into_iter()
        .zip(frames)
        .filter_map(|(target, frames)| {
            Some((
                target,
                format!(" <{}>", printable(&frames.last()?.function)),
            ))
        });
    named.collect()
}
