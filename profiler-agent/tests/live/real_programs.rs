//! Programs that nobody here wrote, as Debian builds them: optimized and stripped.

use std::fmt::Write;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::agent::{Agent, value};
use crate::support::{Running, eventually, is_guest};

/// At least 99% of all stacks reach the root, and once warm, 99% are finished in the kernel.
///
/// Warm is whenever that first holds over a stretch of samples. It must come within a few of them.
#[track_caller]
fn assert_whole_and_in_kernel(target: Running) {
    let (stretch, stretches) = if is_guest() {
        (1500.0, 12)
    } else {
        (2000.0, 8)
    };
    let agent = Agent::start_on(target, TempDir::new().unwrap(), |_| {});
    let mut shares = Vec::new();
    let (mut samples, mut in_kernel) = (0.0, 0.0);
    loop {
        let metrics = eventually("samples", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            Some(agent.metrics())
                .filter(|metrics| value(metrics, "profiler_samples_total") >= samples + stretch)
        });
        let [now, now_in_kernel, whole, early] = [
            "profiler_samples_total",
            "profiler_unwound_in_kernel_total",
            r#"profiler_walks_total{ending="root"}"#,
            r#"profiler_walks_total{ending="runtime_not_attached"}"#,
        ]
        .map(|series| value(&metrics, series));
        let share = (now_in_kernel - in_kernel) / (now - samples);
        (samples, in_kernel) = (now, now_in_kernel);
        shares.push(share);
        if share >= 0.99 {
            assert!(whole / (samples - early) >= 0.99, "{metrics}");
            println!("{whole} of {samples} whole. In the kernel, by stretch: {shares:.3?}");
            return;
        }
        assert!(shares.len() < stretches, "never warm: {shares:.3?}");
    }
}

#[test]
fn redis_under_load() {
    let scratch = TempDir::new().unwrap();
    let (server, _load) = busy_redis(&scratch);
    assert_whole_and_in_kernel(server);
}

/// The server, and its load.
pub fn busy_redis(scratch: &TempDir) -> (Running, Running) {
    let mut server = Command::new("redis-server");
    server.args(["--port", "0", "--unixsocket", "socket", "--save", ""]);
    let server = Running::start(server.current_dir(scratch).stdout(Stdio::null()));
    eventually("Redis to listen", || {
        scratch.path().join("socket").exists().then_some(())
    });
    let mut load = Command::new("redis-benchmark");
    load.args([
        "-s",
        "socket",
        "-l",
        "-n",
        "20000",
        "-r",
        "10000",
        "-P",
        "32",
        "-t",
        "set,get,sadd,hset,zadd",
    ]);
    let load = Running::start(load.current_dir(scratch).stdout(Stdio::null()));
    (server, load)
}

#[test]
fn xz_compressing() {
    let mut xz = Command::new("xz");
    xz.args(["-6", "-T1"])
        .stdin(std::fs::File::open("/dev/urandom").unwrap());
    assert_whole_and_in_kernel(Running::start(xz.stdout(Stdio::null())));
}

#[test]
fn python_interpreting() {
    let script = "import json, re, zlib
while True:
    rows = [{'key': n, 'name': str(n) * 3} for n in range(2000)]
    text = json.dumps(sorted(rows, key=lambda row: row['name']))
    assert len(json.loads(text)) == len(re.findall(r'\"key\": \\d+', text))
    zlib.compress(text.encode())";
    assert_whole_and_in_kernel(Running::start(
        Command::new("/usr/bin/python3").args(["-c", script]),
    ));
}

#[test]
fn clang_compiling() {
    let scratch = TempDir::new().unwrap();
    assert_whole_and_in_kernel(busy_clang(&scratch));
}

pub fn busy_clang(scratch: &TempDir) -> Running {
    // A guest has no headers, so the source brings its own templates.
    let mut source = String::from(
        "template <class T> void sort(T *rows, int count) {
             for (int n = 1; n < count; n++)
                 for (int m = n; m > 0 && rows[m] < rows[m - 1]; m--) {
                     T row = rows[m]; rows[m] = rows[m - 1]; rows[m - 1] = row;
                 }
         }\n",
    );
    for n in 0..60 {
        let row = format!(
            "struct Row{n} {{ long key, rest[{n} % 7 + 1]; bool operator<(Row{n} &r) {{ return key < r.key; }} }};"
        );
        writeln!(
            source,
            "{row} void rank{n}(Row{n} *rows, int count) {{ sort(rows, count); }}"
        )
        .unwrap();
    }
    std::fs::write(scratch.path().join("rows.cpp"), source).unwrap();
    // One process compiles the file again and again.
    let mut clang = Command::new("clang");
    clang
        .args(["-cc1", "-O2", "-emit-obj"])
        .args(["rows.cpp"; 3000]);
    Running::start(clang.current_dir(scratch))
}

mod host_only {
    use std::process::Command;

    use crate::support::agent::{Agent, scratch, value};
    use crate::support::{Running, Stack, eventually, record_script};

    #[test]
    fn stacks_stay_whole_when_the_tables_are_full() {
        // Each path is a module of its own.
        let script = r#"cp "$(cc -print-prog-name=cc1)" cc1
            cc -E -I"$0" "$0/no_tables.c" -o unit.i
            echo ready
            n=0; while n=$((n + 1)); do ln cc1 cc1-$n; ./cc1-$n -quiet -O2 unit.i -o /dev/null; done"#;
        let folder = tempfile::tempdir().unwrap();
        let mut shell = Command::new("sh");
        shell.args([
            "-ec",
            script,
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs"),
        ]);
        let target = Running::ready(shell.current_dir(&folder));
        let agent = Agent::start_on(target, scratch(), |agent| {
            agent.arg("--frequency=97");
        });
        let counts_once = |what, holds: &dyn Fn(&str) -> bool| {
            let metrics = eventually(what, || {
                std::thread::sleep(std::time::Duration::from_millis(500));
                Some(agent.metrics()).filter(|metrics| holds(metrics))
            });
            [SAMPLES, r#"profiler_walks_total{ending="root"}"#]
                .map(|series| value(&metrics, series))
        };
        const SAMPLES: &str = "profiler_samples_total";
        let [samples, whole] = counts_once("full tables", &|metrics| {
            value(metrics, r#"profiler_table_evictions_total{part="rules"}"#) > 0.0
        });
        let [later, whole_later] = counts_once("samples", &|metrics| {
            value(metrics, SAMPLES) > samples + 400.0
        });
        let share = (whole_later - whole) / (later - samples);
        assert!(share >= 0.95, "{share}: {}", agent.metrics());
    }

    #[test]
    fn parallel_c_build_is_whole_down_to_its_shortest_processes() {
        // make's own rules run the driver, the compiler, the assembler and the linker for each.
        let script = r#"for copy in 1 2 3; do
            for name in chain deep fiber inlined lockstep odd_frames ratio signals syscalls; do
                cp "$0/$name.c" $name$copy.c; targets="$targets $name$copy"
            done
        done
        make -s -j4 CFLAGS="-O2 -g -I$0" $targets"#;
        let recording = record_script(
            script,
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs"),
        );
        recording.assert_share(0.99, Stack::is_whole);
        let brief = recording.only(|stack| ["cc", "as", "collect2"].contains(&&*stack.process));
        brief.assert_share(0.97, Stack::is_whole);
    }
}
