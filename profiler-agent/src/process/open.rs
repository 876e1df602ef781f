//! Opening the file behind a mapping, and making sure that it is that file.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::{Mapping, Processes, procfs};
use crate::stall::{self, Cause, GuardedFile};
use crate::sys::monotonic_nanos;

/// On these, a mapping's device and inode numbers need not be those of `fstat`.
const OVERLAYFS_MAGIC: u32 = 0x794c_7630;
const BTRFS_MAGIC: u32 = 0x9123_683e;

/// A file of a profiled process.
pub struct OpenFile {
    pub file: GuardedFile,
    /// The root directory of that process, where its debug files may be.
    pub root: Option<OwnedFd>,
    pub version: Version,
    /// Of the file that this is a copy of.
    pub original: Option<Version>,
    /// Present if the file, or the one that it is a copy of, can stall.
    pub cause: Option<Cause>,
}

/// The IDs of the mounts of a file and of its root.
pub type Mounts = [Option<u64>; 2];

/// Equal only for the same file with the same content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    /// The device's number and the inode's.
    pub inode: (u64, u64),
    pub size: u64,
    pub modified_nanos: i128,
    changed_nanos: i128,
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        let nanos =
            |seconds: i64, nanos: i64| i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
        Self {
            inode: (metadata.dev(), metadata.ino()),
            size: metadata.size(),
            modified_nanos: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed_nanos: nanos(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    pub fn has_changed_within(&self, time: Duration) -> bool {
        is_within(self.changed_nanos, time)
    }
}

impl OpenFile {
    /// With a cause, this must be part of an errand.
    pub fn new(file: File, cause: Option<Cause>) -> io::Result<Self> {
        let version = Version::of(&file.metadata()?);
        let file = GuardedFile::new(file, cause);
        Ok(Self {
            cause: file.cause(),
            file,
            root: None,
            version,
            original: None,
        })
    }

    /// False once the file has been written to, and while its file system has stalled. Deleting or
    /// renaming it does no harm.
    pub fn is_unchanged(&self) -> bool {
        self.file.size_and_time() == Some((self.version.size, self.version.modified_nanos))
    }

    /// It asks no file system, so it cannot stall.
    pub fn mounts(&self) -> Mounts {
        let descriptors = [Some(self.file.as_fd()), self.root.as_ref().map(AsFd::as_fd)];
        descriptors.map(|fd| procfs::mount_of(fd?))
    }

    /// Opens a regular file at `path` under `root`. No link leads out of it.
    pub fn open_in(root: &OwnedFd, path: &Path) -> io::Result<File> {
        reopen(&find_in(root, path)?)
    }
}

/// The ways to a sampled process's files.
pub struct Opener<'a> {
    pub pid: u32,
    pub tid: u32,
    pub parent: u32,
    pub mount_namespace: u64,
    /// When the process was seen to have the mapping.
    pub time_nanos: u64,
    /// From [`find_executable`], if it was called for this sample.
    pub executable: Option<&'a File>,
    pub others: &'a Processes,
}

/// What an errand needs of an [`Opener`].
#[derive(Clone)]
struct Route {
    pid: u32,
    tid: u32,
    mount_namespace: u64,
    time_nanos: u64,
    mapping: Mapping,
}

impl Opener<'_> {
    pub fn open(&self, mapping: &Mapping) -> Option<OpenFile> {
        let route = Route {
            pid: self.pid,
            tid: self.tid,
            mount_namespace: self.mount_namespace,
            time_nanos: self.time_nanos,
            mapping: mapping.clone(),
        };
        let (cause, direct) = (route.cause(), route.clone());
        let opened = stall::errand(cause, move || direct.open_mapped())?;
        if opened.as_ref().is_some_and(|file| file.root.is_some()) {
            return opened;
        }
        let held = self.executable.and_then(|file| file.try_clone().ok());
        let relatives = Vec::from_iter(self.others.relatives(self.parent, self.mount_namespace));
        // A path to a disk may lead through any file system.
        let cause = cause.or(Some(Cause::Paths(self.mount_namespace)));
        stall::errand(cause, move || {
            let mut file = opened.or_else(|| route.open_otherwise(held, &relatives))?;
            file.root = file.root.or_else(|| route.root_of_any(&relatives));
            Some(file)
        })?
    }
}

impl Route {
    fn cause(&self) -> Option<Cause> {
        Cause::of_device(self.mapping.source.inode)
    }

    /// The first thread may have ended, and so may the sampled one.
    fn own_tasks(&self) -> impl Iterator<Item = u32> {
        ([self.tid, self.pid].into_iter()).take(1 + usize::from(self.tid != self.pid))
    }

    fn open_mapped(&self) -> Option<OpenFile> {
        let (task, found) = (self.own_tasks())
            .filter(|&task| !stall::holds_mappings_of(task))
            .filter_map(|task| Some((task, find_mapped(task, &self.mapping)?)))
            .find(|(_, found)| is_mapped(found, &self.mapping, self.time_nanos))?;
        self.open(task, &found)
    }

