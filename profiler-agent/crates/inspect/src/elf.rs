//! A 64-bit ELF file, read only as far as each question needs.

use std::borrow::Cow;
use std::ops::Range;

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader, Sym, VersionTable};
use object::{LittleEndian, Object, ObjectSection, SectionKind, elf};

use crate::code::{Code, InstructionSet};
use crate::{Machine, Segment};

/// The most that one compressed section may inflate to.
const MAX_SECTION_BYTES: u64 = 256 << 20;

/// No process has code above this, so adding a distance to the address of code cannot overflow.
const MAX_ADDRESS: u64 = 1 << 57;
const MAX_DYNAMIC_ENTRIES: usize = 1024;
const MAX_WRITABLE_SEGMENTS: usize = 8;

type Header = elf::FileHeader64<LittleEndian>;
type ProgramHeader64 = elf::ProgramHeader64<LittleEndian>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a readable ELF file: {0}")]
    Malformed(#[from] object::Error),
    #[error("not a file for x86-64 or ARM64")]
    ForeignMachine,
}

pub struct Elf<'data> {
    pub bytes: &'data [u8],
    pub machine: Machine,
    pub entry: u64,
    kind: u16,
    program_headers: &'data [ProgramHeader64],
    /// A program runs without its section headers, so they may be damaged or missing.
    pub file: Option<ElfFile64<'data, LittleEndian>>,
}

/// Bytes of a file, and the address of the first.
pub struct Section<'data> {
    pub address: u64,
    pub bytes: Cow<'data, [u8]>,
}

impl<'data> Elf<'data> {
    pub fn parse(bytes: &'data [u8]) -> Result<Self, Error> {
        let header = Header::parse(bytes)?;
        let endian = header.endian()?;
        let machine = match header.e_machine(endian) {
            elf::EM_X86_64 => Machine::X86_64,
            elf::EM_AARCH64 => Machine::Aarch64,
            _ => return Err(Error::ForeignMachine),
        };
        Ok(Self {
            bytes,
            machine,
            entry: header.e_entry(endian),
            kind: header.e_type(endian),
            program_headers: header.program_headers(endian, bytes)?,
            file: ElfFile64::parse(bytes).ok(),
        })
    }

    fn headers_of(&self, kind: u32) -> impl Iterator<Item = &'data ProgramHeader64> + use<'data> {
        let headers = self.program_headers.iter();
        headers.filter(move |header| header.p_type(LittleEndian) == kind)
    }

    pub fn code_segments(&self) -> Vec<Segment> {
        let mut segments = crate::facts::code_segments(self.program_headers, LittleEndian);
        segments.retain(|segment| segment.address + segment.size <= MAX_ADDRESS);
        segments
    }

