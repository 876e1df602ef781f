//! The folder of fetched files, and of notes that a server lacks one. Processes can share it.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use ureq::http::Uri;

use super::Artifact;
use crate::symbolize::DebugOptions;

/// Nothing else in the folder is ever removed.
const PREFIX: &str = "buildid-";
const MISSING: &str = ".missing";
const PARTIAL: &str = ".partial";
/// How long a note holds. A partial file that has not grown for as long has been abandoned.
const NOTE_HOLDS: Duration = Duration::from_secs(10 * 60);

pub struct Cache {
    folder: PathBuf,
    max_bytes: u64,
}

impl Cache {
    pub fn open(options: &DebugOptions) -> Result<Self> {
        let folder = (options.debuginfod_cache.clone())
            .or_else(default_folder)
            .context("there is no home folder for fetched files: give --debuginfod-cache DIR")?;
        let cache = Self {
            folder: std::path::absolute(folder)?,
            max_bytes: options.debuginfod_cache_size.as_u64(),
        };
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&cache.folder);
        let usable = created
            .and_then(|()| tempfile::tempfile_in(&cache.folder))
            .and_then(|_| cache.trim());
        let folder = cache.folder.display();
        usable
            .with_context(|| format!("cannot keep files in {folder} (see --debuginfod-cache)"))?;
        Ok(cache)
    }

    /// Counts as a use of the file.
    pub fn find(&self, artifact: &Artifact) -> Option<PathBuf> {
        let path = self.path(artifact);
        // Without the right to this, it is only removed sooner.
        let _ = File::open(&path).ok()?.set_modified(SystemTime::now());
        Some(path)
    }

    pub fn check_size(&self, bytes: u64) -> Result<()> {
        let limit = ByteSize(self.max_bytes);
        ensure!(
            bytes <= self.max_bytes,
            "it is larger than --debuginfod-cache-size, {limit}"
        );
        Ok(())
    }

    /// The file appears whole or not at all.
    pub fn store(&self, artifact: &Artifact, content: impl Read) -> Result<()> {
        let mut file = tempfile::Builder::new()
            .prefix(PREFIX)
            .suffix(PARTIAL)
            .tempfile_in(&self.folder)?;
        self.check_size(io::copy(
            &mut content.take(self.max_bytes.saturating_add(1)),
            &mut file,
        )?)?;
        file.as_file().set_modified(SystemTime::now())?;
        file.persist(self.path(artifact))?;
        Ok(self.trim()?)
    }

    pub fn remove(&self, artifact: &Artifact) {
        // Another process may have been first.
        let _ = fs::remove_file(self.path(artifact));
    }

    pub fn is_missing(&self, server: &Uri, artifact: &Artifact) -> bool {
        let noted = fs::metadata(self.note(server, artifact)).and_then(|note| note.modified());
        noted.is_ok_and(is_recent)
    }

    pub fn note_missing(&self, server: &Uri, artifact: &Artifact) -> Result<()> {
        File::create(self.note(server, artifact))?;
        Ok(self.trim()?)
    }

    fn path(&self, artifact: &Artifact) -> PathBuf {
        self.folder.join(format!(
            "{PREFIX}{}.{}",
            hex::encode(&artifact.id),
            artifact.kind.name()
        ))
    }

    fn note(&self, server: &Uri, artifact: &Artifact) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        server.hash(&mut hasher);
        self.path(artifact)
            .with_added_extension(format!("{:x}{MISSING}", hasher.finish()))
    }

    /// Removes what has expired, and the least recently used files that do not fit.
    fn trim(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.flatten().filter_map(|entry| {
            let name = entry
                .file_name()
                .into_string()
                .ok()
                .filter(|name| name.starts_with(PREFIX))?;
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), name))
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_unstable();
        let mut kept_bytes = 0;
        for (used, bytes, name) in entries.into_iter().rev() {
            let is_kept = if name.ends_with(MISSING) || name.ends_with(PARTIAL) {
                is_recent(used)
            } else {
                kept_bytes += bytes;
                kept_bytes <= self.max_bytes
            };
            if !is_kept {
                // Another process may have been first.
                let _ = fs::remove_file(self.folder.join(name));
            }
        }
        Ok(())
    }
}

fn is_recent(time: SystemTime) -> bool {
    time.elapsed().is_ok_and(|age| age < NOTE_HOLDS)
}

fn default_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    Some(
        chosen
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
            .join("profiler/debuginfod"),
    )
}
