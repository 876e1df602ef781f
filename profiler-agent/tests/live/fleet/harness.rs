//! A database, and gateways on it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use profiler::export::{HTTP_PATH, otlp, pieces};
use profiler_store::{Batch, Profile, WINDOW_NANOS, window_start};
use prost::Message;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::agent::{call, post, value};
use crate::support::{Running, eventually, profiler};

pub const READER: &str = "reader-0123456789";
pub const WRITER: &str = "writer-0123456789";

/// For waits of many seconds, whose every look costs the engine some work.
pub fn slowly<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    eventually(what, || {
        look().or_else(|| {
            std::thread::sleep(Duration::from_millis(500));
            None
        })
    })
}

pub fn now_unix_nanos() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64
}

/// A database of its own: in `chdb-core`, or on the server at `PROFILER_TEST_CLICKHOUSE`.
pub struct ClickHouse {
    engine: Option<(Running, TempDir)>,
    pub address: String,
    pub database: String,
}

impl ClickHouse {
    pub fn start() -> Self {
        let database = format!("profiler_test_{}", fastrand::u64(..));
        if let Ok(address) = env::var("PROFILER_TEST_CLICKHOUSE") {
            return Self {
                engine: None,
                address: address
                    .trim_start_matches("http://")
                    .trim_end_matches('/')
                    .into(),
                database,
            };
        }
        let package = env::var_os("PROFILER_TEST_CHDB");
        let package = package.expect("set PROFILER_TEST_CHDB, as `cargo xtask test host` does");
        let folder = TempDir::new().unwrap();
        let mut engine = Running::start(
            Command::new("python3")
                .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/live/fleet/clickhouse.py"))
                .arg(folder.path())
                .env("PYTHONPATH", package)
                .stdout(Stdio::piped()),
        );
        let mut lines = BufReader::new(engine.0.stdout.as_mut().unwrap()).lines();
        Self {
            address: lines.next().expect("the engine has ended").unwrap(),
            engine: Some((engine, folder)),
            database,
        }
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let path = format!("?database={}", self.database);
        let answer = post(&self.address, &path, None, &[], sql.as_bytes());
        let text = String::from_utf8_lossy(answer.body()).trim().to_owned();
        assert_eq!(answer.status(), 200, "{sql}: {text}");
        text
    }

    /// Waits until roll-ups of these tiers hold every profile.
    pub fn wait_for_rollups(&self, tiers: &[u8]) {
        for tier in tiers {
            let sql = format!(
                "SELECT (SELECT sum(copies) FROM profiles) = sum(copies) FROM rollups FINAL WHERE tier = {tier}"
            );
            slowly("the roll-ups", || (self.sql(&sql) == "1").then_some(()));
        }
    }
}

impl Drop for ClickHouse {
    fn drop(&mut self) {
        if self.engine.is_none() && !std::thread::panicking() {
            self.sql(&format!("DROP DATABASE {}", self.database));
        }
    }
}

pub struct Gateway {
    pub process: Running,
    pub address: String,
    pub folder: TempDir,
}

impl Gateway {
    /// Waits until it has found its database.
    pub fn start(clickhouse: &ClickHouse, flags: &[&str]) -> Self {
        let mut gateway = Self::start_by(&clickhouse.address, clickhouse, flags);
        gateway.wait_until_ready();
        gateway
    }

    /// It reaches the database at `route`, and may not have yet.
    pub fn start_by(route: &str, clickhouse: &ClickHouse, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("reader"), READER).unwrap();
        fs::write(folder.path().join("writer"), WRITER).unwrap();
        let process = Running::start(
            profiler()
                .args(["gateway", "--listen=127.0.0.1:0", "--data-dir=data"])
                .args(["--query-token-file=reader", "--write-token-file=writer"])
                .arg(format!("--clickhouse=http://{route}"))
                .args(["--clickhouse-database", &clickhouse.database])
                .args(flags)
                .current_dir(&folder)
                .env_remove("PROFILER_LOG")
                .stderr(fs::File::create(folder.path().join("log")).unwrap()),
        );
        let mut gateway = Self {
            process,
            address: String::new(),
            folder,
        };
        gateway.address = gateway.wait_for_line("Listening on http://");
        gateway
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns what follows `words` on their line of the log.
    pub fn wait_for_line(&mut self, words: &str) -> String {
        eventually(words, || {
            let has_ended = self.process.0.try_wait().unwrap().is_some();
            let log = self.log();
            let found = log
                .split_once(words)
                .and_then(|(_, rest)| rest.split_once('\n'));
            assert!(found.is_some() || !has_ended, "{log}");
            Some(found?.0.to_owned())
        })
    }

    pub fn wait_until_ready(&mut self) {
        self.wait_for_line(" is ready");
    }

    #[track_caller]
    pub fn call(&self, method: &str, request: Value) -> Value {
        call(&self.address, READER, method, request)
    }

    pub fn metric(&self, series: &str) -> f64 {
        let request = ureq::get(format!("http://{}/metrics", self.address));
        let request = request.config().proxy(None).build();
        let answer = request
            .header("authorization", format!("Bearer {READER}"))
            .call();
        value(
            &answer.unwrap().body_mut().read_to_string().unwrap(),
            series,
        )
    }

    /// The status and the body of the answer to an export over HTTP.
    pub fn offer(&self, token: Option<&str>, encoding: &str, body: &[u8]) -> (u16, String) {
        let headers = [
            ("content-type", "application/x-protobuf"),
            ("content-encoding", encoding),
        ];
        let answer = post(&self.address, &HTTP_PATH[1..], token, &headers, body);
        (
            answer.status().into(),
            String::from_utf8_lossy(answer.body()).into(),
        )
    }

    /// Sends them at once, so that they share inserts. Each is retried as an agent would.
    pub fn export(&self, requests: &[otlp::ExportProfilesServiceRequest]) {
        let send = |request: &otlp::ExportProfilesServiceRequest| {
            let answer = slowly("an export to be accepted", || {
                Some(self.offer(Some(WRITER), "identity", &request.encode_to_vec()))
                    .filter(|(status, _)| *status != 503)
            });
            assert_eq!(answer, (200, String::new()));
        };
        std::thread::scope(|scope| {
            for share in requests.chunks(requests.len().div_ceil(100)) {
                scope.spawn(move || share.iter().for_each(send));
            }
        });
    }

    pub fn client(&self, name: &str) -> Command {
        let mut command = profiler();
        command.args([name, "--server", &self.address, "--token-file"]);
        command.arg(self.path("reader"));
        command
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The gateway's log:\n{}", self.log());
        }
    }
}

/// What an agent sends of one window.
pub fn requests_of(profile: Profile) -> Vec<otlp::ExportProfilesServiceRequest> {
    let start = window_start(profile.start_unix_nanos);
    let batch = Batch {
        number: 1,
        range: start..start + WINDOW_NANOS,
        profile,
        pieces_done: 0,
    };
    pieces(&batch).map(|piece| piece.request).collect()
}
