//! What the agent must know of a file before it asks for rules or names.

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{FileKind, LittleEndian, elf};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::Error;
use crate::elf::Elf;
use crate::runtime::{self, Detection};

/// Of a large file, only this much of each end goes into its identity.
const HASHED_END_BYTES: usize = 64 << 10;
const MAX_BUILD_ID_BYTES: usize = 64;
const MAX_NOTE_BYTES: usize = 256;
const MAX_CODE_SEGMENTS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// Equal for copies of one file, as in the containers of one image. A build ID is not enough:
    /// stripped, patched and damaged copies share it. Without one, two large files may be alike in
    /// all that goes into this.
    pub identity: u128,
    pub machine: Machine,
    pub build_id: Option<BuildId>,
    /// The executable segments.
    pub segments: Vec<Segment>,
    pub runtime: Option<Detection>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Machine {
    X86_64,
    Aarch64,
    /// Its frames can be named, but not unwound.
    Any32Bit,
}

impl Machine {
    pub(crate) fn of<H: FileHeader>(header: &H, endian: H::Endian) -> Result<Self, Error> {
        match (header.is_class_64(), header.e_machine(endian)) {
            (true, elf::EM_X86_64) => Ok(Self::X86_64),
            (true, elf::EM_AARCH64) => Ok(Self::Aarch64),
            (false, elf::EM_386 | elf::EM_X86_64 | elf::EM_ARM) => Ok(Self::Any32Bit),
            _ => Err(Error::ForeignMachine),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildId {
    pub bytes: Vec<u8>,
    /// Where the bytes are once the file is loaded, before relocation.
    pub address: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub file_offset: u64,
    pub address: u64,
    pub size: u64,
}

impl Facts {
    /// The place in the file of a byte of code.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let into = address.checked_sub(segment.address)?;
            (into < segment.size).then(|| segment.file_offset.wrapping_add(into))
        })
    }

    /// The ELF address of a byte of code.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let into = file_offset.checked_sub(segment.file_offset)?;
            (into < segment.size).then(|| segment.address.wrapping_add(into))
        })
    }
}

/// `stamp` should differ between versions of a file, as its time of last change does.
pub fn describe(bytes: &[u8], stamp: u64) -> Result<Facts, Error> {
    match FileKind::parse(bytes)? {
        FileKind::Elf32 => describe_as::<elf::FileHeader32<LittleEndian>>(bytes, stamp),
        _ => describe_as::<elf::FileHeader64<LittleEndian>>(bytes, stamp),
    }
}

fn describe_as<H: FileHeader>(bytes: &[u8], stamp: u64) -> Result<Facts, Error> {
    let header = H::parse(bytes)?;
    let endian = header.endian()?;
    let machine = Machine::of(header, endian)?;
    let headers = header.program_headers(endian, bytes)?;
    let in_segments = headers.iter().find_map(|header| {
        let notes = header.notes(endian, bytes).ok()??;
        let place = (
            header.data(endian, bytes).ok()?,
            header.p_vaddr(endian).into(),
        );
        build_id(notes, endian, place)
    });
    // Go's linker loads the note, but leaves it out of the segment of notes.
    let build_id = in_segments.or_else(|| {
        let sections = header.section_headers(endian, bytes).ok()?.iter();
        let mut loaded =
            sections.filter(|s| s.sh_flags(endian).into() & u64::from(elf::SHF_ALLOC) != 0);
        loaded.find_map(|section| {
            let notes = section.notes(endian, bytes).ok()??;
            let place = (
                section.data(endian, bytes).ok()?,
                section.sh_addr(endian).into(),
            );
            // Many sections can share one long list of notes.
            (place.0.len() <= MAX_NOTE_BYTES).then(|| build_id(notes, endian, place))?
        })
    });

    let mut hasher = Xxh3::new();
    if bytes.len() > 4 * HASHED_END_BYTES {
        hasher.update(build_id.as_ref().map_or(&[], |id| &id.bytes));
        hasher.update(bytemuck::bytes_of(&[stamp, bytes.len() as u64]));
        hasher.update(&bytes[..HASHED_END_BYTES]);
        hasher.update(&bytes[bytes.len() - HASHED_END_BYTES..]);
    } else {
        hasher.update(bytes);
    }
    Ok(Facts {
        identity: hasher.digest128(),
        machine,
        build_id,
        segments: code_segments(headers, endian),
        runtime: Elf::parse(bytes).ok().and_then(|elf| runtime::detect(&elf)),
    })
}

/// The notes are in `data`, which is loaded at `address`.
fn build_id<H: FileHeader>(
    notes: NoteIterator<H>,
    endian: H::Endian,
    (data, address): (&[u8], u64),
) -> Option<BuildId> {
    let start = data.as_ptr().addr();
    let note = notes.map_while(Result::ok).find(|note| {
        note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID
    })?;
    let id = note.desc();
    (1..=MAX_BUILD_ID_BYTES)
        .contains(&id.len())
        .then(|| BuildId {
            bytes: id.to_vec(),
            address: address.wrapping_add((id.as_ptr().addr() - start) as u64),
        })
}

/// Leaves out segments whose end overflows, so that sums within the others cannot.
pub(crate) fn code_segments<P: ProgramHeader>(headers: &[P], endian: P::Endian) -> Vec<Segment> {
    let is_code = |header: &&P| {
        header.p_type(endian) == elf::PT_LOAD && header.p_flags(endian) & elf::PF_X != 0
    };
    let segments = headers.iter().filter(is_code).map(|header| Segment {
        file_offset: header.p_offset(endian).into(),
        address: header.p_vaddr(endian).into(),
        size: header.p_filesz(endian).into(),
    });
    segments
        .filter(|segment| {
            segment
                .address
                .max(segment.file_offset)
                .checked_add(segment.size)
                .is_some()
        })
        .take(MAX_CODE_SEGMENTS)
        .collect()
}
