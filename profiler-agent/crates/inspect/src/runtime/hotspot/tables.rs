//! The tables in which a JVM describes its own structures: `share/runtime/vmStructs.cpp`.

use foldhash::HashMap;
use profiler_common::runtime::Heap;

use crate::runtime::{Target, Values};

/// The exported variables that say where the tables are, and how their entries are laid out.
pub const EXPORTS: [&str; 11] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

const MAX_ENTRIES: u64 = 8192;
const MAX_NAME_BYTES: u64 = 256;

/// The library's variables in one process.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub values: &'a Values,
    pub bias: u64,
}

impl Library<'_> {
    pub fn address(self, name: &str) -> Option<u64> {
        Some(self.values.get(name)?.wrapping_add(self.bias))
    }

    fn exports(self, target: &mut Target) -> Option<[u64; EXPORTS.len()]> {
        let mut values = [0; EXPORTS.len()];
        for (value, name) in values.iter_mut().zip(EXPORTS) {
            *value = target.load(self.address(name)?)?;
        }
        Some(values)
    }

    /// Whether the static field whose name is at `name` is still zero. Reads no strings.
    pub fn is_unset(self, name: u64, target: &mut Target) -> Option<bool> {
        let [fields, stride, _, field_name, _, _, address, ..] = self.exports(target)?;
        for entry in entries(fields, stride) {
            match target.load::<u64>(entry.wrapping_add(field_name))? {
                0 => break,
                found if found == name => {
                    let variable = target.load(entry.wrapping_add(address))?;
                    return Some(target.load::<u64>(variable)? == 0);
                }
                _ => {}
            }
        }
        Some(false)
    }
}

fn entries(first: u64, stride: u64) -> impl Iterator<Item = u64> {
    (0..MAX_ENTRIES).map(move |n| first.wrapping_add(n.wrapping_mul(stride)))
}

/// By `Type::field`, a field's offset or a static one's address. By `Type`, its size.
pub struct Tables(HashMap<String, u64>);

/// Why a JVM cannot be attached to.
pub enum Lack {
    Entry(&'static str),
    Readiness,
}

impl Tables {
    pub fn read(library: Library, target: &mut Target) -> Option<Self> {
        let [
            fields,
            stride,
            owner,
            field,
            is_static,
            offset,
            address,
            types @ ..,
        ] = library.exports(target)?;
        let mut all = HashMap::default();
        let text = |target: &mut Target, at: u64| match target.load(at)? {
            0 => Some(None),
            string => target.c_string(string, MAX_NAME_BYTES).map(Some),
        };
        for entry in entries(fields, stride) {
            let at = |offset| entry.wrapping_add(offset);
            let Some(owner) = text(target, at(owner))? else {
                break;
            };
            let name = format!("{owner}::{}", text(target, at(field))??);
            let is_static = target.load::<u32>(at(is_static))? != 0;
            let value = target.load(at(if is_static { address } else { offset }))?;
            all.insert(name, value);
        }
        let [types, stride, name, size] = types;
        for entry in entries(types, stride) {
            let Some(name) = text(target, entry.wrapping_add(name))? else {
                break;
            };
            all.insert(name, target.load(entry.wrapping_add(size))?);
        }
        Some(Self(all))
    }

    /// `names` are those that one thing has had, with `|` between them.
    pub fn get(&self, names: &'static str) -> Result<u64, Lack> {
        let found = names.split('|').find_map(|name| self.0.get(name));
        found.copied().ok_or(Lack::Entry(names))
    }

    /// An offset or a size.
    pub fn small(&self, names: &'static str) -> Result<u16, Lack> {
        self.get(names)?.try_into().map_err(|_| Lack::Entry(names))
    }

    pub fn has(&self, names: &'static str) -> bool {
        self.get(names).is_ok()
    }

    /// The value of a field of `object`, or of a static one if that is zero.
    pub fn value<T: bytemuck::Pod>(
        &self,
        object: u64,
        names: &'static str,
        target: &mut Target,
    ) -> Result<T, Lack> {
        let address = object.wrapping_add(self.get(names)?);
        target.load(address).ok_or(Lack::Readiness)
    }
}
