//! A file's facts, and its unwind rules from every source.
#![no_main]

use profiler_fuzz::{programs, seed};
use profiler_inspect::{compile_rules, describe, survey};

const BUILDS: [&str; 4] = [
    "$CC -s $PROGRAMS/signals.c -o out",
    "$CC -s -fno-asynchronous-unwind-tables -fno-unwind-tables $PROGRAMS/no_tables.c -o out",
    "$CC -g1 -gz -fno-asynchronous-unwind-tables -fno-unwind-tables $PROGRAMS/chain.c -o out",
    "echo 'int _PyRuntime, Py_Version = 0x30c00f0, v8dbg_SmiTag;' | $CC -s -shared -xc - -o out",
];

libfuzzer_sys::fuzz_target!(init: seed(|| BUILDS.into_iter().flat_map(programs::build)), |bytes| {
    let _ = describe(bytes, 0);
    let _ = survey(bytes, None);
    for chunk in compile_rules(bytes, Some(bytes), 0..4).unwrap_or_default() {
        assert!(chunk.number < 4 && chunk.words().is_some());
    }
});
