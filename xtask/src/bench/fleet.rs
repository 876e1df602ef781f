//! A gateway and ClickHouse under a replayed fleet. docs/fleet.md gives the method and the results.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use fs_err as fs;

use super::meter::field;
use super::store::record;
use super::table::{machine, median_and_range};
use super::workloads::{Workload, free_port};
use crate::cargo::{REPORT_ARTIFACTS, cargo, executable};
use crate::command::{Background, CommandExt, as_root, stage};
use crate::{install, paths, release};

const RECORDING: Duration = Duration::from_secs(8);
const WINDOW: u64 = 10;
/// Those that go through the gateway. The first meets an empty database, and is not timed.
const SENT_WINDOWS: u64 = 3;
/// As in a live fleet at its worst moment, the last ones have no roll-up yet.
const FRESH_WINDOWS: u64 = 2;
const ROUNDS: usize = 5;
/// Of the times in `/proc/PID/stat`.
const TICKS_A_SECOND: f64 = 100.0;
/// A gateway that seems older keeps ours from rolling up.
const HOLD_ROLLUPS: &str = "INSERT INTO gateways VALUES (1, 0, true, now() + 86400)";
/// Within this, a gateway looks again at who is the oldest.
const HANDOVER: Duration = Duration::from_secs(6);

#[derive(Args)]
pub struct Options {
    /// The size of the larger fleet. The smaller has a tenth of it
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(10..=4000))]
    hosts: u64,
    /// The length of the history
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u64).range(1..=120))]
    minutes: u64,
    /// The profiler, and the folder to record into: set when the task calls itself as root
    #[arg(long, hide = true, num_args = 2)]
    record: Vec<PathBuf>,
}

/// The name and the value of each figure.
type Figures = Vec<(String, String)>;

pub fn run(options: Options) -> Result<()> {
    let workloads = Workload::REPLAYED;
    if let [profiler, folder] = &options.record[..] {
        let record = |&workload: &Workload| record(profiler, workload, RECORDING, folder).map(drop);
        return workloads.iter().try_for_each(record);
    }
    let mut build = cargo();
    build.args(["build", "--release", REPORT_ARTIFACTS]);
    build.args(["--package=profiler-agent", "--example=fleet"]);
    let (profiler, replay) = (release::native()?, executable(&mut build, "fleet")?);
    install::packages(&["curl", "libc6-dbg", "util-linux"])?;
    let recordings = paths::cached("fleet-recordings", |folder| {
        workloads
            .iter()
            .try_for_each(|workload| workload.install())?;
        fs::create_dir(folder)?;
        let mut again = Command::new(std::env::current_exe()?);
        again
            .args(["bench", "fleet", "--record"])
            .arg(&profiler)
            .arg(folder);
        again.env("PATH", install::search_path()?);
        stage("Recording real programs", || as_root(again).run())
    })?;
    let recordings = Vec::from_iter(
        workloads
            .iter()
            .map(|one| recordings.join(format!("{one}.pb.gz"))),
    );

    let sizes = [options.hosts / 10, options.hosts];
    let [small, large] = sizes.map(|hosts| {
        let bench = Bench::start(&profiler, options.minutes)?;
        let mut replay = Command::new(&replay);
        replay.args([&bench.url, &bench.token("write-token")?, &hosts.to_string()]);
        bench.measure(replay.args(&recordings), hosts)
    });
    println!("{}. {} minutes.\n", machine()?, options.minutes);
    println!(
        "| | {} hosts | {} hosts |\n|---|--:|--:|",
        sizes[0], sizes[1]
    );
    for ((name, small), (_, large)) in small?.iter().zip(large?) {
        println!("| {name} | {small} | {large} |");
    }
    Ok(())
}

struct Bench<'a> {
    profiler: &'a Path,
    gateway: Background,
    url: String,
    engine: Background,
    engine_url: String,
    /// Seconds since the epoch. The history begins between roll-ups, as real questions do.
    start: u64,
    windows: u64,
    folder: tempfile::TempDir,
}

fn output_of(process: &mut Background) -> Result<Lines<BufReader<ChildStdout>>> {
    Ok(BufReader::new(process.stdout.take().context("no pipe")?).lines())
}

fn cpu_seconds(process: &Background) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks = fields.skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}

fn peak_memory(process: &Background) -> Result<String> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    Ok(format!(
        "{} MiB",
        field(&status, "VmHWM").context("it has ended")? >> 10
    ))
}

