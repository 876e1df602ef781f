//! Files that the host's C compiler makes or ships.

use profiler_common::unwind::{Ending, Rule};
use profiler_inspect::{Source, compile_rule, survey};

use crate::support::differential::{Comparison, SYMBOLS, TABLES, without};
use crate::support::rules::FileRules;
use crate::support::tools::{build, symbol};

#[test]
fn rules_derived_for_the_c_library_agree_with_its_tables() {
    let libc = build(r#"cp "$(cc -print-file-name=libc.so.6)" out"#);
    Comparison::of(&libc, &without(&libc, &[TABLES, SYMBOLS].concat()), 16).assert_agreement(0.97);
}

#[test]
fn a_single_rule_is_that_of_its_chunk() {
    let libc = build(r#"cp "$(cc -print-file-name=libc.so.6)" out"#);
    for (file, expected) in [
        (without(&libc, &[TABLES, SYMBOLS].concat()), 0..100),
        (libc, 500..1010),
    ] {
        let rules = FileRules::of(&file);
        let code = rules
            .facts
            .segments
            .iter()
            .max_by_key(|segment| segment.size);
        let code = code.unwrap();
        let mut found = 0;
        let places = (0..code.size).step_by(code.size as usize / 1000);
        for into in places {
            if let Some(rule) = compile_rule(&file, (code.file_offset + into) as u32).unwrap() {
                assert_eq!(Some(rule), rules.at(code.address + into), "{into:#x}");
                found += 1;
            }
        }
        assert!(expected.contains(&found), "{found}");
    }
}

#[test]
fn frames_of_every_shape_agree_at_every_level_of_optimization() {
    for flags in [
        "-O0",
        "-O2",
        "-Os",
        "-O2 -fno-omit-frame-pointer",
        "-O2 -fstack-clash-protection",
    ] {
        let program = build(&format!("cc {flags} $PROGRAMS/no_tables.c -o out"));
        Comparison::of(&program, &without(&program, TABLES), 1).assert_agreement(0.9);
        Comparison::of(&program, &without(&program, &[TABLES, SYMBOLS].concat()), 1)
            .assert_agreement(0.85);
    }
}

#[test]
fn survey_tells_which_source_covers_the_code() {
    let program = build("cc -O2 $PROGRAMS/no_tables.c -o out");
    let share = |bytes: &[u8], source| {
        let survey = survey(bytes, None).unwrap();
        survey
            .source(source)
            .map(|found| survey.share(found.covered_bytes))
    };
    assert!(survey(&program, None).unwrap().has_eh_frame_index);
    assert!(share(&program, Source::EhFrame).unwrap() > 0.5);
    assert_eq!(share(&program, Source::GoTable), None);

    let unindexed = without(&program, &[".eh_frame_hdr"]);
    assert!(!survey(&unindexed, None).unwrap().has_eh_frame_index);
    assert_eq!(
        share(&unindexed, Source::EhFrame),
        share(&program, Source::EhFrame)
    );

    let bare = without(&program, TABLES);
    assert_eq!(share(&bare, Source::EhFrame), None);
    assert!(share(&bare, Source::MachineCode).unwrap() > 0.9);
}

#[test]
fn damaged_tables_are_reported_and_the_code_stands_in() {
    let program = build("cc -O2 $PROGRAMS/no_tables.c -o out");
    let damaged = build(
        "cc -O2 $PROGRAMS/no_tables.c -o whole
        objcopy -O binary -j .eh_frame whole table
        tr '\\000-\\377' '\\125' < table > junk
        objcopy --update-section .eh_frame=junk whole out",
    );
    assert!(
        survey(&damaged, None)
            .unwrap()
            .source(Source::EhFrame)
            .unwrap()
            .is_damaged
    );
    Comparison::of(&program, &damaged, 1).assert_agreement(0.9);
}

#[test]
fn debug_file_lends_its_frames_and_its_symbols() {
    let source = "echo 'void spin(void) { for (;;); } int main(void) { return 0; }' > spin.c";
    for (flags, source_of_rule) in [("-g", Source::DebugFrame), ("-g0", Source::MachineCode)] {
        let full = build(&format!(
            "{source}; cc -O2 {flags} -fno-asynchronous-unwind-tables -fno-unwind-tables spin.c -o out"
        ));
        let stripped = without(&full, &[".debug_frame", ".symtab"]);
        let spin = symbol(&full, "spin").start;
        let rule = |debug_file| {
            FileRules::in_pieces(&stripped, debug_file, 1)
                .at(spin)
                .unwrap()
        };
        assert_eq!(rule(None), Rule::end(Ending::NoUnwindData));
        assert_eq!(rule(Some(b"not an ELF file")), rule(None));
        assert_eq!(rule(Some(&full)).ending(), None);
        assert!(
            survey(&stripped, Some(&full))
                .unwrap()
                .source(source_of_rule)
                .unwrap()
                .covered_bytes
                > 0
        );
    }
}
