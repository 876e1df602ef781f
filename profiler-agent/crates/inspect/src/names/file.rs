//! An ELF file of either class as a list of sections, read in small pieces.

use std::io::{self, Read};
use std::ops::Range;
use std::rc::Rc;

use object::read::elf::{FileHeader, SectionHeader};
use object::{FileKind, LittleEndian, elf};

use super::segments;
use crate::elf::Elf;
use crate::{Error, Machine};

const MAX_SECTIONS: usize = 4096;
const MAX_SECTION_NAME_BYTES: usize = 64;
const PIECE_BYTES: usize = 64 << 10;

/// The content of a file.
pub trait Source {
    fn bytes(&self) -> &[u8];

    /// Copies bytes, and returns how many there were. A mapped file should do so without touching
    /// its mapping, where each byte read makes dozens of pages resident.
    fn read_at(&self, offset: u64, into: &mut [u8]) -> usize {
        let mut rest = self.bytes().get(offset as usize..).unwrap_or_default();
        rest.read(into).unwrap_or(0)
    }
}

impl Source for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

pub struct ElfFile {
    pub(super) source: Rc<dyn Source>,
    pub(super) machine: Machine,
    pub(super) sections: Vec<Section>,
    /// If not, the numbers by which symbols refer to sections mean nothing.
    pub(super) has_headers: bool,
}

#[derive(Clone)]
pub(super) struct Section {
    pub name: String,
    pub kind: u32,
    pub flags: u64,
    pub link: usize,
    pub addresses: Range<u64>,
    /// Empty unless all of the content is in the file. A debug file has none for its code.
    pub stored: Range<u64>,
}

impl Section {
    pub fn has_flag(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored.end - self.stored.start
    }
}

impl ElfFile {
    pub fn parse(source: Rc<dyn Source>) -> Result<Self, Error> {
        let bytes = source.bytes();
        let listed = match FileKind::parse(bytes)? {
            FileKind::Elf32 => read_headers::<elf::FileHeader32<LittleEndian>>(bytes),
            _ => read_headers::<elf::FileHeader64<LittleEndian>>(bytes),
        };
        let listed = listed.ok().filter(|(_, sections)| !sections.is_empty());
        let has_headers = listed.is_some();
        let (machine, sections) = match listed {
            Some(listed) => listed,
            None => Elf::parse(bytes).map(|elf| (elf.machine, segments::sections(&elf)))?,
        };
        Ok(Self {
            source,
            machine,
            sections,
            has_headers,
        })
    }

    /// False for a separate debug file.
    pub fn has_code(&self) -> bool {
        let mut sections = self.sections.iter();
        sections.any(|section| section.has_flag(elf::SHF_EXECINSTR) && !section.stored.is_empty())
    }

    /// A section that has content.
    pub(super) fn section(&self, name: &str) -> Option<&Section> {
        let mut sections = self.sections.iter();
        sections.find(|section| section.name == name && !section.stored.is_empty())
    }

    /// The loaded section that holds `address`.
    pub(super) fn section_at(&self, address: u64) -> Option<&Section> {
        self.sections.iter().find(|section| {
            section.addresses.contains(&address)
                && section.has_flag(elf::SHF_ALLOC)
                && !section.has_flag(elf::SHF_TLS)
        })
    }

    /// The section as it is stored, in place.
    pub(super) fn bytes_of(&self, section: &Section) -> &[u8] {
        &self.source.bytes()[section.stored.start as usize..section.stored.end as usize]
    }

    /// A copy of up to `length` bytes of a section, from `offset` on.
    pub(super) fn read(&self, section: &Section, offset: u64, length: usize) -> Vec<u8> {
        let left = section.stored_bytes().saturating_sub(offset);
        let mut bytes = vec![0; length.min(left as usize)];
        let start = section.stored.start.saturating_add(offset);
        let count = self.source.read_at(start, &mut bytes);
        bytes.truncate(count);
        bytes
    }

    /// A copy of as much of `addresses` as lies in the section where they start.
    pub(super) fn read_loaded(&self, addresses: Range<u64>) -> Vec<u8> {
        let length = addresses.end.saturating_sub(addresses.start) as usize;
        let section = self.section_at(addresses.start);
        section.map_or_else(Vec::new, |section| {
            self.read(section, addresses.start - section.addresses.start, length)
        })
    }

    pub(super) fn reader(&self, offsets: Range<u64>) -> io::BufReader<impl Read> {
        io::BufReader::with_capacity(PIECE_BYTES, Reader(&*self.source, offsets))
    }

    /// The entries of a table, from the one numbered `first` on.
    pub(super) fn entries<T: object::Pod>(
        &self,
        section: &Section,
        first: u64,
    ) -> impl Iterator<Item = T> {
        let piece = PIECE_BYTES / size_of::<T>() * size_of::<T>();
        let offsets = first.saturating_mul(size_of::<T>() as u64)..section.stored_bytes();
        offsets.step_by(piece).flat_map(move |offset| {
            let bytes = self.read(section, offset, piece);
            let entries = object::slice_from_bytes::<T>(&bytes, bytes.len() / size_of::<T>());
            entries.map_or_else(|()| Vec::new(), |(entries, _)| entries.to_vec())
        })
    }

    pub(super) fn entry<T: object::Pod>(&self, section: &Section, index: u64) -> Option<T> {
        let offset = index.checked_mul(size_of::<T>() as u64)?;
        let bytes = self.read(section, offset, size_of::<T>());
        Some(*object::from_bytes(&bytes).ok()?.0)
    }
}

struct Reader<'a>(&'a dyn Source, Range<u64>);

impl Read for Reader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Self(source, offsets) = self;
        let left = offsets.end.saturating_sub(offsets.start) as usize;
        let length = into.len().min(left);
        let count = source.read_at(offsets.start, &mut into[..length]);
        offsets.start += count as u64;
        Ok(count)
    }
}

fn read_headers<H: FileHeader>(bytes: &[u8]) -> Result<(Machine, Vec<Section>), Error> {
    let header = H::parse(bytes)?;
    let endian = header.endian()?;
    let headers = header.section_headers(endian, bytes)?;
    let names = header.shstrndx(endian, bytes).ok();
    let names = names.and_then(|index| headers.get(index as usize)?.data(endian, bytes).ok());
    let sections = headers.iter().take(MAX_SECTIONS).map(|header| {
        let name = names.and_then(|names| names.get(header.sh_name(endian) as usize..));
        let name = name.unwrap_or_default().iter().take(MAX_SECTION_NAME_BYTES);
        let address: u64 = header.sh_addr(endian).into();
        let stored = (header.file_range(endian))
            .map(|(offset, size)| offset..offset.saturating_add(size))
            .filter(|stored| stored.end <= bytes.len() as u64);
        Section {
            name: (name.take_while(|&&byte| byte != 0))
                .map(|&byte| char::from(byte))
                .collect(),
            kind: header.sh_type(endian),
            flags: header.sh_flags(endian).into(),
            link: header.sh_link(endian) as usize,
            addresses: address..address.saturating_add(header.sh_size(endian).into()),
            stored: stored.unwrap_or(0..0),
        }
    });
    Ok((Machine::of(header, endian)?, sections.collect()))
}
