//! Rules from machine code, against the compilers' own. `--nocapture` prints the figures.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use profiler_inspect::survey;

use crate::ARCHES;
use crate::support::differential::{Comparison, SYMBOLS, TABLES, without};
use crate::support::rules::FileRules;
use crate::support::tools::build;

fn compare(name: &str, bytes: &[u8], least_coverage: f64) {
    let hidden = without(bytes, &[TABLES, SYMBOLS].concat());
    for chunks_a_piece in [16, 1] {
        let comparison = Comparison::of(bytes, &hidden, chunks_a_piece);
        println!("{name}, {} KiB a piece: {comparison}", 64 * chunks_a_piece);
        comparison.assert_agreement(least_coverage);
    }
}

#[test]
fn libraries_of_both_architectures() {
    for arch in ARCHES {
        for (library, least_coverage) in [
            ("libc.so.6", 0.97),
            ("libm.so.6", 0.97),
            ("libstdc++.so.6", 0.88),
        ] {
            let bytes = build(&format!(
                r#"cp "$({arch}-linux-gnu-gcc -print-file-name={library})" out"#
            ));
            compare(&format!("{arch} {library}"), &bytes, least_coverage);
        }
    }
}

#[test]
fn real_programs() {
    // A quarter of Python is cold parts, far from the functions that they belong to.
    for (path, least_coverage) in [
        ("/bin/bash", 0.97),
        ("/usr/bin/perl", 0.97),
        ("/usr/bin/python3", 0.7),
    ] {
        compare(path, &std::fs::read(path).unwrap(), least_coverage);
    }
    compare(
        "this Rust program",
        &std::fs::read("/proc/self/exe").unwrap(),
        0.85,
    );
}

#[test]
fn frames_of_every_shape_from_both_compilers() {
    for arch in ARCHES {
        let hardening = if arch == "x86_64" {
            "-fcf-protection=full"
        } else {
            "-mbranch-protection=standard"
        };
        for compiler in [
            format!("{arch}-linux-gnu-gcc"),
            format!("clang --target={arch}-linux-gnu"),
        ] {
            for flags in [
                "-O2 -fomit-frame-pointer",
                "-O2 -fno-omit-frame-pointer",
                "-Os",
            ] {
                let program = build(&format!(
                    "{compiler} {flags} {hardening} $PROGRAMS/no_tables.c -o out"
                ));
                let comparison = Comparison::of(&program, &without(&program, TABLES), 1);
                // Before version 15, Clang's tables for ARM64 hold only at calls.
                let is_exact = arch == "x86_64" || !compiler.starts_with("clang");
                assert!(
                    comparison.coverage() > 0.85,
                    "{compiler} {flags}: {comparison}"
                );
                assert!(
                    !is_exact || comparison.different.is_empty(),
                    "{compiler} {flags}: {:x?}",
                    comparison.different
                );
            }
        }
    }
}

#[test]
fn every_linker_leaves_nothing_uncovered() {
    for arch in ARCHES {
        for linker in ["bfd", "gold", "lld", "mold"] {
            let program = build(&format!(
                "clang --target={arch}-linux-gnu -O2 -fuse-ld={linker} $PROGRAMS/chain.c -o out"
            ));
            let stripped = without(&program, SYMBOLS);
            assert_eq!(
                survey(&stripped, None).unwrap().uncovered_bytes,
                0,
                "{arch} {linker}"
            );

            // Where the linker describes its PLT, the rules from the code alone must be the same.
            let plt = ElfFile64::<LittleEndian>::parse(&*program).unwrap();
            let plt = plt.section_by_name(".plt").unwrap();
            let (given, derived) = (
                FileRules::of(&program),
                FileRules::of(&without(&stripped, TABLES)),
            );
            for address in [
                plt.address(),
                plt.address() + plt.size() - 16,
                plt.address() + plt.size() - 4,
            ] {
                let [given, derived] = [&given, &derived].map(|rules| rules.at(address).unwrap());
                assert_eq!(given, derived, "{arch} {linker} at {address:#x}");
            }
        }
    }
}

#[test]
fn musl_is_covered_without_tables() {
    let program = build("musl-gcc -O2 -static -s $PROGRAMS/threaded_sort.c -o out");
    let survey = survey(&program, None).unwrap();
    assert!(survey.share(survey.uncovered_bytes) < 0.02, "{survey:?}");
}
