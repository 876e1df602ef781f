//! Anyone's pprof file: read, queried, and written in every format.
#![no_main]

use std::io;

use profiler_fuzz::history::{self, FIXTURE};
use profiler_fuzz::seed;
use profiler_store::Saved;
use profiler_store::format::{Format, encode_pprof, read_pprof};

fn seeds() -> [Vec<u8>; 1] {
    [encode_pprof(&history::everything(&*FIXTURE).unwrap())]
}

libfuzzer_sys::fuzz_target!(init: seed(seeds), |bytes| {
    let Ok(profile) = read_pprof(bytes) else {
        return;
    };
    let range = profile.start_unix_nanos..profile.end_unix_nanos();
    history::read(&Saved::new(&profile, range));
    let format = Format::ALL[bytes.len() % Format::ALL.len()];
    let _ = format.write(&profile, &mut io::sink());
    read_pprof(&encode_pprof(&profile)).expect("we read what we write");
});
