//! Memory that is mapped rather than allocated.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;

use memmap2::{Mmap, MmapOptions, MmapRaw};

/// Words that the kernel reads and writes too: a BPF array, or a perf ring.
pub struct SharedWords(MmapRaw);

impl SharedWords {
    pub fn map(fd: BorrowedFd, bytes: usize) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(bytes).map_raw(fd.as_raw_fd())?))
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and lives as long as `self`, and atomics may change
        // under a shared reference.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}

/// Maps a file that others may change. Only the worker may call this.
pub fn map_file(file: &File) -> io::Result<Mmap> {
    // SAFETY: a change to the file can garble the parsers' answers, or raise SIGBUS. Either stays
    // within the worker, whose answers are checked and whose death is expected.
    unsafe { Mmap::map(file) }
}

/// The code that the kernel maps into every 64-bit process, as an ELF file.
pub fn own_vdso() -> io::Result<&'static [u8]> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let range = maps
        .lines()
        .find(|line| line.ends_with(" [vdso]"))
        .and_then(|line| {
            let (start, end) = line.split_once(' ')?.0.split_once('-')?;
            Some((
                usize::from_str_radix(start, 16).ok()?,
                usize::from_str_radix(end, 16).ok()?,
            ))
        });
    let (start, end) = range.ok_or(io::ErrorKind::NotFound)?;
    // SAFETY: the kernel keeps this range mapped, readable and unchanged for the process's life.
    Ok(
        unsafe {
            std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), end - start)
        },
    )
}
