//! Reading V8's objects. Pointers stay tagged, so each offset is one less than V8's own.

use std::ops::RangeInclusive;

use profiler_common::runtime::Heap;
use profiler_common::runtime::v8::Shared;

use super::layout::Build;
use crate::runtime::Target;

const MAP_TYPE: u16 = 11;
const ARRAY_LENGTH: u16 = 7;
const ARRAY_ITEMS: u64 = 15;
const SHARED_DATA: u16 = 7;
const SCRIPT_NAME: u16 = 15;
/// In Node.js 20, a `DebugInfo` takes the script's place while a function is being debugged.
const DEBUG_INFO_SCRIPT: u16 = 23;
/// From Node.js 24. Before that, it follows the names.
const SCOPE_EXTENT: u64 = 31;

const STRING_LENGTH: u16 = 11;
const STRING_BODY: u16 = 15;
const FIRST_NON_STRING: u16 = 128;
/// Parts of a string's type.
const FORM: u16 = 7;
const SEQUENTIAL: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const IS_ONE_BYTE: u16 = 8;
const IS_UNCACHED: u16 = 16;

const MAX_NAME_CHARACTERS: u32 = 4096;
const MAX_STRING_PARTS: usize = 256;
const MAX_TABLE_BYTES: u32 = 4 << 20;

pub struct Function {
    pub name: String,
    pub file: String,
    pub script: u64,
    /// In characters of the script.
    pub extent: RangeInclusive<u32>,
}

/// A number that stands in the place of a pointer, and is not negative.
pub fn small(word: u64) -> Option<u32> {
    (word as u32 == 0 && word >> 63 == 0).then_some((word >> 32) as u32)
}

pub fn length_of(array: u64, target: &mut Target) -> Option<u32> {
    small(target.field(array, ARRAY_LENGTH)?)
}

pub fn item(array: u64, index: u32, target: &mut Target) -> Option<u64> {
    length_of(array, target).filter(|&length| index < length)?;
    target.load(array.wrapping_add(ARRAY_ITEMS + 8 * u64::from(index)))
}

pub fn items_from(array: u64, first: u32, target: &mut Target) -> Option<Vec<u64>> {
    let count = length_of(array, target)?
        .checked_sub(first)?
        .min(MAX_TABLE_BYTES / 8);
    let start = array.wrapping_add(ARRAY_ITEMS + 8 * u64::from(first));
    Some(bytemuck::pod_collect_to_vec(
        &target.bytes(start, 8 * u64::from(count))?,
    ))
}

/// `None` also for an object that has moved: its first word is then its new address, with no tag.
fn type_of(object: u64, target: &mut Target) -> Option<u16> {
    let tagged = |word: u64| (word & 7 == 1).then_some(word);
    let map = tagged(target.load(tagged(object)? - 1)?)?;
    target.field(map, MAP_TYPE)
}

impl Build {
    pub fn is(&self, object: u64, wanted: u16, target: &mut Target) -> bool {
        type_of(object, target) == Some(wanted)
    }

    pub fn bytes(&self, array: u64, target: &mut Target) -> Option<Vec<u8>> {
        type_of(array, target).filter(|own| self.bytes_types.contains(own))?;
        let length = length_of(array, target).filter(|&length| length <= MAX_TABLE_BYTES)?;
        target.bytes(array.wrapping_add(ARRAY_ITEMS), length.into())
    }

    pub fn bytecode_of(&self, shared: u64, target: &mut Target) -> Option<u64> {
        let mut data = target.field(shared, SHARED_DATA)?;
        if self.is(data, self.code_type, target) {
            data = target.field(data, self.code_data)?;
        }
        self.is(data, self.bytecode_type, target).then_some(data)
    }

