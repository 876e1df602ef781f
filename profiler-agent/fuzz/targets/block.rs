//! A stored block with one table damaged, but with the right checksums.
#![no_main]

use std::fs;

use profiler_fuzz::history::{self, BLOCK};
use profiler_fuzz::{Input, noise, seed};

const CHECKSUMS: &str = "checksums.sfv";

libfuzzer_sys::fuzz_target!(init: seed(|| noise(7)), |bytes| {
    let (original, folder) = (history::path(BLOCK), history::scratch());
    let block = folder.path().join(BLOCK);
    fs::create_dir(&block).unwrap();
    let listed = fs::read_to_string(original.join(CHECKSUMS)).unwrap();
    let names = Vec::from_iter(listed.lines().filter_map(|line| line.split(' ').next()));
    let mut input = Input(bytes);
    let damaged = input.choose(&names);
    let mut checksums = String::new();
    for name in &names {
        let mut table = fs::read(original.join(name)).unwrap();
        if name == damaged {
            Input(input.0).damage(&mut table);
        }
        checksums += &format!("{name} {:08x}\n", crc32fast::hash(&table));
        fs::write(block.join(name), table).unwrap();
    }
    fs::write(block.join(CHECKSUMS), checksums).unwrap();
    history::read(&history::open(folder.path()).snapshot());
});
