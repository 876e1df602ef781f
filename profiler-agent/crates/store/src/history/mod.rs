//! The embedded store. docs/storage.md describes its files.
//!
//! ```text
//! profile -> head, in memory -> block of Parquet files -> coarser block -> gone
//!               `-> journal, removed once the block is on disk
//! ```

mod block;
mod catalog;
mod check;
mod cursor;
mod dictionary;
mod folder;
mod head;
mod index;
mod journal;
mod packed;
mod part;
mod rows;
mod scan;
mod snapshot;
mod table;
mod wall;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use cursor::{Batch, Closed, Cursor};
pub use folder::{FORMAT_VERSION, OpenError};
pub use snapshot::Snapshot;

use crate::selection::align;
use crate::{Profile, ProfileType, WINDOW_NANOS, window_start};
use block::Block;
use catalog::{Catalog, age_of};
use folder::{BlockName, Folder, HeadName};
use head::Head;
use index::Index;
use journal::Journal;
use part::Part;
use rows::LEVELS;

/// Blocks go whole, so each takes at most this fraction of either limit.
const MIN_BLOCKS: u32 = 4;
/// A file system rounds up each file of a block, and needs room for their names.
const WRITE_OVERHEAD: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long samples are kept, if they fit.
    pub age: Duration,
    /// The most that the files take.
    pub disk_bytes: u64,
    /// The most that blocks take in memory, where they stay without a disk or while it is full.
    pub memory_bytes: u64,
    /// A head becomes a block when it takes this much memory, and at the end of each hour.
    pub head_bytes: u64,
}

impl Limits {
    /// A busier host has more distinct stacks, which small blocks would repeat.
    pub fn head_bytes_for(cpus: usize) -> u64 {
        (cpus as u64 * (512 << 10)).clamp(3 << 20, 32 << 20)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// `None` if nothing is written to disk.
    pub folder: Option<PathBuf>,
    pub limit_age: Duration,
    pub limit_bytes: u64,
    pub disk_bytes: u64,
    pub memory_bytes: u64,
    /// All that has been written to disk since the store was opened.
    pub written_bytes: u64,
    pub blocks: usize,
    /// Those that a query has found to be so.
    pub damaged_blocks: usize,
    pub oldest_unix_nanos: Option<i64>,
    /// The start of the oldest window that has not been replaced by a roll-up.
    pub oldest_window_unix_nanos: Option<i64>,
    /// Why new data is held only in memory.
    pub problem: Option<String>,
}

#[derive(Debug)]
struct Growing {
    name: HeadName,
    head: Head,
    index: Index,
    journal: Option<Journal>,
}

impl Growing {
    fn bytes(&self) -> u64 {
        (self.head.bytes() + self.index.bytes()) as u64
    }
}

/// Only running out of memory makes its methods fail: trouble with the disk is in [`Status`].
#[derive(Debug)]
pub struct Store {
    limits: Limits,
    folder: Option<Folder>,
    catalog: Catalog,
    /// At most one for each profile type.
    heads: Vec<Growing>,
    /// Journals of finished heads, with their sizes. Each stays until its block is on disk.
    journals: Vec<(HeadName, u64)>,
    next_number: u64,
    appended_samples: u64,
    written_bytes: u64,
    problem: Option<String>,
}

impl Store {
    /// `problem` is why it is not on disk, if that was wanted.
    pub fn in_memory(limits: Limits, problem: Option<String>) -> Self {
        Self {
            limits,
            folder: None,
            catalog: Catalog::new(limits.age),
            heads: Vec::new(),
            journals: Vec::new(),
            next_number: 1,
            appended_samples: 0,
            written_bytes: 0,
            problem,
        }
    }

    /// Opens the store in `path`, or makes it. What the last run left in journals becomes blocks.
    pub fn open(path: &Path, limits: Limits, now_unix_nanos: i64) -> Result<Self, OpenError> {
        let (folder, listing) = Folder::open(path)?;
        let mut store = Self::in_memory(limits, None);
        let blocks = listing.blocks.iter().map(|(block, _)| &block.head);
        let numbers = blocks.chain(&listing.journals).map(|head| head.number);
        store.next_number += numbers.max().unwrap_or(0);
        for (name, path) in listing.blocks {
            let age = age_of(&name.range, now_unix_nanos);
            match Block::on_disk(name, path.clone()) {
                Ok(block) => store.catalog.add(block, age),
                Err(error) => log::error!("cannot read {}: {error}", path.display()),
            }
        }
        for name in listing.journals {
            let path = folder.journal(&name);
            if let Err(error) = store.recover(name, &path, now_unix_nanos) {
                log::error!("cannot read {}: {error}", path.display());
            }
        }
        store.folder = Some(folder);
        store.save();
        Ok(store)
    }

