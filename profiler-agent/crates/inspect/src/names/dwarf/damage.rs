//! Reading all of a module's DWARF, only to say whether it can be read.

use foldhash::HashSet;
use gimli::UnitHeader;
use serde::{Deserialize, Serialize};

use super::units::{Dwarf, Reader, Units};

/// The part of DWARF in which reading first failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Damage {
    /// `.debug_info` or `.debug_abbrev`, which describe functions.
    Entries,
    /// `.debug_line`.
    Lines,
}

impl Units {
    pub fn damage(&self) -> Option<Damage> {
        // An address in no unit has them all inflated.
        self.fill([u64::MAX].into_iter());
        let dwarf = self.dwarf();
        let mut seen = HashSet::default();
        dwarf.units().find_map(|header| {
            let Some(header) = header
                .ok()
                .filter(|header| read_entries(&dwarf, header).is_ok())
            else {
                return Some(Damage::Entries);
            };
            read_lines(&dwarf, header, &mut seen)
                .is_err()
                .then_some(Damage::Lines)
        })
    }
}

fn read_entries(dwarf: &Dwarf, header: &UnitHeader<Reader>) -> gimli::Result<()> {
    let abbreviations = dwarf.abbreviations(header)?;
    let mut entries = header.entries_raw(&abbreviations, None)?;
    while !entries.is_empty() {
        if let Some(abbreviation) = entries.read_abbreviation()? {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    Ok(())
}

/// Units may share a table, which is then read once.
fn read_lines<'a>(
    dwarf: &Dwarf<'a>,
    header: UnitHeader<Reader<'a>>,
    seen: &mut HashSet<usize>,
) -> gimli::Result<()> {
    let program = dwarf.unit(header)?.line_program;
    if let Some(program) = program.filter(|program| seen.insert(program.header().offset().0)) {
        let mut rows = program.rows();
        while rows.next_row()?.is_some() {}
    }
    Ok(())
}
