//! What blazesym does not tell of inlined functions: the names that `dwz` has moved to a
//! supplement, and all the places where one is.

use std::ops::Range;

use foldhash::HashMap;
use gimli::constants as dw;

use super::Units;
use super::entries::{self, Reference, Unit};

/// Entries can share one long list of ranges.
const MAX_RANGES: usize = 4 << 20;

/// The inlined calls of one unit: how many others each lies in, its code, and its function.
pub(super) struct InlinedCalls(Vec<(usize, Range<u64>, Option<Reference>)>);

impl Units {
    /// The mangled names of the functions that are inlined at `address`, the outermost first.
    pub fn inlined_at(&self, address: u64) -> Vec<Option<String>> {
        let Some(calls) = self.read_unit(address, &self.inlined_calls, read) else {
            return Vec::new();
        };
        let origins = (0..).map_while(|level| {
            let after = calls
                .0
                .partition_point(|call| (call.0, call.1.start) <= (level, address));
            let (found, code, origin) = calls.0[..after].last()?;
            (*found == level && code.contains(&address)).then_some(*origin)
        });
        origins.map(|origin| self.follow(origin?)?.symbol).collect()
    }

    /// Calls `visit` with the mangled name and an address of each inlined copy of a function that
    /// `is_wanted`. A copy in several pieces is visited for each.
    pub fn for_each_inlined(
        &self,
        mut is_wanted: impl FnMut(&str) -> bool,
        mut visit: impl FnMut(&str, u64),
    ) {
        self.fill_all();
        let dwarf = self.dwarf();
        let mut wanted = HashMap::default();
        let units = dwarf.units().map_while(Result::ok);
        for unit in units.filter_map(|header| dwarf.unit(header).ok()) {
            let calls = read(unit.unit_ref(&dwarf)).map_or_else(Vec::new, |calls| calls.0);
            for (_, code, origin) in calls {
                let Some(origin) = origin else { continue };
                let name = wanted.entry(origin).or_insert_with(|| {
                    let name = origin.follow(&dwarf, Some(&unit))?.symbol?;
                    is_wanted(&name).then_some(name)
                });
                if let Some(name) = name {
                    visit(name, code.start);
                }
            }
        }
    }
}

fn read(unit: Unit) -> Option<InlinedCalls> {
    let mut calls = Vec::new();
    // The entries around the current one: the depth of each, and the level of calls in it. What is
    // in a function that the linker discarded has none.
    let mut around: Vec<(isize, Option<usize>)> = Vec::new();
    entries::for_each(
        unit,
        &[dw::DW_TAG_subprogram, dw::DW_TAG_inlined_subroutine],
        |entry| {
            while around
                .pop_if(|(depth, _)| *depth >= entry.depth())
                .is_some()
            {}
            if entry.tag() == dw::DW_TAG_subprogram {
                around.push((entry.depth(), entries::start_of(unit, entry).map(|_| 0)));
            } else if let Some(&(_, Some(level))) = around.last() {
                let origin = Reference::of(unit, entry, &[dw::DW_AT_abstract_origin]);
                let mut ranges = unit.die_ranges(entry).ok()?;
                while let Some(range) = ranges.next().ok()? {
                    calls.extend((range.begin < range.end).then_some((
                        level,
                        range.begin..range.end,
                        origin,
                    )));
                }
                around.push((entry.depth(), Some(level + 1)));
            }
            (calls.len() <= MAX_RANGES).then_some(())
        },
    )?;
    calls.sort_unstable_by_key(|(level, code, _)| (*level, code.start));
    Some(InlinedCalls(calls))
}
