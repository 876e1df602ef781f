//! `profiler doctor`.

use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use tempfile::TempDir;

use crate::first_cases::path_to_harmed_library;
use crate::support::programs::{folder, program};
use crate::support::{Running, profiler, profiler_path, record, run};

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
        "runtimes",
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
            "umount -l /sys/fs/cgroup;",
            "cgroups",
            "warning",
            "mount -t cgroup2",
        ),
    ] {
        let report = examine_under(wrapper);
        assert_finding(&report["host"], check, status, remedy);
        assert_eq!(report["can_profile"], status != "failed", "{report:#}");
    }
}

/// The report on one module of a process.
#[track_caller]
fn module<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut modules = report["process"]["modules"].as_array().unwrap().iter();
    let found = modules.find(|module| module["path"].as_str().unwrap().ends_with(name));
    found.unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

/// What is said of each check that is not fine.
fn complaints(module: &Value) -> Vec<String> {
    let findings = module["findings"].as_array().unwrap().iter();
    let lacking = findings.filter(|found| found["status"] != "ok");
    let text = |found: &Value| {
        ["check", "detail", "remedy"]
            .map(|key| found[key].as_str().unwrap())
            .join(": ")
    };
    lacking.map(text).collect()
}

#[track_caller]
fn assert_complaints(module: &Value, expected: &[&[&str]]) {
    let found = complaints(module);
    let has_all = |(text, parts): (&String, &&[&str])| parts.iter().all(|part| text.contains(part));
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(has_all),
        "expected {expected:?} in {module:#}"
    );
}

fn doctor_of(process: &Running) -> Command {
    let mut doctor = profiler();
    doctor.args(["doctor", "--pid", &process.pid().to_string()]);
    doctor
}

#[test]
fn a_harmed_library_is_named_with_its_remedy_and_nothing_else_is_blamed() {
    let cases: [(&str, &[&[&str]]); 7] = [
        (".", &[]),
        (
            "damaged-debug",
            &[&["lines", "damaged (.debug_info", "Replace the file"]],
        ),
        (
            "damaged-lines",
            &[&["lines", "damaged (.debug_line)", "Replace the file"]],
        ),
        (
            "damaged-unwind",
            &[&[
                "unwind",
                ".eh_frame or its index is damaged",
                "Replace the file",
            ]],
        ),
        (
            "damaged-index",
            &[&[
                "unwind",
                ".eh_frame or its index is damaged",
                "Replace the file",
            ]],
        ),
        (
            "no-debug",
            &[&["lines", "-g", "/usr/lib/debug/.build-id/", "--debug-dir"]],
        ),
        (
            "no-unwind",
            &[
                &["unwind", "no unwind table", "-fasynchronous-unwind-tables"],
                &["lines", "-g"],
            ],
        ),
    ];
    for (harm, expected) in cases {
        let mut program = Command::new(program("two_libraries.c"));
        program.env("LD_LIBRARY_PATH", path_to_harmed_library(harm));
        let process = Running::ready(program.arg("wait").stdin(Stdio::piped()));
        let report = examine(doctor_of(&process).arg("--json"));
        assert_complaints(module(&report, "/liby.so"), expected);
        for sound in ["/libx.so", "/two_libraries", "[vdso]"] {
            assert_complaints(module(&report, sound), &[]);
        }
        if harm == "damaged-unwind" {
            let text = run(&mut doctor_of(&process));
            let last = text.lines().last().unwrap();
            assert!(
                last.contains("liby.so") && !last.contains("libx.so"),
                "{text}"
            );
        }
    }
}

/// Runs a build of `debug_files.c` from a folder that also has these files, under these names.
fn run_beside(build: &str, files: &[(&str, &str)]) -> (TempDir, Running) {
    let place = TempDir::new().unwrap();
    for (from, to) in files.iter().chain([&(build, "program")]) {
        // A copy that this process wrote could still be open in a child, and so could not be run.
        run(Command::new("cp")
            .arg(folder("debug_files.c").join(from))
            .arg(place.path().join(to)));
    }
    let process = Running::ready(Command::new(place.path().join("program")).arg("forever"));
    process.signal("STOP");
    (place, process)
}