    fn recover(&mut self, name: HeadName, journal: &Path, now: i64) -> io::Result<()> {
        let bytes = folder::size(journal)?;
        if !self.catalog.blocks().any(|block| block.name.head == name) {
            let (head, torn_bytes) = Journal::replay(journal)?;
            if torn_bytes > 0 {
                log::warn!(
                    "the last {torn_bytes} bytes of {} are torn or damaged: the {} windows before them are kept",
                    journal.display(),
                    head.levels[0].len(),
                );
            }
            let Some(range) = head.range() else {
                return folder::remove(journal);
            };
            self.add_block(name.clone(), head, age_of(&range, now))?;
        }
        self.journals.push((name, bytes));
        Ok(())
    }

    /// Adds `profile` to the window that holds its middle, and closes that if the profile reaches
    /// its end. Any other window is closed too. A closed window outlives the process.
    pub fn append(&mut self, profile_type: &ProfileType, profile: &Profile) -> io::Result<()> {
        let now = profile.end_unix_nanos();
        let start = window_start(profile.start_unix_nanos.midpoint(now));
        let of_type = |growing: &Growing| growing.name.profile_type == *profile_type;
        let mut must_save = false;
        if let Some(at) = self.heads.iter().position(of_type) {
            let head = &mut self.heads[at].head;
            if (head.open.as_ref()).is_none_or(|(slot, _)| slot.start != start) {
                must_save = head.open.is_some();
                head.close_window()?;
                if !self.has_room(&self.heads[at], start) {
                    self.finish_head(at)?;
                    must_save = true;
                }
            }
        }
        let at = self.heads.iter().position(of_type);
        let at = at.unwrap_or_else(|| self.start_head(profile_type));
        let Growing { head, index, .. } = &mut self.heads[at];
        let end = start.saturating_add(WINDOW_NANOS);
        head.add(index, start..end, profile);
        self.appended_samples += profile.total().count;
        if now >= end {
            head.close_window()?;
        }
        if must_save || now >= end {
            self.save();
        }
        // Time passes once, however many types there are.
        if self.heads.iter().map(|g| &g.name.profile_type).min() == Some(profile_type) {
            let passed = Duration::from_nanos(profile.duration_nanos);
            self.catalog.expire(passed, now);
        }
        Ok(())
    }

    /// Closes the open windows before their time.
    pub fn close_windows(&mut self) -> io::Result<()> {
        (self.heads.iter_mut()).try_for_each(|growing| growing.head.close_window())?;
        self.save();
        Ok(())
    }

    /// Whether a head can take the window at `start`. Its windows must rise, within one hour.
    fn has_room(&self, growing: &Growing, start: i64) -> bool {
        let Some(range) = growing.head.range() else {
            return true;
        };
        let hour = |time| align(time, LEVELS[LEVELS.len() - 1].nanos);
        let span = Duration::from_nanos(start.abs_diff(range.start));
        let bytes = self.limit_bytes() / u64::from(MIN_BLOCKS);
        start >= range.end
            && hour(start) == hour(range.start)
            && span < self.limits.age / MIN_BLOCKS
            && growing.bytes() < self.limits.head_bytes.min(bytes)
    }

    fn limit_bytes(&self) -> u64 {
        match self.folder {
            Some(_) => self.limits.disk_bytes,
            None => self.limits.memory_bytes,
        }
    }

    fn start_head(&mut self, profile_type: &ProfileType) -> usize {
        let name = HeadName {
            number: self.next_number,
            profile_type: profile_type.clone(),
        };
        self.next_number += 1;
        self.heads.push(Growing {
            journal: (self.folder.as_ref()).map(|folder| Journal::new(folder.journal(&name))),
            name,
            head: Head::default(),
            index: Index::default(),
        });
        self.heads.len() - 1
    }

    fn finish_head(&mut self, at: usize) -> io::Result<()> {
        let growing = self.heads.remove(at);
        drop(growing.index);
        if let Some(journal) = growing.journal.filter(Journal::exists) {
            self.journals.push((growing.name.clone(), journal.bytes));
        }
        self.add_block(growing.name, growing.head, Duration::ZERO)
    }

    fn add_block(&mut self, name: HeadName, mut head: Head, age: Duration) -> io::Result<()> {
        head.finish()?;
        if let Some(range) = head.range() {
            let block = Block::in_memory(BlockName { head: name, range }, &head)?;
            self.catalog.add(block, age);
        }
        Ok(())
    }

