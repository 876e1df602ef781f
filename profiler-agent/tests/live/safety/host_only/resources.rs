//! Programs and code without end, against the agent's memory, descriptors and tables.

use serde_json::json;

use super::scene::{MIB, PROCESS_BLOCKS, Scene, memory_of, shedding};
use crate::export::collector::patiently;
use crate::support::agent::value;
use crate::support::eventually;

fn agent_mib(metrics: &str) -> f64 {
    memory_of(metrics, "agent") / MIB
}

/// Samples that are still queued take memory too, so this may take a moment.
#[track_caller]
fn assert_grew_less_than(scene: &Scene, usual: &str, mib: f64) {
    let metrics = scene.wait_for("memory to settle", |metrics| {
        agent_mib(metrics) < agent_mib(usual) + mib
    });
    assert_eq!(shedding(&metrics), [false; 3]);
    assert!(!scene.agent.log().contains("shedding"));
}

#[test]
fn five_thousand_deleted_programs_and_an_overflow_leave_nothing_held() {
    let mut scene = Scene::start(|agent| {
        agent.arg("--frequency=199");
    });
    scene.assert_profiles("before");
    let (usual, descriptors) = (scene.metrics(), scene.descriptors());
    scene.run("mkdir mount; mount -t tmpfs none mount; cd mount");
    let mut most_blocks = 0.0;
    for _ in 0..5 {
        scene.run_watched("../churn programs 1000", |metrics| {
            most_blocks = value(metrics, PROCESS_BLOCKS).max(most_blocks);
        });
    }
    assert!(most_blocks > 5.0, "{most_blocks}");

    // One process rewrites its table until that of a sleeper has had to make way.
    scene.run("cd ..; ./churn burn 100 600 &");
    let evictions = r#"profiler_table_evictions_total{part="processes"}"#;
    eventually("an overflow", || {
        scene.run("./many_mappings ./libstep.so");
        (value(&scene.metrics(), evictions) > 0.0).then_some(())
    });
    scene.run("kill $!; wait");
    scene.assert_profiles("after");

    // Only the shell is left.
    scene.wait_for("tables and descriptors to be given back", |metrics| {
        value(metrics, PROCESS_BLOCKS) <= 1.0 && scene.descriptors() <= descriptors
    });
    assert_grew_less_than(&scene, &usual, 48.0);
    scene.run("n=0; until umount mount 2>/dev/null; do [ $((n += 1)) -lt 90 ]; sleep 1; done");
}

#[test]
fn endless_generated_code_takes_bounded_memory_and_the_newest_has_its_name() {
    let mut scene = Scene::start(|_| {});
    scene.assert_profiles("before");
    let usual = scene.metrics();
    // 120 MB of names, each at an address of its own.
    scene.run("./churn generate 40000 3000 &");
    patiently("the last function", || {
        let request = json!({"selection": {"focus": "^generated_40000 "}});
        scene.ask("Status", request)["total"]["samples"]
            .as_str()
            .map(drop)
    });
    assert_grew_less_than(&scene, &usual, 64.0);
}
