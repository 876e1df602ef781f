//! The files that a worker holds.

use std::fs::File;
use std::io::{self, BufWriter};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use memmap2::Mmap;
use profiler_inspect::names::{ElfFile, Source};
use rustix::fs::MemfdFlags;

use crate::sys;

const WRITE_BUFFER_BYTES: usize = 128 << 10;

pub struct Mapped {
    pub file: File,
    map: Mmap,
}

impl Mapped {
    pub fn new(file: File) -> Option<Rc<Self>> {
        let map = sys::map_file(&file).ok()?;
        Some(Rc::new(Self { file, map }))
    }
}

impl Source for Mapped {
    fn bytes(&self) -> &[u8] {
        &self.map
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> usize {
        self.file.read_at(into, offset).unwrap_or(0)
    }
}

/// A file whose section headers could be read.
#[derive(Clone)]
pub struct Opened {
    pub mapped: Rc<Mapped>,
    pub elf: Rc<ElfFile>,
}

impl Opened {
    pub fn parse(file: File) -> Option<Self> {
        Self::of(Mapped::new(file)?)
    }

    pub fn of(mapped: Rc<Mapped>) -> Option<Self> {
        let elf = Rc::new(ElfFile::parse(mapped.clone()).ok()?);
        Some(Self { mapped, elf })
    }

    /// A new file in memory.
    pub fn written(write: impl FnOnce(BufWriter<&File>) -> io::Result<()>) -> Option<Self> {
        let file = File::from(rustix::fs::memfd_create("dwarf", MemfdFlags::CLOEXEC).ok()?);
        write(BufWriter::with_capacity(WRITE_BUFFER_BYTES, &file)).ok()?;
        Self::parse(file)
    }
}
