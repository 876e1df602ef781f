//! Starting the profiler and the programs that it is pointed at.

pub mod agent;
pub mod certificates;
pub mod clients;
pub mod names;
pub mod programs;
mod recording;

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

pub use recording::{Recording, Stack};

pub fn is_guest() -> bool {
    std::env::var_os("PROFILER_TEST_GUEST").is_some()
}

/// The first line of every test in a `guest_only` module.
pub fn require_guest() {
    assert!(
        is_guest(),
        "this test affects the whole machine: run it with `cargo xtask test guest`"
    );
}

/// A kernel setting, which gets its old value back when this is dropped.
pub struct Setting(&'static str, String);

impl Setting {
    pub fn new(path: &'static str, value: &str) -> Self {
        require_guest();
        let old = std::fs::read_to_string(path).unwrap();
        std::fs::write(path, value).unwrap();
        Self(path, old)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        std::fs::write(self.0, &self.1).unwrap();
    }
}

/// Emulation makes each sample far dearer, so guests take fewer.
pub fn frequency() -> u32 {
    if is_guest() { 599 } else { 997 }
}

pub fn profiler_path() -> PathBuf {
    std::env::var_os("PROFILER_TEST_BINARY")
        .map_or(env!("CARGO_BIN_EXE_profiler").into(), PathBuf::from)
}

/// The command under test, run as root itself even when the tests came through sudo.
pub fn profiler() -> Command {
    let mut command = Command::new(profiler_path());
    command.env_remove("SUDO_UID").stdin(Stdio::null());
    command
}

/// `profiler record`, with folded stacks on standard output.
pub fn recorder() -> Command {
    let mut command = profiler();
    command.args([
        "record",
        "--format",
        "folded",
        "-o",
        "-",
        "--frequency",
        &frequency().to_string(),
    ]);
    command
}

/// Records a program from its start to its end.
pub fn record(program: impl AsRef<OsStr>, arguments: &[&str]) -> Recording {
    Recording::of(recorder().arg("--").arg(program).args(arguments))
}

/// Records a running process.
pub fn record_pid(pid: u32, duration: &str) -> Recording {
    Recording::of(recorder().args(["--pid", &pid.to_string(), "--duration", duration]))
}

/// A recorder that runs while the test does something.
pub struct Recorder {
    running: Running,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Recorder {
    /// Returns once it is sampling.
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let running = Running::start(
            command
                .stdout(stdout.reopen().unwrap())
                .stderr(stderr.reopen().unwrap()),
        );
        let mut recorder = Self {
            running,
            stdout,
            stderr,
        };
        eventually("the recorder to start", || {
            let has_ended = recorder.running.0.try_wait().unwrap().is_some();
            (has_ended || recorder.messages().contains("Recording")).then_some(())
        });
        recorder
    }

    pub fn pid(&self) -> u32 {
        self.running.pid()
    }

    pub fn messages(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    /// Waits until its progress shows that samples have been through the pipeline.
    pub fn wait_for_samples(&self) {
        eventually("samples", || {
            let messages = self.messages();
            let count = messages
                .rsplit_once(" samples")?
                .0
                .rsplit(' ')
                .next()?
                .parse::<u32>()
                .ok()?;
            (count > 0).then_some(())
        });
    }

    /// As Ctrl-C does.
    pub fn stop(self) -> Recording {
        self.running.signal("INT");
        self.wait()
    }

    /// For a recorder that writes a file. Returns its messages.
    pub fn wait_for_end(mut self) -> String {
        let status = self.running.0.wait().unwrap();
        assert!(status.success(), "{status}\n{}", self.messages());
        self.messages()
    }

    pub fn wait(mut self) -> Recording {
        let status = self.running.0.wait().unwrap();
        let [stdout, stderr] = [self.stdout, self.stderr].map(|file| std::fs::read(file).unwrap());
        Recording::from_output(&Output {
            status,
            stdout,
            stderr,
        })
    }
}

/// Records a shell script that runs in a scratch folder, with `$0` set to `argument`.
pub fn record_script(script: &str, argument: impl AsRef<OsStr>) -> Recording {
    let scratch = tempfile::tempdir().unwrap();
    Recording::of(
        recorder()
            .current_dir(&scratch)
            .args(["sh", "-ec", script])
            .arg(argument),
    )
}

/// A process that is killed when the test ends, however it ends.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")),
        )
    }

    /// Starts a program, and waits for the first line of its output.
    pub fn ready(command: &mut Command) -> Self {
        let mut running = Self::start(command.stdout(Stdio::piped()));
        let mut line = String::new();
        BufReader::new(running.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert!(!line.is_empty(), "{command:?} ended before it was ready");
        running
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, name: &str) {
        run(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.pid().to_string()]));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The `status` and the PID of each of a process's children.
pub fn children_of(parent: u32) -> Vec<(String, String)> {
    let statuses = std::fs::read_dir("/proc").unwrap().filter_map(|entry| {
        let pid = entry.ok()?.file_name().into_string().ok()?;
        Some((
            std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?,
            pid,
        ))
    });
    let line = format!("PPid:\t{parent}\n");
    statuses
        .filter(|(status, _)| status.contains(&line))
        .collect()
}

pub fn workers_of(parent: u32) -> Vec<(String, String)> {
    let mut children = children_of(parent);
    children.retain(|(status, _)| status.contains("profiler-worker"));
    children
}

/// Runs a command that must succeed, and returns its output.
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let (stdout, stderr) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}\n{stderr}",
        output.status
    );
    stdout.into_owned()
}

/// Waits for something that must happen. The limit is there only to end a test that has failed.
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "gave up waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}
