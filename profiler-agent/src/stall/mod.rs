//! Calls that a target's file system can block for ever.
//!
//! No signal ends a wait for NFS or FUSE. So such a call is an *errand*, which another thread runs
//! and the caller can give up on. Until it returns, errands with the same cause fail at once.

mod file;
mod memory;

use std::cell::Cell;
use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use file::{FIRST_DESCRIPTOR, GuardedFile};
pub use memory::GuardedMemory;

use crate::process::procfs;

/// How long a call may sleep. Samples wait in the queue meanwhile.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// Each holds a thread. With this many, no more errands are run.
const MAX_STALLS: usize = 256;

/// What is to blame if a call stalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The file system with this minor number among those that have no disk.
    FileSystem(u32),
    /// Any that is mounted in this namespace.
    Paths(u64),
    /// Any that this process has mapped.
    Memory(u32),
}

impl Cause {
    /// `None` for a disk, which is trusted to answer.
    pub fn of_device((major, minor, _): (u32, u32, u64)) -> Option<Self> {
        (major == 0).then_some(Self::FileSystem(minor))
    }
}

struct Stall {
    cause: Cause,
    /// Closing them would stall too.
    to_close: Vec<Arc<File>>,
}

static STALLS: Mutex<Vec<Stall>> = Mutex::new(Vec::new());

fn stalls() -> MutexGuard<'static, Vec<Stall>> {
    STALLS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many errands have been given up on, and have not returned yet.
pub fn count() -> usize {
    stalls().len()
}

pub fn is_stalled(cause: Option<Cause>) -> bool {
    cause.is_some_and(|cause| stalls().iter().any(|stall| stall.cause == cause))
}

/// A stalled read holds the lock on a process's mappings, so whatever else needs that may stall.
pub fn holds_mappings_of(task: u32) -> bool {
    count() > 0 && is_stalled(procfs::process_of(task).map(Cause::Memory))
}

/// `None` if `job` has stalled, or would. Without a cause it is simply called.
pub fn errand<T: Send + 'static>(
    cause: Option<Cause>,
    job: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let Some(cause) = cause else {
        return Some(job());
    };
    if is_stalled(Some(cause)) || count() >= MAX_STALLS {
        return None;
    }
    let runner = RUNNER.take().or_else(Runner::start)?;
    let (reply, answer) = mpsc::sync_channel(1);
    runner.give(move || drop(reply.send(job())));
    loop {
        match answer.recv_timeout(PATIENCE) {
            Ok(answer) => {
                RUNNER.set(Some(runner));
                return Some(answer);
            }
            // It only waits for a CPU.
            Err(RecvTimeoutError::Timeout) if procfs::is_runnable(runner.task) => {}
            Err(RecvTimeoutError::Timeout) => break,
            Err(RecvTimeoutError::Disconnected) => return None,
        }
    }
    log::warn!(
        "{} has stalled, and is left alone until it answers",
        describe(cause)
    );
    let to_close = Vec::new();
    stalls().push(Stall { cause, to_close });
    runner.give(move || {
        let ended = Vec::from_iter(stalls().extract_if(.., |stall| stall.cause == cause));
        drop(ended);
        log::info!("{} answers again", describe(cause));
    });
    None
}

fn describe(cause: Cause) -> String {
    match cause {
        Cause::FileSystem(minor) => format!("the file system on device 0:{minor}"),
        Cause::Paths(namespace) => format!("a path in the mount namespace {namespace}"),
        Cause::Memory(pid) => format!("the memory of process {pid}"),
    }
}

thread_local! {
    /// It has the priority and the rights that this thread had at its first errand.
    static RUNNER: Cell<Option<Runner>> = const { Cell::new(None) };
}

/// A thread that runs errands in order, and ends after the last.
struct Runner {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    task: u32,
}

impl Runner {
    fn start() -> Option<Self> {
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let (introduce, task) = mpsc::sync_channel(1);
        let thread = std::thread::Builder::new().name("errands".into());
        let run = move || {
            let _ = introduce.send(rustix::thread::gettid().as_raw_pid() as u32);
            queue.into_iter().for_each(|job| job());
        };
        thread.spawn(run).ok()?;
        let task = task.recv().ok()?;
        Some(Self { jobs, task })
    }

    fn give(&self, job: impl FnOnce() + Send + 'static) {
        // The thread is gone only after a panic, and then the job's answer is dropped with it.
        let _ = self.jobs.send(Box::new(job));
    }
}
