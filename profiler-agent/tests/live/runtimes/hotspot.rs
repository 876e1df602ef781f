//! HotSpot's frames, among those of the VM and of JNI libraries.

use std::path::Path;
use std::process::Command;

use profiler_store::Origin;

use super::{Attached, installed, record_attached};
use crate::support::names::line_of;
use crate::support::programs::{folder, program};
use crate::support::{Recording, Stack, is_guest};

const MODULE: &str = "[java]";
const SOURCE: &str = include_str!("../../programs/Chain.java");

fn command(java: &Path, flags: &[&str], scenario: &str, seconds: f64) -> Command {
    let mut command = Command::new(java);
    command.args(flags).arg("-cp").arg(folder("Chain.java"));
    command.arg("Chain").arg(program("chain_jni.c"));
    command.args([scenario, &seconds.to_string()]);
    command
}

/// The program's own methods, each followed by a semicolon.
fn own_calls(stack: &Stack) -> String {
    let names = stack.frames.iter().filter_map(|name| {
        let name = name.trim_end_matches("_[i]");
        let is_lambda = name.starts_with("Chain$$Lambda.");
        (name.strip_prefix("Chain.")).or(name.strip_prefix("Chain$").filter(|_| !is_lambda))
    });
    names.map(|name| format!("{name};")).collect()
}

/// Whether a stack is whole and goes some way along one of `chains`, with no call left out.
fn follows(stack: &Stack, chains: &[String]) -> bool {
    let calls = own_calls(stack);
    stack.is_whole() && !calls.is_empty() && chains.iter().any(|chain| chain.starts_with(&calls))
}

/// Compilers and collectors have threads of their own, and no Java frames.
fn of_program(stacks: &Recording) -> Recording {
    stacks.only(|stack| match stack.is_whole() {
        true => stack.has_part("Chain") && !stack.has_part("Chain.lambda$main"),
        false => stack.frames.len() > 1 || stack.has_part("runtime frame"),
    })
}

fn record_chains(java: &Path, flags: &[&str]) -> (Attached, Recording, Vec<String>) {
    let work = "outer;middle;inner;";
    let chains = [
        format!("repeat;{work}"),
        "repeat;dispatch;Round.area;".into(),
        "repeat;dispatch;Square.area;".into(),
        "repeat;dispatch;Flat.area;".into(),
        "repeat;copy;".into(),
        "repeat;burn;".into(),
        format!("repeat;throughC;callBack;{work}"),
        format!("repeat;throughHandle;{work}"),
        format!("{}repeat;{work}", "descend;".repeat(101)),
        format!("optimistic;callBack;invalidate;repeat;{work}"),
    ];
    let chains = chains.map(|chain| format!("main;run;chains;{chain}"));
    // Each `repeat` also reads the clock.
    let timing = chains.iter().map(|chain| {
        let (callers, _) = chain.split_once("repeat;").unwrap();
        format!("{callers}repeat;cpuMicros;")
    });
    let chains: Vec<_> = timing.chain(chains.clone()).collect();
    let seconds = if is_guest() { 2.0 } else { 0.3 };
    let attached = record_attached(&mut command(java, flags, "chains", seconds));
    let stacks = of_program(&attached.in_module(MODULE));
    let is_waiting = |stack: &Stack| ["main;", "main;burn;"].contains(&&*own_calls(stack));
    let stacks = stacks.only(|stack| !(stack.is_whole() && is_waiting(stack)));
    for part in [
        "chains;repeat;outer;",
        "dispatch;",
        "burn;",
        "throughC;callBack;outer;",
        "throughHandle;outer;",
        "descend;repeat;",
        "invalidate;repeat;",
    ] {
        let count = stacks.count(|stack| own_calls(stack).contains(part));
        assert!(count > 25, "{part}\n{stacks}");
    }
    let place = |mark| ("Chain.java", line_of(SOURCE, mark));
    attached.assert_place(MODULE, "Chain.optimistic", place("at: optimistic"), 0.9);
    attached.assert_place(MODULE, "Chain.outer", place("at: outer"), 0.9);
    attached.assert_place(MODULE, "Chain.inner", place("at: inner"), 0.6);

    let all = &attached.recording;
    all.assert_share(0.97, Stack::is_whole);
    all.assert_whole(&["Chain.burn", "Java_Chain_burn"]);
    let called_back =
        all.only(|stack| stack.has_part("Chain.throughC") && stack.has_part("Chain.outer"));
    called_back.assert_share(0.97, |stack| {
        let mut frames = stack.frames.iter();
        [
            "Chain.main",
            "Java_Chain_callBack",
            "call_stub",
            "Chain$$Lambda.run",
        ]
        .iter()
        .all(|name| frames.any(|own| own.starts_with(name)))
    });
    (attached, stacks, chains)
}

