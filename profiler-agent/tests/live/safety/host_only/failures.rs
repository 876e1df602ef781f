//! Workers, stages and file systems that stop answering, and files that are cut short.

use std::fs;
use std::process::Command;

use aya::maps::MapInfo;

use super::scene::Scene;
use crate::export::collector::patiently;
use crate::support::agent::value;
use crate::support::{Running, run};

const RESTARTS: &str = "profiler_worker_restarts_total";
const STALLED: &str = "profiler_stalled_calls";

/// One may have ended meanwhile.
fn signal_workers(scene: &Scene, signal: &str) {
    let mut kill = Command::new("sh");
    kill.args(["-c", r#"kill -s "$0" "$@" || :"#, signal]);
    run(kill.args(scene.workers()));
}

pub fn hung_workers_are_replaced_and_a_kill_leaves_nothing() {
    let mut scene = Scene::start(|_| {});
    signal_workers(&scene, "STOP");
    scene.run("./chain 300");
    scene.wait_for("new workers", |metrics| value(metrics, RESTARTS) >= 2.0);
    scene.assert_profiles("later");

    // A program keeps its maps, and a timer or a probe its program.
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", scene.agent.process.pid())).unwrap();
    let maps = Vec::from_iter(descriptors.filter_map(|entry| {
        let text = fs::read_to_string(entry.ok()?.path()).ok()?;
        let id = text.lines().find_map(|line| line.strip_prefix("map_id:"))?;
        id.trim().parse::<u32>().ok()
    }));
    let exists = |&id: &u32| MapInfo::from_id(id).is_ok();
    assert!(maps.len() > 5 && maps.iter().all(exists), "{maps:?}");
    let workers = scene.workers();
    assert!(!workers.is_empty());
    scene.agent.process.signal("KILL");
    let is_alive = |pid: &String| {
        fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|text| !text.contains("zombie"))
    };
    patiently("maps and workers to go", || {
        (!maps.iter().any(exists) && !workers.iter().any(is_alive)).then_some(())
    });
}

pub fn hung_stage_fails_the_health_check() {
    let scene = Scene::start(|_| {});
    let threads = fs::read_dir(format!("/proc/{}/task", scene.agent.process.pid())).unwrap();
    let threads = Vec::from_iter(threads.map(|entry| entry.unwrap().path()));
    let walker = patiently("the walker", || {
        let name = |thread| fs::read_to_string(std::path::Path::join(thread, "comm"));
        (threads.iter()).find(|thread| name(thread).is_ok_and(|name| name == "walker\n"))
    });
    // PTRACE_SEIZE and PTRACE_INTERRUPT stop one thread, for as long as their caller lives.
    let script = "import ctypes, signal, sys\n\
                  for request in 0x4206, 0x4207:\n  \
                    assert ctypes.CDLL(None).ptrace(request, int(sys.argv[1]), None, None) == 0\n\
                  print(flush=True); signal.pause()";
    let mut hold = Command::new("python3");
    let hold = Running::ready(hold.args(["-c", script]).arg(walker.file_name().unwrap()));
    let health_is = |status| (scene.agent.get("/healthz", None).0 == status).then_some(());
    assert!(health_is(200).is_some());
    patiently("the check to fail", || health_is(503));
    drop(hold);
    patiently("the check to pass", || health_is(200));
}

#[test]
fn stalled_file_system_costs_only_the_programs_that_use_it() {
    let mut scene = Scene::start(|_| {});
    // The library is too large to be copied, and stays in the page cache for its program.
    scene.run(
        "mkdir real slow; cp libchurn.so real; truncate -s 3M real/libchurn.so real/unread
         bindfs -f -o kernel_cache real slow & server=$!
         until [ -e slow/unread ]; do kill -0 $server; sleep 0.1; done
         nice ./churn library slow/libchurn.so 600000 & user=$!
         python3 stalled_name.py slow/unread mapped &
         until [ -e mapped ]; do kill -0 $!; sleep 0.1; done",
    );
    scene.stacks_with(|stack| stack.is_whole() && stack.has("in_library"));
    scene.run("kill -STOP $server");
    let has_logged = |scene: &Scene, text| scene.agent.log().contains(text);
    scene.wait_for("a stalled file", |_| {
        has_logged(&scene, "the file system on")
    });
    scene.run("kill -STOP $user; rm mapped");
    scene.wait_for("stalled memory", |_| {
        has_logged(&scene, "the memory of process")
    });

    signal_workers(&scene, "KILL");
    scene.assert_profiles("meanwhile");
    scene.wait_for("the count", |metrics| value(metrics, STALLED) >= 2.0);
    assert_eq!(scene.agent.get("/healthz", None).0, 200);

    scene.run("kill -CONT $server");
    scene.wait_for("recovery", |metrics| value(metrics, STALLED) == 0.0);
    scene.run("cp churn again; cp libchurn.so real/new.so; ./again library slow/new.so 500");
    let stacks = scene.stacks_with(|stack| stack.process == "again");
    (stacks.only(|stack| stack.process == "again")).assert_whole(&["run_library", "in_library"]);
}

#[test]
fn library_debug_file_and_perf_map_are_truncated_while_in_use() {
    let mut scene = Scene::start(|_| {});
    // Each round cuts the files at another moment of their use. Their programs die of it.
    scene.run_watched(
        "objcopy --only-keep-debug libchurn.so names.debug
         objcopy --strip-all --add-gnu-debuglink=names.debug libchurn.so bare.so
         truncate -s 3M bare.so
         for n in $(seq 12); do
             mkdir $n; cp bare.so names.debug $n
             ./churn library $n/bare.so 600000 & user=$!
             ./churn generate 100000 100 & generator=$!
             sleep $((n * 20))e-3; truncate -s $((n * 100)) $n/names.debug /tmp/perf-$generator.map
             sleep 0.05; truncate -s $((n * 100)) $n/bare.so
             sleep 0.05; kill $user $generator 2>/dev/null || :
         done",
        |_| {},
    );
    scene.assert_profiles("afterwards");
    scene.stacks_with(|stack| stack.has("run_library"));
}
