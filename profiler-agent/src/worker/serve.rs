//! The worker's own side.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};
use memmap2::Mmap;
use profiler_common::unwind::Rule;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use super::message::{self, Request};
use crate::process::Version;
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

    let (mut resolvers, mut last) = (Resolvers::default(), LastFile::default());
    while is_confined && let Ok((request, files)) = next_request(&socket, &mut last) {
        // The agent has its own limit. This one holds if the agent was killed meanwhile.
        sys::die_after(request.time_limit());
        match request {
            Request::Describe { stamp } => reply(
                &socket,
                last.inspect(&files, |bytes| profiler_inspect::describe(bytes, stamp)),
            ),
            Request::Rules { chunks } => reply(
                &socket,
                last.inspect(&files, |bytes| {
                    profiler_inspect::compile_rules(bytes, None, chunks)
                }),
            ),
            Request::Rule { file_offset } => reply(
                &socket,
                last.inspect(&files, |bytes| {
                    Ok(profiler_inspect::compile_rule(bytes, file_offset)?.map(Rule::to_words))
                }),
            ),
            Request::Survey => reply(
                &socket,
                last.inspect(&files, |bytes| profiler_inspect::survey(bytes, None)),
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

/// The file of the latest request, as a walk often needs several rules of one. Mapping it costs more
/// than finding a rule. It is let go soon, so it neither stays resident nor keeps its mount busy.
#[derive(Default)]
struct LastFile {
    mapped: Option<(Version, Mmap)>,
    uses: u32,
}

impl LastFile {
    const MAX_USES: u32 = 16;

    fn inspect<T>(
        &mut self,
        files: &[File],
        read: impl FnOnce(&[u8]) -> Result<T, profiler_inspect::Error>,
    ) -> Result<T> {
        let file = files.first().context("no file came")?;
        let version = Version::of(&file.metadata()?);
        let kept = self.mapped.take();
        let mapped = match kept.filter(|(other, _)| *other == version && self.uses < Self::MAX_USES)
        {
            Some(kept) => kept,
            None => {
                self.uses = 0;
                (version, sys::map_file(file)?)
            }
        };
        self.uses += 1;
        Ok(read(&self.mapped.insert(mapped).1)?)
    }
}

/// A worker that has been idle for a moment gives back what it can.
fn next_request(socket: &UnixStream, last: &mut LastFile) -> io::Result<(Request, Vec<File>)> {
    if poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&IDLE_AFTER)) == Ok(0) {
        last.mapped = None;
        sys::release_code();
    }
    message::receive(socket)
}

fn reply(socket: &UnixStream, answer: Result<impl Serialize>) -> io::Result<()> {
    message::send(socket, &answer.map_err(|error| format!("{error:#}")), &[])
}
