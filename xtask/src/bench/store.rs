//! The history's size and speed, on a replayed day of a busy host.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use fs_err as fs;

use super::table::machine;
use super::workloads::{Workload, free_port};
use crate::cargo::{REPORT_ARTIFACTS, cargo, executable};
use crate::command::{CommandExt, as_root, stage};
use crate::{install, paths, release};

const WORKLOADS: [Workload; 3] = [Workload::Clang, Workload::Redis, Workload::Xz];
const RECORDING: Duration = Duration::from_secs(30);
/// High, to record enough even on a machine that is busy.
const FREQUENCY: &str = "9973";
const HOUR: u64 = 3600;
const ROUNDS: usize = 5;
const MIB: f64 = (1 << 20) as f64;

#[derive(Args)]
pub struct Options {
    /// The length of the history
    #[arg(long, default_value_t = 24, value_parser = value_parser!(u64).range(2..=336))]
    hours: u64,
    /// The profiler, the replay and DuckDB: set when the task calls itself as root
    #[arg(long, hide = true, num_args = 3)]
    measure: Vec<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    if let [profiler, replay, duckdb] = &options.measure[..] {
        let folder = paths::scratch()?;
        let bench = Bench {
            profiler,
            replay,
            duckdb,
            folder: folder.path(),
        };
        return bench.measure(options.hours);
    }
    install::packages(&["libc6-dbg"])?;
    WORKLOADS
        .iter()
        .try_for_each(|workload| workload.install())?;
    let duckdb = install::python_package("duckdb", &["duckdb"])?;
    let mut again = Command::new(std::env::current_exe()?);
    again.args([
        "bench",
        "store",
        "--hours",
        &options.hours.to_string(),
        "--measure",
    ]);
    again.args([release::native()?, build_replay()?, duckdb]);
    again.env("PATH", install::search_path()?);
    as_root(again).run()
}

pub(super) fn build_replay() -> Result<PathBuf> {
    let mut build = cargo();
    build.args(["build", "--release", REPORT_ARTIFACTS]);
    build.args(["--package", "profiler-store", "--example", "replay"]);
    executable(&mut build, "replay")
}

/// Leaves a pprof file of `workload` in `folder`, for the replay to draw from.
pub(super) fn record(
    profiler: &Path,
    workload: Workload,
    duration: Duration,
    folder: &Path,
) -> Result<PathBuf> {
    let mut running = workload.start(duration, folder)?;
    let file = folder.join(format!("{workload}.pb.gz"));
    Command::new(profiler)
        .args(["record", "--frequency", FREQUENCY])
        .args(["--pid", &running.pid().to_string()])
        .args(["--duration", &duration.as_secs().to_string(), "-o"])
        .arg(&file)
        .read()?;
    running.check_alive()?;
    Ok(file)
}

/// What a program printed as `NAME NUMBER` lines.
pub(super) struct Figures(BTreeMap<String, f64>);

impl Figures {
    pub fn of(command: &mut Command) -> Result<Self> {
        let text = command.read()?;
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        let pairs = pairs.map(|(name, number)| Ok((name.to_owned(), number.parse()?)));
        Ok(Self(pairs.collect::<Result<_>>()?))
    }

    pub fn get(&self, name: &str) -> f64 {
        self.0[name]
    }

    pub fn milliseconds(&self, name: &str) -> f64 {
        1000.0 * self.get(&format!("{name}_seconds"))
    }
}

struct Bench<'a> {
    profiler: &'a Path,
    replay: &'a Path,
    duckdb: &'a Path,
    folder: &'a Path,
}

/// An agent's resident memory in MiB, before and after its queries, and their times in ms.
struct Served {
    resting: [f64; 2],
    peak: f64,
    times: Vec<f64>,
}

