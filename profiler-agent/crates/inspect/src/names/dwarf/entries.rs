//! Going through a unit's entries, and following a reference to a function.

use gimli::{AttributeValue, DebugInfoOffset, DwAt, DwTag, UnitOffset, constants as dw};

use super::units::{Dwarf, Reader, parse_unit};

/// How many references are followed on the way to a function's symbol.
const MAX_REFERENCES: usize = 8;

pub(super) type Unit<'a> = gimli::UnitRef<'a, Reader<'a>>;
pub(super) type Entry<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;

/// Calls `visit` with each entry that has one of `tags`, until it fails.
pub(super) fn for_each<'a>(
    unit: Unit<'a>,
    tags: &[DwTag],
    mut visit: impl FnMut(&Entry<'a>) -> Option<()>,
) -> Option<()> {
    let (mut entries, mut entry) = (unit.entries_raw(None).ok()?, Entry::null());
    while !entries.is_empty() {
        let mut ahead = entries.clone();
        match ahead.read_abbreviation().ok()? {
            Some(kind) if tags.contains(&kind.tag()) => {
                entries.read_entry(&mut entry).ok()?;
                visit(&entry)?;
            }
            kind => {
                ahead
                    .skip_attributes(kind.map_or(&[], |kind| kind.attributes()))
                    .ok()?;
                entries = ahead;
            }
        }
    }
    Some(())
}

/// The hot part of a function comes first among its ranges.
pub(super) fn start_of<'a>(unit: Unit<'a>, function: &Entry<'a>) -> Option<u64> {
    let start = unit.die_ranges(function).ok()?.next().ok()??.begin;
    (start != 0).then_some(start)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reference {
    /// The offset of the unit, and the offset in it.
    Unit(DebugInfoOffset, UnitOffset),
    File(DebugInfoOffset),
    Supplement(DebugInfoOffset),
}

/// A function that an entry refers to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Referent {
    /// Where its code starts, if the reference is to one copy of it.
    pub start: Option<u64>,
    /// Mangled.
    pub symbol: Option<String>,
}

impl Reference {
    /// From the first of these attributes that `entry` has.
    pub fn of(unit: Unit, entry: &Entry, names: &[DwAt]) -> Option<Self> {
        match names.iter().find_map(|&name| entry.attr_value(name))? {
            AttributeValue::UnitRef(offset) => {
                Some(Self::Unit(unit.header.debug_info_offset()?, offset))
            }
            AttributeValue::DebugInfoRef(offset) => Some(Self::File(offset)),
            AttributeValue::DebugInfoRefSup(offset) => Some(Self::Supplement(offset)),
            _ => None,
        }
    }

    /// `near` is a unit that has been parsed already, which saves time if the reference is to it.
    pub fn follow<'a>(
        mut self,
        mut dwarf: &Dwarf<'a>,
        mut near: Option<&gimli::Unit<Reader<'a>>>,
    ) -> Option<Referent> {
        let mut found = Referent::default();
        for _ in 0..MAX_REFERENCES {
            if let Self::Supplement(_) = self {
                (dwarf, near) = (dwarf.sup()?, None);
            }
            let (unit, offset) = match self {
                Self::Unit(unit, offset) => (unit, offset),
                Self::File(offset) | Self::Supplement(offset) => {
                    let mut headers = dwarf.units().map_while(Result::ok);
                    headers.find_map(|h| h.debug_info_offset().zip(offset.to_unit_offset(&h)))?
                }
            };
            let parsed;
            let unit = match near.filter(|near| near.header.debug_info_offset() == Some(unit)) {
                Some(near) => near.unit_ref(dwarf),
                None => {
                    parsed = parse_unit(dwarf, unit)?;
                    parsed.unit_ref(dwarf)
                }
            };
            // A call can also name the variable that it goes through.
            let entry = unit
                .entry(offset)
                .ok()
                .filter(|entry| entry.tag() == dw::DW_TAG_subprogram)?;
            let text = |name| {
                Some(
                    unit.attr_string(entry.attr_value(name)?)
                        .ok()?
                        .to_string_lossy()
                        .into(),
                )
            };
            let mangled =
                text(dw::DW_AT_linkage_name).or_else(|| text(dw::DW_AT_MIPS_linkage_name));
            let declaration = Self::of(
                unit,
                &entry,
                &[dw::DW_AT_abstract_origin, dw::DW_AT_specification],
            );
            let declaration = declaration.filter(|_| mangled.is_none());
            found.start = found.start.or_else(|| start_of(unit, &entry));
            found.symbol = mangled.or(found.symbol).or_else(|| text(dw::DW_AT_name));
            match declaration {
                Some(declaration) => self = declaration,
                None => break,
            }
        }
        Some(found)
    }
}
