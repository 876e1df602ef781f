//! An uncompressed copy of just the DWARF that names need.

use std::io::{self, Seek, Write};

use object::endian::{U16, U64};
use object::{LittleEndian, elf};

use super::writer::Writer;
use crate::names::ElfFile;
use crate::names::inflate::Content;

/// DWARF is left alone beyond these sizes, of the sections below.
const MAX_PLAIN_BYTES: u64 = 768 << 20;
pub(super) const MAX_INFLATED_BYTES: u64 = 256 << 20;

/// Locations, macros and indexes are not among them.
const SECTIONS: [&str; 11] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
    ".debug_sup",
];
const PACKAGE_SECTIONS: [&str; 7] = [
    ".debug_abbrev.dwo",
    ".debug_cu_index",
    ".debug_info.dwo",
    ".debug_line.dwo",
    ".debug_rnglists.dwo",
    ".debug_str.dwo",
    ".debug_str_offsets.dwo",
];
/// A package's index gives each unit a share of these too, so they must keep their size.
const PACKAGE_FILLING: [&str; 5] = [
    ".debug_loc.dwo",
    ".debug_loclists.dwo",
    ".debug_macinfo.dwo",
    ".debug_macro.dwo",
    ".debug_types.dwo",
];

/// How a file holds its DWARF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// It can be read in place.
    Plain,
    /// [`write_plain`] makes a file of about this many bytes.
    Compressed(u64),
    TooLarge,
}

impl ElfFile {
    /// Whether it describes code, as a supplement or a package of split units does not.
    pub fn has_dwarf(&self) -> bool {
        self.content(".debug_info").is_some()
    }

    pub fn storage(&self) -> Storage {
        let sizes = self.needed().map(|(_, content)| content.size);
        let bytes = sizes.fold(0, u64::saturating_add);
        // blazesym would inflate sections that it never reads.
        let is_compressed = self.sections.iter().any(|section| {
            section.has_flag(elf::SHF_COMPRESSED) || section.name.starts_with(".zdebug_")
        });
        match is_compressed {
            true if bytes <= MAX_INFLATED_BYTES => Storage::Compressed(bytes),
            false if bytes <= MAX_PLAIN_BYTES => Storage::Plain,
            _ => Storage::TooLarge,
        }
    }

    fn needed(&self) -> impl Iterator<Item = (&'static str, Content<'_>)> {
        let links = [".gnu_debugaltlink", ".note.gnu.build-id"];
        let names = (SECTIONS.into_iter().chain(links))
            .chain(PACKAGE_SECTIONS)
            .chain(PACKAGE_FILLING);
        names.filter_map(|name| Some((name, self.content(name)?)))
    }
}

pub fn write_plain(file: &ElfFile, out: impl Write + Seek) -> io::Result<()> {
    write_sections(file, out, |_, content, out| content.write_to(out))
}

pub(super) fn write_sections<W: Write + Seek>(
    file: &ElfFile,
    out: W,
    mut write: impl FnMut(&str, &Content, &mut W) -> io::Result<()>,
) -> io::Result<()> {
    if file.storage() == Storage::TooLarge {
        return Err(io::Error::other("its DWARF is too large"));
    }
    let mut writer = Writer::new(out)?;
    for (name, content) in file.needed() {
        let kind = if name.starts_with(".note") {
            elf::SHT_NOTE
        } else {
            elf::SHT_PROGBITS
        };
        writer.add(name, kind, |out| write(name, &content, out))?;
    }

    // Where DWARF has lines but no function, blazesym gives them only inside a symbol.
    let everything = elf::Sym64::<LittleEndian> {
        st_info: elf::STT_FUNC,
        st_shndx: U16::new(LittleEndian, elf::SHN_ABS),
        st_value: U64::new(LittleEndian, 1),
        st_size: U64::new(LittleEndian, u64::MAX / 2),
        ..Default::default()
    };
    let symbols = [elf::Sym64::default(), everything];
    writer.add(".strtab", elf::SHT_STRTAB, |out| out.write_all(&[0]))?;
    writer.add(".symtab", elf::SHT_SYMTAB, |out| {
        out.write_all(object::bytes_of_slice(&symbols))
    })?;
    writer.finish()
}
