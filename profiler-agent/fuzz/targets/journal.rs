//! A journal whose records are any bytes, but well packed and with the right checksums.
#![no_main]

use std::fs;

use profiler_fuzz::history::{self, JOURNAL};
use profiler_fuzz::{Input, framed, seed};

fn records() -> [Vec<u8>; 1] {
    let journal = fs::read(history::path(JOURNAL)).unwrap();
    let (mut rest, mut records) = (Input(&journal), Vec::new());
    while !rest.0.is_empty() {
        let [length, _checksum]: [u32; 2] = rest.take();
        let body = rest.0.split_off(..length as usize).unwrap();
        records.push(zstd::decode_all(body).unwrap());
    }
    [framed(records)]
}

libfuzzer_sys::fuzz_target!(init: seed(records), |bytes| {
    let mut journal = Vec::new();
    for record in Input(bytes).pieces().take(4) {
        let body = zstd::bulk::compress(record, 1).unwrap();
        let length = (body.len() as u32).to_le_bytes();
        let checksum = crc32fast::hash(&[&length, &*body].concat()).to_le_bytes();
        journal.extend([&length, &checksum, &*body].concat());
    }
    let folder = history::scratch();
    fs::write(folder.path().join(JOURNAL), journal).unwrap();
    history::read(&history::open(folder.path()).snapshot());
});
