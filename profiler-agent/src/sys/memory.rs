//! Memory that is mapped rather than allocated.

use std::ffi::{c_int, c_void};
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

/// Unmaps the pages of this process's code and constants, which come back as they are needed.
///
/// The kernel maps them in large runs, so starting up leaves megabytes resident that are never used
/// again.
pub fn release_code() {
    extern "C" fn release(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid description of a loaded object.
        let (base, headers) = unsafe {
            let object = &*object;
            (
                object.dlpi_addr,
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            )
        };
        // In a static build rustix would read `/proc` for this, which a worker cannot.
        // SAFETY: `sysconf` takes a plain number.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        for header in headers
            .iter()
            .filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0)
        {
            let start = base.wrapping_add(header.p_vaddr);
            let (start, end) = (
                start.next_multiple_of(page),
                (start + header.p_filesz) / page * page,
            );
            // SAFETY: these whole pages were never written, so the file gives the same bytes again.
            unsafe {
                libc::madvise(
                    start as _,
                    end.saturating_sub(start) as usize,
                    libc::MADV_DONTNEED,
                )
            };
        }
        0
    }
    // SAFETY: `release` has the type that the C library calls, and ignores the last argument.
    unsafe { libc::dl_iterate_phdr(Some(release), std::ptr::null_mut()) };
}
