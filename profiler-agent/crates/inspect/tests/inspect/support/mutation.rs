//! Seeded damage to files, and the limits within which any file must be read.

use std::time::{Duration, Instant};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use profiler_inspect::{GoTable, compile_rules, describe};

/// Far more than any of these files needs on a busy machine, and far less than a quadratic cost.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const MEMORY_LIMIT_KIB: u64 = 1 << 20;

/// Asks for the rules of some `chunks` of a file, and for Go's names. Says whether it was read.
pub fn inspect(bytes: &[u8], chunks: std::ops::Range<u32>) -> bool {
    let started = Instant::now();
    let compiled = compile_rules(bytes, Some(bytes), chunks.clone());
    for chunk in compiled.iter().flatten() {
        assert!(chunks.contains(&chunk.number) && chunk.words().is_some());
    }
    if let (Ok(facts), Some(table)) = (describe(bytes, 0), GoTable::find(bytes)) {
        let addresses = facts
            .segments
            .iter()
            .flat_map(|segment| (0..200).map(|n| segment.address + segment.size / 200 * n));
        addresses.for_each(|address| assert!(table.frames(address).len() < 100));
    }
    assert!(started.elapsed() < TIME_LIMIT);
    compiled.is_ok()
}

/// Fails if this process has ever been large.
pub fn assert_memory_is_bounded() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    assert!(peak.unwrap().trim().parse::<u64>().unwrap() < MEMORY_LIMIT_KIB);
}

/// Copies of `original` with a few values changed in the headers or in one of its sections.
pub fn mutants(original: &[u8], count: u64) -> impl Iterator<Item = Vec<u8>> {
    let file = ElfFile64::<LittleEndian>::parse(original).unwrap();
    let sections = file.sections().filter_map(|section| section.file_range());
    let mut regions =
        Vec::from_iter(sections.map(|(start, size)| start as usize..(start + size) as usize));
    regions.retain(|region| !region.is_empty());
    let section_headers = file.elf_header().e_shoff.get(LittleEndian) as usize;
    let headers = [
        16..700,
        section_headers..section_headers + 64 * file.sections().count(),
    ];

    (0..count).map(move |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = original.to_vec();
        let region = random
            .choice(if seed % 4 == 0 {
                &headers[..]
            } else {
                &regions
            })
            .unwrap();
        // Counts and offsets gather at the start of a table.
        let region = region.start..if random.bool() {
            region.end
        } else {
            region.end.min(region.start + 400)
        };
        for _ in 0..1 << random.u32(..8) {
            let values = [
                0,
                u64::MAX,
                u64::MAX - 8,
                i64::MAX as u64,
                1 << 31,
                random.u64(..4096),
                random.u64(..),
            ];
            let (value, width) = (
                random.choice(values).unwrap().to_le_bytes(),
                1 << random.u32(..4),
            );
            let at = random.usize(region.clone()) / width * width;
            bytes[at..]
                .iter_mut()
                .zip(&value[..width])
                .for_each(|(byte, new)| *byte = *new);
        }
        if seed % 16 == 1 {
            bytes.truncate(random.usize(..bytes.len()));
        }
        bytes
    })
}
