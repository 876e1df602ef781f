//! `profiler doctor`.

use std::process::Command;

use serde_json::Value;

use crate::support::{profiler, profiler_path, run};

/// The report of `doctor --json`, whose exit status must agree with it.
fn examine(doctor: &mut Command) -> Value {
    let output = doctor.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(&output.stderr)));
    assert_eq!(report["can_profile"], output.status.success(), "{report:#}");
    report
}

/// Runs the doctor under the commands of `wrapper`.
fn examine_under(wrapper: &str) -> Value {
    let script = format!(r#"{wrapper} "$0" doctor --json"#);
    let mut command = Command::new("unshare");
    examine(
        command
            .args(["--mount", "sh", "-ec", &script])
            .arg(profiler_path()),
    )
}

#[track_caller]
fn assert_finding(findings: &Value, check: &str, status: &str, remedy: &str) {
    let is_it = |found: &Value| {
        let has_remedy = found["remedy"]
            .as_str()
            .unwrap_or_default()
            .contains(remedy);
        found["check"] == check && found["status"] == status && has_remedy
    };
    assert!(
        findings.as_array().unwrap().iter().any(is_it),
        "{check}: {findings:#}"
    );
}

#[test]
fn a_fit_host_really_loads_the_sampler() {
    let report = examine(profiler().args(["doctor", "--json"]));
    assert_eq!(report["can_profile"], true);
    for check in [
        "privileges",
        "CAP_BPF",
        "kernel",
        "btf",
        "cgroups",
        "worker",
        "sampler",
    ] {
        assert_finding(&report["host"], check, "ok", "");
    }
    assert!(run(profiler().arg("doctor")).contains("This host can be profiled"));
}

#[test]
fn without_privileges_the_rest_is_still_checked() {
    let report = examine_under("setpriv --bounding-set=-all");
    assert_eq!(report["can_profile"], false);
    assert_finding(&report["host"], "privileges", "failed", "sudo");
    assert_finding(&report["host"], "CAP_BPF", "failed", "grant CAP_BPF");
    assert_finding(&report["host"], "btf", "ok", "");
    assert_finding(&report["host"], "worker", "ok", "");
    assert_finding(&report["host"], "sampler", "unknown", "");
}

#[test]
fn a_missing_capability_is_named() {
    let report = examine_under("setpriv --bounding-set=-sys_ptrace");
    assert_eq!(report["can_profile"], true);
    assert_finding(
        &report["host"],
        "CAP_SYS_PTRACE",
        "warning",
        "grant CAP_SYS_PTRACE",
    );
}

#[test]
fn each_lack_of_the_host_has_its_remedy() {
    let lockdown = "mount -t tmpfs fake /sys/kernel/security
        echo 'none integrity [confidentiality]' >/sys/kernel/security/lockdown;";
    for (wrapper, check, status, remedy) in [
        (
            "mount -t tmpfs hidden /sys/kernel/btf;",
            "btf",
            "failed",
            "CONFIG_DEBUG_INFO_BTF",
        ),
        (lockdown, "lockdown", "failed", "lockdown=integrity"),
        (
            "unshare --map-root-user",
            "privileges",
            "failed",
            "--userns=host",
        ),
        (
            "unshare --pid --fork",
            "pid_namespace",
            "failed",
            "--mount-proc",
        ),
        (
            "unshare --pid --fork --mount-proc",
            "pid_namespace",
            "warning",
            "hostPID",
        ),
        (
            "umount --lazy /sys/fs/cgroup;",
            "cgroups",
            "warning",
            "mount -t cgroup2",
        ),
    ] {
        let report = examine_under(wrapper);
        assert_finding(&report["host"], check, status, remedy);
        assert_eq!(report["can_profile"], status != "failed");
    }
}

mod guest_only {
    use super::*;
    use crate::support::Setting;

    #[test]
    fn perf_sysctls_that_get_in_the_way_are_named() {
        let _rate = Setting::new("/proc/sys/kernel/perf_event_max_sample_rate", "250");
        let _level = Setting::new("/proc/sys/kernel/perf_event_paranoid", "3");
        let host = &examine_under("setpriv --bounding-set=-sys_admin")["host"];
        assert_finding(host, "perf_event_max_sample_rate", "warning", "sysctl");
        assert_finding(
            host,
            "perf_event_paranoid",
            "warning",
            "perf_event_paranoid=2",
        );
        assert_finding(host, "sampler", "failed", "perf_event_open");
    }
}
