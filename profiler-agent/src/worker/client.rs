//! The agent's handle on a worker, which it replaces whenever one fails.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

use super::message::{self, Request};
use super::watch::{Trouble, await_answer};
use crate::process::procfs;
use crate::{stall, sys};

const START_LIMIT: Duration = Duration::from_secs(30);

pub struct Worker {
    running: Option<Running>,
    usage: Arc<Usage>,
}

/// What a worker and those before it have cost. Other threads can read it during a request.
#[derive(Default)]
pub struct Usage {
    pid: AtomicU32,
    past_cpu_nanos: AtomicU64,
    failures: AtomicU64,
    /// Zero for no limit but that on what it allocates.
    max_resident_bytes: AtomicU64,
}

impl Usage {
    pub fn cpu(&self) -> Duration {
        let current = sys::cpu_time(self.pid.load(Relaxed)).unwrap_or_default();
        Duration::from_nanos(self.past_cpu_nanos.load(Relaxed)) + current
    }

    pub fn resident_bytes(&self) -> u64 {
        procfs::resident_bytes(self.pid.load(Relaxed)).unwrap_or(0)
    }

    /// A worker that grows beyond this during a request is replaced.
    pub fn limit_to(&self, resident_bytes: u64) {
        self.max_resident_bytes.store(resident_bytes, Relaxed);
    }

    pub(super) fn is_too_large(&self) -> bool {
        let limit = self.max_resident_bytes.load(Relaxed);
        limit != 0 && self.resident_bytes() > limit
    }

    pub(super) fn is_runnable(&self) -> bool {
        procfs::is_runnable(self.pid.load(Relaxed))
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }
}

struct Running {
    child: Child,
    socket: UnixStream,
}

impl Worker {
    pub fn start() -> Result<Self> {
        let mut worker = Self {
            running: None,
            usage: Arc::default(),
        };
        worker.socket()?;
        Ok(worker)
    }

    /// The worker that is running, for as long as it does.
    pub fn pid(&self) -> Option<rustix::process::Pid> {
        Some(rustix::process::Pid::from_child(
            &self.running.as_ref()?.child,
        ))
    }

    pub fn usage(&self) -> &Arc<Usage> {
        &self.usage
    }

    /// `T` is what [`Request`] names as the answer. The error says what is wrong with the files.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        files: &[BorrowedFd],
    ) -> Result<T> {
        let answer = self.ask_once(request, files);
        let trouble = answer.as_ref().err().and_then(|error| error.downcast_ref());
        // A stall need not be the file's doing. Only names depend on what a worker was told before.
        match trouble == Some(&Trouble::Stalled) && !matches!(request, Request::Names(_)) {
            true => self.ask_once(request, files),
            false => answer,
        }
    }

    fn ask_once<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        files: &[BorrowedFd],
    ) -> Result<T> {
        // One that was killed between requests, as for lack of memory, says nothing of these files.
        if message::send(self.socket()?, request, files).is_err() {
            self.fail();
            message::send(self.socket()?, request, files)?;
        }
        self.receive(request.time_limit())
    }

    /// Ends the worker, which returns all of its memory. The next request starts another.
    pub fn stop(&mut self) {
        let Some(Running { mut child, .. }) = self.running.take() else {
            return;
        };
        let cpu = self.usage.cpu();
        self.usage.pid.store(0, Relaxed);
        self.usage
            .past_cpu_nanos
            .store(cpu.as_nanos() as u64, Relaxed);
        // Without the right to signal it, the closed socket or its own alarm ends it.
        let _ = child.kill();
        // One that is stuck in a stalled file system may not end for a long time.
        if !has_ended_soon(&child) || child.wait().is_err() {
            std::thread::spawn(move || child.wait());
        }
    }

    fn fail(&mut self) {
        self.usage.failures.fetch_add(1, Relaxed);
        self.stop();
    }

    fn receive<T: DeserializeOwned>(&mut self, limit: Duration) -> Result<T> {
        let (usage, socket) = (self.usage.clone(), self.socket()?);
        let awaited = await_answer(socket, &usage, limit).map_err(anyhow::Error::from);
        match awaited.and_then(|()| {
            message::receive::<Result<T, String>>(socket)
                .context("the worker crashed, or ran out of memory or time")
        }) {
            Ok((answer, _)) => answer.map_err(|error| anyhow!("{}", error.escape_debug())),
            Err(error) => {
                self.fail();
                Err(error)
            }
        }
    }

    fn socket(&mut self) -> Result<&UnixStream> {
        if self.running.is_none() {
            let running = Running::spawn().context("cannot start a worker")?;
            self.usage.pid.store(running.child.id(), Relaxed);
            self.running = Some(running);
            self.receive::<()>(START_LIMIT)
                .inspect_err(|_| self.stop())?;
        }
        Ok(&self
            .running
            .as_ref()
            .context("the worker has stopped")?
            .socket)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Running {
    fn spawn() -> std::io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_write_timeout(Some(START_LIMIT))?;
        socket.set_read_timeout(Some(START_LIMIT))?;
        let first_unwanted = stall::FIRST_DESCRIPTOR.max(theirs.as_raw_fd() + 1);
        // This path still leads to our own code after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("profiler")
            .arg(super::SUBCOMMAND)
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let child = sys::spawn_without_descriptors_from(first_unwanted, &mut command)?;
        Ok(Self { child, socket })
    }
}

fn has_ended_soon(child: &Child) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::process::{Pid, PidfdFlags, pidfd_open};

    let limit = Timespec {
        tv_sec: 1,
        tv_nsec: 0,
    };
    pidfd_open(Pid::from_child(child), PidfdFlags::empty())
        .and_then(|ended| poll(&mut [PollFd::new(&ended, PollFlags::IN)], Some(&limit)))
        .is_ok_and(|ready| ready > 0)
}
