//! Runs the privileged tests, `profiler-agent/tests/live`, on the host and in guests.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::cargo::{REPORT_ARTIFACTS, cargo, executable};
use crate::command::{CommandExt, as_root};
use crate::guest::{self, Guest, PAYLOAD, Root};
use crate::runtimes::{self, Versions};
use crate::{cross, install, paths, release};

/// A test in a guest, and the test on the host that reads what it leaves.
const RECORDS_BOARD: &str = "report::guest_only::stripped_program_is_recorded_for_the_host";
const NAMES_BOARD: &str = "report::host_only::arm64_profile_is_named_by_an_ordinary_user";

const SOAK: &str = "safety::host_only::soak::";
const NEEDS_FUSE: &str = "safety::host_only::failures::stalled_file_system";

const TRANSCRIPT: &str = "tests.log";
const RUNTIME_TESTS: &str = "runtimes::";
/// The kernel steps each probed instruction in a page that all threads rewrite at once.
const PROBE_TESTS: &str = "trace::";
/// So few failures in a guest may be the emulator's, and are run once more.
const MAX_REPEATED: usize = 3;
/// These know no architecture, so the guest of the host's own is enough for them.
const NEUTRAL_TESTS: [&str; 3] = ["comparing::", "debuginfod::", "serving::"];

/// Fails, with the profiler's own reason, where the privileged tests cannot run.
pub fn check_host() -> Result<()> {
    let mut record = Command::new(executable(&mut build(Arch::HOST)?, "profiler")?);
    record.args([
        "record",
        "--format=folded",
        "-o",
        "-",
        "--",
        "sh",
        "-c",
        super::BUSY_SCRIPT,
    ]);
    as_root(record).read().map(drop).context(
        "this machine cannot run the privileged tests, which need root or sudo and a kernel that \
         allows BPF. `cargo xtask test unit` and `cargo xtask test guest` need neither",
    )
}

pub fn on_host(filters: &[String]) -> Result<()> {
    install_real_programs()?;
    let tests = test_binary(Arch::HOST)?;
    let selection = select(&tests, "guest_only::", filters)?;
    let recorded = guest::out_dir(Arch::Aarch64);
    let is_wanted = filters.is_empty() || filters.iter().any(|part| NAMES_BOARD.contains(part));
    if is_wanted && !recorded.join("board").exists() {
        in_guest(
            Arch::Aarch64,
            guest::Settings::default(),
            &[RECORDS_BOARD.into()],
        )?;
    }
    let mut run = command_on_host(&tests, Versions::OldestAndNewest)?;
    run.args(selection).env("PROFILER_TEST_ARM64_OUT", recorded);
    run.env("PROFILER_TEST_CLIENTS", clients()?);
    match env::var_os("PROFILER_TEST_CLICKHOUSE") {
        Some(server) => run.env("PROFILER_TEST_CLICKHOUSE", server),
        None => run.env("PROFILER_TEST_CHDB", install::chdb()?),
    };
    if fs_err::read_to_string("/proc/misc")?.contains(" fuse\n") && Path::new("/dev/fuse").exists()
    {
        install::packages(&["bindfs"])?;
    } else {
        eprintln!("notice: this machine has no FUSE, so {NEEDS_FUSE} is left out");
        run.arg(format!("--skip={NEEDS_FUSE}"));
    }
    as_root(run).run()
}

/// The host's suite has a short run of the same test.
pub fn soak(duration: humantime::Duration, executable: &Path) -> Result<()> {
    install::packages(&["python3", "util-linux"])?;
    let tests = test_binary(Arch::HOST)?;
    let mut run = Command::new(&tests);
    run.args(select(&tests, "guest_only::", &[SOAK.into()])?)
        .arg("--nocapture")
        .env("PROFILER_TEST_SOAK", duration.to_string())
        .env("PROFILER_TEST_BINARY", std::path::absolute(executable)?)
        .env("PROFILER_TEST_CLIENTS", clients()?);
    as_root(run).run()
}

/// Runs the tests of runtimes on every supported version, and prints the table in the docs.
pub fn every_runtime(filters: &[String]) -> Result<()> {
    let scratch = paths::scratch()?;
    let table = scratch.path().join("table");
    fs_err::write(&table, "")?;
    let mut run = command_on_host(&test_binary(Arch::HOST)?, Versions::All)?;
    // One at a time, since the times to attach are reported.
    run.args(["--test-threads=1", "--skip=guest_only::"]);
    match filters {
        [] => run.arg(RUNTIME_TESTS),
        _ => run.args(filters.iter().map(|part| format!("{RUNTIME_TESTS}{part}"))),
    };
    run.env("PROFILER_TEST_TABLE", &table);
    as_root(run).run()?;
    println!("| runtime | samples | with the known chain | time to attach |\n|---|--:|--:|--:|");
    print!("{}", fs_err::read_to_string(table)?);
    Ok(())
}

