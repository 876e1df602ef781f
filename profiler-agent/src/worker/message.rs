//! What passes between the agent and a worker: a length, descriptors, and a postcard value.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::symbolize;

const MAX_FILES: usize = 16;
const MAX_BYTES: usize = 64 << 20;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_FILES));

/// Each is answered with a `Result` whose error is a `String`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The [`Facts`](profiler_inspect::Facts) of one file.
    Describe {
        stamp: u64,
    },
    /// These [`Chunk`](profiler_inspect::Chunk)s of one file.
    Rules {
        chunks: Range<u32>,
    },
    /// The words of one [`Rule`](profiler_common::unwind::Rule), if its surroundings are enough to tell.
    Rule {
        file_offset: u32,
    },
    /// The [`Survey`](profiler_inspect::Survey) of one file.
    Survey,
    Names(symbolize::Question),
}

impl Request {
    /// Samples wait for rules, so those get less time than names.
    pub(super) fn time_limit(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Names(_) | Self::Survey => 60,
            _ => 10,
        })
    }
}

pub(super) fn send(
    mut socket: &UnixStream,
    value: &impl Serialize,
    files: &[BorrowedFd],
) -> io::Result<()> {
    let mut bytes = postcard::to_extend(value, vec![0; 4]).map_err(io::Error::other)?;
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_ne_bytes());

    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(io::Error::other("too many files for one request"));
    }
    let sent = rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(
            socket,
            &[IoSlice::new(&bytes)],
            &mut control,
            SendFlags::NOSIGNAL,
        )
    })?;
    socket.write_all(&bytes[sent..])
}

pub(super) fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<File>)> {
    let mut length = [0; 4];
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        let into = &mut [IoSliceMut::new(&mut length)];
        rustix::net::recvmsg(socket, into, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    socket.read_exact(&mut length[received.bytes..])?;
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            files.extend(descriptors.map(File::from));
        }
    }

    let length = u32::from_ne_bytes(length) as usize;
    if length > MAX_BYTES {
        return Err(io::Error::other("the message is too long"));
    }
    let mut bytes = vec![0; length];
    socket.read_exact(&mut bytes)?;
    Ok((
        postcard::from_bytes(&bytes).map_err(io::Error::other)?,
        files,
    ))
}
