//! CPython's frames, among those of C and of the kernel.

use std::path::Path;
use std::process::Command;

use super::{Attached, folder_with, installed, record_attached};
use crate::support::names::line_of;
use crate::support::{Stack, is_guest};

const MODULE: &str = "[python]";
const SOURCE: &str = include_str!("../../programs/chain.py");

fn record(python: &Path, scenario: &str, seconds: f64) -> Attached {
    let folder = folder_with("chain.py", SOURCE);
    let seconds = if is_guest() { 2.0 * seconds } else { seconds };
    let mut command = Command::new(python);
    command.arg(folder.path().join("chain.py"));
    record_attached(command.args([scenario, &seconds.to_string()]))
}

fn ends_with(stack: &Stack, chain: &str) -> bool {
    stack.is_whole() && format!(";{}", stack.frames.join(";")).ends_with(&format!(";{chain}"))
}

#[test]
fn known_chains_are_whole_in_every_thread_generator_and_coroutine() {
    let main = "<module>;chains";
    let thread = "Thread._bootstrap;Thread._bootstrap_inner;Thread.run";
    let chains = [
        format!(
            "{main};passes_on.<locals>.wrapper;Shop.checkout;Shop.checkout.<locals>.größe;spin"
        ),
        format!("{main};consume;produce;spin"),
        "BaseEventLoop.run_forever;BaseEventLoop._run_once;Handle._run;handle;fetch;spin".into(),
        format!("{main};sort;compare;spin"),
        format!("{main};read_zeros"),
        format!("{main};{}spin", "descend;".repeat(201)),
        format!("{thread};digest"),
        format!("{thread};beside;spin"),
    ];
    for python in installed("python") {
        let attached = record(&python, "chains", 0.3);
        // Starting threads and an event loop is other work, which counts unless it has its frames.
        let is_other_work = |stack: &Stack| {
            let is_in_work = ["spin", "digest", "read_zeros"]
                .iter()
                .any(|name| stack.has(name));
            stack.is_whole()
                && !is_in_work
                && (stack.has("<module>") || stack.has("Thread._bootstrap"))
        };
        let stacks = attached
            .in_module(MODULE)
            .only(|stack| !is_other_work(stack));
        attached.assert_chains(&stacks, |stack| {
            chains.iter().any(|chain| ends_with(stack, chain))
        });
        for chain in &chains {
            assert!(
                stacks.count(|stack| ends_with(stack, chain)) > 25,
                "{chain}\n{stacks}"
            );
        }

        for (function, mark, least) in [
            ("Shop.checkout", "at: method", 0.97),
            ("Shop.checkout.<locals>.größe", "at: nested", 0.97),
            ("spin", "at: spin", 0.9),
        ] {
            attached.assert_place(MODULE, function, ("chain.py", line_of(SOURCE, mark)), least);
        }

        let place =
            |stack: &Stack, part: &str| stack.frames.iter().position(|own| own.contains(part));
        let all = &attached.recording;
        all.only(|stack| stack.has("compare"))
            .assert_share(0.97, |stack| {
                let [root, sort, compare] = ["__libc_start_main", "sort", "compare"]
                    .map(|name| stack.frames.iter().position(|own| own == name));
                // `sorted` is C, with no name where the interpreter is stripped.
                root.is_some() && root < sort && sort.map(|at| at + 1) < compare
            });
        let reading = all.only(|stack| stack.has("read_zeros"));
        reading.assert_share(0.8, |stack| {
            let [python, kernel] = ["read_zeros", "_[k]"].map(|part| place(stack, part));
            // Between them is C, which may have no names.
            python.map(|at| at + 2) < kernel && stack.has_part("readv")
        });
    }
}

#[test]
fn code_at_the_address_of_freed_code_has_its_own_name() {
    for python in installed("python") {
        let attached = record(&python, "churn", 1.5);
        let made = attached.in_module(MODULE);
        let made =
            made.only(|stack| stack.has_part("made_") && (stack.has("even") || stack.has("odd")));
        made.assert_share(1.0, |stack| {
            let name = stack
                .frames
                .iter()
                .find_map(|own| own.strip_prefix("made_"));
            stack.has(["even", "odd"][name.unwrap().parse::<usize>().unwrap() % 2])
        });
        // What was freed before it could be read says so.
        let working = attached
            .recording
            .only(|stack| stack.has("even") || stack.has("odd"));
        working.assert_share(0.97, |stack| {
            stack.has_part("made_") || stack.has_part("[python: code gone]")
        });
    }
}

mod host_only {
    use std::collections::HashMap;

