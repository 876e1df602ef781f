//! The names of functions, stubs and aliases, from every linker and language.

use std::fs;

use crate::support::names::{hottest, line_of, of_program, record_all};
use crate::support::programs::{folder, program};
use crate::support::{Recording, Stack, eventually, record};

/// The frames of user space that follow `frame`.
fn after<'a>(stack: &'a Stack, frame: &str) -> Vec<&'a str> {
    let rest = stack.frames.iter().skip_while(|own| *own != frame).skip(1);
    rest.filter(|own| !own.ends_with("_[k]"))
        .map(String::as_str)
        .collect()
}

#[test]
fn every_linker_gives_the_same_stacks_and_named_stubs() {
    let files = fs::read_dir(folder("linkers.c"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let programs: Vec<_> = files
        .filter(|path| path.to_str().unwrap().contains("/run-"))
        .collect();
    assert_eq!(
        programs.len(),
        if cfg!(target_arch = "x86_64") { 18 } else { 16 }
    );
    let (mut all, _) = record_all(&programs);
    for program in &programs {
        let recording = of_program(&all, program);
        for (caller, callees) in [
            ("call_library", ["next", "next@plt"]),
            ("call_ifunc", ["implementation", "chosen@plt"]),
        ] {
            recording.assert_whole(&["__libc_start_call_main", "main", caller]);
            let in_caller =
                recording.only(|stack| stack.has(caller) && !stack.has_part("clock_gettime"));
            in_caller.assert_share(0.95, |stack| match after(stack, caller)[..] {
                [] => true,
                [callee] => callees.contains(&callee),
                _ => false,
            });
        }
    }
    for stub in ["next@plt", "chosen@plt"] {
        // How often a stub is interrupted differs a hundredfold between processors.
        eventually("samples in stubs", || {
            let has_enough = all.count(|stack| stack.has(stub)) >= 40;
            if !has_enough {
                all.stacks.extend(record_all(&programs).0.stacks);
            }
            has_enough.then_some(())
        });
        all.only(|stack| stack.has(stub))
            .assert_share(0.97, |stack| stack.is_whole() && stack.has("main"));
    }
}

fn record_symbols(build: &str) -> Recording {
    record(folder("symbols.c").join(build), &[])
}

#[test]
fn functions_have_the_names_that_their_callers_use() {
    let recording = record_symbols("symbols");
    recording.assert_whole(&[
        "_start",
        "__libc_start_main",
        "__libc_start_call_main",
        "main",
        "cloned",
    ]);
    let in_libc = recording.only(|stack| !after(stack, "call_libc").is_empty());
    in_libc.assert_share(0.97, |stack| {
        let callee = after(stack, "call_libc")[0];
        let callee = callee.trim_end_matches("@plt").trim_end_matches("_[t]");
        ["getppid", "malloc", "free", "clock_gettime"].contains(&callee)
    });
    assert!(in_libc.count(|stack| stack.has("getppid")) > 0, "{in_libc}");
    assert_eq!(recording.count(|stack| stack.has_part("__GI_")), 0);

    let vdso = if cfg!(target_arch = "x86_64") {
        "__vdso_clock_gettime"
    } else {
        "__kernel_clock_gettime"
    };
    recording
        .only(|stack| stack.has("call_vdso"))
        .assert_whole(&["main", "call_vdso", "clock_gettime", vdso]);
}

#[test]
fn sizeless_symbol_names_its_own_code_and_no_more() {
    for build in ["symbols", "with-lines"] {
        let recording = record_symbols(build);
        recording.assert_whole(&["main", "call_sizeless", "sizeless"]);
        recording.assert_whole(&["main", "call_neighbour", "hidden_neighbour"]);
    }
    let stripped = record_symbols("stripped");
    stripped.assert_whole(&["main", "call_sizeless", "sizeless"]);
    stripped
        .only(|stack| stack.has("call_neighbour"))
        .assert_share(0.9, |stack| {
            after(stack, "call_neighbour")
                .first()
                .is_some_and(|callee| callee.starts_with("stripped+0x"))
        });
}

#[test]
fn cpp_templates_are_readable() {
    record(program("templates.cpp"), &[]).assert_whole(&[
        "main",
        "shapes::Matrix<double, 4>::multiply",
        "shapes::Matrix<double, 4>::row_[i]",
    ]);
}

#[test]
fn rust_names_have_no_hashes() {
    for (mangling, parameter) in [("legacy", "T"), ("v0", "u8")] {
        let method = format!("<mangled::Wheel<{parameter}> as mangled::Turn>::turn");
        record(folder("mangled.rs").join(mangling), &[]).assert_whole(&["mangled::main", &method]);
    }
}

#[test]
fn stripped_go_has_the_names_and_lines_of_the_unstripped_build() {
    let builds = ["pure", "pure-stripped", "cgo", "cgo-stripped"];
    let programs = builds.map(|build| folder("go_names.go").join(build));
    let (all, profile) = record_all(&programs);
    let source = include_str!("../programs/go_names.go");
    let lines = ["// hot line", "// calling line"].map(|mark| line_of(source, mark));
    for (build, program) in builds.iter().zip(&programs) {
        let chain = [
            "runtime.main",
            "main.main",
            "main.(*parser).parse",
            "main.checksum_[i]",
        ];
        of_program(&all, program).assert_whole(&chain);
        let frames = hottest(&profile, build);
        assert_eq!(
            frames.iter().map(|frame| frame.line).collect::<Vec<_>>(),
            lines,
            "{frames:?}"
        );
        assert!(
            frames
                .iter()
                .all(|frame| frame.file.as_ref().unwrap().ends_with("/main.go"))
        );
    }
}

mod host_only {
    use std::process::Command;
    use std::sync::Arc;

    use profiler_store::format::Format;
    use profiler_store::{Location, Module, Profile, Sample, Space, Weight};

    use super::*;
    use crate::support::names::{build_id, reporter};
    use crate::support::run;

    /// Sampling finds a stub only by chance, so this has `report` name the target of each call.
    #[test]
    fn every_call_to_a_stub_has_the_name_that_the_source_calls() {
        let linked = folder("linkers.c");
        for entry in fs::read_dir(&linked).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_name().unwrap().to_str().unwrap();
            if !name.starts_with("run-") {
                continue;
            }
            let is_static = name.ends_with("static");
            for (function, callee) in [
                ("call_library", if is_static { "next" } else { "next@plt" }),
                ("call_ifunc", "chosen@plt"),
            ] {
                let listing = run(Command::new("objdump")
                    .arg(format!("--disassemble={function}"))
                    .arg(&path));
                let targets = listing.lines().filter_map(|line| {
                    let (_, operand) = line.split_once("\tcall ").or(line.split_once("\tbl\t"))?;
                    u64::from_str_radix(operand.split_whitespace().next()?, 16).ok()
                });
                let module = Module {
                    path: name.into(),
                    build_id: Some(build_id(&path).into()),
                };
                let scratch = tempfile::NamedTempFile::new().unwrap();
                let profile = profile_of(module, targets.flat_map(|target| [target, target + 4]));
                Format::Pprof
                    .write(&profile, &mut scratch.as_file())
                    .unwrap();
                let named = Recording::of(reporter(scratch.path()).arg("--sysroot").arg(&linked));
                let paces_the_loop = |stack: &Stack| {
                    ["clock_gettime", "getenv"].contains(&stack.frames[0].trim_end_matches("@plt"))
                };
                let counts = (
                    named.count(|stack| stack.frames == [callee]),
                    named.count(paces_the_loop),
                );
                assert!(
                    counts.0 >= 2 && counts.0 + counts.1 == named.total(),
                    "{name}\n{named}"
                );
            }
        }
    }

    fn profile_of(module: Module, addresses: impl Iterator<Item = u64>) -> Profile {
        let module = Arc::new(module);
        let locations = addresses.map(|address| Location {
            space: Space::User,
            module: module.clone(),
            address,
            frames: Vec::new(),
        });
        let locations: Vec<_> = locations.map(Arc::new).collect();
        let samples = (0..locations.len() as u32).map(|location| Sample {
            labels: 0,
            stack: vec![location],
            truncated: None,
            weight: Weight { count: 1, nanos: 1 },
        });
        Profile {
            samples: samples.collect(),
            locations,
            label_sets: vec![Arc::default()],
            ..Profile::default()
        }
    }
}