    /// The instructions of an executable segment, which may also hold tables and constants.
    pub fn code<A: InstructionSet>(&self, segment: &Segment) -> Code<'data, A> {
        let bytes = self
            .bytes
            .get(segment.file_offset as usize..)
            .unwrap_or_default();
        let code = Code::new(
            segment.address,
            &bytes[..bytes.len().min(segment.size as usize)],
        );
        let sections = self.file.iter().flat_map(|file| file.sections());
        let sections = sections.filter(|section| {
            section.kind() == SectionKind::Text && code.addresses().contains(&section.address())
        });
        let hull = sections
            .map(|section| section.address()..section.address().saturating_add(section.size()))
            .reduce(|hull, next| hull.start.min(next.start)..hull.end.max(next.end));
        code.within(&hull.unwrap_or(code.addresses()))
    }

    /// The tags and values of the dynamic section.
    pub fn dynamic(&self) -> impl Iterator<Item = (i64, u64)> + use<'data> {
        let header = self.headers_of(elf::PT_DYNAMIC).next();
        let entries = header.and_then(|header| header.dynamic(LittleEndian, self.bytes).ok()?);
        let entries = entries.unwrap_or_default().iter();
        entries
            .map(|entry| (entry.d_tag.get(LittleEndian), entry.d_val.get(LittleEndian)))
            .take_while(|&(tag, _)| tag != elf::DT_NULL)
            .take(MAX_DYNAMIC_ENTRIES)
    }

    pub fn dynamic_value(&self, wanted: i64) -> Option<u64> {
        self.dynamic()
            .find_map(|(tag, value)| (tag == wanted).then_some(value))
    }

    /// The table of relocations whose address and size these two tags give.
    pub fn relocations(
        &self,
        address: i64,
        size: i64,
    ) -> Option<&'data [elf::Rela64<LittleEndian>]> {
        let start = self.dynamic_value(address)?;
        let bytes = self.bytes_at(start..start.checked_add(self.dynamic_value(size)?)?)?;
        object::pod::slice_from_all_bytes(bytes).ok()
    }

    /// The addresses of a symbol that the file defines for others, found by its hash.
    pub fn exported(&self, name: &str) -> Option<Range<u64>> {
        let (file, name) = (self.file.as_ref()?, name.as_bytes());
        let (sections, symbols) = (file.elf_section_table(), file.elf_dynamic_symbol_table());
        let versions = VersionTable::default();
        // `object` divides by the first number of either header, and does more with GNU's others.
        let header = |kind| {
            let section = sections
                .iter()
                .find(|section| section.sh_type(LittleEndian) == kind)?;
            let bytes = section.data(LittleEndian, self.bytes).ok()?.get(..16)?;
            Some(bytemuck::pod_read_unaligned::<[u32; 4]>(bytes))
        };
        let (_, symbol) = match (header(elf::SHT_GNU_HASH), header(elf::SHT_HASH)) {
            (Some([(1..), _, (1..), 0..32]), _) => {
                let (table, _) = sections.gnu_hash(LittleEndian, self.bytes).ok()??;
                table.find(
                    LittleEndian,
                    name,
                    elf::gnu_hash(name),
                    None,
                    symbols,
                    &versions,
                )
            }
            (_, Some([(1..), ..])) => {
                let (table, _) = sections.hash(LittleEndian, self.bytes).ok()??;
                table.find(
                    LittleEndian,
                    name,
                    elf::hash(name),
                    None,
                    symbols,
                    &versions,
                )
            }
            _ => None,
        }?;
        let start = symbol.st_value(LittleEndian);
        let end = start.checked_add(symbol.st_size(LittleEndian))?;
        (!symbol.is_undefined(LittleEndian)).then_some(start..end)
    }

    /// The names of the libraries that the file is linked to, each with all that follows it.
    pub fn needed(&self) -> impl Iterator<Item = &'data [u8]> {
        let names = self.dynamic_value(elf::DT_STRTAB);
        let names = names
            .and_then(|address| self.bytes_from(address))
            .unwrap_or_default();
        self.dynamic()
            .filter(|&(tag, _)| tag == elf::DT_NEEDED)
            .filter_map(|(_, offset)| names.get(offset as usize..))
    }

    /// Whether the headers say that the kernel starts a process at the entry point.
    pub fn is_program(&self) -> bool {
        let flags = self.dynamic_value(elf::DT_FLAGS_1).unwrap_or(0);
        self.kind == elf::ET_EXEC
            || self.segment_address(elf::PT_INTERP).is_some()
            || flags & u64::from(elf::DF_1_PIE) != 0
    }

    pub fn writable_segments(&self) -> impl Iterator<Item = &'data [u8]> {
        self.headers_of(elf::PT_LOAD)
            .filter(|header| header.p_flags(LittleEndian) & elf::PF_W != 0)
            .filter_map(|header| header.data(LittleEndian, self.bytes).ok())
            .take(MAX_WRITABLE_SEGMENTS)
    }

    pub fn has_sections(&self) -> bool {
        self.file
            .as_ref()
            .is_some_and(|file| !file.elf_section_table().is_empty())
    }

    pub fn segment_address(&self, kind: u32) -> Option<u64> {
        Some(self.headers_of(kind).next()?.p_vaddr(LittleEndian))
    }

    /// The bytes from `address` to the end of the loaded segment that holds it.
    pub fn bytes_from(&self, address: u64) -> Option<&'data [u8]> {
        self.headers_of(elf::PT_LOAD).find_map(|header| {
            let skip = usize::try_from(address.checked_sub(header.p_vaddr(LittleEndian))?).ok()?;
            let bytes = header.data(LittleEndian, self.bytes).ok()?.get(skip..)?;
            (!bytes.is_empty()).then_some(bytes)
        })
    }

    pub fn bytes_at(&self, addresses: Range<u64>) -> Option<&'data [u8]> {
        let length = usize::try_from(addresses.end.checked_sub(addresses.start)?).ok()?;
        self.bytes_from(addresses.start)?.get(..length)
    }

    pub fn has_section(&self, name: &str) -> bool {
        let section = self
            .file
            .as_ref()
            .and_then(|file| file.section_by_name(name));
        section
            .and_then(|section| section.file_range())
            .is_some_and(|(_, size)| size > 0)
    }

    /// A section that has content, inflated if need be.
    pub fn section(&self, name: &str) -> Option<Section<'data>> {
        let section = self.file.as_ref()?.section_by_name(name)?;
        let stored = section.compressed_data().ok()?;
        let is_inflated = stored.format != object::CompressionFormat::None;
        if stored.data.is_empty() || is_inflated && stored.uncompressed_size > MAX_SECTION_BYTES {
            return None;
        }
        Some(Section {
            address: section.address(),
            bytes: stored.decompress().ok()?,
        })
    }
}
