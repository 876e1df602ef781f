use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::NamedTempFile;

use super::{COUNTED, Traced, assert_counted, trace, tracer};
use crate::support::{Running, eventually, programs, record_pid, run};

/// A tracer of a running process.
struct Attached(Running, [NamedTempFile; 2]);

impl Attached {
    fn start(source: &str, words: &str, target: &Running) -> Self {
        let files = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut command = tracer(source, &format!("{words} --pid {}", target.pid()));
        command
            .stdout(files[0].reopen().unwrap())
            .stderr(files[1].reopen().unwrap());
        let running = Running::start(&mut command);
        eventually("the tracer to start", || {
            let messages = fs::read_to_string(&files[1]).unwrap();
            assert!(!messages.contains("error"), "{messages}");
            messages.contains("Tracing").then_some(())
        });
        Self(running, files)
    }

    fn wait(mut self) -> Traced {
        let status = self.0.0.wait().unwrap();
        let [stdout, stderr] = self.1.map(|file| fs::read(file).unwrap());
        Traced::from(std::process::Output {
            status,
            stdout,
            stderr,
        })
    }
}

#[test]
fn a_running_process_is_traced_with_its_later_children_and_libraries() {
    let mut command = Command::new("./counted");
    command
        .current_dir(programs::folder("counted.c"))
        .arg("wait");
    let mut target = Running::ready(command.stdin(Stdio::piped()).stderr(Stdio::null()));
    let attached = Attached::start("counted.c", COUNTED, &target);
    drop(target.0.stdin.take());
    assert_eq!(target.0.wait().unwrap().code(), Some(7));
    assert_counted(&attached.wait());
}

#[test]
fn a_stripped_program_under_a_shell_needs_its_debug_file() {
    let words = "-f descend -- sh -c ./stripped;./stripped;true";
    let traced = trace("counted.c", words);
    assert_eq!(traced.code, Some(1));
    traced.assert_says("error: no function matches descend");
    let traced = trace("counted.c", &format!("--debug-dir debug {words}"));
    traced.assert_callers("descend", [("main", 2), ("descend", 1998)]);
}

#[test]
fn inlining_and_cloning_are_told() {
    let traced = trace("counted.c", "-f *_inlined -f cloned -f strchr -- ./counted");
    traced.assert_says("always_inlined exists only inlined in counted");
    traced.assert_says("partly_inlined is also inlined in counted");
    traced.assert_says("strchr in libc.so.6 is not traced");
    let source = include_str!("../../programs/counted.c");
    let line = source
        .lines()
        .position(|line| line.trim() == "always_inlined();")
        .unwrap()
        + 1;
    traced.assert_says(&format!("/counted.c:{line}."));
    traced.assert_says("the count of cloned covers cloned.constprop");
    assert_eq!(traced.calls("partly_inlined"), (1, 0));
    assert_eq!(traced.calls("cloned"), (5, 0));
}

#[test]
fn exceptions_pass_through_traced_functions() {
    let traced = trace(
        "throwing.cpp",
        "-f check -f Till::order -f _ZN4shop7attemptEi -- ./throwing",
    );
    assert_eq!(traced.code, Some(0));
    traced.assert_counters(2);
    assert_eq!(traced.calls("shop::check<int>"), (300, 100));
    assert_eq!(traced.calls("shop::attempt"), (300, 0));
    traced.assert_callers("shop::Till::order", [("shop::attempt", 300)]);
}

#[test]
fn rust_is_named_under_both_manglings() {
    for program in ["legacy", "v0"] {
        let traced = trace(
            "mangled.rs",
            &format!("-f turn --format folded -- ./{program}"),
        );
        let (stack, count) = traced.table.trim_end().rsplit_once(' ').unwrap();
        assert!(stack.ends_with("as mangled::Turn>::turn"));
        assert!(count.parse::<u64>().unwrap() > 0);
    }
}

