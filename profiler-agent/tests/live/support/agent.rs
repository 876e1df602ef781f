//! A running `profiler agent`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use flate2::read::GzDecoder;
use serde_json::Value;
use tempfile::TempDir;
use ureq::http::Response;

use super::programs::program;
use super::{Running, eventually, frequency, profiler};

/// An agent on a free port, scoped to one program.
pub struct Agent {
    pub process: Running,
    pub target: Running,
    pub folder: TempDir,
    pub address: String,
}

impl Agent {
    /// On a program that burns CPU in `main > outer > inner`.
    pub fn start() -> Self {
        Self::start_in(scratch(), |_| {})
    }

    pub fn start_in(folder: TempDir, adjust: impl FnOnce(&mut Command)) -> Self {
        let target = Running::ready(Command::new(program("chain.c")).arg("600000"));
        Self::start_on(target, folder, adjust)
    }

    pub fn start_on(target: Running, folder: TempDir, adjust: impl FnOnce(&mut Command)) -> Self {
        let log = folder.path().join("log");
        let mut command = profiler();
        command
            .args([
                "agent",
                "--listen",
                "127.0.0.1:0",
                "--pid",
                &target.pid().to_string(),
            ])
            .env("PROFILER_FREQUENCY", frequency().to_string())
            .arg("--data-dir")
            .arg(folder.path().join("data"))
            .env_remove("PROFILER_LOG")
            .stderr(File::create(&log).unwrap());
        adjust(&mut command);
        let mut process = Running::start(&mut command);
        let address = eventually("the agent to listen", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(process.0.try_wait().unwrap().is_none(), "{log}");
            let (address, _) = log.split_once("Listening on ")?.1.split_once('\n')?;
            Some(address.split_once("://")?.1.to_owned())
        });
        Self {
            process,
            target,
            folder,
            address,
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn token_file(&self) -> PathBuf {
        self.folder.path().join("data/token")
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.token_file())
            .unwrap()
            .trim()
            .to_owned()
    }

    /// The status and body of an HTTP/1 request.
    pub fn get(&self, path: &str, authorization: Option<&str>) -> (u16, String) {
        let header = authorization.map(|value| format!("Authorization: {value}\r\n"));
        let request = format!("GET {path} HTTP/1.0\r\n{}\r\n", header.unwrap_or_default());
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            body.to_owned(),
        )
    }

    /// A request for `SERVICE/METHOD`, with the token.
    pub fn post(&self, method: &str, headers: &[(&str, &str)], body: &[u8]) -> Response<Vec<u8>> {
        post(&self.address, method, Some(&self.token()), headers, body)
    }

    /// A Connect call in JSON, which must succeed.
    #[track_caller]
    pub fn call(&self, method: &str, request: Value) -> Value {
        call(&self.address, &self.token(), method, request)
    }

    pub fn metrics(&self) -> String {
        let (status, body) = self.get("/metrics", Some(&format!("Bearer {}", self.token())));
        assert_eq!(status, 200, "{body}");
        body
    }

    pub fn wait_for_samples(&self) {
        eventually("samples", || {
            (value(&self.metrics(), "profiler_samples_total") >= 200.0).then_some(())
        });
    }

    /// Stops the target, and returns the metrics once its last sample has been counted.
    pub fn settle(&self) -> String {
        self.target.signal("STOP");
        let samples = |metrics: &str| value(metrics, "profiler_samples_total");
        eventually("the samples to end", || {
            let before = self.metrics();
            std::thread::sleep(Duration::from_millis(200));
            Some(self.metrics()).filter(|after| samples(after) == samples(&before))
        })
    }

    pub fn top(&self) -> Command {
        self.client("top")
    }

    /// A query command, left to find the token by itself.
    pub fn client(&self, name: &str) -> Command {
        let mut command = profiler();
        command.args([name, "--server", &self.address]);
        command.env("PROFILER_DATA_DIR", self.folder.path().join("data"));
        command
    }

    /// Ends the agent, and returns its folder.
    pub fn stop(mut self, signal: &str) -> TempDir {
        self.process.signal(signal);
        let status = eventually("the agent to stop", || self.process.0.try_wait().unwrap());
        assert!(status.success(), "{status} after SIG{signal}");
        self.folder
    }
}

pub fn post(
    address: &str,
    path: &str,
    token: Option<&str>,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Response<Vec<u8>> {
    let request = ureq::post(format!("http://{address}/{path}"));
    let mut request = (request.config().http_status_as_error(false).proxy(None)).build();
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let response = request.send(body).unwrap();
    response.map(|mut body| body.read_to_vec().unwrap())
}

/// A call in JSON, of Connect or of the page, which must succeed.
#[track_caller]
pub fn call(address: &str, token: &str, method: &str, request: Value) -> Value {
    let json = [("content-type", "application/json")];
    let response = post(
        address,
        method,
        Some(token),
        &json,
        request.to_string().as_bytes(),
    );
    let answer: Value = match response.headers().contains_key("content-encoding") {
        true => serde_json::from_reader(GzDecoder::new(&response.body()[..])).unwrap(),
        false => serde_json::from_slice(response.body()).unwrap(),
    };
    assert_eq!(response.status(), 200, "{method} {request}: {answer}");
    answer
}

#[track_caller]
pub fn value(metrics: &str, series: &str) -> f64 {
    let found = metrics
        .lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found
        .unwrap_or_else(|| panic!("no {series} in\n{metrics}"))
        .parse()
        .unwrap()
}

/// In protobuf's JSON it is a number, a string, or left out for zero.
#[track_caller]
pub fn integer(value: &Value) -> u64 {
    match value {
        Value::Null => 0,
        Value::String(digits) => digits.parse().unwrap(),
        number => number.as_u64().unwrap(),
    }
}

/// An empty one is left out of protobuf's JSON.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |list| list)
}

/// A folder in memory. An agent writes no history to a disk that is nine tenths full, as this one
/// may be.
pub fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").unwrap()
}
