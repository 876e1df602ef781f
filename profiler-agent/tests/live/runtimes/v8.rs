//! Node.js's frames, among those of C++.

use std::path::Path;
use std::process::Command;

use super::{Attached, folder_with, installed, record_attached};
use crate::support::names::line_of;
use crate::support::{Recording, Stack, is_guest};

const MODULE: &str = "[javascript]";
const SOURCE: &str = include_str!("../../programs/chain.js");

fn record(node: &Path, flags: &[&str], scenario: &str, seconds: f64) -> Attached {
    let folder = folder_with("chain.js", SOURCE);
    let seconds = if is_guest() { 4.0 * seconds } else { seconds };
    let mut command = Command::new(node);
    command.args(flags).arg(folder.path().join("chain.js"));
    record_attached(command.args([scenario, &seconds.to_string()]))
}

fn chains() -> [Vec<&'static str>; 7] {
    [
        vec!["chains", "repeat", "buy", "checkout", "größe", "spin"],
        vec!["chains", "repeat", "parse", "revive", "spin"],
        vec!["chains", "repeat", "match", "(regular expression)"],
        vec!["repeat", "cross", "(WebAssembly)", "revive", "spin"],
        [&["repeat", "dive"][..], &["descend"; 201], &["spin"]].concat(),
        vec!["handle", "load", "repeat", "revive", "spin"],
        vec!["beside", "repeat", "revive", "spin"],
    ]
}

fn is_known(stack: &Stack) -> bool {
    stack.is_whole() && chains().iter().any(|chain| stack.has_chain(chain))
}

/// Checks all but the share of known chains, and returns the stacks that should have one.
fn check_chains(attached: &Attached, is_optimized: bool) -> Recording {
    let mut stacks = attached.in_module(MODULE);
    for stack in &mut stacks.stacks {
        stack.frames.retain(|name| !name.starts_with("Builtins_"));
    }
    // Starting a worker, compiling and reading the clock are other work.
    let stacks = stacks.only(|stack| {
        let is_at_work = stack.has("spin") && !stack.has("wait");
        is_at_work || stack.has("(regular expression)") || !stack.is_whole()
    });
    for chain in chains() {
        let count = stacks.count(|stack| stack.has_chain(&chain));
        assert!(count > 25, "{chain:?}\n{stacks}");
    }
    // Optimizers mix the instructions of neighbouring lines. Only those of calls are exact.
    for (function, mark, least) in [
        ("checkout", "at: method", 0.9),
        ("größe", "at: nested", 0.9),
        ("spin", "at: spin", if is_optimized { 0.4 } else { 0.9 }),
    ] {
        attached.assert_place(MODULE, function, ("chain.js", line_of(SOURCE, mark)), least);
    }

    let parsing = (attached.recording).only(|stack| stack.has("parse") && stack.has("revive"));
    parsing.assert_share(0.97, |stack| {
        let from_parse = stack.frames.iter().skip_while(|name| *name != "parse");
        let between = from_parse.skip(1).take_while(|name| *name != "revive");
        // `JSON.parse` is C++, with no names where Node.js is stripped.
        let (builtins, native): (Vec<_>, Vec<_>) =
            between.partition(|name| name.starts_with("Builtins_"));
        stack.has("__libc_start_main")
            && builtins.iter().any(|name| *name == "Builtins_JSEntry")
            && native.len() > 1
    });
    stacks
}

#[test]
fn known_chains_are_whole_through_native_code_promises_and_workers() {
    for node in installed("node") {
        let attached = record(&node, &[], "chains", 0.25);
        attached.assert_chains(&check_chains(&attached, true), is_known);
    }
}

mod host_only {
    use std::collections::HashMap;

    use profiler_store::Origin;
    use serde_json::Value;

    use super::*;
    use crate::support::names::saver;
    use crate::support::{Running, profiler, record_pid, run};

    #[test]
    fn every_tier_has_the_same_chains_and_lines() {
        let tiers: [(&[&str], bool); 3] = [
            (&["--max-opt=0", "--no-short-builtin-calls"], false),
            (&["--max-opt=1", "--always-sparkplug"], false),
            (&["--no-concurrent-recompilation"], true),
        ];
        for node in installed("node") {
            let has_maglev = "process.config.variables.v8_enable_maglev";
            let has_maglev = run(Command::new(&node).args(["-p", has_maglev])).contains('1');
            let maglev = has_maglev.then_some((&["--max-opt=2", "--maglev"][..], true));
            for (flags, inlines) in tiers.into_iter().chain(maglev) {
                println!("{node:?} {flags:?}");
                let attached = record(&node, flags, "chains", 0.15);
                check_chains(&attached, inlines).assert_share(0.97, is_known);
                let mut frames = attached.profile.locations.iter().flat_map(|at| &at.frames);
                let is_inlined =
                    frames.any(|own| &*own.function == "größe" && own.origin == Origin::Inlined);
                assert_eq!(is_inlined, inlines);
            }
        }
    }

