//! The encoding that BPF searches, against a naive search of the rows that went in.

use profiler_common::abi::table::CHUNK_BYTES;
use profiler_common::unwind::{Ending, Rule};
use profiler_inspect::Machine;

use crate::support::image::{Image, TEXT};
use crate::support::rules::FileRules;

#[test]
fn every_byte_finds_its_row_however_dense_the_rows_and_the_pieces() {
    for (seed, longest_row) in [(1, 1), (2, 9), (3, 700), (4, 60_000)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut frames, mut offsets) = (Vec::new(), Vec::new());
        while (offsets.len() as u64) < 3 * CHUNK_BYTES {
            offsets.extend(vec![None; random.usize(..3) * 8]);
            let (start, mut rows) = (TEXT + offsets.len() as u64, Vec::new());
            for _ in 0..random.usize(1..20) {
                let (offset, length) = (random.u8(16..128), random.u16(1..=longest_row));
                // `DW_CFA_def_cfa_offset` and `DW_CFA_advance_loc2`.
                rows.extend([[0x0e, offset, 0x03].as_slice(), &length.to_le_bytes()].concat());
                offsets.extend(vec![Some(i32::from(offset)); length.into()]);
            }
            frames.push((start..TEXT + offsets.len() as u64, rows));
        }

        let bytes = Image::with_frames(Machine::X86_64, frames).bytes();
        for chunks_a_piece in [1, 16] {
            let rules = FileRules::in_pieces(&bytes, None, chunks_a_piece);
            for (address, expected) in (TEXT..).zip(&offsets) {
                let rule = rules.at(address).unwrap();
                let found = (rule != Rule::end(Ending::NoUnwindData)).then_some(rule.offset);
                assert_eq!(found, *expected, "seed {seed}, at {address:#x}");
            }
        }
    }
}
