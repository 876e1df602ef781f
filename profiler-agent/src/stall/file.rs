//! A target's file, which can be read and closed even if its file system has stalled.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;

use rustix::fs::{AtFlags, StatxFlags};

use super::{Cause, errand, is_stalled, stalls};

/// On FUSE even closing waits for the server, and a new process closes all that it has inherited.
/// So files that can stall get descriptors from this one up, which workers do not inherit.
pub const FIRST_DESCRIPTOR: RawFd = 2048;

/// tmpfs and btrfs have no device number, but no server either.
const LOCAL_MAGICS: [u32; 2] = [0x0102_1994, 0x9123_683e];

pub struct GuardedFile {
    /// `None` only while it is dropped.
    file: Option<Arc<File>>,
    cause: Option<Cause>,
}

impl GuardedFile {
    /// With a cause, this must itself be part of an errand.
    pub fn new(mut file: File, cause: Option<Cause>) -> Self {
        let is_local = |system: rustix::fs::StatFs| LOCAL_MAGICS.contains(&(system.f_type as u32));
        let cause = cause.filter(|_| !rustix::fs::fstatfs(&file).is_ok_and(is_local));
        if cause.is_some()
            && let Ok(moved) = rustix::io::fcntl_dupfd_cloexec(&file, FIRST_DESCRIPTOR)
        {
            file = moved.into();
        }
        let file = Some(Arc::new(file));
        Self { file, cause }
    }

    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Runs `job` as an errand, if the file can stall.
    pub fn with<T: Send + 'static>(
        &self,
        job: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let file = self.shared().clone();
        errand(self.cause, move || job(&file)).ok_or(io::ErrorKind::TimedOut)?
    }

    /// Its size and time of modification, as this machine last heard of them. `None` during a stall.
    pub fn size_and_time(&self) -> Option<(u64, i128)> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let now = rustix::fs::statx(self, c"", flags, StatxFlags::SIZE | StatxFlags::MTIME).ok()?;
        let time = now.stx_mtime;
        let nanos = i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec);
        (!is_stalled(self.cause)).then_some((now.stx_size, nanos))
    }

    fn shared(&self) -> &Arc<File> {
        self.file.as_ref().expect("it has not been dropped")
    }
}

impl AsFd for GuardedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared().as_fd()
    }
}

impl Read for &GuardedFile {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut bytes = vec![0; into.len()];
        let (length, bytes) = self.with(|mut file| Ok((file.read(&mut bytes)?, bytes)))?;
        into[..length].copy_from_slice(&bytes[..length]);
        Ok(length)
    }
}

impl Seek for &GuardedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.with(move |mut file| file.seek(to))
    }
}

impl Drop for GuardedFile {
    fn drop(&mut self) {
        let (Some(file), Some(cause)) = (self.file.take(), self.cause) else {
            return;
        };
        if let Some(stall) = stalls().iter_mut().find(|stall| stall.cause == cause) {
            return stall.to_close.push(file);
        }
        errand(Some(cause), move || drop(file));
    }
}
