//! Waiting for a worker's answer, and noticing early that none will come.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Usage;
use crate::stall;

/// Most answers come before the first look.
const LOOK_EVERY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("the worker ran out of time")]
    Late,
    #[error("the worker stood still, as it does on a stalled file system")]
    Stalled,
    #[error("the worker outgrew --memory-budget")]
    TooLarge,
}

/// Returns when the socket has an answer, or has been closed.
pub fn await_answer(socket: &UnixStream, worker: &Usage, limit: Duration) -> Result<(), Trouble> {
    let started = Instant::now();
    let (mut cpu, mut worked) = (Duration::ZERO, started);
    while !poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&LOOK_EVERY)).is_ok_and(|n| n > 0) {
        let earlier = std::mem::replace(&mut cpu, worker.cpu());
        if cpu != earlier || worker.is_runnable() {
            worked = Instant::now();
        }
        if worker.is_too_large() {
            return Err(Trouble::TooLarge);
        } else if worked.elapsed() > stall::PATIENCE {
            return Err(Trouble::Stalled);
        } else if started.elapsed() > limit {
            return Err(Trouble::Late);
        }
    }
    Ok(())
}
