//! Seeds that are compiled from the tests' programs.

use std::fs;
use std::process::Command;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs");
/// Padding would take most of the mutations.
const COMPACT: &str = "-O2 -w -Wl,-z,noseparate-code,-z,norelro,--build-id";

/// Runs a script with `$CC` and `$PROGRAMS` for each architecture, and returns its file `out`.
pub fn build(script: &str) -> [Vec<u8>; 2] {
    [("x86_64", "amd64"), ("aarch64", "arm64")].map(|(arch, go_arch)| {
        let folder = tempfile::tempdir().unwrap();
        let status = Command::new("sh")
            .args(["-ec", script])
            .env("CC", format!("{arch}-linux-gnu-gcc {COMPACT}"))
            .envs([("PROGRAMS", PROGRAMS), ("GOARCH", go_arch)])
            .current_dir(&folder)
            .status();
        assert!(status.unwrap().success(), "{script}");
        fs::read(folder.path().join("out")).unwrap()
    })
}
