//! The metrics of services, and what `deploy` builds on them.

mod host_only;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::labels::Tree;
use crate::support::agent::{Agent, value};
use crate::support::programs::program;
use crate::support::{Running, eventually};

/// A cgroup that may use a third of a core, in whichever version has the CPU controller.
fn limited_pod() -> Tree {
    let version_1 = Path::new("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists();
    let (root, quota, weight) = match version_1 {
        true => ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "cpu.shares"),
        false => ("/sys/fs/cgroup", "cpu.max", "cpu.weight"),
    };
    let pod = Tree(
        TempDir::with_prefix_in("profiler-test-", root)
            .unwrap()
            .keep(),
    );
    if !pod.0.join(quota).exists() {
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu").unwrap();
    }
    fs::write(pod.0.join(quota), "33000").unwrap();
    // On a busy machine it would otherwise get too little time to reach its limit.
    fs::write(pod.0.join(weight), "10000").unwrap();
    pod
}

/// `phases.c`, in a cgroup without a limit of its own.
fn phases_in(pod: &Tree, seconds: u32, depth: u32) -> Running {
    let arguments = [seconds, depth].map(|number| number.to_string());
    let target = Running::ready(Command::new(program("phases.c")).args(arguments));
    pod.add("container", target.pid());
    target
}

fn agent_under(host_root: &Path, target: Running) -> Agent {
    Agent::start_on(target, TempDir::new().unwrap(), |command| {
        command.arg("--host-root").arg(host_root);
    })
}

/// Periods, throttled periods and throttled seconds.
fn cpu_stat(pod: &Tree) -> [f64; 3] {
    let stat = fs::read_to_string(pod.0.join("cpu.stat")).unwrap();
    let seconds = match stat.contains("throttled_usec") {
        true => value(&stat, "throttled_usec") / 1e6,
        false => value(&stat, "throttled_time") / 1e9,
    };
    [
        value(&stat, "nr_periods"),
        value(&stat, "nr_throttled"),
        seconds,
    ]
}

#[test]
fn throttling_by_an_ancestor_is_the_kernels_and_functions_sum_to_their_service() {
    let pod = limited_pod();
    let host = TempDir::new().unwrap();
    symlink("/sys", host.path().join("sys")).unwrap();
    let agent = agent_under(host.path(), phases_in(&pod, 1, 1));
    let exported = |metrics: &str| {
        ["periods", "throttled_periods", "throttled_seconds"].map(|name| {
            value(
                metrics,
                &format!(r#"profiler_cpu_{name}_total{{service_name="phases"}}"#),
            )
        })
    };
    // Both accounts, at a moment when the kernel's stands still.
    let read_both = || {
        agent.settle();
        eventually("the counters to rest", || {
            let (before, metrics) = (cpu_stat(&pod), agent.metrics());
            (before == cpu_stat(&pod)).then_some((before, metrics))
        })
    };
    agent.wait_for_samples();
    let (kernel_before, before) = read_both();
    agent.target.signal("CONT");
    let function = |name| format!(r#"function="{name}",service_name="phases"}}"#);
    eventually("throttling, and both functions", || {
        let metrics = agent.metrics();
        let is_listed = |name| metrics.contains(&function(name));
        let is_throttled = cpu_stat(&pod)[1] >= kernel_before[1] + 3.0;
        (is_throttled && is_listed("ebb") && is_listed("flow")).then_some(())
    });
    let (kernel_after, after) = read_both();
    for at in 0..3 {
        let ours = exported(&after)[at] - exported(&before)[at];
        let kernels = kernel_after[at] - kernel_before[at];
        assert!(
            ours > 0.0 && (ours - kernels).abs() < 1e-6,
            "{kernels}\n{before}\n{after}"
        );
    }

    let functions = after
        .lines()
        .filter(|line| line.starts_with("profiler_function_cpu") && line.contains("phases"));
    let seconds = functions.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    let service = value(
        &after,
        r#"profiler_cpu_seconds_total{service_name="phases"}"#,
    );
    assert!((seconds.sum::<f64>() - service).abs() < 1e-6, "{after}");

    let empty = TempDir::new().unwrap();
    let blind = agent_under(empty.path(), phases_in(&pod, 1, 1));
    blind.wait_for_samples();
    assert!(!blind.metrics().contains("throttled"));
}

fn deploy(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../deploy")
        .join(path)
}
