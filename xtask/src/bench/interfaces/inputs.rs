//! Files and histories drawn from recordings of real programs. Each is made when first needed.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use fs_err as fs;
use tempfile::TempDir;

use super::table::{Sizes, each};
use crate::bench::store::record;
use crate::bench::workloads::Workload;
use crate::command::{CommandExt, stage};
use crate::paths;

/// A function of Redis, which every recording of it has.
pub const FUNCTION: &str = "processCommand";
pub const WINDOW_SECONDS: u64 = 10;
const SMALL_STACKS: u64 = 400;
const RECORDING: Duration = Duration::from_secs(4);

pub struct Inputs<'a> {
    profiler: &'a Path,
    replay: &'a Path,
    pub stacks: Sizes<u64>,
    pub seconds: Sizes<u64>,
    pub scratch: TempDir,
    files: OnceCell<Sizes<PathBuf>>,
}

/// [`OnceCell::get_or_init`] for what may fail.
pub fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

impl<'a> Inputs<'a> {
    pub fn new(profiler: &'a Path, replay: &'a Path, stacks: u64, minutes: u64) -> Result<Self> {
        Ok(Self {
            profiler,
            replay,
            stacks: [SMALL_STACKS, stacks, 10 * stacks],
            seconds: [2 * WINDOW_SECONDS, 60 * minutes, 600 * minutes],
            scratch: paths::scratch()?,
            files: OnceCell::new(),
        })
    }

    /// `words` are split at blanks.
    pub fn profiler(&self, words: &str) -> Command {
        let mut profiler = Command::new(self.profiler);
        profiler.args(words.split_whitespace());
        profiler.current_dir(&self.scratch);
        profiler
    }

    pub fn replay(&self, task: &str, path: &Path) -> Command {
        let mut replay = Command::new(self.replay);
        replay.arg(task).arg(path);
        replay
    }

    /// Kept between runs, so that those can be compared.
    fn recordings(&self) -> Result<Vec<PathBuf>> {
        let folder = paths::cached("interfaces/recordings", |folder| {
            fs::create_dir(folder)?;
            stage("Recording real programs", || {
                Workload::REPLAYED.iter().try_for_each(|&workload| {
                    let file = record(self.profiler, workload, RECORDING, self.scratch.path())?;
                    Ok(fs::rename(file, folder.join(workload.to_string()))?)
                })
            })
        })?;
        let workloads = Workload::REPLAYED.iter();
        Ok(Vec::from_iter(
            workloads.map(|one| folder.join(one.to_string())),
        ))
    }

    pub fn files(&self) -> Result<&Sizes<PathBuf>> {
        let file = |stacks: &u64| {
            paths::cached(&format!("interfaces/{stacks}.pb.gz"), |path| {
                let mut replay = self.replay("profile", path);
                replay.arg(stacks.to_string()).args(self.recordings()?);
                replay.run()
            })
        };
        once(&self.files, || each(&self.stacks, file))
    }

    /// A data folder with the last so many seconds of a busy host, and those seconds.
    pub fn history(&self, seconds: u64) -> Result<(TempDir, Range<u64>)> {
        let rest = [vec!["/dev/null".into()], self.recordings()?].concat();
        self.data_folder("write", seconds, &rest)
    }

    /// A data folder with `file` as one window that has not been exported.
    pub fn backlog(&self, file: &Path) -> Result<TempDir> {
        Ok((self.data_folder("backlog", WINDOW_SECONDS, &[file.into()])?).0)
    }

    fn data_folder(
        &self,
        task: &str,
        seconds: u64,
        rest: &[PathBuf],
    ) -> Result<(TempDir, Range<u64>)> {
        // At the same place in the hour at each run, and between roll-ups.
        let end = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / 3600 * 3600 - 1370;
        let (folder, range) = (paths::scratch()?, end - seconds..end);
        let mut replay = self.replay(task, &folder.path().join("history"));
        replay.args([range.start, range.end].map(|time| time.to_string()));
        replay.args(rest).read()?;
        Ok((folder, range))
    }
}
