//! The tables from instructions to bytecodes, and from either to the source.
//!
//! See `src/codegen/source-position-table.cc` and `src/baseline/bytecode-offset-iterator.h`.

/// V8's `SourcePosition`. Both parts are stored plus one.
#[derive(Clone, Copy, Default)]
pub struct Position(pub u64);

impl Position {
    /// In characters of the script.
    pub fn place(self) -> Option<u32> {
        ((self.0 >> 1) as u32 % (1 << 30)).checked_sub(1)
    }

    /// Which of the code's inlined calls it is in.
    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }

    /// Whether it is in V8's own source.
    fn is_external(self) -> bool {
        self.0 & 1 != 0
    }
}

/// The offset of what a function does before its first bytecode.
pub const ON_ENTRY: i64 = -1;

/// The last position at or before `offset`. An entry is the steps from the one before it.
pub fn in_source(table: &[u8], offset: i64, release: u8) -> Position {
    let signed = |number: u64| (number >> 1) as i64 ^ -((number & 1) as i64);
    // The low bits say whether it is a statement and, from 26, whether a debugger can stop there.
    let flag_bits = if release < 26 { 1 } else { 2 };
    let mut numbers = numbers(table);
    let (mut at, mut position, mut found) = (ON_ENTRY, Position(0), Position(0));
    while let (Some(step), Some(change)) = (numbers.next(), numbers.next()) {
        at = at.saturating_add((step >> flag_bits) as i64);
        if at > offset {
            break;
        }
        position.0 = position.0.wrapping_add_signed(signed(change));
        if !position.is_external() {
            found = position;
        }
    }
    found
}

/// The bytecode that baseline code has at `offset`. The table has the length of the prologue, and
/// then of each bytecode's instructions. `sizes` has a row for each width of operands.
pub fn in_bytecode(table: &[u8], offset: u64, bytecode: &[u8], sizes: &[u8]) -> Option<i64> {
    let mut lengths = numbers(table);
    let (mut end, mut at) = (lengths.next()?, 0);
    if offset < end {
        return Some(ON_ENTRY);
    }
    for length in lengths {
        end = end.checked_add(length)?;
        if offset < end {
            return Some(at as i64);
        }
        // The first four are prefixes, which widen the next one's operands.
        let row = match *bytecode.get(at)? {
            prefix @ ..4 => 1 + usize::from(prefix % 2),
            _ => 0,
        };
        at += row.min(1);
        at += usize::from(*sizes.get(row * sizes.len() / 3 + usize::from(*bytecode.get(at)?))?);
    }
    None
}

/// Seven bits a byte, lowest first.
pub fn numbers(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes
        .split_inclusive(|byte| byte & 0x80 == 0)
        .map(|digits| {
            (digits.iter().rev()).fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f))
        })
}