impl Bench<'_> {
    fn measure(&self, hours: u64) -> Result<()> {
        let recordings = stage("Recording real programs", || {
            WORKLOADS
                .iter()
                .map(|&workload| record(self.profiler, workload, RECORDING, self.folder))
                .collect::<Result<Vec<_>>>()
        })?;
        // Ranges begin and end between roll-ups, as those of real questions do.
        let end = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / HOUR * HOUR - 1370;
        let last = |seconds| end - seconds..end;
        let ranges = [
            ("hour", last(HOUR)),
            ("tenth", last(hours * HOUR / 10)),
            ("all", last(hours * HOUR)),
        ];
        let written = stage("Replaying", || {
            let mut write = self.replay("write", &ranges[2].1);
            Figures::of(write.arg(self.folder.join("raw.parquet")).args(&recordings))
        })?;
        let ours = ranges
            .iter()
            .map(|(_, range)| Figures::of(&mut self.replay("query", range)));
        let ours = stage("Querying", || ours.collect::<Result<Vec<_>>>())?;
        let others = stage("Querying DuckDB and SQLite", || {
            let mut python = Command::new("python3");
            python
                .arg(paths::root().join("xtask/src/bench/store.py"))
                .arg(self.folder);
            python.args(
                ranges
                    .iter()
                    .map(|(name, range)| format!("{name}:{}:{}", range.start, range.end)),
            );
            Figures::of(python.env("PYTHONPATH", self.duckdb))
        })?;
        let (empty, full) = stage("Querying agents", || {
            Ok((self.serve("empty", &ranges)?, self.serve("data", &ranges)?))
        })?;

        ensure!(
            others.get("duckdb_block_samples") == written.get("samples"),
            "DuckDB finds another number of samples in the blocks"
        );
        println!("{}. {hours} hours.\n", machine()?);
        print_sizes(&written, &others, hours);
        println!(
            "\n| range | distinct stacks | hot stacks | through `top`, wall | DuckDB | DuckDB, wall | hot functions | time series |"
        );
        println!("|---|{}", "--:|".repeat(7));
        for (((name, range), ours), served) in ranges.iter().zip(&ours).zip(&full.times) {
            let duckdb = format!("duckdb_{name}");
            ensure!(
                ours.get("listed_nanos") == others.get(&format!("{duckdb}_listed_nanos")),
                "the hot stacks of `{name}` differ from DuckDB's"
            );
            println!(
                "| {} | {} | {:.0} ms | {served:.0} ms | {:.0} ms | {:.0} ms | {:.0} ms | {:.0} ms |",
                humantime::format_duration(Duration::from_secs(range.end - range.start)),
                ours.get("stacks"),
                ours.milliseconds("stacks"),
                others.milliseconds(&duckdb),
                others.milliseconds(&format!("{duckdb}_wall")),
                ours.milliseconds("functions"),
                ours.milliseconds("series"),
            );
        }
        println!(
            "\nSQLite takes {:.0} ms for the hour.",
            others.milliseconds("sqlite_hour")
        );
        println!("\n| agent | at the start | peak | after the queries |\n|---|--:|--:|--:|");
        for (
            name,
            Served {
                resting: [before, after],
                peak,
                ..
            },
        ) in [("no history", empty), ("this history", full)]
        {
            println!("| {name} | {before:.1} MiB | {peak:.1} MiB | {after:.1} MiB |");
        }
        Ok(())
    }

    fn replay(&self, task: &str, range: &Range<u64>) -> Command {
        let mut replay = Command::new(self.replay);
        replay.arg(task).arg(self.folder.join("data/history"));
        replay.args([range.start, range.end].map(|time| time.to_string()));
        replay
    }

    /// Asks a real agent, which profiles a process that sleeps.
    fn serve(&self, data: &str, ranges: &[(&str, Range<u64>)]) -> Result<Served> {
        let idle = Command::new("sleep").arg("1h").start()?;
        let (address, data) = (
            format!("127.0.0.1:{}", free_port()?),
            self.folder.join(data),
        );
        let agent = Command::new(self.profiler)
            .args([
                "agent",
                "--listen",
                &address,
                "--pid",
                &idle.id().to_string(),
            ])
            .args(["--retention-size", "1TiB", "--data-dir"])
            .arg(&data)
            .stderr(Stdio::null())
            .start()?;
        let memory = |field: &str| -> Result<f64> {
            sleep(Duration::from_secs(3));
            let status = fs::read_to_string(format!("/proc/{}/status", agent.id()))?;
            let line = status.lines().find_map(|line| line.strip_prefix(field));
            let kib = line
                .context("the agent has ended")?
                .trim_end_matches("kB")
                .trim();
            Ok(kib.parse::<f64>()? / 1024.0)
        };
        let before = memory("VmRSS:")?;
        TcpStream::connect(&address).context("the agent does not listen")?;
        let times = ranges.iter().map(|(_, range)| {
            let mut top = Command::new(self.profiler);
            top.args(["top", "--stacks", "--server", &address])
                .env("PROFILER_DATA_DIR", &data);
            top.args([
                "--since",
                &range.start.to_string(),
                "--until",
                &range.end.to_string(),
            ]);
            let times = (0..ROUNDS).map(|_| {
                let start = Instant::now();
                top.read().map(|_| start.elapsed())
            });
            let mut times = times.collect::<Result<Vec<_>>>()?;
            times.sort();
            Ok(1000.0 * times[ROUNDS / 2].as_secs_f64())
        });
        Ok(Served {
            times: times.collect::<Result<_>>()?,
            resting: [before, memory("VmRSS:")?],
            peak: memory("VmHWM:")?,
        })
    }
}

fn print_sizes(written: &Figures, others: &Figures, hours: u64) {
    let samples = written.get("samples");
    println!(
        "{samples} samples in {} blocks, drawn from {} recorded samples of {} distinct stacks.\n",
        written.get("blocks"),
        written.get("recorded_samples"),
        written.get("recorded_stacks"),
    );
    println!("| | bytes a sample |\n|---|--:|");
    for (name, bytes, samples) in [
        (
            "This store, with symbols and roll-ups",
            written.get("disk_bytes"),
            samples,
        ),
        ("DuckDB, samples alone", others.get("duckdb_bytes"), samples),
        (
            "SQLite, an hour's sums by window alone",
            others.get("sqlite_bytes"),
            others.get("sqlite_samples"),
        ),
    ] {
        println!("| {name} | {:.2} |", bytes / samples);
    }
    println!(
        "\nOn disk: {:.0} MiB. Written a day: {:.0} MiB. The head at its largest: {:.1} MiB.",
        written.get("disk_bytes") / MIB,
        written.get("written_bytes") / MIB * 24.0 / hours as f64,
        written.get("head_bytes") / MIB,
    );
    println!(
        "Storing took {:.1} s of CPU, and {:.1} s for the first tenth.",
        written.get("append_seconds"),
        written.get("append_tenth_seconds"),
    );
}
