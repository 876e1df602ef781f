//! Writing an ELF file that is nothing but sections.

use std::io::{self, Read, Seek, Write};

use object::endian::{U16, U32, U64};
use object::{LittleEndian as Le, bytes_of, elf};

type Header = elf::FileHeader64<Le>;
type SectionHeader = elf::SectionHeader64<Le>;

pub(super) struct Writer<W> {
    out: W,
    headers: Vec<SectionHeader>,
    names: Vec<u8>,
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[0; size_of::<Header>()])?;
        let mut writer = Self {
            out,
            headers: Vec::new(),
            names: Vec::new(),
        };
        writer.add("", elf::SHT_NULL, |_| Ok(()))?;
        Ok(writer)
    }

    /// A symbol table's strings must be added just before it.
    pub fn add(
        &mut self,
        name: &str,
        kind: u32,
        write: impl FnOnce(&mut W) -> io::Result<()>,
    ) -> io::Result<()> {
        let start = self.align()?;
        write(&mut self.out)?;
        let (link, entry_bytes) = match kind {
            elf::SHT_SYMTAB => (self.headers.len() - 1, size_of::<elf::Sym64<Le>>()),
            _ => (0, 0),
        };
        self.headers.push(SectionHeader {
            sh_name: U32::new(Le, self.names.len() as u32),
            sh_type: U32::new(Le, kind),
            sh_flags: U64::default(),
            sh_addr: U64::default(),
            sh_offset: U64::new(Le, start),
            sh_size: U64::new(Le, self.out.stream_position()? - start),
            sh_link: U32::new(Le, link as u32),
            sh_info: U32::default(),
            sh_addralign: U64::new(Le, 4),
            sh_entsize: U64::new(Le, entry_bytes as u64),
        });
        self.names.extend(name.bytes().chain([0]));
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        const NAMES: &str = ".shstrtab";
        let names = [&self.names, NAMES.as_bytes(), b"\0"].concat();
        self.add(NAMES, elf::SHT_STRTAB, |out| out.write_all(&names))?;
        let table = self.align()?;
        self.out.write_all(object::bytes_of_slice(&self.headers))?;
        let count = self.headers.len() as u16;
        let header = Header {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: 0,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(Le, elf::ET_DYN),
            // DWARF describes its own addresses, so this matters to no reader of it.
            e_machine: U16::new(Le, elf::EM_X86_64),
            e_version: U32::new(Le, elf::EV_CURRENT.into()),
            e_entry: U64::default(),
            e_phoff: U64::default(),
            e_shoff: U64::new(Le, table),
            e_flags: U32::default(),
            e_ehsize: U16::new(Le, size_of::<Header>() as u16),
            e_phentsize: U16::default(),
            e_phnum: U16::default(),
            e_shentsize: U16::new(Le, size_of::<SectionHeader>() as u16),
            e_shnum: U16::new(Le, count),
            e_shstrndx: U16::new(Le, count - 1),
        };
        self.out.rewind()?;
        self.out.write_all(bytes_of(&header))?;
        self.out.flush()
    }

    fn align(&mut self) -> io::Result<u64> {
        let end = self.out.stream_position()?;
        let start = end.next_multiple_of(8);
        io::copy(&mut io::repeat(0).take(start - end), &mut self.out)?;
        Ok(start)
    }
}
