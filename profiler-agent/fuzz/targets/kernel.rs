//! What the kernel writes: perf's side-band records, the BPF ring's, `/proc` and BTF.
#![no_main]

use std::fs;

use bytemuck::{Zeroable, bytes_of, cast_slice};
use profiler::fuzz::{btf, proc_file, ring_records, side_band};
use profiler_common::abi::{SampleRecord, kind};
use profiler_fuzz::{Input, framed, seed};

const PARSERS: [fn(&[u8]); 4] = [
    side_band,
    |bytes| ring_records(Input(bytes).pieces()),
    proc_file,
    btf,
];

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    // LOST, COMM, EXIT, FORK, MMAP2 and KSYMBOL.
    let events = [2_u64, 3, 4, 7, 10, 17].map(|kind| {
        let path = u64::from_ne_bytes(*b"/a.so\0\0\0");
        [kind | 88 << 48, 5, 0x1000, 0x2000, 0, 1, 2, 0, 5, path, 99]
    });
    let mut sample = SampleRecord::zeroed();
    (sample.header.kind, sample.kernel_frames) = (kind::SAMPLE, 1);
    let sample = [bytes_of(&sample), &[1; 32]].concat();
    // A header, and a structure whose one member is of its own type.
    let types = [0x1_eb9f_u32, 24, 0, 24, 24, 18, 1, 4 << 24 | 1, 8, 6, 1, 0];
    let own = |name| fs::read(format!("/proc/self/{name}")).unwrap();
    let all = [
        (0, cast_slice(&events).to_vec()),
        (1, framed([sample])),
        (2, own("maps")),
        (2, own("stat")),
        (
            3,
            [cast_slice(&types), &b"\0task\0thread\0base\0"[..]].concat(),
        ),
    ];
    (all.into_iter()).map(|(parser, bytes)| [vec![parser], bytes].concat())
}

libfuzzer_sys::fuzz_target!(init: seed(seeds), |bytes| {
    let mut input = Input(bytes);
    input.choose(&PARSERS)(input.0);
});
