//! The agent's history through kills, damage and full disks.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Agent, complaint, value};
use crate::support::agent::scratch;
use crate::support::{Running, eventually, profiler, run};

impl Agent {
    /// The heaviest stacks of the last hour, up to `until`.
    fn stacks(&self, until: &str) -> Value {
        let arguments = ["--stacks", "--json", "--since", "1h", "--until", until];
        serde_json::from_str(&run(self.top().args(arguments))).unwrap()
    }

    fn stored(&self) -> u64 {
        self.stacks("now")["total"]["samples"].as_u64().unwrap()
    }

    /// Ends the agent cleanly, with nothing left to sample. Returns the number of samples stored.
    fn stop_counted(self) -> (TempDir, u64) {
        self.wait_for_samples();
        self.settle();
        let samples = self.stored();
        (self.stop("TERM"), samples)
    }

    /// Checks that the samples of earlier runs are `expected`, and that new ones arrive.
    #[track_caller]
    fn assert_inherits(&self, expected: u64) {
        self.wait_for_samples();
        let own = value(&self.settle(), "profiler_samples_total") as u64;
        assert_eq!(self.stored(), expected + own, "{}", self.log());
    }
}

fn history(folder: &TempDir) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.path().join("data/history")).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

#[test]
fn closed_windows_outlive_a_kill_exactly_once() {
    let mut agent = Agent::start();
    let (boundary, closed) = eventually("a closed window with samples", || {
        let newest = run(agent.top().args(["--json", "--since", "1ms"]));
        let newest: Value = serde_json::from_str(&newest).unwrap();
        let boundary = newest["coverage"]["start"].as_str().unwrap().to_owned();
        let closed = agent.stacks(&boundary);
        (closed["total"]["samples"] != 0).then_some((boundary, closed))
    });
    for _ in 0..2 {
        agent.process.0.kill().unwrap();
        agent.process.0.wait().unwrap();
        agent = Agent::start_in(agent.folder, |_| {});
        let again = agent.stacks(&boundary);
        assert_eq!(again["total"], closed["total"]);
        assert_eq!(again["stacks"][0], closed["stacks"][0]);
        assert_eq!(
            again["coverage"]["observed"],
            closed["coverage"]["observed"]
        );
    }
}

#[test]
fn clean_stop_saves_the_open_window_and_a_second_agent_is_turned_away() {
    let agent = Agent::start();
    let error = complaint(
        profiler()
            .args([
                "agent",
                "--listen",
                "127.0.0.1:0",
                "--pid",
                &agent.target.pid().to_string(),
            ])
            .env("PROFILER_DATA_DIR", agent.folder.path().join("data")),
    );
    assert!(
        error.contains("another agent is using") && error.contains("--data-dir"),
        "{error}"
    );
    let (folder, samples) = agent.stop_counted();
    Agent::start_in(folder, |_| {}).assert_inherits(samples);
}

#[test]
fn torn_block_costs_only_itself_and_a_newer_format_is_left_alone() {
    let (folder, first) = Agent::start().stop_counted();
    let (folder, both) = Agent::start_in(folder, |_| {}).stop_counted();
    // This holds all of the first run, unless an hour ended during it.
    let torn = history(&folder)[0].join("entries.parquet");
    let bytes = fs::read(&torn).unwrap();
    fs::write(&torn, &bytes[..bytes.len() / 2]).unwrap();

    let agent = Agent::start_in(folder, |_| {});
    let own = value(&agent.settle(), "profiler_samples_total") as u64;
    assert!((both - first..both).contains(&(agent.stored() - own)));
    assert!(run(&mut agent.top()).contains("Damaged blocks left out: 1"));
    assert!(
        agent.log().contains("entries.parquet fails its checksum"),
        "{}",
        agent.log()
    );
    let folder = agent.stop("TERM");

    fs::write(folder.path().join("data/history/version"), "2000\n").unwrap();
    let before = history(&folder);
    let agent = Agent::start_in(folder, |_| {});
    assert!(
        agent
            .log()
            .contains("format 2000, which a newer release wrote"),
        "{}",
        agent.log()
    );
    agent.assert_inherits(0);
    assert_eq!(value(&agent.metrics(), "profiler_store_failing"), 1.0);
    assert_eq!(history(&agent.stop("TERM")), before);
}

#[test]
fn memory_storage_writes_no_history() {
    let agent = Agent::start_in(scratch(), |command| {
        command.args(["--storage", "memory"]);
    });
    let (folder, samples) = agent.stop_counted();
    assert!(samples > 0);
    assert!(!folder.path().join("data/history").exists());
}

mod host_only {
    use super::*;

    #[test]
    fn last_tenth_of_a_disk_is_left_and_nothing_is_lost_once_there_is_room() {
        let folder = scratch();
        let mount_point = folder.path().join("disk");
        fs::create_dir(&mount_point).unwrap();
        let script = r#"mount -t tmpfs -o size=4m none "$0" && echo ready && exec sleep 600"#;
        let namespace = Running::ready(
            Command::new("unshare")
                .args(["-m", "sh", "-c", script])
                .arg(&mount_point),
        );
        let disk = PathBuf::from(format!(
            "/proc/{}/root{}",
            namespace.pid(),
            mount_point.display()
        ));
        symlink(&disk, folder.path().join("data")).unwrap();
        let (folder, first) = Agent::start_in(folder, |_| {}).stop_counted();

        let free = || {
            rustix::fs::statvfs(&disk)
                .map(|disk| disk.f_bavail * disk.f_frsize)
                .unwrap()
        };
        let left = 200 << 10;
        fs::write(disk.join("filler"), vec![0; (free() - left) as usize]).unwrap();
        let agent = Agent::start_in(folder, |_| {});
        assert!(agent.log().contains("the disk is full"), "{}", agent.log());
        agent.assert_inherits(first);
        assert_eq!(value(&agent.metrics(), "profiler_store_failing"), 1.0);
        assert_eq!(free(), left);

        fs::remove_file(disk.join("filler")).unwrap();
        let (folder, both) = agent.stop_counted();
        Agent::start_in(folder, |_| {}).assert_inherits(both);
    }
}
