//! Gathering samples or counts until the target ends, the time is up, or a signal comes.

use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::command::{self, Launcher};
use crate::bpf::Members;
use crate::collect::Scope;
use crate::sys;

const DRAIN_EVERY: Duration = Duration::from_secs(5);
/// How often progress is shown on a terminal, and elsewhere.
const REDRAW_EVERY: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(10);
/// How long a command that was told to stop is waited for, before the profile is written anyway.
const GRACE: Duration = Duration::from_secs(2);
const CLEAR_LINE: &str = "\r\x1b[K";

pub type Signals = SignalDelivery<UnixStream, WithRawSiginfo>;

pub trait Gatherer {
    /// What messages call the work, and what it leaves.
    const DOING: &'static str;
    const RESULT: &'static str;

    /// Present when the scope is a set of processes.
    fn members(&self) -> Option<&Members>;

    /// What to add to the line that shows the time.
    fn progress(&self) -> String {
        String::new()
    }

    /// Called every few seconds.
    fn drain(&mut self) -> Result<()> {
        Ok(())
    }
}

pub struct Session<G> {
    gatherer: G,
    signals: Signals,
    started: Instant,
    deadline: Option<Instant>,
    next_drain: Instant,
    next_progress: Instant,
    is_on_terminal: bool,
    /// The run that is under way and the number wanted, when there are several.
    run: Option<(u32, u32)>,
    shows_progress: bool,
}

/// What became of the command.
pub struct Runs {
    pub count: u32,
    pub wanted: u32,
    pub exit_code: ExitCode,
}

enum Stop {
    TargetEnded,
    TimeUp,
    /// A terminal sends its signals to the command too.
    Signal {
        signal: Signal,
        is_from_terminal: bool,
    },
}

