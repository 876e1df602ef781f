//! A private mount namespace with what the other profilers assume a host to have.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::command::{Background, CommandExt};

/// Both peers need tracefs under debugfs. lightswitch also drops every sample on a kernel without
/// `/proc/modules`, and nothing can be added to `/proc`: so there it becomes a folder of links.
const SET_UP: &str = r#"
set -e
mountpoint -q /sys/kernel/debug || mount -t debugfs debugfs /sys/kernel/debug
if [ ! -e /proc/modules ]; then
    mkdir proc
    mount --bind /proc proc
    mount -t tmpfs links /proc
    for entry in self thread-self; do ln -s "$PWD/proc/$entry" /proc; done
    find "$PWD/proc" "$PWD/proc/$0/task" -ignore_readdir_race -mindepth 1 -maxdepth 1 \
        ! -name '*self' ! -path "*/task/$0" -exec ln -st /proc {} +
    : >/proc/modules
fi
echo ready
exec cat
"#;

/// Set up ahead of a run, so that its cost is not charged to the profiler.
pub struct Namespace {
    holder: Background,
}

impl Namespace {
    pub fn new(target_pid: u32, folder: &Path) -> Result<Self> {
        let mut holder = Command::new("unshare")
            .args(["--mount", "--propagation=private", "sh", "-c", SET_UP])
            .arg(target_pid.to_string())
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .start()?;
        let mut line = String::new();
        BufReader::new(holder.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        ensure!(
            line == "ready\n",
            "cannot set up a mount namespace for the other profilers"
        );
        Ok(Self { holder })
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--mount", "--target", &self.holder.id().to_string()]);
        nsenter.arg(program);
        nsenter
    }
}