fn command_on_host(tests: &Path, versions: Versions) -> Result<Command> {
    let mut run = Command::new(tests);
    run.env("PATH", install::search_path()?)
        .env(
            "PROFILER_TEST_RUNTIMES",
            env::join_paths(runtimes::install_for_tests(versions)?)?,
        )
        // Built beforehand, since root may have no Rust toolchain.
        .env("PROFILER_TEST_PROGRAMS", programs(tests, Arch::HOST)?)
        .current_dir(paths::root().join("profiler-agent"));
    Ok(run)
}

/// The runtimes need another root, and probes another way to emulate, so each has its own boot.
pub fn in_guest(arch: Arch, settings: guest::Settings, filters: &[String]) -> Result<()> {
    let native_tests = test_binary(Arch::HOST)?;
    let mut names = list(
        &native_tests,
        &select(&native_tests, "host_only::", filters)?,
    )?;
    paths::emptied(guest::out_dir(arch))?;

    let mut take =
        |start: &str| Vec::from_iter(names.extract_if(.., |name| name.starts_with(start)));
    let (mut of_runtimes, of_probes) = (take(RUNTIME_TESTS), take(PROBE_TESTS));
    if filters.is_empty() && arch == Arch::HOST {
        // The host's own tests cover its runtimes, and `doctor`'s the guest's verifier.
        of_runtimes.clear();
    } else if filters.is_empty() {
        names.retain(|name| !NEUTRAL_TESTS.iter().any(|start| name.starts_with(start)));
    }
    let by_turns = guest::Settings {
        by_turns: true,
        ..settings
    };
    for (root, settings, names) in [
        (Root::Debian, settings, names),
        (Root::Debian, by_turns, of_probes),
        (Root::Runtimes, settings, of_runtimes),
    ] {
        let mut failed = boot(arch, root, settings, names)?;
        if (1..=MAX_REPEATED).contains(&failed.len()) {
            eprintln!(
                "warning: these failed in the {arch} guest, and get a fresh boot: {failed:?}"
            );
            failed = boot(arch, root, settings, failed)?;
        }
        ensure!(failed.is_empty(), "these tests failed: {failed:?}");
    }
    Ok(())
}

/// Returns the tests that failed.
fn boot(
    arch: Arch,
    root: Root,
    settings: guest::Settings,
    names: Vec<String>,
) -> Result<Vec<String>> {
    if names.is_empty() {
        return Ok(names);
    }
    let native_tests = test_binary(Arch::HOST)?;
    let (tests, programs) = (test_binary(arch)?, programs(&native_tests, arch)?);
    let profiler = release::portable(arch)?;
    let inside = |path: &Path| format!("{PAYLOAD}/{}", path.file_name().unwrap().display());
    let mut command = vec![
        "sh".to_owned(),
        "-c".to_owned(),
        format!("env \"$@\" | tee $PROFILER_TEST_OUT/{TRANSCRIPT}"),
        "sh".to_owned(),
        "PROFILER_TEST_GUEST=1".to_owned(),
        format!("PROFILER_TEST_BINARY={}", inside(&profiler)),
        format!("PROFILER_TEST_PROGRAMS={}", inside(&programs)),
        format!(
            "PROFILER_TEST_RUNTIMES={}",
            runtimes::in_guest(arch.debian_name())
        ),
        inside(&tests),
        "--exact".to_owned(),
        "--test-threads=1".to_owned(),
        // A failure is explained at once, in case the guest does not reach the end.
        "--nocapture".to_owned(),
    ];
    command.extend(names);
    let guest = Guest {
        arch,
        root,
        settings,
        payload: vec![profiler, programs, tests],
    };
    guest.run(&command, &guest::out_dir(arch))?;
    let transcript = fs_err::read(guest::out_dir(arch).join(TRANSCRIPT))?;
    failures(&String::from_utf8_lossy(&transcript)).context("the tests did not reach their end")
}

/// The names that libtest lists before its verdict.
fn failures(transcript: &str) -> Option<Vec<String>> {
    let (before, verdict) = transcript.rsplit_once("\ntest result: ")?;
    if verdict.starts_with("ok.") {
        return Some(Vec::new());
    }
    let names = before.rsplit_once("\nfailures:\n")?.1.split_whitespace();
    Some(Vec::from_iter(names.map(String::from))).filter(|names| !names.is_empty())
}

