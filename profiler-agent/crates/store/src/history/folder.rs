//! The store's folder: its lock, its version, the names in it and the room around it.

use std::fmt;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::ProfileType;

/// Raised by any change that an earlier release would misread.
pub const FORMAT_VERSION: u32 = 1;
const VERSION_FILE: &str = "version";
const JOURNAL_SUFFIX: &str = ".journal";
/// Marks what is being written or removed. After a crash, all such things go.
const DRAFT_PREFIX: &str = ".draft-";
const SECOND: i64 = 1_000_000_000;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another agent is using {}", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} has format {found}, which a newer release wrote: this one reads up to {FORMAT_VERSION}",
        path.display()
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("cannot use {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
}

/// Names a head, its journal, and the block that it becomes: `NUMBER.TYPE.UNIT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct HeadName {
    /// Rises with each head, whatever the clock does.
    pub number: u64,
    pub profile_type: ProfileType,
}

impl HeadName {
    pub fn parse(text: &str) -> Option<Self> {
        let (number, rest) = text.split_once('.')?;
        let (name, unit) = rest.split_once('.')?;
        Some(Self {
            number: number.parse().ok()?,
            profile_type: ProfileType::new(name, unit)?,
        })
    }
}

impl fmt::Display for HeadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, unit) = (self.profile_type.name(), self.profile_type.unit());
        write!(f, "{:010}.{name}.{unit}", self.number)
    }
}

/// `NUMBER.TYPE.UNIT.START.END`, in seconds since the epoch.
#[derive(Clone, Debug)]
pub(super) struct BlockName {
    pub head: HeadName,
    pub range: Range<i64>,
}

impl BlockName {
    fn parse(text: &str) -> Option<Self> {
        let nanos = |seconds: &str| seconds.parse::<i64>().ok()?.checked_mul(SECOND);
        let (rest, end) = text.rsplit_once('.')?;
        let (head, start) = rest.rsplit_once('.')?;
        Some(Self {
            head: HeadName::parse(head)?,
            range: nanos(start)?..nanos(end)?,
        })
    }
}

impl fmt::Display for BlockName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Range { start, end } = self.range;
        write!(f, "{}.{}.{}", self.head, start / SECOND, end / SECOND)
    }
}

#[derive(Debug)]
pub(super) struct Folder {
    pub path: PathBuf,
    /// The kernel lets go of it when the process ends, however that happens.
    _lock: File,
    has_version: bool,
}

/// Each in the order of its numbers.
#[derive(Default)]
pub(super) struct Listing {
    pub blocks: Vec<(BlockName, PathBuf)>,
    pub journals: Vec<HeadName>,
}

impl Folder {
    /// Changes nothing in a folder that it refuses.
    pub fn open(path: &Path) -> Result<(Self, Listing), OpenError> {
        let failed = |error| OpenError::Io {
            path: path.to_owned(),
            error,
        };
        private_folder(path).map_err(failed)?;
        let lock = File::open(path).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(path.to_owned()),
            TryLockError::Error(error) => failed(error),
        })?;
        let version = read_version(path).map_err(failed)?;
        if let Some(found) = version.filter(|&found| found > FORMAT_VERSION) {
            let path = path.to_owned();
            return Err(OpenError::Newer { path, found });
        }
        let folder = Self {
            path: path.to_owned(),
            _lock: lock,
            has_version: version.is_some(),
        };
        Ok((folder, list(path).map_err(failed)?))
    }

    /// Comes before any other write. A disk that is full at the start may have room later.
    pub fn write_version(&mut self) -> io::Result<()> {
        if !self.has_version {
            let path = self.path.join(VERSION_FILE);
            let mut file = private_file(&draft_of(&path))?;
            writeln!(file, "{FORMAT_VERSION}")?;
            file.sync_all()?;
            fs::rename(draft_of(&path), path)?;
            self.has_version = true;
        }
        Ok(())
    }

    pub fn journal(&self, name: &HeadName) -> PathBuf {
        self.path.join(format!("{name}{JOURNAL_SUFFIX}"))
    }

    /// What can be written before only a tenth of the disk is free. `None` if less is already.
    pub fn room(&self) -> io::Result<Option<u64>> {
        let disk = rustix::fs::statvfs(&self.path)?;
        // Some file systems, such as ramfs, state no size.
        if disk.f_blocks == 0 {
            return Ok(Some(u64::MAX));
        }
        let blocks = disk.f_bavail.checked_sub(disk.f_blocks.div_ceil(10));
        Ok(blocks.map(|blocks| blocks.saturating_mul(disk.f_frsize)))
    }
}

fn read_version(folder: &Path) -> io::Result<Option<u32>> {
    match fs::read_to_string(folder.join(VERSION_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => (text?.trim().parse().map(Some))
            .map_err(|_| io::Error::other(format!("its file `{VERSION_FILE}` holds no number"))),
    }
}

/// Removes drafts, and leaves alone what it does not know.
fn list(folder: &Path) -> io::Result<Listing> {
    let mut listing = Listing::default();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if name.starts_with(DRAFT_PREFIX) {
            remove_draft(&entry.path())?;
        } else if let Some(stem) = name.strip_suffix(JOURNAL_SUFFIX) {
            listing.journals.extend(HeadName::parse(stem));
        } else if let Some(block) = BlockName::parse(&name) {
            listing.blocks.push((block, entry.path()));
        }
    }
    listing.blocks.sort_by_key(|(block, _)| block.head.number);
    listing.journals.sort_by_key(|journal| journal.number);
    Ok(listing)
}

fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(super) fn private_file(path: &Path) -> io::Result<File> {
    (File::options().write(true).create(true).truncate(true))
        .mode(0o600)
        .open(path)
}

fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    path.with_file_name(format!("{DRAFT_PREFIX}{}", name.display()))
}

fn remove_draft(path: &Path) -> io::Result<()> {
    match path.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    }
}

/// Makes the folder `path` in one step, with what `fill` puts in the folder that it is given.
pub(super) fn create_whole(
    path: &Path,
    fill: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let draft = draft_of(path);
    private_folder(&draft)?;
    let made = fill(&draft)
        .and_then(|()| File::open(&draft)?.sync_all())
        .and_then(|()| fs::rename(&draft, path));
    if made.is_err() {
        // If this fails too, the next start tries again.
        let _ = remove_draft(&draft);
    }
    made?;
    File::open(path.join(".."))?.sync_all()
}

/// Removes a file or a folder in one step. It need not exist.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    // Without room even for a new name, the files must still go.
    let renamed = path.is_dir() && fs::rename(path, draft_of(path)).is_ok();
    match remove_draft(&if renamed { draft_of(path) } else { path.into() }) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// The room that a file takes, or a folder with its files.
pub(super) fn size(path: &Path) -> io::Result<u64> {
    let taken = |file: &fs::Metadata| file.len().max(file.blocks() * 512);
    let own = fs::metadata(path)?;
    let mut bytes = taken(&own);
    if own.is_dir() {
        for entry in fs::read_dir(path)? {
            bytes += taken(&entry?.metadata()?);
        }
    }
    Ok(bytes)
}
