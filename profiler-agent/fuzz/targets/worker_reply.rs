//! A worker's answers, which the agent must not trust.
#![no_main]

use profiler_fuzz::{programs, seed};
use profiler_inspect::{compile_rules, describe, survey};

fn seeds() -> [Vec<u8>; 3] {
    let [file, _] = programs::build("$CC $PROGRAMS/chain.c -o out");
    let text = |error: profiler_inspect::Error| error.to_string();
    [
        postcard::to_stdvec(&describe(&file, 0).map_err(text)),
        postcard::to_stdvec(&compile_rules(&file, None, 0..1).map_err(text)),
        postcard::to_stdvec(&survey(&file, None).map_err(text)),
    ]
    .map(Result::unwrap)
}

libfuzzer_sys::fuzz_target!(init: seed(seeds), |bytes| profiler::fuzz::worker_reply(bytes));