/// The programs that the tests profile, and the clients that they check the agent with.
fn install_real_programs() -> Result<()> {
    install::packages(&[
        "bsdutils",
        "chromium",
        "clang",
        "curl",
        "debuginfod",
        "gdb",
        "graphviz",
        "iproute2",
        "libc6-dbg",
        "musl-tools",
        "openssl",
        "python3",
        "util-linux",
        "valgrind",
        "xz-utils",
    ])?;
    install::cluster_programs()?;
    install::node_modules(&paths::root().join("profiler-agent/ui"))?;
    install::node_modules(&paths::root().join("profiler-agent/tests/flamegraph"))?;
    // Either architecture's code is disassembled on either host.
    (Arch::one_or_all(None).into_iter()).try_for_each(cross::install_compilers)?;
    install::redis_server()?;
    install::service_program("nginx", "nginx")?;
    install::service_program("postgres", "postgresql(-client)?-[0-9]+")?;
    install::service_program("prometheus", "prometheus")?;
    install::service_program("promtool", "prometheus|promtool")?;
    // These releases still build with Debian 12's Go.
    install::grpcurl()?;
    install::go_program("buf", "github.com/bufbuild/buf/cmd/buf@v1.28.1")
}

/// Builds Grafana's client and the OpenTelemetry Collector's receiver, and returns their folder.
fn clients() -> Result<PathBuf> {
    install::go()?;
    let folder = paths::target().join("test-clients");
    fs_err::create_dir_all(&folder)?;
    install::tool("go")?
        .args(["build", "-o"])
        .arg(&folder)
        .arg("./...")
        .current_dir(paths::root().join("profiler-agent/tests/clients"))
        .run()?;
    Ok(folder)
}

/// Naming no package gives dependencies the features of a plain `cargo test`, and so its artifacts.
fn build(arch: Arch) -> Result<Command> {
    let mut build = cargo();
    build.args(["test", "--test=live", "--no-run", REPORT_ARTIFACTS]);
    cross::aim_cargo(&mut build, arch)?;
    Ok(build)
}

fn test_binary(arch: Arch) -> Result<PathBuf> {
    executable(&mut build(arch)?, "live")
}

/// The arguments that choose tests. libtest would report success for a choice of none.
fn select(native_tests: &Path, skipped: &str, filters: &[String]) -> Result<Vec<String>> {
    let mut selection = vec![format!("--skip={skipped}")];
    selection.extend_from_slice(filters);
    let names = list(native_tests, &selection)?;
    ensure!(
        !names.is_empty(),
        "no test outside {skipped} matches {filters:?}"
    );
    Ok(selection)
}

fn list(native_tests: &Path, selection: &[String]) -> Result<Vec<String>> {
    let mut list = Command::new(native_tests);
    let listed = list
        .args(["--list", "--format=terse"])
        .args(selection)
        .read()?;
    let names = listed
        .lines()
        .filter_map(|line| line.strip_suffix(": test"));
    Ok(names.map(String::from).collect())
}

/// Builds the test programs for `arch`, and returns their folder.
fn programs(native_tests: &Path, arch: Arch) -> Result<PathBuf> {
    install::go()?;
    // For the 32-bit program, which gcc cannot build without further toolchains.
    install::packages(&["clang", "lld"])?;
    // For each way of linking a program, and of storing its debug data.
    install::packages(&["dwz", "llvm", "mold", "xz-utils"])?;
    let folder = paths::target().join(format!("test-programs/{arch}"));
    fs_err::create_dir_all(&folder)?;
    // The oldest, whose classes every JVM under test can load.
    let java = runtimes::JAVA.install("11")?;
    let mut prebuild = Command::new(native_tests);
    prebuild
        .env("JAVAC", java.with_file_name("javac"))
        .args(["--exact", "prebuild_programs"])
        .env("PROFILER_TEST_ARCH", arch.to_string())
        .env("PROFILER_TEST_PROGRAMS", &folder)
        .current_dir(paths::root().join("profiler-agent"));
    cross::provide_compilers(&mut prebuild, arch)?;
    prebuild.run()?;
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verdict_of_ok_has_no_failures() {
        let failed = "test a ... FAILED\n\nfailures:\n\nfailures:\n    a\n    b::c\n\ntest result: FAILED. 0";
        assert_eq!(failures(failed).unwrap(), ["a", "b::c"]);
        assert!(
            failures("test a ... ok\n\ntest result: ok. 1 passed")
                .unwrap()
                .is_empty()
        );
        assert_eq!(failures("test a ... ok\ntest b ... "), None);
    }
}
