//! What ties a file to its debug files. Every path here is the file's own claim.

use std::io::BufRead;

use gimli::Reader;
use object::read::elf::NoteIterator;
use object::{LittleEndian, elf};

use super::ElfFile;

const MAX_LINK_BYTES: usize = 4096;

/// The name of a separate debug file, and the CRC-32 of all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DebugLink {
    pub name: Vec<u8>,
    pub checksum: u32,
}

/// The file into which `dwz` has moved what several debug files had in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SupplementLink {
    pub path: Vec<u8>,
    pub id: Vec<u8>,
}

impl ElfFile {
    /// Read from sections, since a debug file's program headers describe another file.
    pub fn build_id(&self) -> Option<Vec<u8>> {
        let mut sections = self.sections.iter().filter(|s| s.kind == elf::SHT_NOTE);
        sections.find_map(|section| {
            let bytes = self.read(section, 0, MAX_LINK_BYTES);
            let notes = NoteIterator::<elf::FileHeader64<_>>::new(LittleEndian, 4, &bytes).ok()?;
            let note = notes.map_while(Result::ok).find(|note| {
                note.name() == elf::ELF_NOTE_GNU
                    && note.n_type(LittleEndian) == elf::NT_GNU_BUILD_ID
            })?;
            Some(note.desc().to_vec()).filter(|id| !id.is_empty())
        })
    }

    pub fn debug_link(&self) -> Option<DebugLink> {
        let bytes = self.read(self.section(".gnu_debuglink")?, 0, MAX_LINK_BYTES);
        let name = &bytes[..memchr::memchr(0, &bytes)?];
        let checksum = bytes.get((name.len() + 1).next_multiple_of(4)..)?;
        Some(DebugLink {
            name: name.to_vec(),
            checksum: u32::from_le_bytes(*checksum.first_chunk()?),
        })
    }

    /// What a [`DebugLink`] to this file holds.
    pub fn checksum(&self) -> u32 {
        let mut reader = self.reader(0..self.source.bytes().len() as u64);
        let mut hasher = crc32fast::Hasher::new();
        while let Ok(piece @ [_, ..]) = reader.fill_buf() {
            let count = piece.len();
            hasher.update(piece);
            reader.consume(count);
        }
        hasher.finalize()
    }

    pub fn supplement_link(&self) -> Option<SupplementLink> {
        let Some(section) = self.section(".gnu_debugaltlink") else {
            return self.standard_link().filter(|link| !link.path.is_empty());
        };
        let bytes = self.read(section, 0, MAX_LINK_BYTES);
        let end = memchr::memchr(0, &bytes)?;
        Some(SupplementLink {
            path: bytes[..end].to_vec(),
            id: bytes[end + 1..].to_vec(),
        })
    }

    /// What a [`SupplementLink`] to this file holds.
    pub fn supplement_id(&self) -> Option<Vec<u8>> {
        (self.standard_link().map(|link| link.id)).or_else(|| self.build_id())
    }

    /// DWARF 5 has a section for this in both files. The supplement's own has no path.
    fn standard_link(&self) -> Option<SupplementLink> {
        let content = self.content(".debug_sup")?;
        let mut bytes = Vec::new();
        (content.size <= MAX_LINK_BYTES as u64).then(|| content.write_to(&mut bytes).ok())??;
        let mut rest = gimli::EndianSlice::new(bytes.get(3..)?, gimli::LittleEndian);
        let path = rest.read_null_terminated_slice().ok()?.to_vec();
        let length = rest.read_uleb128().ok()?;
        let id = rest.get(..length as usize)?.to_vec();
        Some(SupplementLink { path, id })
    }
}