    /// Writes whatever is only in memory, and keeps to the limits on size.
    fn save(&mut self) {
        if let Some(mut folder) = self.folder.take() {
            let problem = self.write_to(&mut folder).err();
            let path = folder.path.display();
            let problem = problem.map(|error| format!("cannot write to {path}: {error}"));
            match (&self.problem, &problem) {
                (None, Some(problem)) => {
                    log::error!("{problem}. New history is kept in memory until that changes");
                }
                (Some(_), None) => log::info!("History is being written to {path} again"),
                _ => {}
            }
            self.problem = problem;
            self.remove_journals(&folder);
            let left = self.limits.disk_bytes.saturating_sub(self.journal_bytes());
            self.catalog.shrink(true, left);
            self.folder = Some(folder);
        }
        let heads: u64 = self.heads.iter().map(Growing::bytes).sum();
        (self.catalog).shrink(false, self.limits.memory_bytes.saturating_sub(heads));
    }

    fn write_to(&mut self, folder: &mut Folder) -> io::Result<()> {
        let unsaved = self.catalog.blocks().filter(|block| !block.is_on_disk());
        for block in Vec::from_iter(unsaved.cloned()) {
            make_room(folder, &mut self.catalog, block.bytes)?;
            let saved = block.save(&folder.path)?;
            self.written_bytes += saved.bytes;
            self.catalog.replace(saved);
        }
        for Growing { head, journal, .. } in &mut self.heads {
            let Some(journal) = journal else { continue };
            while let Some(record) = journal.next_record(head)? {
                make_room(folder, &mut self.catalog, record.len() as u64)?;
                journal.write(&record, head)?;
                self.written_bytes += record.len() as u64;
            }
        }
        Ok(())
    }

    fn remove_journals(&mut self, folder: &Folder) {
        self.journals.retain(|(name, _)| {
            let mut blocks = self.catalog.blocks();
            !blocks.any(|block| block.name.head == *name && block.is_on_disk())
                || folder::remove(&folder.journal(name)).is_err()
        });
    }

    fn journal_bytes(&self) -> u64 {
        let growing = self.heads.iter().filter_map(|g| g.journal.as_ref());
        let finished = self.journals.iter().map(|(_, bytes)| *bytes);
        growing.map(|journal| journal.bytes).chain(finished).sum()
    }

    /// The present contents, for queries that must not hold up [`Self::append`].
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.parts())
    }

    /// Those of each type are in the order of writing.
    fn parts(&self) -> Vec<Part> {
        let blocks = self.catalog.blocks().cloned().map(Part::Block);
        let heads = self.heads.iter();
        let heads = heads.map(|g| Part::Head(g.name.clone(), Arc::new(g.head.clone())));
        blocks.chain(heads).collect()
    }

    pub fn status(&self) -> Status {
        let oldest = |finest: usize| {
            let blocks = self.catalog.blocks();
            let blocks = blocks.filter(|block| block.finest <= finest && !block.is_damaged());
            let heads = self.heads.iter().filter_map(|growing| growing.head.range());
            let ranges = blocks.map(|block| block.range()).chain(heads);
            ranges.map(|range| range.start).min()
        };
        let heads: u64 = self.heads.iter().map(Growing::bytes).sum();
        Status {
            folder: self.folder.as_ref().map(|folder| folder.path.clone()),
            limit_age: self.limits.age,
            limit_bytes: self.limit_bytes(),
            disk_bytes: self.catalog.bytes(true) + self.journal_bytes(),
            memory_bytes: self.catalog.bytes(false) + heads,
            written_bytes: self.written_bytes,
            blocks: self.catalog.blocks().count(),
            damaged_blocks: self.catalog.blocks().filter(|b| b.is_damaged()).count(),
            oldest_unix_nanos: oldest(LEVELS.len()),
            oldest_window_unix_nanos: oldest(0),
            problem: self.problem.clone(),
        }
    }
}

/// Old blocks pay for our own growth. A disk that others have filled costs none of them.
fn make_room(folder: &mut Folder, catalog: &mut Catalog, bytes: u64) -> io::Result<()> {
    let needed = bytes + WRITE_OVERHEAD;
    if let Some(room) = folder.room()?.filter(|&room| room < needed)
        && let Some(limit) = catalog.bytes(true).checked_sub(needed - room)
    {
        catalog.shrink(true, limit);
    }
    if folder.room()?.is_none_or(|room| room < needed) {
        let problem = "the disk is full, but for the tenth that is left to others";
        return Err(io::Error::new(io::ErrorKind::StorageFull, problem));
    }
    folder.write_version()
}