#[test]
fn known_chains_are_whole_through_inlining_stubs_jni_and_deoptimization() {
    for java in installed("java") {
        let (attached, stacks, chains) = record_chains(&java, &[]);
        attached.assert_chains(&stacks, |stack| follows(stack, &chains));
        let mut frames = (attached.profile.locations.iter()).flat_map(|location| &location.frames);
        assert!(
            frames.any(|frame| {
                &*frame.function == "Chain.inner" && frame.origin == Origin::Inlined
            })
        );
        let in_routine = stacks
            .count(|stack| stack.has_part("disjoint_arraycopy") || stack.has("forward_copy_longs"));
        assert!(in_routine > 0, "{stacks}");
        let dispatching = stacks.only(|stack| stack.has("Chain.dispatch"));
        assert!(
            dispatching.count(|stack| stack.has_part(".area")) > 0,
            "{stacks}"
        );
    }
}

mod host_only {
    use super::*;
    use crate::support::names::saver;
    use crate::support::{Running, profiler, record_pid, run};

    #[test]
    fn known_chains_are_whole_in_the_interpreter_alone_and_in_c1() {
        for java in installed("java") {
            for flag in ["-Xint", "-XX:TieredStopAtLevel=3"] {
                let (_, stacks, chains) = record_chains(&java, &[flag]);
                stacks.assert_share(0.97, |stack| follows(stack, &chains));
            }
        }
    }

    #[test]
    fn virtual_thread_has_the_frames_that_are_still_in_the_heap() {
        let nested = "nest;".repeat(101);
        let chains = [format!(
            "lambda$virtual$0;{nested}resume;outer;middle;inner;"
        )];
        let has_them = |java: &&std::path::PathBuf| {
            let version = run(Command::new(java).arg("--version"));
            version.split([' ', '.']).nth(1).unwrap() >= "21"
        };
        let all = installed("java");
        assert!(all.iter().any(|java| has_them(&java)));
        for java in all.iter().filter(has_them) {
            for flag in ["-Xmixed", "-Xint"] {
                let attached = record_attached(&mut command(java, &[flag], "virtual", 2.0));
                let working = attached
                    .recording
                    .only(|stack| stack.has_part("Chain.outer"));
                working.assert_share(0.97, |stack| {
                    follows(stack, &chains)
                        && stack.has_part("jdk.internal.vm.Continuation.enter")
                        && stack.has("java.util.concurrent.ForkJoinWorkerThread.run")
                });
            }
        }
    }

    #[test]
    fn code_at_the_address_of_unloaded_code_has_its_own_name() {
        for java in installed("java") {
            let attached = record_attached(&mut command(&java, &[], "churn", 1.5));
            let stacks = attached.in_module(MODULE);
            let working = stacks.only(|stack| stack.has("Chain.even") || stack.has("Chain.odd"));
            let made = working.only(|stack| stack.has_part("Chain$Made"));
            made.assert_share(1.0, |stack| {
                let names = (stack.frames.iter()).filter_map(|own| own.strip_prefix("Chain$Made"));
                let numbers: Vec<usize> = names.map(|name| name[..6].parse().unwrap()).collect();
                numbers.iter().all(|&number| number == numbers[0])
                    && stack.has(["Chain.even", "Chain.odd"][numbers[0] % 2])
            });
            let all = &attached.recording;
            for thread in ["CompileBroker::compiler_thread_loop", "VMThread::run"] {
                let own = all.count(|stack| stack.is_whole() && stack.has_part(thread));
                assert!(own > 0, "{thread}\n{all}");
            }
            all.assert_share(0.95, Stack::is_whole);
        }
    }

    #[test]
    fn javac_is_whole_from_its_start() {
        let java = installed("java").pop().unwrap().canonicalize().unwrap();
        let scratch = tempfile::tempdir().unwrap();
        let (sources, file) = (
            "java.base/java/util/regex",
            scratch.path().join("profile.pb.gz"),
        );
        run(Command::new(java.with_file_name("jar"))
            .arg("xf")
            .arg(java.with_file_name("../lib/src.zip"))
            .arg(sources)
            .current_dir(&scratch));
        let compile = format!(r#""$0" --patch-module java.base=java.base -d out {sources}/*.java"#);
        run(saver(&file)
            .args(["--", "sh", "-c", &compile])
            .arg(java.with_file_name("javac"))
            .current_dir(&scratch));
        let all = Attached::read(&file, String::new()).recording;
        all.assert_share(0.95, Stack::is_whole);
        all.only(|stack| stack.has_part("com.sun.tools.javac.comp.Attr."))
            .assert_share(0.95, |stack| stack.has("com.sun.tools.javac.Main.main"));
    }

    #[test]
    fn unsupported_version_gives_native_frames_and_says_so() {
        let [old] = &installed("unsupported-java")[..] else {
            panic!("there must be one");
        };
        let mut command = command(old, &[], "chains", 0.0);
        let target = Running::ready(command.stdin(std::process::Stdio::piped()));
        let recording = record_pid(target.pid(), "1s");
        recording.assert_share(0.5, |stack| stack.has("Java_Chain_burn"));
        assert_eq!(recording.count(|stack| stack.has_part("Chain.")), 0);
        let complaint = "HotSpot 8 is not supported: 11 to 25 are";
        assert!(recording.stderr.contains(complaint), "{recording}");
        let report = run(profiler().args(["doctor", "--pid", &target.pid().to_string()]));
        assert!(report.contains(complaint), "{report}");
    }
}
