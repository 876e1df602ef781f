//! Holding a process at each `fork`, `exec` and change of libraries, until its probes are set.
//!
//! ptrace does the holding, because the kernel lets go for us if the tracer is killed.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use foldhash::HashSet;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGURG};

use super::remarks;
use super::targets::Targets;
use crate::bpf::Members;
use crate::process::procfs;
use crate::sys::ptrace::{self, TaskEvent};

/// Until the session has taken the command's status, other events wait behind it.
const REAPING_PAUSE: Duration = Duration::from_millis(1);
const NEEDS: &str = "Tracing needs CAP_SYS_PTRACE, and no debugger on the process";

pub(super) struct Follower {
    targets: Targets,
    commands: UnixStream,
    /// Readable after `SIGCHLD`.
    wakes: UnixStream,
    command: Option<u32>,
}

impl Follower {
    pub fn new(targets: Targets, commands: UnixStream) -> Result<Self> {
        let (wakes, waker) = UnixStream::pair()?;
        wakes.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(SIGCHLD, waker)?;
        Ok(Self {
            targets,
            commands,
            wakes,
            command: None,
        })
    }

    /// Starts on the members that are running. It must be called on the thread that calls `run`.
    pub fn adopt(&mut self, members: &Members) -> Result<()> {
        // Parsing takes a while, and may end in a refusal. No process is held up for it.
        let pids = Vec::from_iter(members.others()?);
        pids.iter().try_for_each(|&pid| self.targets.survey(pid))?;
        if !pids.is_empty() && self.targets.catalog.functions.is_empty() {
            let reasons = remarks::on_coverage(&mut self.targets.catalog).join("\n");
            if self.targets.catalog.has_matches() {
                bail!("{reasons}");
            }
            log::warn!("{reasons}\nLibraries that are loaded from now on will be searched too");
        }

        let mut adopted = HashSet::default();
        // The second round is for the children that were started during the first.
        for _ in 0..2 {
            for pid in members.others()?.filter(|&pid| adopted.insert(pid)) {
                let seized = seize_threads(pid).inspect_err(|error| {
                    log::warn!("the children of process {pid}, and libraries that it loads later, are not traced: {error}. {NEEDS}");
                });
                self.targets.begin(pid, seized.is_ok())?;
            }
        }
        Ok(())
    }

    pub fn run(mut self) -> Result<Targets> {
        loop {
            let _ = self.wakes.read(&mut [0; 256]);
            let pause = match ptrace::next_event() {
                Some((task, event)) => Some(self.answer(task, event)?.try_into()?),
                None => None,
            };
            let mut fds = [&self.commands, &self.wakes].map(|fd| PollFd::new(fd, PollFlags::IN));
            rustix::io::retry_on_intr(|| poll(&mut fds, pause.as_ref()))?;
            if fds[0].revents().is_empty() {
                continue;
            }
            let mut pid = [0; 4];
            if self.commands.read_exact(&mut pid).is_err() {
                self.targets.stop_counting();
                return Ok(self.targets);
            }
            let pid = *self.command.insert(u32::from_ne_bytes(pid));
            (ptrace::seize(pid).inspect_err(|_| kill(pid)))
                .with_context(|| format!("cannot follow the command. {NEEDS}"))?;
            self.commands.write_all(&[1])?;
        }
    }

    /// Returns how long to wait before the next event.
    fn answer(&mut self, task: u32, event: TaskEvent) -> Result<Duration> {
        let mut signal = 0;
        match event {
            TaskEvent::Ended => {
                self.targets.end(task);
                let is_ours = |stat: procfs::Stat| stat.parent == std::process::id();
                if self.command == Some(task) && procfs::Stat::read(task).is_none_or(is_ours) {
                    return Ok(REAPING_PAUSE);
                }
                ptrace::release(task);
                return Ok(Duration::ZERO);
            }
            TaskEvent::Suspended => {
                ptrace::leave_suspended(task);
                return Ok(Duration::ZERO);
            }
            TaskEvent::Forked => {}
            TaskEvent::Executed => {
                self.targets.end(task);
                match self.targets.begin(task, true) {
                    // The program has not begun, so it can still be refused.
                    Err(error) if self.command == Some(task) => {
                        kill(task);
                        return Err(error);
                    }
                    begun => self.targets.note(task, begun),
                }
            }
            TaskEvent::Trapped => {
                if !self.targets.contains(task) && procfs::process_of(task) == Some(task) {
                    let begun = self.targets.begin(task, true);
                    self.targets.note(task, begun);
                }
                self.serve_hold(task);
            }
            TaskEvent::Signal {
                number,
                is_from_kernel,
            } => {
                let was_ours =
                    self.serve_hold(task).is_some() && number == SIGURG && is_from_kernel;
                signal = if was_ours { 0 } else { number };
            }
        }
        ptrace::resume(task, signal);
        Ok(Duration::ZERO)
    }

    /// `None` if the thread had not asked to be held.
    fn serve_hold(&mut self, task: u32) -> Option<()> {
        let thread = self.targets.probes.held(task)?;
        let pid = procfs::process_of(task)?;
        match thread.hold_for {
            0 => {
                let updated = self.targets.update(pid);
                self.targets.note(pid, updated);
            }
            address => _ = self.targets.probe_return(pid, address),
        }
        self.targets.probes.end_hold(task, thread);
        Some(())
    }
}

/// A thread that has been seized brings along those that it starts.
fn seize_threads(pid: u32) -> io::Result<()> {
    let own = rustix::thread::gettid().as_raw_pid() as u32;
    let mut seen = HashSet::default();
    while let new = Vec::from_iter(procfs::threads(pid)?.filter(|&task| seen.insert(task)))
        && !new.is_empty()
    {
        let mut has_grown = false;
        for task in new {
            match ptrace::seize(task) {
                Ok(()) => has_grown = true,
                Err(error) if task == pid && procfs::tracer_of(task) != Some(own) => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        if !has_grown {
            break;
        }
    }
    Ok(())
}

fn kill(command: u32) {
    if let Some(pid) = Pid::from_raw(command as i32) {
        let _ = kill_process(pid, Signal::KILL);
    }
}
