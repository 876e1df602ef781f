//! Counts the entries of an OTLP request before it is decoded. Two bytes make one on the wire, and
//! it takes a hundred times that in memory.

use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// The fields of a message that hold further lists of messages, by their numbers.
struct Nested(&'static [(u32, Nested)]);

const FLAT: Nested = Nested(&[]);
const SCOPE: Nested = Nested(&[(2, FLAT)]);
const RESOURCE: Nested = Nested(&[(1, FLAT), (2, SCOPE)]);
const REQUEST: Nested = Nested(&[(1, RESOURCE), (2, FLAT)]);

/// Resources, their attributes, profiles, samples, and the entries of all tables.
pub fn entries(request: &[u8]) -> Result<usize, DecodeError> {
    count(request, &REQUEST)
}

fn count(mut message: &[u8], nested: &Nested) -> Result<usize, DecodeError> {
    let mut entries = 0;
    while !message.is_empty() {
        let (number, kind) = decode_key(&mut message)?;
        let mut field = message;
        skip_field(kind, number, &mut message, DecodeContext::default())?;
        if kind == WireType::LengthDelimited {
            entries += 1;
            if let Some((_, inner)) = nested.0.iter().find(|(of, _)| *of == number) {
                let length = decode_varint(&mut field)? as usize;
                entries += count(&field[..length], inner)?;
            }
        }
    }
    Ok(entries)
}
