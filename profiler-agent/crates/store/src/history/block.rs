//! A finished head: a folder of Parquet files, or the same files in memory.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;

use super::dictionary::Dictionary;
use super::folder::{self, BlockName};
use super::head::{Head, PackedSlot};
use super::rows::{LEVELS, SampleRow, table};
use super::table::{Sink, Table, write_rows, write_texts};

/// A line for each table: its file's name, a space, and the file's CRC-32 in hexadecimal.
const CHECKSUMS: &str = "checksums.sfv";

fn file_name(table: &str) -> String {
    format!("{table}.parquet")
}

fn checksum_line(table: &str, crc: u32) -> String {
    format!("{} {crc:08x}\n", file_name(table))
}

type WriteTable<'a> = &'a dyn Fn(Sink) -> io::Result<()>;

/// Gives `store` the name of each table of a finished head, and the means to write it.
fn tables(
    head: &Head,
    mut store: impl FnMut(&'static str, WriteTable) -> io::Result<()>,
) -> io::Result<()> {
    fn all<T: Copy>(rows: &[T]) -> impl Iterator<Item = io::Result<T>> {
        rows.iter().copied().map(Ok)
    }
    let Dictionary { keys, code } = &*head.dictionary;
    store(table::LABEL_TEXTS, &|out| write_texts(out, &keys.texts))?;
    store(table::LABELS, &|out| {
        write_rows(out, true, all(&keys.labels))
    })?;
    store(table::ENTRIES, &|out| {
        write_rows(out, true, all(&keys.entries))
    })?;
    store(table::SYMBOLS, &|out| write_texts(out, &code.symbols))?;
    store(table::FRAMES, &|out| {
        write_rows(out, true, all(&code.frames))
    })?;
    store(table::LOCATIONS, &|out| {
        write_rows(out, true, all(&code.locations))
    })?;
    store(table::STACKS, &|out| {
        write_rows(out, true, all(&code.stacks))
    })?;
    let slots = || head.levels.iter().flatten().map(|packed| Ok(packed.slot));
    store(table::SLOTS, &|out| write_rows(out, false, slots()))?;
    for (level, slots) in LEVELS.iter().zip(&head.levels) {
        let rows = || slots.iter().flat_map(timed_rows);
        store(level.table, &|out| write_rows(out, false, rows()))?;
    }
    Ok(())
}

fn timed_rows(packed: &PackedSlot) -> impl Iterator<Item = io::Result<SampleRow>> {
    let (rows, error) = match packed.rows() {
        Ok(rows) => (rows, None),
        Err(error) => (Vec::new(), Some(Err(error))),
    };
    let time = packed.slot.start;
    let rows = rows.into_iter();
    rows.map(move |row| Ok(SampleRow { time, ..row }))
        .chain(error)
}

/// A file or folder that stays for as long as a query can reach it.
#[derive(Debug)]
struct OnDisk {
    path: PathBuf,
    discarded: AtomicBool,
}

impl Drop for OnDisk {
    fn drop(&mut self) {
        if *self.discarded.get_mut()
            && let Err(error) = folder::remove(&self.path)
        {
            log::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

#[derive(Clone, Debug)]
enum Files {
    Memory(Vec<(&'static str, Bytes)>),
    Disk {
        /// The file of each level from the finest on, but for the last, which goes with the folder.
        levels: Vec<Arc<OnDisk>>,
        folder: Arc<OnDisk>,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    pub name: BlockName,
    /// The levels below this one have been given up.
    pub finest: usize,
    /// The room that it takes.
    pub bytes: u64,
    files: Files,
    damaged: Arc<AtomicBool>,
}

impl Block {
    /// `head` must be finished.
    pub fn in_memory(name: BlockName, head: &Head) -> io::Result<Self> {
        let mut files = Vec::new();
        tables(head, |table, write| {
            let mut bytes = Vec::new();
            write(&mut bytes)?;
            bytes.shrink_to_fit();
            files.push((table, Bytes::from(bytes)));
            Ok(())
        })?;
        Ok(Self {
            name,
            finest: 0,
            bytes: files.iter().map(|(_, bytes)| bytes.len() as u64).sum(),
            files: Files::Memory(files),
            damaged: Arc::default(),
        })
    }

    /// Finds a block's files, and reads none of them.
    pub fn on_disk(name: BlockName, path: PathBuf) -> io::Result<Self> {
        let bytes = folder::size(&path)?;
        let kept = |path| {
            let discarded = AtomicBool::new(false);
            Arc::new(OnDisk { path, discarded })
        };
        let levels = LEVELS[..LEVELS.len() - 1].iter();
        let levels = levels.map(|level| path.join(file_name(level.table)));
        let levels: Vec<_> = levels.skip_while(|path| !path.exists()).map(kept).collect();
        Ok(Self {
            name,
            finest: LEVELS.len() - 1 - levels.len(),
            bytes,
            files: Files::Disk {
                levels,
                folder: kept(path),
            },
            damaged: Arc::default(),
        })
    }

    /// The same block on disk. After a crash it is there whole or not at all.
    pub fn save(&self, parent: &Path) -> io::Result<Self> {
        let Files::Memory(files) = &self.files else {
            return Ok(self.clone());
        };
        let path = parent.join(self.name.to_string());
        folder::create_whole(&path, |draft| {
            let write = |name: &str, bytes: &[u8]| {
                let mut file = folder::private_file(&draft.join(name))?;
                file.write_all(bytes)?;
                file.sync_all()
            };
            let mut checksums = String::new();
            for (table, bytes) in files {
                write(&file_name(table), bytes)?;
                checksums += &checksum_line(table, crc32fast::hash(bytes));
            }
            write(CHECKSUMS, checksums.as_bytes())
        })?;
        Self::on_disk(self.name.clone(), path)
    }

    pub fn range(&self) -> Range<i64> {
        self.name.range.clone()
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(self.files, Files::Disk { .. })
    }

    pub fn can_coarsen(&self) -> bool {
        self.finest + 1 < LEVELS.len()
    }

    /// Gives up the finest level, which needs no room on the disk.
    pub fn coarsen(&mut self) {
        let freed = match &mut self.files {
            Files::Memory(files) => {
                let finest = LEVELS[self.finest].table;
                let gone = files.extract_if(.., |(table, _)| *table == finest);
                gone.map(|(_, bytes)| bytes.len() as u64).sum()
            }
            Files::Disk { levels, .. } => {
                let file = levels.remove(0);
                file.discarded.store(true, Ordering::Relaxed);
                folder::size(&file.path).unwrap_or(0)
            }
        };
        self.bytes = self.bytes.saturating_sub(freed);
        self.finest += 1;
    }

    /// The files go when the last query that holds them ends.
    pub fn discard(&self) {
        if let Files::Disk { folder, .. } = &self.files {
            folder.discarded.store(true, Ordering::Relaxed);
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }

    /// Sets the block aside if `error` is the fault of its files, and says whether it was.
    pub fn blame(&self, error: &io::Error) -> bool {
        let is_damage = matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::NotFound)
            || rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::IO);
        if is_damage && !self.damaged.swap(true, Ordering::Relaxed) {
            let name = &self.name;
            log::error!("the block {name} is damaged, and is left out of every answer: {error}");
        }
        is_damage
    }

    pub fn table(&self, table: &str) -> io::Result<Table> {
        Table::open(match &self.files {
            Files::Memory(files) => {
                let found = files.iter().find(|(name, _)| *name == table);
                found.ok_or(ErrorKind::NotFound)?.1.clone()
            }
            Files::Disk { folder, .. } => {
                let bytes = fs::read(folder.path.join(file_name(table)))?;
                let checksums = fs::read_to_string(folder.path.join(CHECKSUMS))?;
                if !checksums.contains(&checksum_line(table, crc32fast::hash(&bytes))) {
                    let problem = format!("{} fails its checksum", file_name(table));
                    return Err(io::Error::new(ErrorKind::InvalidData, problem));
                }
                bytes.into()
            }
        })
    }
}
