//! The compilation unit at an address, found without reading the others.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use gimli::{DebugInfoOffset, EndianSlice, LittleEndian, SectionId};

use super::call_sites::CallSites;
use super::entries::{Reference, Referent, Unit};
use super::inlined::InlinedCalls;
use super::sparse::SparseInfo;
use crate::names::ElfFile;

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;

type ByUnit<T> = RefCell<HashMap<DebugInfoOffset, Option<Rc<T>>>>;

/// Units can share one long list of ranges, or of abbreviations.
const MAX_RANGES: usize = 4 << 20;

/// The DWARF of one module. Its files must be [`Storage::Plain`](super::Storage::Plain).
pub struct Units {
    file: Rc<ElfFile>,
    supplement: Option<Rc<ElfFile>>,
    /// Present if `file` has holes.
    sparse: Option<RefCell<SparseInfo>>,
    /// From `.debug_aranges`.
    listed: OnceCell<Index>,
    /// From the units that it leaves out.
    unlisted: OnceCell<Index>,
    is_split: OnceCell<bool>,
    pub(super) call_sites: ByUnit<CallSites>,
    pub(super) inlined_calls: ByUnit<InlinedCalls>,
    referents: RefCell<HashMap<Reference, Option<Referent>>>,
}

/// A unit whose functions are described in another file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SplitUnit {
    pub id: u64,
    /// Where the compiler ran, and the path that it wrote to from there.
    pub directory: Vec<u8>,
    pub path: Vec<u8>,
}

struct Index(Vec<(Range<u64>, DebugInfoOffset)>);

impl Index {
    fn new(ranges: impl Iterator<Item = (gimli::Range, DebugInfoOffset)>) -> Self {
        // Linkers move the code that they discard to zero.
        let ranges = ranges
            .take(MAX_RANGES)
            .filter(|(range, _)| (1..range.end).contains(&range.begin));
        let mut ranges: Vec<_> = ranges
            .map(|(range, unit)| (range.begin..range.end, unit))
            .collect();
        ranges.sort_unstable_by_key(|(range, _)| range.start);
        Self(ranges)
    }

    fn find(&self, address: u64) -> Option<DebugInfoOffset> {
        let (range, unit) = self.0[..self.0.partition_point(|(r, _)| r.start <= address)].last()?;
        range.contains(&address).then_some(*unit)
    }
}

impl Units {
    pub fn new(
        file: Rc<ElfFile>,
        supplement: Option<Rc<ElfFile>>,
        sparse: Option<SparseInfo>,
    ) -> Self {
        Self {
            file,
            supplement,
            sparse: sparse.map(RefCell::new),
            listed: OnceCell::new(),
            unlisted: OnceCell::new(),
            is_split: OnceCell::new(),
            call_sites: RefCell::default(),
            inlined_calls: RefCell::default(),
            referents: RefCell::default(),
        }
    }

    /// Holes are filled from this file, which they were left from, for as long as it is held.
    pub fn read_from(&self, compressed: &Rc<ElfFile>) {
        if let Some(sparse) = &self.sparse {
            sparse.borrow_mut().read_from(Rc::downgrade(compressed));
        }
    }

    /// Fills the holes at these addresses. Returns whether other readers must read the file anew.
    pub fn fill(&self, addresses: impl Iterator<Item = u64>) -> bool {
        let Some(sparse) = &self.sparse else {
            return false;
        };
        let mut units: Vec<_> = addresses
            .map(|at| Some(self.listed().find(at)?.0 as u64))
            .collect();
        units.sort_unstable();
        let mut sparse = sparse.borrow_mut();
        units.into_iter().for_each(|unit| sparse.fill(unit));
        sparse.take_growth()
    }

    pub(super) fn fill_all(&self) {
        if let Some(sparse) = &self.sparse {
            sparse.borrow_mut().fill(None);
        }
    }

