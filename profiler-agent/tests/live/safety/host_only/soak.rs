//! Churn, queries and a failing back end, all at once. `cargo xtask soak` runs it for long.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::json;

use super::scene::{
    MIB, PROCESS_BLOCKS, Scene, cpu_seconds, memory_of, shedding, true_cpu_seconds,
};
use crate::export::collector::{Collector, patiently};
use crate::support::agent::{integer, value};

const SHORT: Duration = Duration::from_secs(20);
/// From this length on, the caches have filled before the run's last two fifths.
const LONG: Duration = Duration::from_secs(15 * 60);
const READINGS: u32 = 30;

/// The back end has each in turn. `None` is one that is down.
const MOODS: [Option<&str>; 6] = [
    None,
    Some("slow"),
    Some("hang"),
    Some("unavailable"),
    Some("throttle"),
    Some("accept"),
];

/// New Python functions without end, on a twentieth of a CPU.
const PYTHON: &str = "import itertools, time
for n in itertools.count():
    before = time.process_time()
    exec(f'def made_{n}():\\n for _ in range(50000): pass\\nmade_{n}()', {})
    time.sleep(19 * (time.process_time() - before))";

/// What is read, and by how much its mean may rise from one fifth of a long run to the next.
const GAUGES: [(&str, f64); 5] = [
    ("agent MiB", 8.0),
    ("worker MiB", 20.0),
    ("descriptors", 150.0),
    ("process blocks", 50.0),
    ("rule blocks", 50.0),
];

fn read_gauges(scene: &Scene) -> [f64; 5] {
    let metrics = scene.metrics();
    assert_eq!(shedding(&metrics), [false; 3], "{}", scene.agent.log());
    [
        memory_of(&metrics, "agent") / MIB,
        memory_of(&metrics, "worker") / MIB,
        scene.descriptors() as f64,
        value(&metrics, PROCESS_BLOCKS),
        value(&metrics, r#"profiler_table_blocks{part="rules"}"#),
    ]
}

/// Asks in turn for each of these, until the end.
fn query(scene: &Scene, methods: &[&str], has_ended: &AtomicBool) {
    for method in methods
        .iter()
        .cycle()
        .take_while(|_| !has_ended.load(Relaxed))
    {
        let request = json!({"selection": {"last": "60s"}});
        scene.ask(method, request);
        std::thread::sleep(Duration::from_secs(3));
    }
}

/// Ends the queries, also when a check fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn resources_level_off_and_every_sample_is_accounted_for() {
    let duration = std::env::var("PROFILER_TEST_SOAK");
    let duration = duration.map_or(SHORT, |text| humantime::parse_duration(&text).unwrap());
    let collector = Collector::new("grpc", "127.0.73.1");
    let mut receiver = Some(collector.start(json!({})));
    let mut scene = Scene::start(|agent| {
        collector.aim(agent, "http");
        agent.arg("--export-timeout=4s");
    });
    scene.run(&format!(
        "./churn everything & churn=$!; python3 -c \"{PYTHON}\" & python=$!"
    ));

    let (started, has_ended, mut readings) = (Instant::now(), AtomicBool::new(false), Vec::new());
    std::thread::scope(|scope| {
        let _end = SetOnDrop(&has_ended);
        for methods in [["HotStacks", "TimeSeries"], ["FlameGraph", "HotFunctions"]] {
            let (scene, has_ended) = (&scene, &has_ended);
            scope.spawn(move || query(scene, &methods, has_ended));
        }
        println!("time, {}", GAUGES.map(|(name, _)| name).join(", "));
        for number in 1..=READINGS {
            // No outage is so long that the exporter's wait for a retry outlasts the test.
            let turn = started.elapsed().as_secs() / (duration.as_secs() / 6).clamp(1, 30);
            match MOODS[turn as usize % MOODS.len()] {
                Some(mood) => {
                    collector.write("mood", mood);
                    receiver.get_or_insert_with(|| collector.start(json!({})));
                }
                None => receiver = None,
            }
            let due = started + duration * number / READINGS;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            readings.push(read_gauges(&scene));
            println!(
                "{:.0?}, {:.0?}",
                started.elapsed(),
                readings.last().unwrap()
            );
        }
    });
    collector.write("mood", "accept");
    let _receiver = receiver.unwrap_or_else(|| collector.start(json!({})));

    let used = true_cpu_seconds(scene.agent.target.pid());
    scene.run("kill $churn $python; wait");
    scene.wait_for("the tables to empty", |metrics| {
        value(metrics, PROCESS_BLOCKS) <= 1.0
    });
    check_totals(&scene, &collector, used, duration >= LONG);
    if duration >= LONG {
        check_levels(&readings);
    }
}

fn check_totals(scene: &Scene, collector: &Collector, used_seconds: f64, is_long: bool) {
    let metrics = scene.metrics();
    let everything = json!({"selection": {"last": "1209600s"}});
    let status = scene.ask("Status", everything);
    let stored = integer(&status["total"]["samples"]);
    let lost = ["ring_full", "queue_full"].map(|reason| {
        value(
            &metrics,
            &format!("profiler_lost_samples_total{{reason=\"{reason}\"}}"),
        )
    });
    let ratio = cpu_seconds(&metrics) / used_seconds;
    println!(
        "{stored} samples stored, {lost:?} lost: {ratio:.3} of the kernel's account of CPU time"
    );

    assert!(stored > 50);
    assert_eq!(value(&metrics, "profiler_samples_total"), stored as f64);
    let lost_in_history = integer(&status["coverage"]["lost"]["samples"]);
    assert_eq!(lost.iter().sum::<f64>(), lost_in_history as f64);
    let margin = if is_long { 1.15 } else { 2.5 };
    assert!((1.0 / margin..margin).contains(&ratio));
    assert!(!is_long || value(&metrics, "profiler_worker_restarts_total") == 0.0);
    patiently("the export", || {
        let sent = value(&scene.metrics(), "profiler_export_sent_samples_total");
        (sent == stored as f64).then_some(())
    });
    collector.wait_for(stored);
}

fn check_levels(readings: &[[f64; 5]]) {
    let mut fifths = readings.rchunks(readings.len() / 5);
    let [last, before] = [(); 2].map(|()| fifths.next().unwrap());
    for (n, (name, slack)) in GAUGES.into_iter().enumerate() {
        let mean =
            |part: &[[f64; 5]]| part.iter().map(|all| all[n]).sum::<f64>() / part.len() as f64;
        let (before, last) = (mean(before), mean(last));
        assert!(last <= before + slack, "{name}: from {before} to {last}");
    }
}
