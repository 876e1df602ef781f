//! Reading Python objects.

use profiler_common::runtime::Heap;

use super::layout::Build;
use crate::runtime::Target;

/// Offsets with the usual header, which [`Build::header_growth`] is added to.
const TYPE: u16 = 8;
const SIZE: u16 = 16;
const TYPE_NAME: u16 = 24;
const BYTES_DATA: u16 = 32;
const STRING_STATE: u16 = 32;

const MAX_CHARACTERS: u64 = 4096;
const MAX_LINE_TABLE_BYTES: u64 = 4 << 20;

impl Build {
    pub fn type_name(&self, object: u64, target: &mut Target) -> Option<String> {
        let its_type = target.field(object, TYPE + self.header_growth)?;
        let name = target.field(its_type, TYPE_NAME + self.header_growth)?;
        target.c_string(name, 256)
    }

    /// A freed object keeps most of its fields. Its count of references is zero, or has made way
    /// for the allocator's pointer.
    pub fn is_live_code(&self, object: u64, target: &mut Target) -> Option<bool> {
        let [first, second, third]: [u64; 3] = target.load(object)?;
        let is_held = match self.is_free_threaded {
            true => second >> 32 != 0 || third >> 2 != 0,
            false => first as u32 != 0 && (first >> 32) as u16 == 0,
        };
        Some(is_held && self.type_name(object, target)? == "code")
    }

    pub fn bytes(&self, object: u64, target: &mut Target) -> Option<Vec<u8>> {
        let size: u64 = target.field(object, SIZE + self.header_growth)?;
        let data = object.checked_add((BYTES_DATA + self.header_growth).into())?;
        target.bytes(data, size.min(MAX_LINE_TABLE_BYTES))
    }

    pub fn string(&self, object: u64, target: &mut Target) -> Option<String> {
        let length: u64 = target.field(object, SIZE + self.header_growth)?;
        let state: u32 = target.field(object, STRING_STATE + self.header_growth)?;
        let interned_bits = match self.is_free_threaded && self.layout.minor >= 14 {
            true => 8,
            false => 2,
        };
        let state = state >> interned_bits;
        let (width, is_compact, is_ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
        let ascii_text = object.checked_add(self.layout.string_text.into())?;
        let wide_text = ascii_text.checked_add(if self.layout.minor < 12 { 24 } else { 16 })?;
        let text = match (is_compact, is_ascii) {
            (true, true) => ascii_text,
            (true, false) => wide_text,
            (false, _) => target.load(wide_text)?,
        };
        if !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let bytes = target.bytes(text, length.min(MAX_CHARACTERS) * u64::from(width))?;
        let characters = bytes.chunks(width as usize).map(|unit| {
            let code = (unit.iter().rev()).fold(0, |code, &byte| code << 8 | u32::from(byte));
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        Some(characters.collect())
    }
}
