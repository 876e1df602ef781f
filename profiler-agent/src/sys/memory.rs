//! Memory that is mapped rather than allocated.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::{Deref, Range};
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

/// Maps a file of the kernel's that never changes.
pub fn map_constant_file(path: &str) -> io::Result<Mmap> {
    // SAFETY: nobody can write to such a file, or shorten it.
    unsafe { MmapOptions::new().map_copy_read_only(&File::open(path)?) }
}

/// The files that a worker maps, by itself or through blazesym, which has no way to unmap them in part.
pub struct MappedFiles {
    /// Opened before the worker is confined.
    maps: File,
    /// What it started with. The loader has written to some of those read-only pages.
    own: Vec<Range<usize>>,
}

impl MappedFiles {
    pub fn watch() -> io::Result<Self> {
        let maps = File::open("/proc/self/maps")?;
        let own = read_text(&maps)?.lines().filter_map(addresses).collect();
        Ok(Self { maps, own })
    }

    /// Unmaps their pages, which stay in the kernel's cache. What has been parsed needs few of them.
    pub fn release(&self) -> io::Result<()> {
        for line in read_text(&self.maps)?.lines() {
            let mut fields = line.split_ascii_whitespace();
            let is_read_only = fields.nth(1).is_some_and(|modes| modes.starts_with("r--"));
            // A file in memory takes that memory whether it is mapped or not.
            let is_on_disk = (fields.nth(3))
                .is_some_and(|path| path.starts_with('/') && !path.starts_with("/memfd:"));
            if let Some(range) = addresses(line).filter(|_| is_read_only && is_on_disk)
                && self
                    .own
                    .iter()
                    .all(|own| own.end <= range.start || range.end <= own.start)
            {
                // SAFETY: these pages were never written, so the file gives them again. A worker
                // has one thread, so the list is current.
                unsafe { libc::madvise(range.start as _, range.len(), libc::MADV_DONTNEED) };
            }
        }
        Ok(())
    }
}

fn read_text(mut file: &File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    // A plain file would be asked for its size. Once `statx` has worked, the standard library relies
    // on it, and a confined worker has none.
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Of a line of `/proc/self/maps`.
fn addresses(line: &str) -> Option<Range<usize>> {
    let (start, end) = line.split_once(' ')?.0.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

/// The code that the kernel maps into every 64-bit process, as an ELF file.
pub fn own_vdso() -> io::Result<&'static [u8]> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let line = maps.lines().find(|line| line.ends_with(" [vdso]"));
    let Range { start, end } = line.and_then(addresses).ok_or(io::ErrorKind::NotFound)?;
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