    /// The split units that describe these addresses.
    pub fn split_units(&self, addresses: impl Iterator<Item = u64>) -> Vec<SplitUnit> {
        let dwarf = self.dwarf();
        let is_split = self.is_split.get_or_init(|| {
            let mut headers = dwarf.units().map_while(Result::ok);
            // Before DWARF 5, only split units had a table of addresses.
            self.file.section(".debug_addr").is_some()
                && headers
                    .any(|h| h.version() < 5 || matches!(h.type_(), gimli::UnitType::Skeleton(_)))
        });
        let addresses = addresses.filter(|_| *is_split);
        let offsets: HashSet<_> = addresses
            .filter_map(|address| self.unit_at(address))
            .collect();
        let units = offsets.into_iter().filter_map(|offset| {
            let unit = parse_unit(&dwarf, offset)?;
            let path = dwarf.attr_string(&unit, unit.dwo_name().ok()??).ok()?;
            Some(SplitUnit {
                id: unit.dwo_id?.0,
                directory: unit
                    .comp_dir
                    .map_or_else(Vec::new, |directory| directory.to_vec()),
                path: path.to_vec(),
            })
        });
        units.collect()
    }

    /// What `read` makes of the unit at `address`. It runs once for each unit.
    pub(super) fn read_unit<T>(
        &self,
        address: u64,
        known: &ByUnit<T>,
        read: fn(Unit) -> Option<T>,
    ) -> Option<Rc<T>> {
        let offset = self.unit_at(address)?;
        let read = || {
            let dwarf = self.dwarf();
            read(parse_unit(&dwarf, offset)?.unit_ref(&dwarf)).map(Rc::new)
        };
        known
            .borrow_mut()
            .entry(offset)
            .or_insert_with(read)
            .clone()
    }

    pub(super) fn follow(&self, reference: Reference) -> Option<Referent> {
        let mut known = self.referents.borrow_mut();
        known
            .entry(reference)
            .or_insert_with(|| reference.follow(&self.dwarf(), None))
            .clone()
    }

    pub(super) fn dwarf(&self) -> Dwarf<'_> {
        let mut dwarf = load(&self.file);
        if let Some(supplement) = &self.supplement {
            dwarf.set_sup(load(supplement));
        }
        dwarf
    }

    fn listed(&self) -> &Index {
        self.listed.get_or_init(|| {
            let sets = self.dwarf().debug_aranges.headers().map_while(Result::ok);
            Index::new(sets.flat_map(|set| {
                let entries = set.entries().filter_map(Result::ok);
                entries.map(move |entry| (entry.range(), set.debug_info_offset()))
            }))
        })
    }

    pub(super) fn unit_at(&self, address: u64) -> Option<DebugInfoOffset> {
        let listed = self.listed().find(address);
        if let Some(sparse) = &self.sparse {
            sparse.borrow_mut().fill(listed.map(|unit| unit.0 as u64));
        }
        listed.or_else(|| {
            let unlisted = self
                .unlisted
                .get_or_init(|| self.index_others(self.listed()));
            unlisted.find(address)
        })
    }

    fn index_others(&self, listed: &Index) -> Index {
        let dwarf = self.dwarf();
        let listed: HashSet<_> = listed.0.iter().map(|&(_, unit)| unit).collect();
        let offsets = dwarf
            .units()
            .map_while(Result::ok)
            .filter_map(|header| header.debug_info_offset());
        let ranges = offsets
            .filter(|offset| !listed.contains(offset))
            .filter_map(|offset| {
                let mut ranges = dwarf.unit_ranges(&parse_unit(&dwarf, offset)?).ok()?;
                Some(std::iter::from_fn(move || {
                    Some((ranges.next().ok()??, offset))
                }))
            });
        Index::new(ranges.flatten())
    }
}

pub(super) fn parse_unit<'a>(
    dwarf: &Dwarf<'a>,
    offset: DebugInfoOffset,
) -> Option<gimli::Unit<Reader<'a>>> {
    dwarf.unit(dwarf.unit_header(offset).ok()?).ok()
}

fn load(file: &ElfFile) -> Dwarf<'_> {
    let Ok(dwarf) = Dwarf::load(|id: SectionId| {
        let bytes = file
            .section(id.name())
            .map(|section| file.bytes_of(section));
        Ok::<_, std::convert::Infallible>(EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
    });
    dwarf
}