impl<'a> Bench<'a> {
    fn start(profiler: &'a Path, minutes: u64) -> Result<Self> {
        let folder = paths::scratch()?;
        let mut engine = Command::new("python3")
            .arg(paths::root().join("profiler-agent/tests/live/fleet/clickhouse.py"))
            .arg(folder.path().join("clickhouse"))
            .env("PYTHONPATH", install::chdb()?)
            .stdout(Stdio::piped())
            .start()?;
        let address = output_of(&mut engine)?
            .next()
            .context("the engine has ended")??;
        let (engine_url, listen) = (
            format!("http://{address}"),
            format!("127.0.0.1:{}", free_port()?),
        );
        let log = folder.path().join("log");
        let mut gateway = Command::new("taskset")
            .args(["--cpu-list", "0"])
            .arg(profiler)
            .args([
                "gateway",
                "--clickhouse",
                &engine_url,
                "--listen",
                &listen,
                "--data-dir",
            ])
            .arg(folder.path())
            .stderr(std::fs::File::create(&log)?)
            .start()?;
        while !fs::read_to_string(&log)?.contains("is ready") {
            ensure!(
                gateway.try_wait()?.is_none(),
                "{}",
                fs::read_to_string(&log)?
            );
            sleep(Duration::from_millis(100));
        }
        Ok(Self {
            profiler,
            gateway,
            url: format!("http://{listen}"),
            engine,
            engine_url,
            start: (SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / 3600 - 3) * 3600 + 1410,
            windows: minutes * 60 / WINDOW,
            folder,
        })
    }

