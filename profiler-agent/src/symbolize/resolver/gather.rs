//! Which files a module still lacks, and whether one that is offered really belongs to it.

use std::rc::Rc;

use foldhash::HashSet;
use profiler_inspect::names::dwarf::{Package, SplitUnit};
use profiler_inspect::names::{DebugLink, ElfFile};

use super::mapped::Opened;
use crate::symbolize::question::{Verdict, Wanted};

/// The file that was last wanted. They are wanted in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Start,
    Code,
    Debug,
    Supplement,
    /// For the unit with this ID.
    Package(u64),
    Unit(u64),
}

#[derive(Default)]
pub struct Files {
    build_id: Option<Vec<u8>>,
    stage: Stage,
    /// The module's own file, and then its debug files.
    main: Vec<Opened>,
    pub supplement: Option<Opened>,
    package: Option<Opened>,
    loose_units: Package,
    asked_units: HashSet<u64>,
    has_new_units: bool,
}

impl Files {
    pub fn new(own: Option<Opened>, build_id: Option<Vec<u8>>) -> Self {
        Self {
            build_id,
            main: own.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn main(&self) -> Vec<Rc<ElfFile>> {
        self.main.iter().map(|file| file.elf.clone()).collect()
    }

    pub fn with_code(&self) -> Option<&Opened> {
        self.main.iter().find(|file| file.elf.has_code())
    }

    pub fn with_dwarf(&self) -> Option<&Opened> {
        self.main.iter().rfind(|file| file.elf.has_dwarf())
    }

    fn link(&self) -> Option<DebugLink> {
        self.main.first()?.elf.debug_link()
    }

    /// The next of the files that all addresses need.
    pub fn next_wanted(&mut self) -> Option<Wanted> {
        [Stage::Code, Stage::Debug, Stage::Supplement]
            .into_iter()
            .find_map(|stage| {
                if self.stage >= stage {
                    return None;
                }
                self.stage = stage;
                match stage {
                    Stage::Code => self.main.is_empty().then_some(Wanted::Code),
                    // What DWARF a file with a link has itself is only a remnant.
                    Stage::Debug => {
                        let link = self.link().map(|link| link.name);
                        (link.is_some() || self.with_dwarf().is_none())
                            .then_some(Wanted::Debug { link })
                    }
                    _ => {
                        let link = self.with_dwarf()?.elf.supplement_link()?;
                        Some(Wanted::Supplement {
                            path: link.path,
                            id: link.id,
                        })
                    }
                }
            })
    }

    /// The file for the last of `units` that has not been asked for. Those before it are left.
    pub fn next_wanted_of(&mut self, units: &mut Vec<SplitUnit>) -> Option<Wanted> {
        while self.package.is_none() {
            if self.stage == Stage::Supplement {
                self.stage = Stage::Package(units.last()?.id);
                return Some(Wanted::Package);
            }
            let SplitUnit {
                id,
                directory,
                path,
            } = units.pop()?;
            if self.asked_units.insert(id) {
                self.stage = Stage::Unit(id);
                return Some(Wanted::Unit { directory, path });
            }
        }
        None
    }

    pub fn offer(&mut self, file: Opened, is_linked: bool) -> Verdict {
        let elf = file.elf.clone();
        let is_of_build = || match (&self.build_id, elf.build_id()) {
            (Some(own), Some(other)) => *own == other,
            _ => is_linked,
        };
        let has_checksum = || {
            self.link()
                .is_some_and(|link| link.checksum == elf.checksum())
        };
        let is_supplement = || {
            let link = self
                .with_dwarf()
                .and_then(|file| file.elf.supplement_link());
            link.is_some_and(|link| Some(link.id) == elf.supplement_id())
        };
        match self.stage {
            Stage::Code if !is_linked && is_of_build() && !elf.has_code() => {
                return Verdict::Partial;
            }
            Stage::Code if !is_linked && is_of_build() => self.main.push(file),
            Stage::Debug if is_of_build() && (!is_linked || has_checksum()) => {
                self.main.push(file);
                if !elf.has_dwarf() {
                    return Verdict::Partial;
                }
            }
            Stage::Supplement if is_supplement() => self.supplement = Some(file),
            Stage::Package(id) if elf.packs(id) => {
                self.package = Some(file);
                self.has_new_units = true;
            }
            Stage::Unit(id) if self.loose_units.add(id, &elf).is_some() => {
                self.has_new_units = true
            }
            _ => return Verdict::Wrong,
        }
        Verdict::Complete
    }

    /// The package of all split units, if some have come since the last call.
    pub fn take_new_package(&mut self) -> Option<Opened> {
        std::mem::take(&mut self.has_new_units).then_some(())?;
        (self.package.clone()).or_else(|| Opened::written(|out| self.loose_units.write(out)))
    }
}
