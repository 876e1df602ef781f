//! What the compiler recorded about each call: `DW_TAG_call_site`, and GNU's forerunner of it.

use foldhash::HashMap;
use gimli::{AttributeValue, DwAt, DwTag, constants as dw};

use super::Units;
use super::entries::{self, Entry, Reference, Referent, Unit};

const MAX_TAIL_CALLS: usize = 256;

const CALLS: [DwTag; 2] = [dw::DW_TAG_call_site, dw::DW_TAG_GNU_call_site];
const IS_TAIL_CALL: [DwAt; 2] = [dw::DW_AT_call_tail_call, dw::DW_AT_GNU_tail_call];
const LISTS_TAIL_CALLS: [DwAt; 4] = [
    dw::DW_AT_call_all_calls,
    dw::DW_AT_call_all_tail_calls,
    dw::DW_AT_GNU_all_call_sites,
    dw::DW_AT_GNU_all_tail_call_sites,
];

pub struct TailCall {
    /// An address in the jump.
    pub address: u64,
    pub origin: Option<Referent>,
}

/// The calls of one unit.
#[derive(Default)]
pub(super) struct CallSites {
    by_return_address: HashMap<u64, Reference>,
    /// By entry, for each function that claims to list all of its tail calls.
    tail_calls: HashMap<u64, Vec<(u64, Option<Reference>)>>,
}

impl Units {
    pub(in crate::names) fn call_returning_to(&self, address: u64) -> Option<Referent> {
        let sites = self.read_unit(address.checked_sub(1)?, &self.call_sites, read)?;
        self.follow(*sites.by_return_address.get(&address)?)
    }

    /// All the tail calls of the function at `entry`, if all are known.
    pub(in crate::names) fn tail_calls_of(&self, entry: u64) -> Option<Vec<TailCall>> {
        let sites = self.read_unit(entry, &self.call_sites, read)?;
        let calls = sites
            .tail_calls
            .get(&entry)
            .filter(|calls| calls.len() <= MAX_TAIL_CALLS)?;
        let calls = calls.iter().map(|&(address, origin)| TailCall {
            address,
            origin: origin.and_then(|origin| self.follow(origin)),
        });
        Some(calls.collect())
    }
}

fn read(unit: Unit) -> Option<CallSites> {
    let mut kinds = (1..).map_while(|code| unit.abbreviations.get(code));
    kinds.find(|kind| CALLS.contains(&kind.tag()))?;
    let mut sites = CallSites::default();
    // The functions around the current entry: the depth of each, and its start if it lists its calls.
    let mut functions: Vec<(isize, Option<u64>)> = Vec::new();
    entries::for_each(
        unit,
        &[dw::DW_TAG_subprogram, CALLS[0], CALLS[1]],
        |entry| {
            while functions
                .pop_if(|(depth, _)| *depth >= entry.depth())
                .is_some()
            {}
            if entry.tag() == dw::DW_TAG_subprogram {
                let start = has_flag(entry, &LISTS_TAIL_CALLS)
                    .then(|| entries::start_of(unit, entry))
                    .flatten();
                sites
                    .tail_calls
                    .extend(start.map(|start| (start, Vec::new())));
                functions.push((entry.depth(), start));
                return Some(());
            }
            let address = |name| unit.attr_address(entry.attr_value(name)?).ok()?;
            let returns_to =
                address(dw::DW_AT_call_return_pc).or_else(|| address(dw::DW_AT_low_pc));
            let origin = Reference::of(
                unit,
                entry,
                &[dw::DW_AT_call_origin, dw::DW_AT_abstract_origin],
            );
            if !has_flag(entry, &IS_TAIL_CALL) {
                sites.by_return_address.extend(returns_to.zip(origin));
            } else if let Some(&(_, Some(function))) = functions.last() {
                let jump = address(dw::DW_AT_call_pc).or_else(|| returns_to?.checked_sub(1))?;
                sites.tail_calls.get_mut(&function)?.push((jump, origin));
            }
            Some(())
        },
    )?;
    Some(sites)
}

fn has_flag(entry: &Entry, names: &[DwAt]) -> bool {
    names
        .iter()
        .any(|&name| entry.attr_value(name) == Some(AttributeValue::Flag(true)))
}
