//! Shedding, and recovery.

use std::time::Duration;

use serde_json::json;

use super::scene::{Scene, cpu_seconds, memory, shedding, true_cpu_seconds};
use crate::support::agent::{list, value};
use crate::support::eventually;

const FREQUENCY: &str = "profiler_frequency_hertz";

fn start(flags: &str) -> Scene {
    Scene::start(|agent| {
        agent.args(flags.split(' '));
    })
}

/// Runs a new program, and returns whether the agent has the line of its hot function.
fn has_lines(scene: &mut Scene, name: &str) -> bool {
    scene.run(&format!("cp chain {name}"));
    eventually("a sample", || {
        scene.run(&format!("./{name} 200"));
        let selection = json!({"selector": format!("{{process='{name}'}}")});
        let request = json!({"selection": selection, "grouping": "GROUPING_LINE"});
        let answer = scene.ask("HotFunctions", request);
        let mut rows = list(&answer["functions"]).iter();
        Some(rows.find(|row| row["frame"]["function"] == "inner")?["line"].is_number())
    })
}

pub fn memory_is_shed_in_order_and_taken_back() {
    let mut scene = Scene::start(|_| {});
    assert!(has_lines(&mut scene, "before"));
    let budget = (3.0 * memory(&scene.metrics())).round();
    scene = start(&format!("--memory-budget={budget}"));

    // Each of these sleeps on a perf map of 14 MB, or of its share at the time if that is less.
    eventually("caches to be shed", || {
        let metrics = scene.metrics();
        if memory(&metrics) < 0.85 * budget {
            scene.run(r#"./churn generate 3500 3900 & pids="$pids $!""#);
        }
        std::thread::sleep(Duration::from_millis(500));
        shedding(&metrics)[1].then_some(())
    });
    scene.run("kill $pids; wait");
    let log = scene.agent.log();
    let (before, _) = log
        .split_once("shedding lines and caches, at 997")
        .expect(&log);
    assert!(before.contains("shedding lines, at 997"), "{log}");

    let metrics = scene.wait_for("recovery", |metrics| shedding(metrics) == [false; 3]);
    assert!(memory(&metrics) < 0.7 * budget);
    assert!(has_lines(&mut scene, "after"));
}

pub fn cpu_totals_stay_right_at_a_lower_frequency() {
    // No frequency is low enough for this budget.
    let mut scene = start("--cpu-budget=0.0001%");
    scene.run("./chain 600000 &");
    let slow = scene.wait_for("31 Hz", |metrics| value(metrics, FREQUENCY) < 32.0);
    assert_eq!(shedding(&slow), [true, false, true]);
    let ratio = cpu_seconds(&slow) / true_cpu_seconds(scene.agent.target.pid());
    assert!((0.4..2.5).contains(&ratio), "{ratio} of the kernel's time");

    // From here on there are too few for a total, but each must stand for its whole period.
    let samples = |metrics: &str| value(metrics, "profiler_samples_total");
    let later = scene.wait_for("samples", |metrics| {
        samples(metrics) >= samples(&slow) + 4.0
    });
    let each = (cpu_seconds(&later) - cpu_seconds(&slow)) / (samples(&later) - samples(&slow));
    let periods = [&slow, &later].map(|metrics| 1.0 / value(metrics, FREQUENCY));
    assert!(
        (0.45 * periods[0]..2.5 * periods[1]).contains(&each),
        "{each} s for {periods:?}"
    );

    scene.run("kill $!");
    assert!(!has_lines(&mut scene, "plain"));
}

pub fn frequency_is_shed_and_taken_back() {
    // On any machine, deep stacks at this rate cost many times as much, and idleness a small part.
    let mut scene = start("--cpu-budget=2% --frequency=4999");
    scene.run("until [ -e enough ]; do ./deep 900 16; done &");
    scene.wait_for("a lower frequency", |metrics| shedding(metrics)[2]);
    scene.run(": >enough; wait");
    let metrics = scene.wait_for("recovery", |metrics| {
        // A scrape costs CPU too.
        std::thread::sleep(Duration::from_secs(1));
        shedding(metrics) == [false; 3]
    });
    assert_eq!(value(&metrics, FREQUENCY), 4999.0);
}