#[test]
fn following_the_remedy_for_a_stripped_program_works() {
    let (place, process) = run_beside("stripped", &[]);
    std::fs::remove_file(place.path().join("program")).unwrap();
    let report = examine(doctor_of(&process).arg("--json"));
    let stripped = module(&report, "/program");
    let (first, rest) = stripped["build_id"].as_str().unwrap().split_at(2);
    let path = format!("/usr/lib/debug/.build-id/{first}/{rest}.debug");
    assert_complaints(
        stripped,
        &[
            &["names: it is stripped", &path, "--debug-dir"],
            &["lines", &path],
        ],
    );
    assert_eq!(stripped["findings"][2]["looked_at"][0], path);

    let mut doctor = doctor_of(&process);
    let report = examine(
        doctor
            .args(["--json", "--debug-dir"])
            .arg(folder("debug_files.c")),
    );
    assert_complaints(module(&report, "/program"), &[]);
}

/// A signal takes effect only after `exec` has mapped a static program.
fn stop_once_loaded(process: &Running) {
    let pid = Pid::from_child(&process.0);
    kill_process(pid, Signal::STOP).unwrap();
    waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
}

#[test]
fn a_32_bit_program_is_explained() {
    let process = Running::start(&mut Command::new(program("bits32.c")));
    stop_once_loaded(&process);
    let report = examine(doctor_of(&process).arg("--json"));
    assert_finding(
        &module(&report, "/bits32")["findings"],
        "unwind",
        "warning",
        "64-bit",
    );
}

#[test]
fn a_process_that_cannot_be_examined_is_an_error() {
    let ended = Running::start(&mut Command::new("true"));
    let pid = Pid::from_child(&ended.0);
    waitid(
        WaitId::Pid(pid),
        WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
    )
    .unwrap();
    for (pid, complaint) in [(ended.pid(), "has ended"), (4194303, "no process 4194303")] {
        let output = profiler()
            .args(["doctor", "--pid", &pid.to_string()])
            .output()
            .unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && error.contains(complaint),
            "{error}"
        );
    }
}

#[test]
fn record_points_at_the_module_and_the_doctor() {
    let messages = record(folder("debug_files.c").join("stripped"), &[]).stderr;
    for part in [
        "stripped: no symbol covers the code",
        "--debug-dir",
        "profiler doctor --pid",
    ] {
        assert!(messages.contains(part), "{messages}");
    }
}

mod host_only {
    use super::*;

    #[test]
    fn each_missing_or_stale_debug_file_is_named() {
        let check = |build, files: &[(&str, &str)], expected: &[&[&str]]| {
            let (_place, process) = run_beside(build, files);
            let report = examine(doctor_of(&process).arg("--json"));
            assert_complaints(module(&report, "/program"), expected);
        };
        check("zlib", &[], &[]);
        check("linked", &[("plain.debug", "plain.debug")], &[]);
        check(
            "linked",
            &[("other.debug", "plain.debug")],
            &[&["/plain.debug is stale", "this very build"]],
        );
        check("mini", &[], &[&["lines: it has no DWARF"]]);
        check("dwz", &[("dwz.common", "dwz.common")], &[]);
        check("dwz", &[], &[&["supplement dwz.common is missing"]]);
        check(
            "dwo5",
            &[("main5.dwo", "main5.dwo")],
            &[&["split unit parse5.dwo is missing"]],
        );
        check("dwp5", &[("dwp5.dwp", "program.dwp")], &[]);
    }

    #[test]
    fn a_path_cannot_steer_the_terminal() {
        let place = TempDir::new().unwrap();
        let name = "a\u{1b}[2J\"b";
        let path = place.path().join(name);
        run(Command::new("cp")
            .arg(folder("chain.c").join("no-pie"))
            .arg(&path));
        let process = Running::ready(Command::new(path).arg("600000"));
        let text = run(&mut doctor_of(&process));
        assert!(text.contains("[2J") && !text.contains('\u{1b}'), "{text:?}");
        assert_complaints(
            module(&examine(doctor_of(&process).arg("--json")), name),
            &[&["lines"]],
        );
    }

    #[test]
    fn a_packaged_program_is_sent_to_its_debug_package() {
        let mut shell = Command::new("/bin/dash");
        let process = Running::ready(
            shell
                .args(["-c", "echo ready; read line"])
                .stdin(Stdio::piped()),
        );
        let report = examine(doctor_of(&process).arg("--json"));
        assert_complaints(
            module(&report, "/dash"),
            &[&["names", "dash-dbgsym"], &["lines"]],
        );
        assert_eq!(module(&report, "/libc.so.6")["package"], "libc6");
    }

    #[test]
    fn a_stripped_go_program_lacks_nothing() {
        let process = Running::start(&mut Command::new(
            folder("go_names.go").join("pure-stripped"),
        ));
        stop_once_loaded(&process);
        let report = examine(doctor_of(&process).arg("--json"));
        assert_complaints(module(&report, "/pure-stripped"), &[]);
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
