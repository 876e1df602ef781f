//! An agent on a shell that has its own PIDs, mounts and `/tmp`. All in it ends with the test.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::export::collector::patiently;
use crate::support::agent::{Agent, scratch, value};
use crate::support::programs::{folder, program};
use crate::support::{Recording, Running, Stack, children_of, eventually, workers_of};

pub const MIB: f64 = (1 << 20) as f64;
pub const PROCESS_BLOCKS: &str = r#"profiler_table_blocks{part="processes"}"#;

pub struct Scene {
    pub agent: Agent,
}

impl Scene {
    /// The shell works in `/tmp`, which holds the test programs.
    pub fn start(adjust: impl FnOnce(&mut Command)) -> Self {
        let own = scratch();
        let script = r#"mkdir "$0"; mount -t tmpfs none "$0"; cp "$@" "$0"; mount --move "$0" /tmp
                        cd /tmp; ulimit -c 0; echo; exec sh -e"#;
        let mut shell = Command::new("unshare");
        shell.args(["--pid", "--kill-child", "--mount-proc", "sh", "-ec", script]);
        shell.arg(own.path().join("tmp")).stdin(Stdio::piped());
        shell.args(["chain.c", "churn.c", "deep.c", "many_mappings.c"].map(program));
        shell.arg(folder("churn.c").join("libchurn.so"));
        shell.arg(folder("many_mappings.c").join("libstep.so"));
        shell.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/programs/stalled_name.py"
        ));
        Self {
            agent: Agent::start_on(Running::ready(&mut shell), own, adjust),
        }
    }

    /// Has the shell start on `script`, which must succeed.
    pub fn begin(&mut self, script: &str) {
        let input = self.agent.target.0.stdin.as_mut().unwrap();
        writeln!(input, "{{ {script}\n}} </dev/null >/dev/null; echo").unwrap();
    }

    #[track_caller]
    pub fn finish(&mut self) {
        let output = self.agent.target.0.stdout.as_mut().unwrap();
        output.read_exact(&mut [0]).expect("the script failed");
    }

    #[track_caller]
    pub fn run(&mut self, script: &str) {
        self.begin(script);
        self.finish();
    }

    /// Runs `script`, and scrapes meanwhile.
    pub fn run_watched(&mut self, script: &str, mut look: impl FnMut(&str)) {
        self.begin(&format!("{script}; : >/tmp/ended"));
        let mark = format!("/proc/{}/root/tmp/ended", self.agent.target.pid());
        self.wait_for("the script to end", |metrics| {
            look(metrics);
            fs::remove_file(&mark).is_ok()
        });
        self.finish();
    }

    /// Returns the metrics that were right. An agent that waits out a stall may refuse a scrape.
    pub fn wait_for(&self, what: &str, mut is_right: impl FnMut(&str) -> bool) -> String {
        let token = format!("Bearer {}", self.agent.token());
        patiently(what, || {
            let (status, metrics) = self.agent.get("/metrics", Some(&token));
            (status == 200 && is_right(&metrics)).then_some(metrics)
        })
    }

    pub fn metrics(&self) -> String {
        self.wait_for("a scrape", |_| true)
    }

    /// A method of the API, asked again while the agent is too busy for it.
    pub fn ask(&self, method: &str, request: Value) -> Value {
        let (method, request) = (
            format!("profiler.v1.Profiler/{method}"),
            request.to_string(),
        );
        let json = [("content-type", "application/json")];
        let response = eventually("an answer", || {
            Some(self.agent.post(&method, &json, request.as_bytes()))
                .filter(|response| response.status() != 503)
        });
        let answer = serde_json::from_slice(response.body()).unwrap();
        assert_eq!(response.status(), 200, "{method}: {answer}");
        answer
    }

    /// All that the agent has, once it has a stack that `is_wanted`.
    pub fn stacks_with(&self, is_wanted: impl Fn(&Stack) -> bool) -> Recording {
        patiently("a stack", || {
            let mut report = self.agent.client("report");
            let report = report.args(["--since=1h", "--format=folded", "-o", "-"]);
            let output = Some(report.output().unwrap()).filter(|output| output.status.success())?;
            Some(Recording::from_output(&output)).filter(|found| found.count(&is_wanted) > 0)
        })
    }

    /// Runs a new program, whose stacks must be whole.
    #[track_caller]
    pub fn assert_profiles(&mut self, name: &str) {
        self.run(&format!("cp chain {name}; ./{name} 500"));
        let stacks = self.stacks_with(|stack| stack.process == name);
        (stacks.only(|stack| stack.process == name)).assert_whole(&["main", "outer", "inner"]);
    }

    pub fn workers(&self) -> Vec<String> {
        let workers = workers_of(self.agent.process.pid());
        workers.into_iter().map(|(_, pid)| pid).collect()
    }

    /// Of the agent and its workers.
    pub fn descriptors(&self) -> usize {
        let pids = self.workers().into_iter();
        let pids = pids.chain([self.agent.process.pid().to_string()]);
        let folders = pids.filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok());
        folders.map(Iterator::count).sum()
    }
}

pub fn memory(metrics: &str) -> f64 {
    let parts = ["agent", "worker", "maps"].map(|part| memory_of(metrics, part));
    parts.iter().sum()
}

pub fn memory_of(metrics: &str, part: &str) -> f64 {
    value(
        metrics,
        &format!("profiler_self_memory_bytes{{part=\"{part}\"}}"),
    )
}

/// Whether lines, caches and frequency are shed.
pub fn shedding(metrics: &str) -> [bool; 3] {
    ["lines", "caches", "frequency"]
        .map(|what| value(metrics, &format!("profiler_shedding{{what=\"{what}\"}}")) == 1.0)
}

/// The sampled CPU time, with that of lost samples.
pub fn cpu_seconds(metrics: &str) -> f64 {
    let lines = metrics.lines();
    let services = lines.filter(|line| line.starts_with("profiler_cpu_seconds_total{"));
    let seconds = services.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
    seconds.sum::<f64>() + value(metrics, "profiler_lost_cpu_seconds_total")
}

/// By the kernel's account: of a process and all below it, whether they have ended or not.
pub fn true_cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    let ticks: f64 = (fields.skip(11).take(4).map(|n| n.parse::<f64>().unwrap())).sum();
    let children = children_of(pid).into_iter();
    let children = children.map(|(_, child)| true_cpu_seconds(child.parse().unwrap()));
    ticks / rustix::param::clock_ticks_per_second() as f64 + children.sum::<f64>()
}
