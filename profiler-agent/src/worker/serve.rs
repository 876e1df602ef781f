//! The worker's own side.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};
use profiler_common::unwind::Rule;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use super::message::{self, Request};
use crate::symbolize::{Question, Resolvers};
use crate::sys;

/// The most memory that a worker can allocate. Mapped files do not count.
const MEMORY_BYTES: u64 = 512 << 20;

/// Mapping its code again costs a worker more than most requests do.
const IDLE_AFTER: Timespec = Timespec {
    tv_sec: 3,
    tv_nsec: 0,
};

/// Answers requests on standard input, which is a socket, until the agent closes it.
pub fn serve() -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Started through `/proc/self/exe`, it would be called "exe".
    rustix::thread::set_name(c"profiler-worker")?;
    let mapped = sys::MappedFiles::watch()?;
    let confined = sys::confine(MEMORY_BYTES).context("cannot confine the worker with seccomp");
    let is_confined = confined.is_ok();
    reply(&socket, confined)?;

    let mut resolvers = Resolvers::default();
    while is_confined && let Ok((request, files)) = next_request(&socket) {
        // The agent has its own limit. This one holds if the agent was killed meanwhile.
        sys::die_after(request.time_limit());
        match request {
            Request::Describe { stamp } => reply(
                &socket,
                inspect(&files, |bytes| profiler_inspect::describe(bytes, stamp)),
            ),
            Request::Rules { chunks } => reply(
                &socket,
                inspect(&files, |bytes| {
                    profiler_inspect::compile_rules(bytes, None, chunks)
                }),
            ),
            Request::Rule { file_offset } => reply(
                &socket,
                inspect(&files, |bytes| {
                    Ok(profiler_inspect::compile_rule(bytes, file_offset)?.map(Rule::to_words))
                }),
            ),
            Request::Survey => reply(
                &socket,
                inspect(&files, |bytes| profiler_inspect::survey(bytes, None)),
            ),
            Request::Names(question) => {
                let reads_much = matches!(question, Question::Names { .. });
                let answer = resolvers.answer(question, files);
                if reads_much {
                    mapped.release()?;
                }
                reply(&socket, answer)
            }
        }?;
        sys::die_after(Duration::ZERO);
    }
    Ok(())
}

/// The file is mapped only meanwhile, so it neither stays resident nor keeps its mount busy.
fn inspect<T>(
    files: &[File],
    read: impl FnOnce(&[u8]) -> Result<T, profiler_inspect::Error>,
) -> Result<T> {
    Ok(read(&sys::map_file(
        files.first().context("no file came")?,
    )?)?)
}

/// A worker that has been idle for a moment gives back what it can.
fn next_request(socket: &UnixStream) -> io::Result<(Request, Vec<File>)> {
    if poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&IDLE_AFTER)) == Ok(0) {
        sys::release_code();
    }
    message::receive(socket)
}

fn reply(socket: &UnixStream, answer: Result<impl Serialize>) -> io::Result<()> {
    message::send(socket, &answer.map_err(|error| format!("{error:#}")), &[])
}
