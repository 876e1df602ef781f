//! A real agent, which profiles only a shell that waits for commands.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::clock::{millis, time};
use super::inputs::Inputs;
use crate::bench::workloads::free_port;
use crate::command::{Background, CommandExt};
use crate::paths;

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Agent {
    process: Background,
    shell: Background,
    pub address: String,
    pub token: String,
    data: TempDir,
}

/// Waits until `is_so`.
pub fn eventually(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_so()? {
        ensure!(start.elapsed() < PATIENCE, "waited too long for {what}");
        sleep(Duration::from_millis(100));
    }
    Ok(())
}

pub fn wait_for_listener(address: &str) -> Result<()> {
    eventually(address, || Ok(TcpStream::connect(address).is_ok()))
}

impl Agent {
    pub fn start(inputs: &Inputs, data: TempDir, flags: &str) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.stdin(Stdio::piped()).stdout(Stdio::piped());
        let shell = shell.current_dir(&data).start()?;
        let address = format!("127.0.0.1:{}", free_port()?);
        let process = (inputs.profiler(&format!("agent --retention-size 1TiB {flags}")))
            .args(["--listen", &address, "--pid", &shell.id().to_string()])
            .env("PROFILER_DATA_DIR", data.path())
            .env("PROFILER_LOG", "error")
            .start()?;
        wait_for_listener(&address)?;
        let mut agent = Self {
            process,
            shell,
            address,
            token: String::new(),
            data,
        };
        time(&mut agent.curl("/healthz"))?;
        agent.token = (fs::read_to_string(agent.folder().join("token"))?.trim()).to_owned();
        Ok(agent)
    }

    pub fn folder(&self) -> &Path {
        self.data.path()
    }

    /// Runs `script` where the agent profiles it, to its end.
    pub fn profile(&mut self, script: &str) -> Result<()> {
        let input = self.shell.stdin.as_mut().context("it is piped")?;
        writeln!(input, "{script}; echo")?;
        let output = self.shell.stdout.as_mut().context("it is piped")?;
        Ok(BufReader::new(output).skip_until(b'\n').map(drop)?)
    }

    /// The agent's CPU time so far, in milliseconds.
    pub fn cpu(&self) -> Result<f64> {
        let clock = clock_getcpuclockid(Pid::from_raw(self.process.id().cast_signed()))?;
        Ok(millis(clock.now()?.into()))
    }

    /// The same for its thread of this name.
    pub fn thread_cpu(&self, name: &str) -> Result<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id()))?;
        let mut threads = threads.flatten().map(|thread| thread.path());
        let thread = threads.find(|thread| {
            fs::read_to_string(thread.join("comm")).is_ok_and(|comm| comm.trim() == name)
        });
        let thread = thread.with_context(|| format!("the agent has no thread `{name}`"))?;
        let figures = fs::read_to_string(thread.join("schedstat"))?;
        let nanos = figures.split(' ').next().unwrap_or_default().parse()?;
        Ok(millis(Duration::from_nanos(nanos)))
    }

    /// The CPU time that the agent takes to answer `client`, and the client's own.
    pub fn answer(&self, client: &mut Command) -> Result<[f64; 2]> {
        let before = self.cpu()?;
        let client = time(client)?.cpu;
        Ok([self.cpu()? - before, client])
    }

    fn authorization(&self) -> [String; 2] {
        ["-H".into(), format!("authorization: Bearer {}", self.token)]
    }

    pub fn curl(&self, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail", "--compressed"]);
        curl.args(["--noproxy", "*", "--globoff"]);
        curl.args(self.authorization());
        curl.arg(format!("http://{}{path}", self.address));
        curl
    }

    pub fn post(&self, path: &str, request: &Value) -> Command {
        let mut curl = self.curl(path);
        curl.args(["--json", &request.to_string()]);
        curl
    }

    /// A call over gRPC, whose `request` is in JSON.
    pub fn grpcurl(&self, method: &str, request: &str) -> Command {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args(["-plaintext", "-max-msg-sz", "1000000000", "-d", request]);
        if method.starts_with("querier.") {
            // Reflection does not serve these.
            grpcurl.args(["-proto", "pyroscope/querier.proto", "-allow-unknown-fields"]);
            grpcurl.current_dir(paths::root().join("profiler-agent/proto"));
        }
        grpcurl.args(self.authorization());
        grpcurl.args([&self.address, method]);
        grpcurl
    }
}