    fn open_otherwise(&self, held: Option<File>, relatives: &[u32]) -> Option<OpenFile> {
        let held = held.filter(|held| is_mapped(held, &self.mapping, self.time_nanos));
        let (task, found) = held.map(|held| (self.tid, held)).or_else(|| {
            (self.own_tasks().chain(relatives.iter().copied()))
                .find_map(|task| Some((task, self.find_by_path(task, &self.mapping)?)))
        })?;
        self.open(task, &found)
    }

    fn open(&self, task: u32, found: &File) -> Option<OpenFile> {
        let mut file = OpenFile::new(reopen(found).ok()?, self.cause()).ok()?;
        file.root = root_of(task).ok();
        Some(file)
    }

    /// For a process that has ended since its executable was taken hold of.
    fn root_of_any(&self, relatives: &[u32]) -> Option<OwnedFd> {
        (relatives.iter())
            .filter(|&&task| procfs::mount_namespace(task) == Some(self.mount_namespace))
            .find_map(|&task| root_of(task).ok())
    }

    /// For a process that has ended, or an agent that may not use `map_files`.
    fn find_by_path(&self, task: u32, mapping: &Mapping) -> Option<File> {
        let found = find_in(&root_of(task).ok()?, &mapping.source.path).ok()?;
        let metadata = found.metadata().ok()?;
        let shares_mounts = || procfs::mount_namespace(task) == Some(self.mount_namespace);
        // An inode's number is reused as soon as nothing maps it, and a path at any time. But a new
        // or moved file has a later time of change.
        let has_changed = |since| Version::of(&metadata).has_changed_within(age(since));
        let is_it = match has_inode(&metadata, mapping) {
            true => !has_changed(self.time_nanos),
            false => {
                hides_inodes(&found) && !has_changed(mapping.source.time_nanos) && shares_mounts()
            }
        };
        is_it.then_some(found)
    }
}

/// Keeps hold of a task's program without opening it, which could stall.
pub fn find_executable(task: u32) -> Option<File> {
    follow(&format!("/proc/{task}/exe"))
}

/// Through `map_files`, which leads even to deleted files.
fn find_mapped(task: u32, mapping: &Mapping) -> Option<File> {
    let find = |at: &Mapping| {
        let (start, end) = (at.addresses.start, at.addresses.end);
        follow(&format!("/proc/{task}/map_files/{start:x}-{end:x}"))
    };
    // The link is named for the mapping as it is now, after any splitting and merging.
    find(mapping).or_else(|| {
        let current = procfs::executable_mappings(task)?;
        find(
            current
                .iter()
                .find(|now| now.addresses.contains(&mapping.addresses.start))?,
        )
    })
}

fn follow(link: &str) -> Option<File> {
    let found = rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    found.ok().map(File::from)
}

/// Since `time_nanos`, the process may have mapped another file in its place, or rewritten this one.
fn is_mapped(found: &File, mapping: &Mapping, time_nanos: u64) -> bool {
    let has_path = || {
        let link = fs::read_link(own_link(found)).unwrap_or_default();
        let now = Mapping::new(0..0, 0, (0, 0, 0), link.as_os_str().as_encoded_bytes(), 0);
        mapping
            .source
            .path
            .strip_prefix("/")
            .is_ok_and(|path| now.source.path.ends_with(path))
    };
    found.metadata().is_ok_and(|metadata| {
        let version = Version::of(&metadata);
        !is_within(
            version.modified_nanos.min(version.changed_nanos),
            age(time_nanos),
        ) && (has_inode(&metadata, mapping) || hides_inodes(found) && has_path())
    })
}

fn age(time_nanos: u64) -> Duration {
    Duration::from_nanos(monotonic_nanos().saturating_sub(time_nanos))
}

/// Whether a file's time lies in the last so much `time`. One in the future shows only that some
/// clock is off, as on a board that boots into 1970.
fn is_within(file_nanos: i128, time: Duration) -> bool {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    (0..time.as_nanos() as i128).contains(&(now.as_nanos() as i128 - file_nanos))
}

fn has_inode(metadata: &Metadata, mapping: &Mapping) -> bool {
    let device = metadata.dev();
    (
        rustix::fs::major(device),
        rustix::fs::minor(device),
        metadata.ino(),
    ) == mapping.source.inode
}

fn hides_inodes(file: &File) -> bool {
    rustix::fs::fstatfs(file)
        .is_ok_and(|system| matches!(system.f_type as u32, OVERLAYFS_MAGIC | BTRFS_MAGIC))
}

pub fn root_of(task: u32) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::open(format!("/proc/{task}/root"), flags, Mode::empty())
}

/// Finds a file without opening it, since opening a device or a FIFO has effects of its own.
fn find_in(root: &OwnedFd, path: &Path) -> rustix::io::Result<File> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    rustix::fs::openat2(
        root,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        resolve,
    )
    .map(File::from)
}

fn reopen(found: &File) -> io::Result<File> {
    if !found.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // Waiting for the holder of a lease would stall collection.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(own_link(found), flags, Mode::empty())?.into())
}

fn own_link(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