    use super::*;
    use crate::support::names::saver;
    use crate::support::{Recorder, Recording, Running, profiler, record_pid, run};

    /// By file and plain name, the share of samples in which each function is the innermost.
    fn shares(leaves: impl Iterator<Item = (String, u64)>) -> (HashMap<String, f64>, f64) {
        let mut sums = HashMap::<_, f64>::new();
        leaves.for_each(|(leaf, count)| *sums.entry(leaf).or_default() += count as f64);
        let total = sums.values().sum();
        sums.values_mut().for_each(|sum| *sum /= total);
        (sums, total)
    }

    #[test]
    fn top_functions_of_django_agree_with_py_spy() {
        let py_spy = &installed("py-spy")[0];
        let folder = folder_with("sign_in.py", include_str!("../../programs/sign_in.py"));
        let mut python = Command::new(py_spy.with_file_name("python3"));
        let target = Running::ready(python.arg("sign_in.py").current_dir(&folder));
        let (pid, ours) = (target.pid().to_string(), folder.path().join("ours.pb.gz"));
        let recorder = Recorder::start(saver(&ours).args(["--pid", &pid]));
        let theirs = folder.path().join("theirs");
        let flags = "record --format=raw --full-filenames --rate=250 --duration=10 --pid";
        run(Command::new(py_spy)
            .args(flags.split(' '))
            .args([&pid, "-o"])
            .arg(&theirs));
        drop(target);
        let ours = Attached::read(&ours, recorder.wait_for_end());
        let stacks = ours.in_module(MODULE);
        stacks.assert_share(0.95, |stack| stack.is_whole() && stack.has("<module>"));

        let (our_shares, our_total) = shares(ours.profile.samples.iter().filter_map(|sample| {
            let leaf = ours.frames_of(&sample.stack, MODULE).next()?;
            let name = leaf.function.rsplit('.').next()?;
            Some((
                format!("{name} ({}", leaf.file.as_ref()?),
                sample.weight.count,
            ))
        }));
        let theirs = Recording::parse(&std::fs::read_to_string(theirs).unwrap());
        let (their_shares, their_total) = shares(theirs.stacks.iter().filter_map(|stack| {
            Some((stack.frames.last()?.rsplit_once(':')?.0.into(), stack.count))
        }));
        let mut top = Vec::from_iter(&our_shares);
        top.sort_by(|a, b| b.1.total_cmp(a.1));
        assert!(their_total > 500.0, "{their_total}");
        for &(function, &ours) in &top[..10] {
            let theirs = their_shares.get(function).copied().unwrap_or(0.0);
            let error = (ours.max(theirs) * (1.0 / our_total + 1.0 / their_total)).sqrt();
            let row = format!("{ours:.3} {theirs:.3} ±{error:.3} {function}");
            println!("{row}");
            assert!((ours - theirs).abs() < 0.02 + 5.0 * error, "{row}");
        }
    }

    #[test]
    fn too_deep_a_stack_keeps_its_leaf_end_and_is_marked() {
        for python in installed("python") {
            let stacks = record(&python, "too_deep", 0.2).in_module(MODULE);
            stacks
                .only(|stack| stack.has("spin"))
                .assert_share(0.97, |stack| {
                    let [reason, between @ .., _] = &stack.frames[..] else {
                        return false;
                    };
                    reason == "[truncated: deeper than 1024 frames]"
                        && between.len() > 200
                        && between.iter().all(|name| name == "descend")
                });
        }
    }

    #[test]
    fn unsupported_version_gives_native_frames_and_says_so() {
        let [old] = &installed("unsupported-python")[..] else {
            panic!("there must be one");
        };
        let script = "print(flush=True)\nwhile True: sum(range(1000))";
        let target = Running::ready(Command::new(old).args(["-c", script]));
        let recording = record_pid(target.pid(), "1s");
        recording.assert_whole(&["_PyEval_EvalFrameDefault"]);
        assert_eq!(recording.count(|stack| stack.has("<module>")), 0);
        let complaint = "CPython 3.9 is not supported: 3.10 to 3.15 are";
        assert!(recording.stderr.contains(complaint), "{recording}");
        let report = run(profiler().args(["doctor", "--pid", &target.pid().to_string()]));
        assert!(report.contains(complaint), "{report}");

        let agent =
            crate::support::agent::Agent::start_on(target, tempfile::tempdir().unwrap(), |_| {});
        let series =
            r#"profiler_runtime_processes_total{outcome="unsupported",runtime="cpython"} 1"#;
        crate::support::eventually("the counter", || {
            agent.metrics().contains(series).then_some(())
        });
    }
}
