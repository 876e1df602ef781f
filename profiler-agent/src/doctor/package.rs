//! Which Debian package a file belongs to, by the database in the process's own root.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use crate::process::OpenFile;

const LISTS: &str = "var/lib/dpkg/info";
const MAX_LISTS: usize = 50_000;
const MAX_LIST_BYTES: u64 = 16 << 20;

/// The packages of some files.
#[derive(Default)]
pub struct Packages(HashMap<Vec<u8>, String>);

impl Packages {
    pub fn owning<'a>(root: &Path, paths: impl Iterator<Item = &'a str>) -> Self {
        let wanted: HashSet<_> = paths.map(|path| key(path.as_bytes())).collect();
        let mut packages = Self::default();
        let (Ok(lists), Ok(root)) = (fs::read_dir(root.join(LISTS)), File::open(root)) else {
            return packages;
        };
        let root = OwnedFd::from(root);
        for entry in lists.flatten().take(MAX_LISTS) {
            let list = PathBuf::from(LISTS).join(entry.file_name());
            if let Some(package) = package_of(&list)
                && let Ok(file) = OpenFile::open_in(&root, &list)
            {
                let lines = BufReader::new(file.take(MAX_LIST_BYTES)).split(b'\n');
                let owned = lines
                    .map_while(Result::ok)
                    .filter(|line| wanted.contains(key(line)));
                packages
                    .0
                    .extend(owned.map(|line| (key(&line).into(), package.into())));
            }
        }
        packages
    }

    pub fn of(&self, path: &str) -> Option<&str> {
        self.0.get(key(path.as_bytes())).map(String::as_str)
    }
}

/// `/lib` is a link to `/usr/lib`, and a package may list its files under either.
fn key(path: &[u8]) -> &[u8] {
    path.strip_prefix(b"/usr").unwrap_or(path)
}

/// From `NAME.list` or `NAME:ARCH.list`. The name goes into a command that someone will run.
fn package_of(list: &Path) -> Option<&str> {
    let name = list
        .file_name()?
        .to_str()?
        .strip_suffix(".list")?
        .split(':')
        .next()?;
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_name =
        name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || "+-.".contains(c));
    is_name.then_some(name)
}

pub fn debug_package(package: &str) -> String {
    match package {
        "libc6" => "libc6-dbg".into(),
        _ => format!("{package}-dbgsym (from the distribution's debug archive)"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_under_either_spelling_and_a_made_up_name_is_not_used() {
        let root = tempfile::tempdir().unwrap();
        let lists = root.path().join(LISTS);
        fs::create_dir_all(&lists).unwrap();
        for (name, text) in [
            ("libstdc++6:arm64.list", "/.\n/lib/libstdc++.so.6\n"),
            ("nginx.list", "/usr/sbin/nginx"),
            ("other.md5sums", "/opt/a\n"),
            ("a; reboot.list", "/opt/a\n"),
        ] {
            fs::write(lists.join(name), text).unwrap();
        }
        let paths = ["/usr/lib/libstdc++.so.6", "/usr/sbin/nginx", "/opt/a"];
        let packages = Packages::owning(root.path(), paths.into_iter());
        assert_eq!(
            paths.map(|path| packages.of(path)),
            [Some("libstdc++6"), Some("nginx"), None]
        );
    }
}