    pub fn function(&self, object: u64, target: &mut Target) -> Option<Function> {
        let shared: Shared = target.field(object, self.layout.shared_scope)?;
        let script = match self.is(shared.script, self.script_type, target) {
            true => shared.script,
            false => target.field(shared.script, DEBUG_INFO_SCRIPT)?,
        };
        let types = [
            (object, self.shared_type),
            (shared.scope, self.scope_type),
            (script, self.script_type),
        ];
        if !types
            .iter()
            .all(|&(object, wanted)| self.is(object, wanted, target))
        {
            return None;
        }
        let mut function = Function {
            name: String::new(),
            file: text_of(target.field(script, SCRIPT_NAME)?, target)?,
            script,
            extent: 0..=u32::MAX,
        };
        if shared.number != 0 {
            let slot = self.layout.name_slot(shared.scope, target)?;
            let [name, _, inferred]: [u64; 3] = target.load(slot)?;
            function.name = match text_of(name, target)? {
                name if name.is_empty() => text_of(inferred, target)?,
                name => name,
            };
            let [start, end]: [u64; 2] = target.load(match self.release {
                ..24 => slot.wrapping_add(24),
                _ => shared.scope.wrapping_add(SCOPE_EXTENT),
            })?;
            function.extent = small(start).unwrap_or(0)..=small(end)?;
        }
        Some(function)
    }
}

/// Characters that lie together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Run {
    address: u64,
    pub length: u32,
    is_wide: bool,
}

impl Run {
    /// At most `count` of the characters from `skip` on.
    pub fn part(self, skip: u32, count: u32) -> Self {
        Self {
            address: self
                .address
                .wrapping_add(u64::from(skip) << u8::from(self.is_wide)),
            length: self.length.saturating_sub(skip).min(count),
            ..self
        }
    }

    pub fn read(self, target: &mut Target) -> Option<Vec<u16>> {
        let bytes = target.bytes(
            self.address,
            u64::from(self.length) << u8::from(self.is_wide),
        )?;
        Some(match self.is_wide {
            true => bytemuck::pod_collect_to_vec(&bytes),
            false => bytes.into_iter().map(u16::from).collect(),
        })
    }
}

/// The runs that a string is made of, in order. None is empty.
pub fn runs_of(string: u64, target: &mut Target) -> Option<Vec<Run>> {
    // Each with the part of it that is wanted. A slice is never of joined strings.
    let (mut waiting, mut runs) = (vec![(string, 0, u32::MAX)], Vec::new());
    for _ in 0..MAX_STRING_PARTS {
        let Some((string, skip, count)) = waiting.pop() else {
            return Some(runs);
        };
        let its_type = type_of(string, target).filter(|&own| own < FIRST_NON_STRING)?;
        let length = target.field(string, STRING_LENGTH)?;
        let word = |n: u16, target: &mut Target| target.field::<u64>(string, STRING_BODY + 8 * n);
        let address = match its_type & FORM {
            _ if length == 0 => continue,
            SEQUENTIAL => string.wrapping_add(STRING_BODY.into()),
            EXTERNAL if its_type & IS_UNCACHED == 0 => word(1, target)?,
            form => {
                match form {
                    JOINED => waiting.extend(
                        [word(1, target)?, word(0, target)?].map(|half| (half, skip, count)),
                    ),
                    SLICED => waiting.push((word(0, target)?, small(word(1, target)?)?, length)),
                    THIN => waiting.push((word(0, target)?, skip, count)),
                    _ => return None,
                }
                continue;
            }
        };
        let is_wide = its_type & IS_ONE_BYTE == 0;
        runs.push(
            Run {
                address,
                length,
                is_wide,
            }
            .part(skip, count),
        );
    }
    None
}

/// Empty for what is no string, such as `undefined`.
fn text_of(string: u64, target: &mut Target) -> Option<String> {
    if string & 1 == 0 || type_of(string, target)? >= FIRST_NON_STRING {
        return Some(String::new());
    }
    let mut units = Vec::new();
    for run in runs_of(string, target)? {
        units.extend(
            run.part(0, MAX_NAME_CHARACTERS - units.len() as u32)
                .read(target)?,
        );
    }
    Some(String::from_utf16_lossy(&units))
}
