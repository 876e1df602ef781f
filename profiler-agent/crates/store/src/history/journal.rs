//! The file from which a head is rebuilt after the process ends.
//!
//! Each closed window is one record: its length and the CRC-32 of the length and the body, both as
//! little-endian `u32`, then a packed [`Record`].

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message;

use super::dictionary::Dictionary;
use super::folder::private_file;
use super::head::{Head, PackedSlot};
use super::packed::{Columns, pack, unpack};

/// A window, and the rows that the dictionary has gained since the previous record.
#[derive(Message)]
struct Record {
    #[prost(message, required, tag = "1")]
    slot: Columns,
    #[prost(bytes, tag = "2")]
    samples: Vec<u8>,
    #[prost(string, repeated, tag = "3")]
    label_texts: Vec<String>,
    #[prost(message, required, tag = "4")]
    labels: Columns,
    #[prost(message, required, tag = "5")]
    entries: Columns,
    #[prost(string, repeated, tag = "6")]
    symbols: Vec<String>,
    #[prost(message, required, tag = "7")]
    frames: Columns,
    #[prost(message, required, tag = "8")]
    locations: Columns,
    #[prost(message, required, tag = "9")]
    stacks: Columns,
}

/// The lengths of a dictionary's tables, in the order of a record's fields.
type Lengths = [usize; 7];

fn lengths(Dictionary { keys, code }: &Dictionary) -> Lengths {
    [
        keys.texts.len(),
        keys.labels.len(),
        keys.entries.len(),
        code.symbols.len(),
        code.frames.len(),
        code.locations.len(),
        code.stacks.len(),
    ]
}

impl Record {
    fn new(window: &PackedSlot, Dictionary { keys, code }: &Dictionary, since: Lengths) -> Self {
        let [texts, labels, entries, symbols, frames, locations, stacks] = since;
        Self {
            slot: Columns::new(&[window.slot]),
            samples: window.samples.to_vec(),
            label_texts: keys.texts.iter_from(texts).map(Into::into).collect(),
            labels: Columns::new(&keys.labels[labels..]),
            entries: Columns::new(&keys.entries[entries..]),
            symbols: code.symbols.iter_from(symbols).map(Into::into).collect(),
            frames: Columns::new(&code.frames[frames..]),
            locations: Columns::new(&code.locations[locations..]),
            stacks: Columns::new(&code.stacks[stacks..]),
        }
    }

    fn apply(self, head: &mut Head) -> io::Result<()> {
        let Dictionary { keys, code } = Arc::make_mut(&mut head.dictionary);
        self.label_texts.iter().for_each(|t| keys.texts.push(t));
        keys.labels.append(&mut self.labels.rows());
        keys.entries.append(&mut self.entries.rows());
        self.symbols.iter().for_each(|t| code.symbols.push(t));
        code.frames.append(&mut self.frames.rows());
        code.locations.append(&mut self.locations.rows());
        code.stacks.append(&mut self.stacks.rows());
        head.push(PackedSlot {
            slot: self.slot.rows().pop().ok_or(io::ErrorKind::InvalidData)?,
            samples: self.samples.into(),
        })
    }
}

fn checksum(length: [u8; 4], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&length);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

#[derive(Debug)]
pub(super) struct Journal {
    path: PathBuf,
    file: Option<File>,
    /// The length of the whole records. A failed write may have left a part of another.
    pub bytes: u64,
    windows: usize,
    lengths: Lengths,
}

impl Journal {
    /// The file is made by the first write.
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            bytes: 0,
            windows: 0,
            lengths: Lengths::default(),
        }
    }

    pub fn exists(&self) -> bool {
        self.file.is_some()
    }

    /// The record of the oldest closed window that has not been written.
    pub fn next_record(&self, head: &Head) -> io::Result<Option<Vec<u8>>> {
        let Some(window) = head.levels[0].get(self.windows) else {
            return Ok(None);
        };
        let body = pack(&Record::new(window, &head.dictionary, self.lengths))?;
        let length = (body.len() as u32).to_le_bytes();
        Ok(Some([&length, &checksum(length, &body), &*body].concat()))
    }

    /// Writes what [`Self::next_record`] has just given. The kernel takes it to the disk.
    pub fn write(&mut self, record: &[u8], head: &Head) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(private_file(&self.path)?),
        };
        file.write_all_at(record, self.bytes)?;
        self.bytes += record.len() as u64;
        self.windows += 1;
        self.lengths = lengths(&head.dictionary);
        Ok(())
    }

    /// Reads records up to the first that is not whole. Returns the number of bytes after them too.
    pub fn replay(path: &Path) -> io::Result<(Head, usize)> {
        let bytes = fs::read(path)?;
        let (mut head, mut rest) = (Head::default(), &bytes[..]);
        while let Some((body, next)) = split_record(rest) {
            unpack::<Record>(body)?.apply(&mut head)?;
            rest = next;
        }
        Ok((head, rest.len()))
    }
}

fn split_record(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&length, rest) = bytes.split_first_chunk()?;
    let (&stated, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
    (checksum(length, body) == stated).then_some((body, rest))
}
