//! A folder of binaries and debug files under any names, looked up by their IDs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::process::Version;

const LISTED_FOR: Duration = Duration::from_secs(30);
const MAX_FILES: usize = 50_000;

pub struct Folder {
    pub path: PathBuf,
    files: HashMap<PathBuf, (Version, Option<Vec<u8>>)>,
    listed: Option<Instant>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            files: HashMap::default(),
            listed: None,
        }
    }

    /// The files with this ID. `identify` is called only for those that are new or have changed.
    pub fn find(
        &mut self,
        id: &[u8],
        mut identify: impl FnMut(&Path) -> Option<Vec<u8>>,
    ) -> Vec<PathBuf> {
        if self
            .listed
            .is_none_or(|listed| listed.elapsed() > LISTED_FOR)
        {
            let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
            let files = entries.take(MAX_FILES).filter_map(|entry| {
                let path = entry.path();
                let version = Version::of(&fs::metadata(&path).ok().filter(fs::Metadata::is_file)?);
                let known = self
                    .files
                    .remove(&path)
                    .filter(|(then, _)| *then == version);
                let file = known.unwrap_or_else(|| (version, identify(&path)));
                Some((path, file))
            });
            self.files = files.collect();
            self.listed = Some(Instant::now());
        }
        let found = self
            .files
            .iter()
            .filter(|(_, (_, other))| other.as_deref() == Some(id));
        let mut found: Vec<_> = found.map(|(path, _)| path.clone()).collect();
        found.sort();
        found
    }
}