/// The counts of the calls to `brief.c`'s functions, as `callgrind_annotate` lists them.
fn calls_in(file: &Path) -> BTreeMap<(String, String), u64> {
    let options = ["--tree=calling", "--threshold=100", "--auto=no"];
    let listing = run(Command::new("callgrind_annotate").args(options).arg(file));
    let (mut caller, mut calls) = (String::new(), BTreeMap::new());
    // Callgrind gives the deeper levels of a recursion a name of their own.
    let name = |text: &str| text.split([' ', '\'']).next().unwrap().to_owned();
    for line in listing.lines() {
        let own = line.split_once("brief.c:").map(|(_, rest)| rest);
        if line.contains(" *  ") {
            caller = own.map_or("libc".into(), name);
        } else if let Some(callee) = own.filter(|_| line.contains(" >   ")) {
            let count = callee
                .split_once('(')
                .unwrap()
                .1
                .split_once("x)")
                .unwrap()
                .0;
            *calls.entry((caller.clone(), name(callee))).or_default() +=
                count.parse::<u64>().unwrap();
        }
    }
    calls
}

#[test]
fn the_graph_of_own_code_equals_callgrinds() {
    let scratch = tempfile::tempdir().unwrap();
    let [ours, theirs, picture] =
        ["a.callgrind", "b", "c.svg"].map(|name| scratch.path().join(name));
    let mut command = tracer("brief.c", "--own-code");
    run(command
        .arg("-o")
        .arg(&ours)
        .arg("-o")
        .arg(&picture)
        .arg("./brief"));
    run(Command::new("valgrind")
        .args([
            "--tool=callgrind",
            &format!("--callgrind-out-file={}", theirs.display()),
        ])
        .arg(programs::program("brief.c")));
    let calls = calls_in(&ours);
    assert_eq!(calls.len(), 14);
    let theirs = calls_in(&theirs);
    // Callgrind follows returns by the stack pointer, which a call on ARM64 leaves alone.
    if cfg!(target_arch = "x86_64") {
        assert_eq!(calls, theirs);
    }
    for function in ["add", "subtract"] {
        let [ours, theirs] = [&calls, &theirs].map(|calls| {
            let own = calls.iter().filter(|((_, callee), _)| callee == function);
            own.map(|(_, count)| count).sum::<u64>()
        });
        assert_eq!(ours, theirs, "{function}");
    }
    let picture = fs::read_to_string(picture).unwrap();
    assert!(picture.contains(">176×<") && picture.contains(">jump_through_pointer<"));
}

/// How many bytes of a process's program differ from its file.
fn changed_bytes(pid: u32) -> usize {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let fields = Vec::from_iter(
        maps.lines()
            .find(|line| line.contains("r-xp"))
            .unwrap()
            .split([' ', '-']),
    );
    let [start, end, offset] = [0, 1, 4].map(|n| u64::from_str_radix(fields[n], 16).unwrap());
    let [loaded, stored] = [("mem", start), ("exe", offset)].map(|(file, at)| {
        let mut bytes = vec![0; (end - start) as usize];
        fs::File::open(format!("/proc/{pid}/{file}"))
            .unwrap()
            .read_at(&mut bytes, at)
            .unwrap();
        bytes
    });
    loaded.iter().zip(stored).filter(|(a, b)| *a != b).count()
}

#[test]
fn hundreds_of_probes_mislead_no_recorder_and_leave_with_the_tracer() {
    let target = Running::ready(&mut Command::new(programs::program("many_functions.c")));
    for signal in ["INT", "KILL"] {
        let attached = Attached::start("many_functions.c", "-f step_* -f one_round", &target);
        assert!(changed_bytes(target.pid()) >= 512);
        let recording = record_pid(target.pid(), "1s");
        assert!(recording.total() > 0);
        for stack in recording.stacks.iter().filter(|stack| stack.is_whole()) {
            let mut own = stack.frames.iter().skip_while(|frame| *frame != "main");
            assert!(
                own.next().is_some() && own.next().is_none_or(|frame| !frame.starts_with("step"))
            );
            assert!(
                own.filter(|frame| frame.starts_with("step")).count() <= 1,
                "{:?}",
                stack.frames
            );
        }

        attached.0.signal(signal);
        let traced = attached.wait();
        if signal == "INT" {
            assert_eq!(traced.code, Some(0));
            let (rounds, steps) = (traced.calls("one_round").0, traced.calls("step_1230").0);
            assert!(rounds.abs_diff(steps) <= 1);
        }
        eventually("the target to run as before", || {
            let status = fs::read_to_string(format!("/proc/{}/status", target.pid())).unwrap();
            let is_free = status.contains("TracerPid:\t0\n") && status.contains("(running)");
            (is_free && changed_bytes(target.pid()) == 0).then_some(())
        });
    }
}
