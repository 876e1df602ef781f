//! Gathering samples until the target ends, the time is up, or a signal comes.

use std::io::{self, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};

use anyhow::Result;
use profiler_store::{Profile, ProfileBuilder};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::command::{self, Launcher};
use crate::collect::{Collector, Scope};
use crate::process::procfs;

const DRAIN_EVERY: Duration = Duration::from_secs(5);
/// How often progress is shown on a terminal, and elsewhere.
const REDRAW_EVERY: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(10);
/// How long a command that was told to stop is waited for, before the profile is written anyway.
const GRACE: Duration = Duration::from_secs(2);
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Session<'a> {
    collector: &'a Collector,
    profile: ProfileBuilder,
    signals: SignalDelivery<UnixStream, WithRawSiginfo>,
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

impl<'a> Session<'a> {
    pub fn start(collector: &'a Collector, duration: Option<Duration>) -> Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let (started, is_on_terminal) = (Instant::now(), io::stderr().is_terminal());
        Ok(Self {
            collector,
            profile: ProfileBuilder::new(),
            signals: SignalDelivery::with_pipe(
                read,
                write,
                WithRawSiginfo,
                [SIGINT, SIGTERM, SIGHUP],
            )?,
            started,
            deadline: duration.and_then(|duration| started.checked_add(duration)),
            next_drain: started + DRAIN_EVERY,
            next_progress: started + REDRAW_EVERY,
            is_on_terminal,
            run: None,
            shows_progress: false,
        })
    }

    /// Runs the command `wanted` times, or until a run fails.
    pub fn run_command(&mut self, mut launcher: Launcher, wanted: u32) -> Result<Runs> {
        let mut count = 0;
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
            let ended = [pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?];
            let exit_code = match self.wait(Some(&ended))? {
                Stop::TargetEnded => match child.wait()? {
                    status if status.success() && count < wanted => continue,
                    status => command::exit_code(status),
                },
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

    /// Samples processes that we did not start.
    pub fn watch(&mut self, scope: &Scope) -> Result<()> {
        let (target, ends) = match scope {
            Scope::Machine => ("the whole machine".into(), None),
            Scope::Cgroup(directory) => (format!("cgroup {}", directory.display()), None),
            Scope::Processes(ids) => {
                let pids = ids
                    .iter()
                    .filter_map(|&id| Pid::from_raw(procfs::process_of(id)? as i32));
                let ends = pids.filter_map(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
                let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
                (
                    format!("PID {}", ids.join(", ")),
                    Some(ends.collect::<Vec<_>>()),
                )
            }
        };
        say(&format!(
            "Recording {target}. Ctrl-C stops, and keeps the profile.\n"
        ));
        self.wait(ends.as_deref()).map(drop)
    }

    pub fn finish(mut self) -> Result<Profile> {
        self.profile.add(&self.collector.drain()?);
        if self.shows_progress {
            say(CLEAR_LINE);
        }
        Ok(self.profile.build())
    }

    /// Gives the command a moment to end. Its exit code, if it did.
    fn stop(
        &mut self,
        child: &mut Child,
        ended: &[OwnedFd],
        signal: Option<Signal>,
    ) -> Result<Option<ExitCode>> {
        if let Some(signal) = signal {
            kill_process(Pid::from_child(child), signal)?;
        }
        self.deadline = Some(Instant::now() + GRACE);
        self.wait(Some(ended))?;
        let status = child.try_wait()?;
        if status.is_none() {
            log::warn!("the command is still running, as process {}", child.id());
        }
        Ok(status.map(command::exit_code))
    }

    /// `ends` become readable as the processes of the target end, if it has an end.
    fn wait(&mut self, ends: Option<&[OwnedFd]>) -> Result<Stop> {
        let mut running: Vec<_> = ends.unwrap_or_default().iter().collect();
        loop {
            if let Some(info) = self.signals.pending().next() {
                let signal = Signal::from_named_raw(info.si_signo).unwrap_or(Signal::TERM);
                return Ok(Stop::Signal {
                    signal,
                    is_from_terminal: info.si_code == libc::SI_KERNEL,
                });
            }
            if ends.is_some() && running.is_empty() {
                return Ok(Stop::TargetEnded);
            }
            let now = Instant::now();
            if self.deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(Stop::TimeUp);
            }
            if now >= self.next_drain {
                self.profile.add(&self.collector.drain()?);
                self.next_drain = Instant::now() + DRAIN_EVERY;
            }
            if now >= self.next_progress {
                self.show_progress(now);
            }

            let next = self.next_drain.min(self.next_progress);
            let next = self.deadline.map_or(next, |deadline| deadline.min(next));
            let limit = next.saturating_duration_since(Instant::now()).try_into()?;
            let mut fds: Vec<_> = running
                .iter()
                .map(|fd| PollFd::new(*fd, PollFlags::IN))
                .collect();
            fds.push(PollFd::new(self.signals.get_read(), PollFlags::IN));
            match poll(&mut fds, Some(&limit)) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            let mut is_quiet = fds.iter().map(|fd| fd.revents().is_empty());
            running.retain(|_| is_quiet.next().unwrap_or(true));
        }
    }

    fn show_progress(&mut self, now: Instant) {
        let seconds = (now - self.started).as_secs();
        let run = self
            .run
            .map(|(run, wanted)| format!(", run {run} of {wanted}"))
            .unwrap_or_default();
        let text = format!(
            "Recording: {seconds} s, {} samples{run}",
            self.collector.samples()
        );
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

/// A closed standard error must not cost the profile.
fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