    fn token(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join(name))?
            .trim()
            .to_owned())
    }

    fn sql(&self, sql: &str) -> Result<String> {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail-with-body",
            "--noproxy",
            "*",
            "--data-binary",
            sql,
        ]);
        curl.arg(format!("{}/?database=profiler", self.engine_url))
            .read()
    }

    /// Returns the wall time of `work`, and the CPU time of the gateway and of the engine.
    fn meter(&self, work: impl FnOnce() -> Result<()>) -> Result<[f64; 3]> {
        let used = || anyhow::Ok([cpu_seconds(&self.gateway)?, cpu_seconds(&self.engine)?]);
        let (started, before) = (Instant::now(), used()?);
        work()?;
        let (wall, after) = (started.elapsed().as_secs_f64(), used()?);
        Ok([wall, after[0] - before[0], after[1] - before[1]])
    }

    fn measure(&self, replay: &mut Command, hosts: u64) -> Result<Figures> {
        let mut figures = Figures::new();
        self.sql(HOLD_ROLLUPS)?;
        let title = |work| format!("{hosts} hosts: {work}");
        let samples =
            self.windows * stage(&title("exporting"), || self.export(replay, &mut figures))?;
        let rolled = self.windows - FRESH_WINDOWS;
        stage(&title("copying windows"), || {
            self.copy(SENT_WINDOWS, rolled)
        })?;
        let [.., engine] = stage(&title("rolling up"), || self.meter(|| self.roll_up()))?;
        let cores = engine / (rolled * WINDOW) as f64;
        figures.push((
            "ClickHouse's cores, for roll-ups".into(),
            format!("{cores:.3}"),
        ));
        self.sql(HOLD_ROLLUPS)?;
        sleep(HANDOVER);
        self.copy(rolled, self.windows)?;

        for (name, tables) in [
            ("Bytes a sample on disk", "1"),
            ("… in profiles", "table = 'profiles'"),
            ("… in roll-ups", "table = 'rollups'"),
            (
                "… in dictionaries",
                "table IN ('series', 'stacks', 'locations')",
            ),
        ] {
            let sql =
                format!("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND {tables}");
            let bytes: f64 = self.sql(&sql)?.parse()?;
            figures.push((name.into(), format!("{:.2}", bytes / samples as f64)));
        }
        let stacks = self.sql("SELECT uniqExact(id) FROM stacks")?;
        figures.push(("Distinct stacks".into(), stacks));
        stage(&title("querying"), || self.query(samples, &mut figures))?;
        figures.push((
            "ClickHouse's peak memory".into(),
            peak_memory(&self.engine)?,
        ));
        Ok(figures)
    }

    /// Returns the samples of one window.
    fn export(&self, replay: &mut Command, figures: &mut Figures) -> Result<u64> {
        let mut replay = replay
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .start()?;
        let (mut input, mut output) = (
            replay.stdin.take().context("no pipe")?,
            output_of(&mut replay)?,
        );
        output.next().context("the replay has ended")??;
        let mut sent = Vec::new();
        let mut send = |window| {
            writeln!(input, "{}", self.start + window * WINDOW)?;
            let line = output.next().context("the replay has ended")??;
            sent.push(
                line.split(' ')
                    .map(str::parse)
                    .collect::<Result<Vec<f64>, _>>()?,
            );
            Ok(())
        };
        send(0)?;
        let [wall, gateway, engine] = self.meter(|| (1..SENT_WINDOWS).try_for_each(send))?;
        let (samples, bytes) = (sent[0][0], sent[0][1]);
        let longest = sent[1..].iter().map(|window| window[2]).fold(0.0, f64::max);
        let timed = (SENT_WINDOWS - 1) as f64;
        let cores = |seconds: f64| format!("{:.3}", seconds / timed / WINDOW as f64);
        let rows = [
            (
                "Samples a second",
                format!("{:.0}", samples / WINDOW as f64),
            ),
            (
                "Bytes a sample on the network",
                format!("{:.0}", bytes / samples),
            ),
            (
                "Time to take a window of 10 s",
                format!("{:.1} s", wall / timed),
            ),
            (
                "Longest wait for an answer",
                format!("{:.1} s", longest / 1000.0),
            ),
            ("The gateway's cores", cores(gateway)),
            ("The gateway's peak memory", peak_memory(&self.gateway)?),
            (
                "ClickHouse's cores, for inserts and their merges",
                cores(engine),
            ),
        ];
        figures.extend(rows.map(|(name, value)| (name.to_owned(), value)));
        Ok(samples as u64)
    }

    /// Fills these windows with copies of those that were sent.
    fn copy(&self, from: u64, until: u64) -> Result<()> {
        self.sql("SYSTEM STOP MERGES profiles")?;
        let copy_one = |first: u64| {
            let end = self.start + SENT_WINDOWS.min(until - first) * WINDOW;
            let sql = format!(
                "INSERT INTO profiles SELECT * REPLACE (time + {} AS time)
                FROM (SELECT * FROM profiles WHERE time < {end})",
                first * WINDOW
            );
            self.sql(&sql).map(drop)
        };
        // An insert keeps one core busy.
        let firsts = (from..until).step_by(SENT_WINDOWS as usize);
        std::thread::scope(|scope| {
            let odd = scope.spawn(|| firsts.clone().skip(1).step_by(2).try_for_each(copy_one));
            firsts.clone().step_by(2).try_for_each(copy_one)?;
            odd.join().ok().context("a thread panicked")?
        })
    }

    fn roll_up(&self) -> Result<()> {
        self.sql("TRUNCATE TABLE gateways")?;
        let is_done = "SELECT (SELECT sum(copies) FROM profiles) = sum(copies) FROM rollups FINAL WHERE tier = 5";
        while self.sql(is_done)? != "1" {
            let log = fs::read_to_string(self.folder.path().join("log"))?;
            ensure!(!log.contains("cannot roll up"), "{log}");
            sleep(Duration::from_secs(1));
        }
        Ok(())
    }

    fn query(&self, samples: u64, figures: &mut Figures) -> Result<()> {
        let range = [self.start, self.start + self.windows * WINDOW].map(|time| time.to_string());
        let top = |flags: &[&str]| {
            let mut top = Command::new(self.profiler);
            top.args(["top", "--json", "--server", &self.url])
                .args(flags);
            top.args(["--since", &range[0], "--until", &range[1]]);
            top.env("PROFILER_DATA_DIR", self.folder.path()).read()
        };
        let answer: serde_json::Value = serde_json::from_str(&top(&["--stacks"])?)?;
        let found = answer["total"]["samples"].to_string();
        ensure!(
            found.trim_matches('"') == samples.to_string(),
            "{found} samples of {samples}"
        );
        for (name, flags, rounds) in [
            ("Hot stacks", &["--stacks"][..], ROUNDS),
            (
                "… of one service",
                &["--stacks", "--selector=service_name='service-0'"],
                3,
            ),
            (
                "… of one host",
                &["--stacks", "--selector=host='host-0'"],
                3,
            ),
            ("Hot functions", &[], 3),
        ] {
            let times = (0..rounds).map(|_| self.meter(|| top(flags).map(drop)));
            let times: Vec<[f64; 3]> = times.collect::<Result<_>>()?;
            let median = |of: fn(&[f64; 3]) -> f64| {
                median_and_range(&mut Vec::from_iter(times.iter().map(of))).0
            };
            let (wall, cpu) = (median(|time| time[0]), median(|time| time[1] + time[2]));
            figures.push((name.into(), format!("{wall:.2} s ({cpu:.2} s of CPU)")));
        }
        Ok(())
    }
}
