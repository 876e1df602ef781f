//! Lines and inlined frames, from blazesym.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use foldhash::HashMap;
use profiler_inspect::names::dwarf::{SparseInfo, Storage, Units, write_plain};
use profiler_inspect::names::readable;
use profiler_store::{Frame, Origin};

use super::mapped::Opened;
use crate::process::Version;
use crate::sys;

/// Where blazesym finds a module's DWARF, and looks for its package.
const PATH: &str = "/module";
const PACKAGE_PATH: &str = "/module.dwp";
/// How much inflated DWARF is kept for modules that have been forgotten. glibc's is 9 MiB.
const KEPT_INFLATED_BYTES: u64 = 24 << 20;

/// The DWARF of one module. blazesym's caches cannot be emptied in part, so each has its own.
pub struct Dwarf {
    pub units: Units,
    file: Opened,
    /// With the path that `file` has for it.
    supplement: Option<(String, Opened)>,
    symbolizer: RefCell<Option<Symbolizer>>,
    /// Mangled names, and their readable forms.
    names: RefCell<HashMap<String, Arc<str>>>,
}

/// What DWARF says of an address.
#[derive(Default)]
pub struct Described {
    /// Innermost first.
    pub inlined: Vec<Frame>,
    /// Mangled.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: u32,
}

impl Dwarf {
    fn new(file: &Opened, supplement: Option<&Opened>) -> Option<Self> {
        let mut sparse = None;
        let file = match file.elf.storage() {
            Storage::Compressed(_) => Opened::written(|out| {
                SparseInfo::write(&file.elf, out.get_ref()).map(|holes| sparse = holes)
            }),
            _ => plain(file),
        }?;
        let supplement = supplement.and_then(plain);
        let path = (file.elf.supplement_link()).and_then(|link| {
            Path::new("/")
                .join(String::from_utf8(link.path).ok()?)
                .to_str()
                .map(Into::into)
        });
        Some(Self {
            units: Units::new(
                file.elf.clone(),
                supplement.as_ref().map(|s| s.elf.clone()),
                sparse,
            ),
            file,
            supplement: path.zip(supplement),
            symbolizer: RefCell::new(None),
            names: RefCell::default(),
        })
    }

    /// Has blazesym read the files, with `package` for the split units.
    pub fn load(&self, package: Option<&Opened>) {
        let package = package.and_then(plain);
        let files = [
            Some((PATH, &self.file)),
            package.as_ref().map(|package| (PACKAGE_PATH, package)),
            self.supplement.as_ref().map(|(path, file)| (&**path, file)),
        ];
        let files = files.into_iter().flatten();
        let files = files
            .filter_map(|(path, file)| Some((path.into(), file.mapped.file.try_clone().ok()?)));
        sys::offer_files(files.collect());
        let symbolizer = Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_demangling(false)
            .set_debug_dirs(Some(["/"]))
            .build();
        // It opens the files for the first question. One that it cannot read it would try for each.
        let is_read = symbolizer
            .symbolize(&source(), Input::VirtOffset(&[]))
            .is_ok();
        sys::offer_files(Vec::new());
        self.symbolizer.replace(is_read.then_some(symbolizer));
    }

    /// It saves time to call this once for all the addresses that are to be described.
    pub fn prepare(&self, addresses: impl Iterator<Item = u64>) {
        if self.units.fill(addresses) {
            self.load(None);
        }
    }

    pub fn describe(&self, address: u64) -> Option<Described> {
        self.prepare([address].into_iter());
        let symbolizer = self.symbolizer.borrow();
        let found = symbolizer
            .as_ref()?
            .symbolize_single(&source(), Input::VirtOffset(address));
        let symbol = found.ok()?.into_sym()?;
        // Linkers move the functions that they discard to zero, where a long one covers live code.
        if symbol.addr == 0 && symbol.size.is_some() {
            return None;
        }
        let place = |place: Option<&CodeInfo>| {
            let file = place.map(|place| place.to_path().to_string_lossy().into_owned());
            (file, place.and_then(|place| place.line).unwrap_or(0))
        };
        let mut moved = Vec::new();
        if self.supplement.is_some() && symbol.inlined.iter().any(|call| call.name.is_empty()) {
            moved = self.units.inlined_at(address);
        }
        let inlined = symbol
            .inlined
            .iter()
            .enumerate()
            .rev()
            .filter_map(|(level, call)| {
                let name = match &*call.name {
                    "" if moved.len() == symbol.inlined.len() => moved[level].take()?,
                    "" => return None,
                    name => name.to_owned(),
                };
                let (file, line) = place(call.code_info.as_ref());
                let mut names = self.names.borrow_mut();
                Some(Frame {
                    function: names
                        .entry(name)
                        .or_insert_with_key(|name| readable(name).into())
                        .clone(),
                    file: file.map(Into::into),
                    line,
                    start_line: 0,
                    origin: Origin::Inlined,
                })
            });
        // Outside DWARF's functions, blazesym lends a symbol without a size to all that follows it.
        let is_own = !symbol.name.is_empty() && (symbol.size.is_some() || symbol.addr == 0);
        let (file, line) = place(symbol.code_info.as_deref());
        Some(Described {
            inlined: inlined.collect(),
            function: is_own.then(|| symbol.name.to_string()),
            file,
            line,
        })
    }
}

fn source() -> Source<'static> {
    Source::Elf(Elf::new(PATH))
}

fn plain(file: &Opened) -> Option<Opened> {
    match file.elf.storage() {
        Storage::Plain => Some(file.clone()),
        Storage::Compressed(_) => Opened::written(|out| write_plain(&file.elf, out)),
        Storage::TooLarge => None,
    }
}

/// Inflating is the dearest step, and its result keeps no mount busy. So it outlives its module, and
/// modules with the same debug file share it.
#[derive(Default)]
pub struct InflatedCache {
    /// The most recently used comes last.
    entries: Vec<(Vec<Version>, u64, Rc<Dwarf>)>,
}

impl InflatedCache {
    pub fn get(&mut self, file: &Opened, supplement: Option<&Opened>) -> Option<Rc<Dwarf>> {
        let key = [file].into_iter().chain(supplement).map(|file| {
            let Storage::Compressed(bytes) = file.elf.storage() else {
                return None;
            };
            Some((Version::of(&file.mapped.file.metadata().ok()?), bytes))
        });
        let key: Option<(Vec<_>, Vec<_>)> = key.collect();
        let known = (key.as_ref())
            .and_then(|(key, _)| self.entries.iter().position(|(other, ..)| key == other));
        let dwarf = match known {
            Some(at) => self.entries.remove(at).2,
            None => {
                let dwarf = Dwarf::new(file, supplement)?;
                dwarf.load(None);
                Rc::new(dwarf)
            }
        };
        self.entries
            .extend(key.map(|(key, sizes)| (key, sizes.iter().sum(), dwarf.clone())));
        Some(dwarf)
    }

    pub fn trim(&mut self) {
        let mut left = KEPT_INFLATED_BYTES;
        self.entries.reverse();
        self.entries.retain(|(_, bytes, dwarf)| {
            Rc::strong_count(dwarf) > 1
                || left.checked_sub(*bytes).map(|rest| left = rest).is_some()
        });
        self.entries.reverse();
    }
}
