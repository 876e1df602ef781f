//! Exact calls and durations of chosen functions.
//!
//! The [`catalog`] finds the functions in each module, [`targets`] sets their probes in each
//! process, and the [`follower`] holds a process whenever it gains code, until that is done. BPF
//! keeps the sums, which [`calls`] names at the end.

mod calls;
mod catalog;
mod detacher;
mod follower;
mod remarks;
mod table;
mod targets;

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};

pub use calls::Calls;
pub use table::write_table;

use crate::bpf::{Members, Probes};
use crate::symbolize::{Choice, DebugOptions};
use crate::sys;
use catalog::Catalog;
use follower::Follower;
use targets::Targets;

/// How long a new command waits to be followed, if the tracer has been killed.
const ANNOUNCING_LIMIT: Duration = Duration::from_secs(30);

pub struct Tracer {
    /// Takes the PID of a command, and answers once that is followed. Its end stops the follower.
    socket: Arc<UnixStream>,
    follower: JoinHandle<Result<Targets>>,
    members: Members,
    started: SystemTime,
}

/// What was traced. Dropping it removes the probes, which can take a while.
pub struct Outcome {
    pub calls: Calls,
    /// What the counts leave out.
    pub remarks: Vec<String>,
    /// Whether any function could be traced, called or not.
    pub has_functions: bool,
    targets: Targets,
}

impl Outcome {
    /// Whether probes are still going one by one.
    pub fn is_slow_to_drop(&self) -> bool {
        !self.targets.probes.has_sets() && self.targets.is_detaching()
    }
}

impl Tracer {
    /// Returns once `pids` and their descendants are traced.
    pub fn start(choice: Choice, pids: &[u32], debug: &DebugOptions) -> Result<Self> {
        sys::raise_descriptor_limit()?;
        let (probes, members) = Probes::load(pids)?;
        let catalog = Catalog::new(choice, debug, probes.has_sets())?;
        let (socket, other_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(ANNOUNCING_LIMIT))?;
        let mut follower = Follower::new(Targets::new(probes, catalog), other_end)?;

        let (ready, is_ready) = mpsc::channel();
        let running = members.clone();
        let follower = thread::Builder::new()
            .name("follower".into())
            .spawn(move || {
                // Traced processes wait for this thread.
                crate::collect::hasten(rustix::thread::gettid());
                follower.adopt(&running)?;
                let _ = ready.send(());
                follower.run()
            })?;
        if is_ready.recv().is_err() {
            return Err(join(follower)
                .err()
                .unwrap_or(anyhow!("tracing has stopped")));
        }
        Ok(Self {
            socket: Arc::new(socket),
            follower,
            members,
            started: SystemTime::now(),
        })
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    /// What a command must call with its PID before `exec`. It neither allocates nor locks.
    pub fn announcer(&self) -> impl Fn(u32) + Send + Sync + 'static {
        let (socket, members) = (self.socket.clone(), self.members.clone());
        move |pid| {
            members.add(pid);
            let _ = (&*socket)
                .write_all(&pid.to_ne_bytes())
                .and_then(|()| (&*socket).read_exact(&mut [0]));
        }
    }

    pub fn finish(self) -> Result<Outcome> {
        self.socket.shutdown(Shutdown::Write)?;
        let mut targets = join(self.follower)?;
        let tallies = targets.probes.take_tallies()?;
        let calls = Calls::name(
            &tallies,
            &targets.spaces,
            &mut targets.catalog,
            self.started,
        );
        let mut remarks = remarks::on_coverage(&mut targets.catalog);
        remarks.append(&mut targets.failures);
        if tallies.lost_calls > 0 {
            let lost = tallies.lost_calls;
            remarks.push(format!("{lost} calls are not counted: they came from too many places. Trace fewer functions or processes"));
        }
        Ok(Outcome {
            calls,
            remarks,
            has_functions: !targets.catalog.functions.is_empty(),
            targets,
        })
    }
}

fn join(follower: JoinHandle<Result<Targets>>) -> Result<Targets> {
    follower.join().map_err(|_| anyhow!("tracing has failed"))?
}
