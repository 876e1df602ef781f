//! The five cases that started the project.

use std::ffi::OsString;
use std::process::Command;

use crate::support::programs::{folder, program};
use crate::support::{Recording, profiler, record, recorder, run};

pub fn path_to_harmed_library(harm: &str) -> OsString {
    let libraries = folder("two_libraries.c");
    std::env::join_paths([libraries.join(harm), libraries]).unwrap()
}

fn record_with_harmed_library(harm: &str) -> Recording {
    let recording = Recording::of(
        recorder()
            .env("LD_LIBRARY_PATH", path_to_harmed_library(harm))
            .arg(program("two_libraries.c")),
    );
    recording.assert_whole(&["main", "x_entry", "x_work"]);
    recording
}

#[test]
fn library_with_bad_debug_data_falls_back_to_symbol_names() {
    for harm in ["damaged-debug", "damaged-lines", "no-debug"] {
        record_with_harmed_library(harm).assert_whole(&["main", "y_entry", "y_work"]);
    }
}

#[test]
fn library_with_a_damaged_unwind_index_stays_whole() {
    record_with_harmed_library("damaged-index").assert_whole(&["main", "y_entry", "y_work"]);
}

#[test]
fn library_with_bad_unwind_data_is_whole_or_marked() {
    for harm in ["damaged-unwind", "no-unwind"] {
        let in_y = record_with_harmed_library(harm).only(|stack| stack.has("y_work"));
        in_y.assert_share(1.0, |stack| match stack.is_whole() {
            true => stack.has_chain(&["main", "y_entry", "y_work"]),
            false => stack.frames[0].ends_with("unwind data]") && stack.frames[1] == "y_work",
        });
    }
}

#[test]
fn engine_loaded_late_is_whole_from_its_first_sample() {
    let recording = record(program("late_engine.c"), &[]);
    recording.assert_whole(&["main", "show_menu"]);
    let in_engine =
        recording.only(|stack| stack.has_part("physics") || stack.has_part("engine_run"));
    in_engine.assert_share(1.0, |stack| {
        stack.is_whole() && stack.has_chain(&["main", "engine_run"])
    });
    recording.assert_whole(&["main", "engine_run", "physics_step"]);
}

#[test]
fn program_of_a_few_milliseconds_is_whole_when_repeated() {
    let recording = Recording::of(
        recorder()
            .args(["--repeat", "150"])
            .arg(program("chain.c"))
            .arg("3"),
    );
    recording.assert_whole(&["main", "outer", "inner"]);
    recording.assert_share(0.97, |stack| stack.is_whole());
}

#[test]
fn inlined_function_has_its_own_frame() {
    record(program("inlined.c"), &[]).assert_whole(&["main", "parse", "checksum_[i]"]);
}

#[test]
fn report_of_a_program_that_is_mostly_the_loader_leads_with_its_own_functions() {
    let repeat = if crate::support::is_guest() {
        "100"
    } else {
        "1000"
    };
    let table = run(profiler()
        .args(["record", "--repeat", repeat])
        .arg(program("mostly_loader.c")));
    let place = |text| {
        table
            .find(text)
            .unwrap_or_else(|| panic!("no {text} in\n{table}"))
    };
    assert!(
        place("own_work") < place("ld-linux").min(place("[kernel]")),
        "{table}"
    );
}

mod host_only {
    use super::*;

    #[test]
    fn inlined_function_has_its_own_file_and_line() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("profile.pb.gz");
        run(profiler()
            .args(["record", "-o"])
            .arg(&file)
            .arg(program("inlined.c")));
        let lines = run(Command::new("go")
            .args(["tool", "pprof", "-top", "-lines"])
            .arg(&file));

        let source = include_str!("../programs/inlined.c");
        for (function, mark) in [("checksum", "// hot line"), ("parse", "// calling line")] {
            let line = 1 + source
                .lines()
                .position(|line| line.ends_with(mark))
                .unwrap();
            let is_it = |row: &str| {
                row.contains(function) && row.contains(&format!("programs/inlined.c:{line}"))
            };
            assert!(
                lines.lines().any(is_it),
                "no {function} at line {line} in\n{lines}"
            );
        }
    }
}