    #[test]
    fn code_that_is_moved_or_freed_never_has_the_name_of_other_code() {
        let flags = [
            "--expose-gc",
            "--compact-on-every-full-gc",
            "--no-compilation-cache",
        ];
        for node in installed("node") {
            let attached = record(&node, &flags, "churn", 2.0);
            let mut named = 0;
            for sample in &attached.profile.samples {
                let frames = Vec::from_iter(attached.frames_of(&sample.stack, MODULE));
                for (at, frame) in frames.iter().enumerate() {
                    let Some(number) = frame.function.strip_prefix("made_") else {
                        continue;
                    };
                    let number: u32 = number.parse().unwrap();
                    assert_eq!(frame.file.as_deref(), Some(&*format!("/made/{number}.js")));
                    assert!([0, 1 + number % 7].contains(&frame.line), "{frame:?}");
                    let other = ["odd", "even"][number as usize % 2];
                    assert!(frames[at..].iter().all(|caller| &*caller.function != other));
                    named += sample.weight.count;
                }
            }
            assert!(named > 100, "{}", attached.recording);
        }
    }

    /// Each function's samples in `file`, with those of the builtins and the C++ that it calls.
    type Counts = HashMap<String, f64>;

    fn counts_of_v8(profile: &Value, file: &str) -> Counts {
        let nodes = profile["nodes"].as_array().unwrap();
        let by_id: HashMap<_, _> = nodes.iter().map(|node| (&node["id"], node)).collect();
        let (mut counts, mut waiting) = (Counts::new(), vec![(&nodes[0], &nodes[0])]);
        while let Some((node, caller)) = waiting.pop() {
            let owner = if node["callFrame"]["url"] == "" {
                caller
            } else {
                node
            };
            let [url, name] = ["url", "functionName"].map(|key| owner["callFrame"][key].as_str());
            if url.unwrap().ends_with(file) {
                let name = name
                    .filter(|name| !name.is_empty())
                    .unwrap_or("(anonymous)");
                *counts.entry(name.into()).or_default() += node["hitCount"].as_f64().unwrap();
            }
            let children = node["children"].as_array().into_iter().flatten();
            waiting.extend(children.map(|id| (by_id[id], owner)));
        }
        counts
    }

    fn own_counts(attached: &Attached, file: &str) -> Counts {
        let mut counts = Counts::new();
        for sample in &attached.profile.samples {
            // V8 counts its collector apart, and cannot see its own handler of signals.
            let locations = sample
                .stack
                .iter()
                .map(|&at| &attached.profile.locations[at as usize]);
            let is_apart = locations.flat_map(|at| &at.frames).any(|frame| {
                ["::CollectGarbage", "::HandleProfilerSignal"]
                    .iter()
                    .any(|part| frame.function.contains(part))
            });
            let mut frames = attached.frames_of(&sample.stack, MODULE);
            if let Some(frame) = frames.find(|frame| frame.file.is_some())
                && frame.file.as_ref().unwrap().ends_with(file)
                && !is_apart
            {
                *counts.entry(frame.function.to_string()).or_default() +=
                    sample.weight.count as f64;
            }
        }
        counts
    }

    #[test]
    fn the_typescript_compiler_is_whole_and_agrees_with_v8s_own_profiler() {
        const FILE: &str = "/_tsc.js";
        let compiler = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/ui/node_modules/typescript/lib"
        );
        for node in installed("node") {
            let folder = folder_with("empty.ts", "");
            let file = folder.path().join("profile.pb.gz");
            let output = saver(&file)
                .current_dir(&folder)
                .arg("--")
                .arg(&node)
                .args([
                    "--cpu-prof",
                    "--cpu-prof-name=v8.json",
                    &format!("{compiler}{FILE}"),
                ])
                .args(["--noEmit", "--lib", "esnext,dom", "empty.ts"])
                .output()
                .unwrap();
            assert!(output.status.success(), "{output:?}");
            let attached = Attached::read(&file, String::from_utf8_lossy(&output.stderr).into());
            attached.recording.assert_share(0.95, |stack| {
                stack.is_whole() && !stack.has_part("code gone")
            });

            let theirs = std::fs::read(folder.path().join("v8.json")).unwrap();
            let theirs = counts_of_v8(&serde_json::from_slice(&theirs).unwrap(), FILE);
            let both = [own_counts(&attached, FILE), theirs];
            let totals = both.each_ref().map(|counts| counts.values().sum::<f64>());
            assert!(totals[0].min(totals[1]) > 100.0, "{totals:?}");
            for name in both.iter().flat_map(Counts::keys) {
                let [own, theirs] = [0, 1].map(|n| both[n].get(name).unwrap_or(&0.0) / totals[n]);
                let error = (own.max(theirs) * (1.0 / totals[0] + 1.0 / totals[1])).sqrt();
                assert!(
                    (own - theirs).abs() < 4.0 * error + 0.02,
                    "{node:?} {name}: {own} and {theirs}"
                );
            }
        }
    }

    #[test]
    fn unsupported_version_gives_native_frames_and_says_so() {
        let [old] = &installed("unsupported-node")[..] else {
            panic!("there must be one");
        };
        let script = "console.log(); (function work() { for (;;) JSON.parse('[1]') })()";
        let target = Running::ready(Command::new(old).args(["-e", script]));
        let recording = record_pid(target.pid(), "1s");
        recording.assert_share(0.5, |stack| stack.has_part("Execution::Call"));
        assert_eq!(recording.count(|stack| stack.has("work")), 0);
        let complaint = "Node.js with V8 10.2 is not supported: 20, 22, 24 and 26 are";
        assert!(recording.stderr.contains(complaint), "{recording}");
        let report = run(profiler().args(["doctor", "--pid", &target.pid().to_string()]));
        assert!(report.contains(complaint), "{report}");
    }
}
