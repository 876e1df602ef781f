//! Finding a source file, and telling whether it is the one that was compiled.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;
use profiler_store::format::printable;
use profiler_store::{Frame, Module, Profile};

use crate::process::OpenFile;
use crate::symbolize::Build;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// Minified code has longer lines.
const MAX_COLUMNS: usize = 200;
const TAB_COLUMNS: usize = 8;
/// Deeper paths are matched by their ends.
const MAX_DEPTH: usize = 32;

pub struct SourceFiles {
    folders: Vec<PathBuf>,
    sysroot: Option<PathBuf>,
    /// When the profile ended, if it says.
    profiled: Option<SystemTime>,
    known: HashMap<PathBuf, Result<Rc<SourceFile>, String>>,
}

pub struct SourceFile {
    /// Where it was found, fit for a terminal.
    pub shown: String,
    lines: Vec<String>,
    checksum: [u8; 16],
    modified: SystemTime,
}

impl SourceFiles {
    pub fn new(folders: &[PathBuf], sysroot: Option<&Path>, profile: &Profile) -> Self {
        let end = u64::try_from(profile.end_unix_nanos()).ok();
        let end = end.filter(|_| profile.start_unix_nanos > 0);
        Self {
            folders: folders.to_vec(),
            sysroot: sysroot.map(Into::into),
            profiled: end.map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)),
            known: HashMap::default(),
        }
    }

    /// The file of `frame`. The first time, it warns if that seems not to be what `build` had.
    pub fn read(
        &mut self,
        module: &Module,
        frame: &Frame,
        build: &Build,
    ) -> Result<Rc<SourceFile>> {
        let path = path_of(module, frame).context("it has no file")?;
        if !self.known.contains_key(&path) {
            let file = self.search(&path);
            if let Ok(file) = &file
                && let Some(doubt) = self.doubt(&path, file, frame.line, build)
            {
                log::warn!(
                    "{} {doubt}: its lines may not be those that ran",
                    file.shown
                );
            }
            self.known.insert(path.clone(), file.map(Rc::new));
        }
        self.known[&path].clone().map_err(|cause| anyhow!(cause))
    }

    fn search(&self, path: &Path) -> Result<SourceFile, String> {
        let parts = Vec::from_iter(path.strip_prefix("/").unwrap_or(path));
        let ends = (parts.len().saturating_sub(MAX_DEPTH)..parts.len())
            .map(|start| PathBuf::from_iter(&parts[start..]));
        let in_folders = ends.flat_map(|end| {
            self.folders
                .iter()
                .map(move |folder| (&**folder, end.clone()))
        });
        let in_sysroot = self.sysroot.as_deref().map(|root| (root, path.to_owned()));
        let here = std::path::absolute(path)
            .ok()
            .map(|path| (Path::new("/"), path));
        let mut cause = io::Error::from(ErrorKind::NotFound);
        for (root, inside) in in_folders.chain(in_sysroot).chain(here) {
            match SourceFile::read(root, &inside) {
                Ok(file) => return Ok(file),
                Err(error) if cause.kind() == ErrorKind::NotFound => cause = error,
                Err(_) => {}
            }
        }
        Err(format!(
            "cannot read {}: {cause}. --source-dir says where else to look",
            printable(&path.to_string_lossy())
        ))
    }

    fn doubt(&self, path: &Path, file: &SourceFile, line: u32, build: &Build) -> Option<&str> {
        let listed = build.checksums.iter();
        let listed = listed.filter(|(end, _)| path.ends_with(end.trim_start_matches("./")));
        let checksums = Vec::from_iter(listed.map(|(_, checksum)| checksum));
        if checksums.contains(&&file.checksum) {
            None
        } else if !checksums.is_empty() || line as usize > file.lines.len() {
            Some("differs from the file that was compiled")
        } else if build.modified.is_some_and(|built| file.modified > built) {
            Some("is newer than the build")
        } else if build.modified.is_none() && self.profiled.is_some_and(|end| file.modified > end) {
            Some("is newer than the profile")
        } else {
            None
        }
    }
}

/// Node.js names modules by URL, and a Java class knows its file only by name.
fn path_of(module: &Module, frame: &Frame) -> Option<PathBuf> {
    let file = frame.file.as_deref()?;
    let mut path = PathBuf::new();
    if &*module.path == "[java]" && !file.contains('/') {
        path.extend(frame.function.split('(').next()?.split('.'));
        // The method and the class.
        path.pop();
        path.pop();
    }
    Some(path.join(file.strip_prefix("file://").unwrap_or(file)))
}

impl SourceFile {
    /// No link leads out of `root`. Only as much is read as the file says that it has, which for
    /// those of `/proc` is nothing.
    fn read(root: &Path, path: &Path) -> io::Result<Self> {
        let file = OpenFile::open_in(&File::open(root)?.into(), path)?;
        let metadata = file.metadata()?;
        if metadata.len() > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(io::Error::other(format!("it is larger than {limit} MiB")));
        }
        let mut bytes = Vec::new();
        file.take(metadata.len()).read_to_end(&mut bytes)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let found = root.join(path.strip_prefix("/").unwrap_or(path));
        Ok(Self {
            shown: printable(&found.to_string_lossy()).into_owned(),
            lines: Vec::from_iter(text.lines().map(Into::into)),
            checksum: md5::compute(&bytes).0,
            modified: metadata.modified()?,
        })
    }

    /// Fit for a terminal. The first line is 1.
    pub fn line(&self, number: u32) -> Option<String> {
        let line = self.lines.get(number.checked_sub(1)? as usize)?.trim_end();
        let mut shown = Vec::new();
        for character in line.chars().take(MAX_COLUMNS + 1) {
            match character {
                '\t' => shown.resize((shown.len() + 1).next_multiple_of(TAB_COLUMNS), ' '),
                _ => shown.push(character),
            }
        }
        if shown.len() > MAX_COLUMNS {
            shown.splice(MAX_COLUMNS - 1.., ['…']);
        }
        Some(printable(&String::from_iter(shown)).into_owned())
    }
}
