//! Go's table of functions, in a real program that the input damages.
#![no_main]

use std::sync::LazyLock;

use object::{File, Object, ObjectSection};
use profiler_fuzz::{Input, noise, programs, seed};
use profiler_inspect::{GoTable, compile_rules, describe};

static PROGRAMS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    programs::build("CGO_ENABLED=0 go build -ldflags='-s -w' -o out $PROGRAMS/go_names.go")
});

fn run(mut input: Input) {
    let original = input.choose(&*PROGRAMS);
    let file = File::parse(&**original).unwrap();
    // The table, or what leads to it, which has its own section from Go 1.26.
    let name = input.choose(&[".gopclntab", ".gopclntab", ".gopclntab", ".go.module"]);
    let section = (file.section_by_name(name)).or_else(|| file.section_by_name(".noptrdata"));
    let (start, size) = section.unwrap().file_range().unwrap();
    let code = describe(original, 0).unwrap().segments[0];
    let offset = u64::from(input.take::<u32>()) % code.size;

    let mut bytes = original.clone();
    input.damage(&mut bytes[start as usize..][..size as usize]);
    let chunk = ((code.file_offset + offset) >> 16) as u32;
    // This takes far longer than the rest.
    if offset.is_multiple_of(16) {
        let _ = compile_rules(&bytes, None, chunk..chunk + 1);
    }
    if let Some(table) = GoTable::find(&bytes) {
        for address in (code.address + offset..).step_by(397).take(100) {
            table.frames(address);
            table.extent(address);
        }
        if offset % 64 == 1 {
            table.for_each_inlined(|_, _| {});
        }
    }
}

libfuzzer_sys::fuzz_target!(
    init: {
        LazyLock::force(&PROGRAMS);
        seed(|| noise(4096));
    },
    |bytes| run(Input(bytes))
);
