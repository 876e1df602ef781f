//! An agent under the meter.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use fs_err as fs;
use nix::sys::signal::{Signal, kill};

use super::meter::{GRACE, Meter, Usage};
use super::workloads::free_port;
use crate::command::CommandExt;
use crate::folded::{self, Stack};

pub struct Agent {
    pub meter: Meter,
    report: Command,
    profile: PathBuf,
}

impl Agent {
    /// `command` lacks only an address and a folder for its data.
    pub fn start(mut command: Command, folder: &Path) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let (data, profile) = (folder.join("data"), folder.join("agent.folded"));
        command
            .args(["--listen", &address, "--data-dir"])
            .arg(&data);
        let mut report = Command::new(command.get_program());
        report
            .args([
                "report",
                "--since=1h",
                &format!("--server=http://{address}"),
            ])
            .arg("--token-file")
            .arg(data.join("token"))
            .arg("-o")
            .arg(&profile)
            .stderr(fs::File::create(folder.join("report.log"))?.into_parts().0);
        Ok(Self {
            meter: Meter::start(&mut command, &folder.join("agent.log"))?,
            report,
            profile,
        })
    }

    /// Asks for all that it has, and stops it. The client's cost is not counted.
    pub fn finish(mut self) -> Result<(Usage, Vec<Stack>)> {
        let mut report = self.report.start()?;
        (self.meter).watch(GRACE, || !matches!(report.try_wait(), Ok(None)))?;
        kill(self.meter.pid(), Signal::SIGTERM)?;
        let usage = self.meter.finish(GRACE)?;
        let log = fs::read_to_string(self.profile.with_file_name("report.log"))?;
        ensure!(self.profile.exists(), "there is no report: {log}");
        Ok((usage, folded::read_without_processes(&self.profile)?))
    }
}
