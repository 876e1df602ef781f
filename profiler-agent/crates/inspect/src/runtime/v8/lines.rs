//! From places in scripts to lines. V8 has a table for that only once it has needed one itself, so
//! the source is read, as far as need be. Only where its lines end is kept.

use foldhash::HashMap;
use profiler_common::runtime::Heap;

use super::objects::runs_of;
use crate::runtime::Target;

const SCRIPT_FIELDS: u16 = 7;
const CHARACTERS_AT_ONCE: u32 = 32 << 10;
/// For all scripts of a process. Beyond it, all are dropped. A script that is larger by itself has
/// lines only up to there.
const MAX_KEPT_BYTES: usize = 4 << 20;
const SCRIPT_BYTES: usize = 128;

#[derive(Default)]
pub struct Lines {
    /// By address, number and length.
    scripts: HashMap<(u64, u64, u32), Ends>,
    kept_bytes: usize,
}

#[derive(Default)]
struct Ends {
    places: Vec<u32>,
    /// How many characters have been looked at.
    seen: u32,
}

impl Lines {
    /// The line of the character at `place`, counted from one.
    pub fn find(&mut self, script: u64, place: u32, target: &mut Target) -> Option<u32> {
        let look = |target: &mut Target| {
            let [source, _, first_line, .., number]: [u64; 8] =
                target.field(script, SCRIPT_FIELDS)?;
            // The parser has flattened it.
            let [run] = runs_of(source, target)?[..] else {
                return None;
            };
            Some((run, number, first_line))
        };
        let found @ (run, number, first_line) = look(target)?;
        let key = (script, number, run.length);
        let mut ends = self.scripts.remove(&key).unwrap_or_default();
        self.kept_bytes -= ends.bytes();
        let place = place.min(run.length);
        while ends.seen < place && ends.bytes() < MAX_KEPT_BYTES {
            // One more, to see what follows the last.
            let text = run.part(ends.seen, CHARACTERS_AT_ONCE + 1).read(target);
            target.forget();
            match text {
                Some(text) if look(target) == Some(found) => ends.add(&text),
                _ => break,
            }
        }
        let before = (ends.seen >= place).then(|| ends.places.partition_point(|&end| end < place));
        if self.kept_bytes + ends.bytes() > MAX_KEPT_BYTES {
            *self = Self::default();
        }
        if ends.seen > 0 {
            self.kept_bytes += ends.bytes();
            self.scripts.insert(key, ends);
        }
        // A script's first line may be given as negative, to make up for a wrapper.
        (before? as u32 + 1).checked_add_signed((first_line >> 32) as i32)
    }
}

impl Ends {
    fn bytes(&self) -> usize {
        match self.seen {
            0 => 0,
            _ => SCRIPT_BYTES + 4 * self.places.capacity(),
        }
    }

    fn add(&mut self, text: &[u16]) {
        const LINE_FEED: u16 = 0x0a;
        let count = text.len().min(CHARACTERS_AT_ONCE as usize);
        let ends = text[..count]
            .iter()
            .enumerate()
            .filter(|&(at, unit)| match unit {
                0x0d => text.get(at + 1) != Some(&LINE_FEED),
                _ => matches!(*unit, LINE_FEED | 0x2028 | 0x2029),
            });
        let ends = Vec::from_iter(ends.map(|(at, _)| self.seen + at as u32));
        self.places.reserve_exact(ends.len());
        self.places.extend(ends);
        self.seen += count as u32;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn endless_scripts_stay_within_the_budget() {
        // The map of flat strings of bytes, one of them, and scripts that all have it as source.
        const LINES: u64 = 20_000;
        let mut words = vec![0, 8 << 32, 1, LINES << 32];
        words.extend([u64::from_le_bytes([b'\n'; 8]); LINES as usize / 8]);
        let first = 8 * words.len() as u64 + 1;
        words.extend((0..200).flat_map(|number| [0, 17, 0, 0, 0, 0, 0, 0, number << 32]));
        let mut memory = tempfile::tempfile().unwrap();
        memory.write_all(bytemuck::cast_slice(&words)).unwrap();

        let (mut lines, mut target) = (Lines::default(), Target::new(memory));
        for n in 0..150 {
            let line = lines.find(first + 72 * u64::from(n), n + 1, &mut target);
            assert_eq!(line, Some(n + 2));
            assert!(lines.scripts.values().map(Ends::bytes).sum::<usize>() <= MAX_KEPT_BYTES);
        }
    }

    #[test]
    fn every_ending_counts_once_also_between_two_reads() {
        let start = "x".repeat(CHARACTERS_AT_ONCE as usize - 1);
        let text = Vec::from_iter(format!("{start}\r\na\rb\u{2028}\n").encode_utf16());
        let mut ends = Ends::default();
        ends.add(&text[..=CHARACTERS_AT_ONCE as usize]);
        ends.add(&text[CHARACTERS_AT_ONCE as usize..]);
        assert_eq!(ends.places, [0, 2, 4, 5].map(|at| CHARACTERS_AT_ONCE + at));
    }
}
