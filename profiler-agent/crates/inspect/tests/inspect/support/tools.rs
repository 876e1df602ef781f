//! Running compilers.

use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSymbol};

/// The programs that the live tests profile.
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs");

/// Runs a shell script in `folder`, with `$PROGRAMS` set, and returns its output.
pub fn shell(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command
        .args(["-ec", script])
        .current_dir(folder)
        .env("PROGRAMS", PROGRAMS);
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{script}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The file `out` that a shell script makes.
pub fn build(script: &str) -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    shell(scratch.path(), script);
    std::fs::read(scratch.path().join("out")).unwrap()
}

pub fn symbol(bytes: &[u8], name: &str) -> std::ops::Range<u64> {
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(bytes).unwrap();
    let symbol = file
        .symbol_by_name(name)
        .unwrap_or_else(|| panic!("no {name}"));
    symbol.address()..symbol.address() + symbol.size()
}
