//! The instructions of one function, in all of its pieces.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Candidate, Kind};
use crate::Machine;
use crate::code::{Flow, Target};
use crate::names::extent::decode_one;
use crate::names::readable::owner;
use crate::names::{ElfFile, Program};

const MAX_PIECES: usize = 16;
const MAX_PIECE_BYTES: u64 = 4 << 20;

pub(super) struct Step {
    pub end: u64,
    pub flow: Flow,
    /// Whether direct jumps lead to it. Others are reached through a table, or by an exception.
    pub is_reached: bool,
}

pub(super) struct Body<'a> {
    file: &'a ElfFile,
    /// The first address and the bytes of each.
    pieces: Vec<(u64, Vec<u8>)>,
    pub steps: BTreeMap<u64, Step>,
}

impl<'a> Body<'a> {
    pub fn new(file: &'a ElfFile, code: Range<u64>) -> Self {
        let mut body = Self {
            file,
            pieces: Vec::new(),
            steps: BTreeMap::new(),
        };
        body.add_piece(code);
        body
    }

    pub fn read(program: &Program, file: &'a ElfFile, copy: &Candidate) -> Self {
        let cold_piece = |address| {
            let code = program.code_around(address)?;
            let aliases = program.symbols().aliases(code.start);
            let is_piece = aliases.iter().any(|(_, name)| owner(name).is_some());
            (is_piece && copy.kind != Kind::Go).then_some(code)
        };
        let mut body = Self::new(file, copy.code.clone());
        // Only the handlers of exceptions may lead to it.
        if let Some(cold) = program.only_symbol(&format!("{}.cold", copy.symbol)) {
            body.add_piece(cold.address..cold.end());
        }
        body.explore(copy.code.start, cold_piece);
        body
    }

    pub fn contains(&self, address: u64) -> bool {
        self.bytes_from(address).is_some()
    }

    fn add_piece(&mut self, code: Range<u64>) {
        if self.pieces.len() < MAX_PIECES {
            let end = code.end.min(code.start.saturating_add(MAX_PIECE_BYTES));
            let bytes = self.file.read_loaded(code.start..end);
            self.pieces.push((code.start, bytes));
        }
    }

    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.pieces.iter().find_map(|(start, bytes)| {
            let rest = bytes.get(address.checked_sub(*start)? as usize..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    fn decode(&self, address: u64, is_reached: bool) -> Option<Step> {
        let (machine, bytes) = (self.file.machine, self.bytes_from(address)?);
        let (end, flow) = decode_one(machine, bytes, address).or_else(|| {
            let length = mask_instruction_bytes(bytes).filter(|_| machine == Machine::X86_64)?;
            Some((address.checked_add(length)?, Flow::Next))
        })?;
        Some(Step {
            end,
            flow,
            is_reached,
        })
    }

    /// `piece_at` gives the code around the target of a jump, if it is of this function too.
    pub fn explore(&mut self, entry: u64, piece_at: impl Fn(u64) -> Option<Range<u64>>) {
        let mut open = vec![entry];
        while let Some(address) = open.pop() {
            // A jump can skip a prefix, and so land inside an instruction.
            let before = self.steps.range(..=address).next_back();
            if before.is_some_and(|(_, before)| address < before.end) {
                continue;
            }
            let Some(step) = self.decode(address, true) else {
                continue;
            };
            if let Flow::Jump(Target::Direct(target)) | Flow::Branch { target, .. } = step.flow {
                if !self.contains(target)
                    && let Some(piece) = piece_at(target)
                {
                    self.add_piece(piece);
                }
                open.push(target);
            }
            open.extend(step.flow.falls_through().then_some(step.end));
            self.steps.insert(address, step);
        }

        // Without a table of jumps or a call that can throw, the rest is data or padding.
        let may_hide_code = |step: &Step| match step.flow {
            Flow::Jump(target) => !matches!(target, Target::Direct(_)),
            flow => matches!(flow, Flow::Call(_)),
        };
        if self.steps.values().any(may_hide_code) {
            let hidden = Vec::from_iter(self.gaps().into_iter().filter_map(|gap| self.sweep(gap)));
            self.steps.extend(hidden.into_iter().flatten());
        }
    }

    fn gaps(&self) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        for (start, bytes) in &self.pieces {
            let (mut from, end) = (*start, start.saturating_add(bytes.len() as u64));
            for (&address, step) in self.steps.range(from..end) {
                gaps.push(from..address);
                from = step.end;
            }
            gaps.push(from..end);
        }
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// The instructions of a gap. Where their lengths vary, they must fill it exactly.
    fn sweep(&self, gap: Range<u64>) -> Option<Vec<(u64, Step)>> {
        let (mut address, mut steps) = (gap.start, Vec::new());
        while address < gap.end
            && let Some(step) = self.decode(address, false)
        {
            steps.push((std::mem::replace(&mut address, step.end), step));
        }
        (address == gap.end || self.file.machine == Machine::Aarch64).then_some(steps)
    }
}

/// The length of one of AVX-512's instructions for mask registers, which the decoder lacks.
fn mask_instruction_bytes(bytes: &[u8]) -> Option<u64> {
    const MOV: u8 = 0x8b;
    let (prefix, map, rest) = match bytes {
        [0xc5, _, rest @ ..] => (2, 1, rest),
        [0xc4, map, _, rest @ ..] => (3, map & 0x1f, rest),
        _ => return None,
    };
    let immediate = match (map, rest.first()?) {
        (1, 0x41..=0x4b | 0x90..=0x93 | 0x98 | 0x99) => 0,
        (3, 0x30..=0x33) => 1,
        _ => return None,
    };
    // Its operands are encoded as those of a move are.
    let stand_in = [&[MOV], &rest[1..rest.len().min(8)]].concat();
    Some(prefix + decode_one(Machine::X86_64, &stand_in, 0)?.0 + immediate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_for_masks_have_their_lengths() {
        // `kmovd eax, k0`, `kmovq k1, [rsp+8]` and `kshiftrd k1, k2, 3`.
        for bytes in [
            &b"\xc5\xfb\x93\xc0"[..],
            b"\xc4\xe1\xf8\x90\x4c\x24\x08",
            b"\xc4\xe3\x79\x31\xca\x03",
        ] {
            let followed = [bytes, b"\xc3"].concat();
            assert_eq!(mask_instruction_bytes(&followed), Some(bytes.len() as u64));
        }
        assert_eq!(mask_instruction_bytes(b"\xc5\xf8\x77"), None);
    }
}
