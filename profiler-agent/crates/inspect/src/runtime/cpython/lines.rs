//! The tables from instructions to lines.
//!
//! Each function takes an instruction's offset in bytes, which is negative before the first has
//! run. It gives the distance from the code's first line, or `None` for an instruction without one.

/// In 3.10: `Objects/lnotab_notes.txt`.
pub fn in_pairs(table: &[u8], offset: i32) -> Option<i32> {
    const NO_LINE: i8 = -128;
    if offset < 0 {
        return Some(0);
    }
    let (mut end, mut line) = (0, 0);
    for &[bytes, step] in table.as_chunks().0 {
        let step = step as i8;
        end += i32::from(bytes);
        line += if step == NO_LINE { 0 } else { i32::from(step) };
        if offset < end {
            return (step != NO_LINE).then_some(line);
        }
    }
    None
}

/// From 3.11: `Objects/locations.md`. Only the first byte of an entry has its top bit set.
pub fn in_locations(table: &[u8], offset: i32) -> Option<i32> {
    const NO_LINE: u8 = 15;
    if offset < 0 {
        return Some(0);
    }
    let (mut end, mut line) = (0, 0i32);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (form, instructions) = (entry[0] >> 3 & 15, (entry[0] & 7) + 1);
        end += 2 * i32::from(instructions);
        line = line.checked_add(match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        })?;
        if offset < end {
            return (form != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits a byte, lowest first, with the sign in the lowest of all.
fn signed_number(bytes: &[u8]) -> Option<i32> {
    let length = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)? + 1;
    let digits = bytes[..length].iter().rev();
    let number = digits.fold(0, |number, byte| number << 6 | i32::from(byte & 0x3f));
    Some(if number & 1 == 0 {
        number >> 1
    } else {
        -(number >> 1)
    })
}