impl<G: Gatherer> Session<G> {
    pub fn start(gatherer: G, duration: Option<Duration>) -> Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let signals = [SIGINT, SIGTERM]
            .into_iter()
            .chain((!sys::is_ignored(SIGHUP)).then_some(SIGHUP));
        let (started, is_on_terminal) = (Instant::now(), io::stderr().is_terminal());
        Ok(Self {
            gatherer,
            signals: SignalDelivery::with_pipe(read, write, WithRawSiginfo, signals)?,
            started,
            deadline: duration.and_then(|duration| started.checked_add(duration)),
            next_drain: started + DRAIN_EVERY,
            next_progress: started + REDRAW_EVERY,
            is_on_terminal,
            run: None,
            shows_progress: false,
        })
    }

    /// Runs the command `wanted` times, or until a signal ends a run. The first failure's status
    /// is the one passed on.
    pub fn run_command(&mut self, mut launcher: Launcher, wanted: u32) -> Result<Runs> {
        let (mut count, mut failure) = (0, None);
        loop {
            count += 1;
            self.run = (wanted > 1).then_some((count, wanted));
            let mut child = match launcher.launch() {
                Ok(child) => child,
                Err(exit_code) => {
                    return Ok(Runs {
                        count: count - 1,
                        wanted,
                        exit_code,
                    });
                }
            };
            let ended = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
            let exit_code = match self.wait(Some(&ended))? {
                Stop::TargetEnded => {
                    let status = child.wait()?;
                    failure = failure.or((!status.success()).then_some(status));
                    if status.signal().is_none() {
                        if count < wanted {
                            continue;
                        }
                        self.follow_survivors()?;
                    }
                    command::exit_code(failure.unwrap_or(status))
                }
                Stop::TimeUp => {
                    self.stop(&mut child, &ended, Some(Signal::TERM))?;
                    ExitCode::SUCCESS
                }
                Stop::Signal {
                    signal,
                    is_from_terminal,
                } => {
                    let exit_code =
                        self.stop(&mut child, &ended, (!is_from_terminal).then_some(signal))?;
                    exit_code.unwrap_or(ExitCode::from(128 + signal.as_raw() as u8))
                }
            };
            return Ok(Runs {
                count,
                wanted,
                exit_code,
            });
        }
    }

    /// Waits on processes that we did not start.
    pub fn watch(&mut self, scope: &Scope) -> Result<()> {
        let target = match scope {
            Scope::Machine => "the whole machine".into(),
            Scope::Cgroup(directory) => format!("cgroup {}", directory.display()),
            Scope::Processes(ids) => {
                let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
                format!("PID {}", ids.join(", "))
            }
        };
        say(&format!(
            "{} {target}. Ctrl-C stops, and keeps the {}.\n",
            G::DOING,
            G::RESULT
        ));
        self.wait_for_scope()
    }

    /// A command may leave a daemon behind, so only a time limit makes it worth waiting for.
    fn follow_survivors(&mut self) -> Result<()> {
        if self.deadline.is_some() {
            return self.wait_for_scope();
        }
        if let Some(members) = self.gatherer.members()
            && end_of_any(members)?.is_some()
        {
            log::warn!(
                "the command left processes running. With --duration, recording goes on for them"
            );
        }
        Ok(())
    }

    /// Waits for a signal, the time limit, or the end of every process in scope.
    fn wait_for_scope(&mut self) -> Result<()> {
        let Some(members) = self.gatherer.members().cloned() else {
            return self.wait(None).map(drop);
        };
        while let Some(end) = end_of_any(&members)?
            && let Stop::TargetEnded = self.wait(Some(&end))?
        {}
        Ok(())
    }

    /// For as long as the signals are kept, they are noted and end nothing.
    pub fn end(self) -> (G, Signals) {
        if self.shows_progress {
            say(CLEAR_LINE);
        }
        (self.gatherer, self.signals)
    }

    /// Gives the command a moment to end. Its exit code, if it did.
    fn stop(
        &mut self,
        child: &mut Child,
        ended: &OwnedFd,
        signal: Option<Signal>,
    ) -> Result<Option<ExitCode>> {
        if let Some(signal) = signal {
            kill_process(Pid::from_child(child), signal)?;
        }
        self.deadline = Some(Instant::now() + GRACE);
        self.wait(Some(ended))?;
        // Asked any earlier, a traced command could answer with one of its stops.
        let status = (!is_running(ended)).then(|| child.wait()).transpose()?;
        if status.is_none() {
            log::warn!("the command is still running, as process {}", child.id());
        }
        Ok(status.map(command::exit_code))
    }

    /// `end` becomes readable when the target ends, if it has an end.
    fn wait(&mut self, end: Option<&OwnedFd>) -> Result<Stop> {
        let mut has_ended = false;
        loop {
            if let Some(info) = self.signals.pending().next() {
                let signal = Signal::from_named_raw(info.si_signo).unwrap_or(Signal::TERM);
                return Ok(Stop::Signal {
                    signal,
                    is_from_terminal: info.si_code == libc::SI_KERNEL,
                });
            }
            if has_ended {
                return Ok(Stop::TargetEnded);
            }
            let now = Instant::now();
            if self.deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(Stop::TimeUp);
            }
            if now >= self.next_drain {
                self.gatherer.drain()?;
                self.next_drain = Instant::now() + DRAIN_EVERY;
            }
            if now >= self.next_progress {
                self.show_progress(now);
            }

            let next = self.next_drain.min(self.next_progress);
            let next = self.deadline.map_or(next, |deadline| deadline.min(next));
            let limit = next.saturating_duration_since(Instant::now()).try_into()?;
            let watched =
                std::iter::once(self.signals.get_read().as_fd()).chain(end.map(AsFd::as_fd));
            let mut fds: Vec<_> = watched
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                .collect();
            match poll(&mut fds, Some(&limit)) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            has_ended = fds.get(1).is_some_and(|end| !end.revents().is_empty());
        }
    }

    fn show_progress(&mut self, now: Instant) {
        let seconds = (now - self.started).as_secs();
        let run = self
            .run
            .map(|(run, wanted)| format!(", run {run} of {wanted}"))
            .unwrap_or_default();
        let text = format!("{}: {seconds} s{}{run}", G::DOING, self.gatherer.progress());
        if self.is_on_terminal {
            // The cursor returns to the start, so the command's own output writes over this.
            say(&format!("{text}\x1b[K\r"));
            self.shows_progress = true;
            self.next_progress = now + REDRAW_EVERY;
        } else {
            say(&format!("{text}\n"));
            self.next_progress = now + LOG_EVERY;
        }
    }
}

/// A descriptor that becomes readable when some running member ends, if one is running.
fn end_of_any(members: &Members) -> Result<Option<OwnedFd>> {
    let open = |pid| pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok();
    Ok(members.others()?.filter_map(open).find(is_running))
}

fn is_running(end: &OwnedFd) -> bool {
    let look = || {
        poll(
            &mut [PollFd::new(end, PollFlags::IN)],
            Some(&Default::default()),
        )
    };
    rustix::io::retry_on_intr(look) == Ok(0)
}

/// A closed standard error must not cost the profile.
fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
