//! The executable memory of one process.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use profiler_common::runtime::Kind;
use profiler_inspect::{Facts, runtime};

use super::{Module, procfs};

/// No record tells of unmapping. So beyond this many mappings, or twice those that `/proc` last
/// showed, most may be gone.
const MANY_MAPPINGS: usize = 4096;

/// A device's major and minor numbers, and an inode number.
pub type Inode = (u32, u32, u64);

#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    /// Shared by the pieces that a mapping is cut into, and by forked children.
    pub source: Arc<Source>,
}

/// What was mapped, as the kernel told it. That is a hint for finding the file, not its identity.
pub struct Source {
    pub inode: Inode,
    pub path: Box<Path>,
    /// When it was mapped or, for one from `/proc`, seen.
    pub time_nanos: u64,
    /// Set once the file has been opened and identified.
    pub module: OnceLock<Arc<Module>>,
}

impl Source {
    pub fn is_file(&self) -> bool {
        // Shared anonymous memory has an inode.
        self.inode.2 != 0 && &*self.path != Path::new("/dev/zero")
    }

    fn name(&self) -> Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    fn is_library(&self) -> bool {
        self.name().ends_with(".so") || self.name().contains(".so.")
    }

    fn may_hold_runtime(&self) -> bool {
        let name = self.name();

        (Kind::ALL.iter()).any(|&kind| (runtime::about(kind).is_library)(&name))
    }

    fn is_loader(&self) -> bool {
        self.is_library()
            && ["ld-", "ld.so"]
                .iter()
                .any(|start| self.name().starts_with(start))
    }
}

impl Mapping {
    pub fn new(
        addresses: Range<u64>,
        file_offset: u64,
        inode: Inode,
        path: &[u8],
        time_nanos: u64,
    ) -> Self {
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        let source = Source {
            inode,
            path: Path::new(OsStr::from_bytes(path)).into(),
            time_nanos,
            module: OnceLock::new(),
        };
        Self {
            addresses,
            file_offset,
            source: Arc::new(source),
        }
    }

    pub fn file_offset_of(&self, address: u64) -> u64 {
        self.file_offset
            .wrapping_add(address - self.addresses.start)
    }

    /// What the process has added to the addresses in the file.
    pub fn bias(&self, facts: &Facts) -> Option<u64> {
        let mapped = self.file_offset..self.file_offset_of(self.addresses.end);
        let segment = facts.segments.iter().find(|segment| {
            segment.file_offset < mapped.end
                && segment.file_offset.saturating_add(segment.size) > mapped.start
        })?;
        let file_start = self.addresses.start.wrapping_sub(mapped.start);
        Some(
            file_start
                .wrapping_add(segment.file_offset)
                .wrapping_sub(segment.address),
        )
    }
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// By start address. None overlap.
    mappings: BTreeMap<u64, Mapping>,
    executable: Option<Mapping>,
    is_run_by_loader: bool,
    mappings_when_read: usize,
    runtime_library: Option<Mapping>,
    /// When `/proc` may next be asked for a mapping that is not here.
    pub next_reread_nanos: u64,
}

impl AddressSpace {
    /// The mappings of a task now, unless it has stopped running the program with this stack.
    pub fn read(task: u32, start_stack: Option<u64>) -> Option<Self> {
        let mappings = procfs::executable_mappings(task)?;
        // Read second, so that an `exec` in between is seen.
        let stat = procfs::Stat::read(task)?;
        if mappings.is_empty() || start_stack.is_some_and(|start| start != stat.start_stack) {
            return None;
        }
        let mut space = Self {
            mappings_when_read: mappings.len(),
            ..Self::default()
        };
        space.mappings.extend(
            mappings
                .iter()
                .map(|mapping| (mapping.addresses.start, mapping.clone())),
        );
        if let Some(started) = space.find(stat.start_code).cloned() {
            let all = std::iter::once(&started).chain(&mappings);
            all.for_each(|mapping| space.note(mapping));
        }
        Some(space)
    }

    pub fn is_overgrown(&self) -> bool {
        self.mappings.len() > MANY_MAPPINGS.max(2 * self.mappings_when_read)
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.mappings.range(..=address).next_back()?;
        mapping.addresses.contains(&address).then_some(mapping)
    }

    /// A mapping of the program's own file.
    pub fn executable(&self) -> Option<&Mapping> {
        self.executable.as_ref()
    }

    /// The mappings to look into for a runtime.
    pub fn runtime_candidates(&self) -> [Option<Mapping>; 2] {
        [self.executable.clone(), self.runtime_library.clone()]
    }

    /// `exec` maps the program first, unless the loader was run with the program as its argument.
    fn note(&mut self, mapping: &Mapping) {
        let source = &mapping.source;
        // V8 maps a part of its library a second time, which may be at a lower address.
        let bytes = |mapping: &Mapping| mapping.addresses.end - mapping.addresses.start;
        let is_better =
            |known: &Mapping| known.source.inode == source.inode && bytes(known) < bytes(mapping);
        if self.runtime_library.as_ref().is_none_or(is_better) && source.may_hold_runtime() {
            self.runtime_library = Some(mapping.clone());
        }
        if self.executable.is_none() && source.is_file() {
            self.is_run_by_loader |= source.is_loader();
            if !(self.is_run_by_loader && source.is_library()) {
                self.executable = Some(mapping.clone());
            }
        }
    }

    /// Adds a mapping in place of whatever it overlaps.
    pub fn map(&mut self, mapping: Mapping) {
        let Range { start, end } = mapping.addresses;
        self.note(&mapping);
        if let Some(mut after) = self.find(end).cloned() {
            after.file_offset = after.file_offset_of(end);
            after.addresses.start = end;
            self.mappings.insert(end, after);
        }
        self.mappings
            .extract_if(start..end, |_, _| true)
            .for_each(drop);
        if let Some((_, before)) = self.mappings.range_mut(..start).next_back() {
            before.addresses.end = before.addresses.end.min(start);
        }
        self.mappings.insert(start, mapping);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_at_ever_new_addresses_overgrows_a_space_and_code_in_one_place_does_not() {
        let overgrows = |step: u64| {
            let mut space = AddressSpace::default();
            for start in (0..5000).map(|n| n * step) {
                space.map(Mapping::new(start..start + 1, 0, (0, 0, 0), b"", 0));
            }
            space.is_overgrown()
        };
        assert_eq!([overgrows(2), overgrows(0)], [true, false]);
    }

    #[test]
    fn each_address_belongs_to_its_latest_mapping() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut space = AddressSpace::default();
        let mut expected = [None; 64];
        for inode in 1..2000 {
            let start = random.u64(0..63);
            let addresses = start..random.u64(start + 1..64).min(start + 12);
            space.map(Mapping::new(
                addresses.clone(),
                100,
                (0, 0, inode),
                b"/a",
                0,
            ));
            for address in addresses {
                expected[address as usize] = Some((inode, 100 + address - start));
            }
            for (address, expected) in (0..).zip(expected) {
                let found = space.find(address);
                assert_eq!(
                    found.map(|m| (m.source.inode.2, m.file_offset_of(address))),
                    expected
                );
            }
        }
    }
}
