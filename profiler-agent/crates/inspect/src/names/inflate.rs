//! Compressed sections, and the compressed file of symbols that is called MiniDebugInfo.

use std::io::{self, BufRead, Read, Write};
use std::ops::Range;
use std::rc::Rc;

use object::{LittleEndian, elf};

use super::file::{ElfFile, Section};
use crate::Machine;

/// The most that MiniDebugInfo may inflate to, and the largest dictionary that it may ask for.
const MAX_MINI_DEBUG_BYTES: u32 = 128 << 20;

/// The content of a debug section, however it is stored.
pub(super) struct Content<'a> {
    file: &'a ElfFile,
    /// One of `ELFCOMPRESS_*`.
    format: Option<u32>,
    stored: Range<u64>,
    /// What the file claims that it inflates to.
    pub size: u64,
}

impl ElfFile {
    /// `name` starts with a dot.
    pub(super) fn content(&self, name: &str) -> Option<Content<'_>> {
        let old_style = || self.section(&format!(".z{}", &name[1..]));
        self.content_of(self.section(name).or_else(old_style)?)
    }

    pub(super) fn content_of(&self, section: &Section) -> Option<Content<'_>> {
        let (format, size, header_bytes) = match section {
            _ if section.has_flag(elf::SHF_COMPRESSED) => self.compression_header(section)?,
            _ if section.name.starts_with(".zdebug_") => {
                let size = self.read(section, 4, 8).try_into().ok()?;
                (Some(elf::ELFCOMPRESS_ZLIB), u64::from_be_bytes(size), 12)
            }
            _ => (None, section.stored_bytes(), 0),
        };
        Some(Content {
            file: self,
            format,
            stored: section.stored.start + header_bytes..section.stored.end,
            size,
        })
    }

    fn compression_header(&self, section: &Section) -> Option<(Option<u32>, u64, u64)> {
        let endian = LittleEndian;
        Some(if self.machine == Machine::Any32Bit {
            let header: elf::CompressionHeader32<_> = self.entry(section, 0)?;
            let size = header.ch_size.get(endian).into();
            (Some(header.ch_type.get(endian)), size, 12)
        } else {
            let header: elf::CompressionHeader64<_> = self.entry(section, 0)?;
            (
                Some(header.ch_type.get(endian)),
                header.ch_size.get(endian),
                24,
            )
        })
    }

    pub(super) fn mini_debug_info(&self) -> Option<Self> {
        let stored = self.reader(self.section(".gnu_debugdata")?.stored.clone());
        let xz = lzma_rust2::XzReader::new_mem_limit(stored, false, MAX_MINI_DEBUG_BYTES >> 10);
        let mut bytes = Vec::new();
        let mut xz = xz.take(MAX_MINI_DEBUG_BYTES.into());
        xz.read_to_end(&mut bytes).ok()?;
        Self::parse(Rc::new(bytes)).ok()
    }
}

impl Content<'_> {
    /// Where it is in the file, if it is stored that way.
    pub fn zlib_stream(&self) -> Option<Range<u64>> {
        (self.format == Some(elf::ELFCOMPRESS_ZLIB)).then(|| self.stored.clone())
    }

    /// Writes exactly [`Self::size`] bytes, or fails.
    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        let mut stored = self.file.reader(self.stored.clone());
        let mut left = self.size;
        let mut copy = |from: &mut dyn Read| {
            io::copy(&mut from.take(left), out).map(|count| {
                left -= count;
                left
            })
        };
        match self.format {
            None => drop(copy(&mut stored)?),
            Some(elf::ELFCOMPRESS_ZLIB) => {
                copy(&mut flate2::bufread::ZlibDecoder::new(stored))?;
            }
            // A linker that compresses in parallel writes many frames.
            Some(elf::ELFCOMPRESS_ZSTD) => {
                while !stored.fill_buf()?.is_empty() {
                    let frame = ruzstd::decoding::StreamingDecoder::new(&mut stored);
                    if copy(&mut frame.map_err(io::Error::other)?)? == 0 {
                        break;
                    }
                }
            }
            Some(_) => return Err(io::Error::other("a section's compression is unknown")),
        }
        match left {
            0 => Ok(()),
            _ => Err(io::Error::other("a section is shorter than it claims")),
        }
    }
}
