//! Instructions of both architectures, as they are listed and classed.
#![no_main]

use profiler_fuzz::{Input, noise, seed};
use profiler_inspect::{Machine, disassemble};

libfuzzer_sys::fuzz_target!(init: seed(|| noise(128)), |bytes| {
    let mut input = Input(bytes);
    let machine = *input.choose(&[Machine::X86_64, Machine::Aarch64]);
    let address = input.take();
    assert!(disassemble(machine, input.0, address).count() <= bytes.len());
});
