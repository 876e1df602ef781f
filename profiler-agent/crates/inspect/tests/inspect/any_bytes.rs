//! Any bytes give a result or an error, in bounded time and memory.

use profiler_inspect::{Machine, survey};

use crate::support::image::{Image, TEXT};
use crate::support::mutation::{assert_memory_is_bounded, inspect, mutants};
use crate::support::tools::build;

const MACHINES: [Machine; 2] = [Machine::X86_64, Machine::Aarch64];

fn random_bytes(random: &mut fastrand::Rng, length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| random.u8(..))
        .take(length)
        .collect()
}

fn assert_read(machine: Machine, code: Vec<u8>) {
    let image = Image {
        machine,
        code,
        entry: TEXT,
        frames: Vec::new(),
    };
    assert!(inspect(&image.bytes(), 0..16));
}

#[test]
fn random_code() {
    for seed in 0..20 {
        let code = random_bytes(&mut fastrand::Rng::with_seed(seed), 64 << 10);
        assert_read(MACHINES[seed as usize % 2], code);
    }
    assert_memory_is_bounded();
}

#[test]
fn random_frame_instructions() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let frames = (0..20).map(|n| {
            let mut rows = random_bytes(&mut random, n as usize);
            // Small numbers are instructions that take operands and expressions.
            rows.iter_mut().step_by(4).for_each(|byte| *byte %= 0x17);
            (TEXT + 16 * n..TEXT + 16 * (n + 1), rows)
        });
        assert!(inspect(
            &Image::with_frames(MACHINES[seed as usize % 2], frames.collect()).bytes(),
            0..1
        ));
    }
}

/// Each invites an analysis that starts anywhere to run to the end of the piece, again and again.
#[test]
fn code_that_is_made_to_be_slow() {
    let patterns: [&[u8]; 8] = [
        b"\x90",
        b"\xff\xd0",
        b"\x50\x74\x01\xc3",
        b"\xeb\x00",
        b"\x74\xfb\x50",
        b"\xff\xe0",
        b"\xb8\x38\0\0\0\x0f\x05\x74\x00",
        b"\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff",
    ];
    for pattern in patterns {
        assert_read(Machine::X86_64, pattern.repeat((256 << 10) / pattern.len()));
    }
    assert_memory_is_bounded();
}

#[test]
fn mutants_of_real_files() {
    for flags in [
        "",
        "-g -gz -fno-asynchronous-unwind-tables -fno-unwind-tables",
        "-shared -fPIC -fno-asynchronous-unwind-tables",
    ] {
        let original = build(&format!("cc -O2 {flags} $PROGRAMS/no_tables.c -o out"));
        let is_read = |bytes: &Vec<u8>| {
            let is_read = inspect(bytes, 0..u32::MAX);
            assert_eq!(survey(bytes, None).is_ok(), is_read);
            is_read
        };
        assert!(mutants(&original, 1500).filter(is_read).count() > 1000);
    }
    assert_memory_is_bounded();
}
