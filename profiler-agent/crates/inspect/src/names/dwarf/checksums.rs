//! What DWARF 5 can tell of the content of source files. Clang and rustc fill it in; GCC does not.

use super::Units;
use super::units::parse_unit;

impl Units {
    /// The path, less its folder in the table, and MD5 of each source file of the unit at `address`.
    pub fn source_checksums(&self, address: u64) -> Vec<(String, [u8; 16])> {
        let read = || {
            let offset = self.unit_at(address)?;
            let dwarf = self.dwarf();
            let unit = parse_unit(&dwarf, offset)?;
            let header = unit.line_program.as_ref()?.header();
            let files = header.file_names().iter().filter(|_| header.file_has_md5());
            let files = files.filter_map(|file| {
                let path = dwarf.attr_string(&unit, file.path_name()).ok()?;
                Some((path.to_string_lossy().into_owned(), *file.md5()))
            });
            Some(files.collect())
        };
        read().unwrap_or_default()
    }
}
