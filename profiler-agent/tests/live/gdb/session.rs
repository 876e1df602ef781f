//! One gdb, attached to one process for many stops.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;

use crate::support::{Running, eventually};

#[derive(Deserialize)]
pub struct Thread {
    /// In the order of the kernel's `pt_regs`.
    pub registers: Vec<u64>,
    /// Leaf first, without inlined frames or tail calls.
    pub frames: Vec<Frame>,
}

#[derive(Deserialize)]
pub struct Frame {
    pub pc: u64,
    /// Whether `pc` is said to be where a call returns.
    pub is_call: bool,
    pub name: String,
}

pub struct Session {
    gdb: Running,
    output: Lines<BufReader<ChildStdout>>,
    pid: u32,
}

impl Session {
    pub fn attach(pid: u32) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/gdb/session.py");
        let mut gdb = Command::new("gdb");
        gdb.args(["-nx", "-batch", "-iex", "set auto-load off"])
            .args(["-p", &pid.to_string(), "-x", script])
            .env_remove("DEBUGINFOD_URLS");
        let mut gdb = Running::start(gdb.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let output = BufReader::new(gdb.0.stdout.take().unwrap()).lines();
        let mut session = Self { gdb, output, pid };
        assert_eq!(session.answer(), "attached");
        session
    }

    /// Stops the process once it has worked for `cpu`. It stays stopped until the next call.
    pub fn stop_after(&mut self, cpu: Duration) -> Vec<Thread> {
        let until = self.cpu_time() + cpu;
        writeln!(self.gdb.0.stdin.as_ref().unwrap()).unwrap();
        eventually("the program to work", || {
            (self.cpu_time() >= until).then_some(())
        });
        kill_process(Pid::from_raw(self.pid as i32).unwrap(), Signal::STOP).unwrap();
        serde_json::from_str(&self.answer()).unwrap()
    }

    fn cpu_time(&self) -> Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap();
        let user_and_system = stat.rsplit(')').next().unwrap().split(' ').skip(12).take(2);
        let ticks: u32 = user_and_system
            .map(|ticks| ticks.parse::<u32>().unwrap())
            .sum();
        Duration::from_secs(ticks.into()) / rustix::param::clock_ticks_per_second() as u32
    }

    fn answer(&mut self) -> String {
        let mut lines = self.output.by_ref().map(Result::unwrap);
        let answer = lines.find_map(|line| Some(line.strip_prefix('@')?.to_owned()));
        answer.expect("gdb has ended")
    }
}
