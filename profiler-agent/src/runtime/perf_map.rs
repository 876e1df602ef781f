//! `/tmp/perf-PID.map`, in which any generator of code can name it: `START SIZE NAME` on each line.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use profiler_store::{Frame, Location, Module, Space};

use crate::process::{OpenFile, Version, procfs, root_of};
use crate::stall::{self, Cause, GuardedFile};

/// Of a longer backlog only the end is read, which holds the entries most likely to be in force.
const MAX_BACKLOG_BYTES: u64 = 64 << 20;
const MAX_LINE_BYTES: u64 = 4096;
/// Beyond this, or its share of the [`Room`], the older half of a map's entries is dropped.
const MAX_KEPT_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 96;
const REOPEN_NANOS: u64 = 1_000_000_000;

static MODULE: LazyLock<Arc<Module>> = LazyLock::new(|| {
    let (path, build_id) = ("[jit]".into(), None);
    Arc::new(Module { path, build_id })
});

/// The memory for all perf maps, of which each that is open has an equal share.
pub struct Room {
    bytes: usize,
    holders: Arc<()>,
    /// While it is, none is read.
    pub is_shed: bool,
}

impl Room {
    pub fn new(bytes: usize) -> Self {
        Self {
            bytes,
            holders: Arc::default(),
            is_shed: false,
        }
    }
}

#[derive(Default)]
pub struct PerfMap {
    file: Option<(GuardedFile, Version)>,
    /// Counts it among the holders of the room.
    claim: Option<Arc<()>>,
    /// Its share of that, if it has one.
    share_bytes: Option<usize>,
    next_open_nanos: u64,
    /// Where the first line that has not been taken starts.
    offset: u64,
    /// By start address. None overlap.
    entries: BTreeMap<u64, Entry>,
    kept_bytes: usize,
}

struct Entry {
    end: u64,
    /// Where its line ends in the file.
    age: u64,
    name: Arc<str>,
    location: Option<Arc<Location>>,
}

impl Entry {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.name.len()
    }
}

impl PerfMap {
    /// Reads what the process of `task` has added since the last call.
    pub fn refresh(&mut self, task: u32, now_nanos: u64, room: &Room) {
        if room.is_shed {
            return;
        }
        if now_nanos >= self.next_open_nanos {
            self.next_open_nanos = now_nanos + REOPEN_NANOS;
            // A process that has ended, or removed its map, keeps the one that is open.
            let cause = procfs::mount_namespace(task).map(Cause::Paths);
            if let Some((file, version)) = stall::errand(cause, move || open(task)).flatten()
                && (self.file.as_ref()).is_none_or(|(_, known)| known.inode != version.inode)
            {
                (self.file, self.offset) = (Some((file, version)), 0);
            }
        }
        let Some((file, version)) = self.file.take() else {
            return;
        };
        let claim = self.claim.get_or_insert_with(|| room.holders.clone());
        self.share_bytes = Some(room.bytes / (Arc::strong_count(claim) - 1));
        self.keep_within_share();
        let size = file.size_and_time().map_or(self.offset, |(size, _)| size);
        if size != self.offset {
            self.read(&file, size);
        }
        self.file = Some((file, version));
    }

    pub fn locate(&mut self, address: u64) -> Option<Arc<Location>> {
        let (_, entry) = self.entries.range_mut(..=address).next_back()?;
        let location = || Location {
            space: Space::User,
            module: MODULE.clone(),
            address: 0,
            frames: vec![Frame::named(entry.name.clone())],
        };
        (address < entry.end)
            .then(|| (entry.location.get_or_insert_with(|| location().into())).clone())
    }

    pub fn read(&mut self, mut file: impl Read + Seek, size: u64) -> Option<()> {
        let skips = size.saturating_sub(self.offset) > MAX_BACKLOG_BYTES;
        if size < self.offset || self.offset == 0 || skips {
            // What was not read may have replaced any of these.
            (self.entries, self.kept_bytes) = Default::default();
            self.offset = size.saturating_sub(MAX_BACKLOG_BYTES);
        }
        let mut is_within_line = self.offset > 0 && self.entries.is_empty() && skips;
        file.seek(SeekFrom::Start(self.offset)).ok()?;
        let mut lines = BufReader::new(file.take(size - self.offset));
        let (mut line, mut position) = (Vec::new(), self.offset);
        loop {
            line.clear();
            let mut piece = lines.by_ref().take(MAX_LINE_BYTES);
            let length = piece.read_until(b'\n', &mut line).ok()? as u64;
            let has_ended = line.ends_with(b"\n");
            // The last line may be half written.
            if !has_ended && length < MAX_LINE_BYTES {
                return Some(());
            }
            position += length;
            self.offset = position;
            if !is_within_line && let Some((addresses, name)) = parse(&line) {
                self.insert(addresses, name, position);
            }
            is_within_line = !has_ended;
        }
    }

    /// Code that new code overlaps has been freed, so all of its entry goes.
    fn insert(&mut self, addresses: Range<u64>, name: Arc<str>, age: u64) {
        let before = self.entries.range(..addresses.start).next_back();
        let first = match before {
            Some((&start, entry)) if entry.end > addresses.start => start,
            _ => addresses.start,
        };
        let replaced = self.entries.extract_if(first..addresses.end, |_, _| true);
        self.kept_bytes -= replaced.map(|(_, entry)| entry.bytes()).sum::<usize>();
        let entry = Entry {
            end: addresses.end,
            age,
            name,
            location: None,
        };
        self.kept_bytes += entry.bytes();
        self.entries.insert(addresses.start, entry);
        self.keep_within_share();
    }

    fn keep_within_share(&mut self) {
        let limit = self.share_bytes.unwrap_or(usize::MAX).min(MAX_KEPT_BYTES);
        while self.kept_bytes > limit && self.entries.len() > 1 {
            let mut ages: Vec<_> = self.entries.values().map(|entry| entry.age).collect();
            let (_, &mut middle, _) = ages.select_nth_unstable(self.entries.len() / 2);
            self.entries.retain(|_, entry| entry.age >= middle);
            self.kept_bytes = self.entries.values().map(Entry::bytes).sum();
        }
    }
}

/// Only a regular file inside the process's root, which its own user has written in its lifetime.
fn open(task: u32) -> Option<(GuardedFile, Version)> {
    let identity = procfs::Identity::read(task)?;
    let path = format!("/tmp/perf-{}.map", identity.own_pid);
    let file = OpenFile::open_in(&root_of(task).ok()?, Path::new(&path)).ok()?;
    let metadata = file.metadata().ok()?;
    let version = Version::of(&metadata);
    let is_its_own = metadata.uid() == identity.user && version.has_changed_within(identity.age);
    let (major, minor) = (
        rustix::fs::major(metadata.dev()),
        rustix::fs::minor(metadata.dev()),
    );
    let cause = Cause::of_device((major, minor, metadata.ino()));
    is_its_own.then(|| (GuardedFile::new(file, cause), version))
}

fn parse(line: &[u8]) -> Option<(Range<u64>, Arc<str>)> {
    let line = String::from_utf8_lossy(line);
    let mut rest = line.trim();
    let mut number = || {
        let (digits, after) = rest.split_once([' ', '\t'])?;
        rest = after.trim_start();
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    let end = start.checked_add(size).filter(|_| size > 0)?;
    Some((start..end, rest.into()))
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn names(map: &mut PerfMap, text: &str, addresses: &[u64]) -> String {
        map.read(Cursor::new(text), text.len() as u64);
        let mut name = |&address| match map.locate(address) {
            Some(location) => location.frames[0].function.to_string(),
            None => "-".into(),
        };
        addresses
            .iter()
            .map(&mut name)
            .collect::<Vec<_>>()
            .join("|")
    }

    #[test]
    fn good_lines_are_used_and_a_torn_one_waits_for_its_end() {
        let mut map = PerfMap::default();
        let text = "0x10 0x10 with spaces\r\njunk\n20 0 empty\n30  10\tplain\n40 10 to";
        let at = [0x10, 0x1f, 0x20, 0x30, 0x40];
        assert_eq!(
            names(&mut map, text, &at),
            "with spaces|with spaces|-|plain|-"
        );
        let text = format!("{text}rn\n18 4 newer\n");
        assert_eq!(names(&mut map, &text, &[0x10, 0x18, 0x40]), "-|newer|torn");
        assert_eq!(names(&mut map, "50 1 afresh\n", &[0x40, 0x50]), "-|afresh");
    }

    #[test]
    fn a_long_line_is_cut_and_its_rest_is_no_entry() {
        let text = format!("10 1 {}20 1 forged\n30 1 next\n", "x".repeat(4091));
        let found = names(&mut PerfMap::default(), &text, &[0x10, 0x20, 0x30]);
        assert_eq!(found, format!("{}|-|next", "x".repeat(4091)));
    }

    #[test]
    fn endless_entries_stay_within_the_budget_and_the_newest_are_kept() {
        let padding = "x".repeat(2000);
        let text: String = (0..20_000)
            .map(|n| format!("{n:x} 1 {padding}\n"))
            .collect();
        let mut map = PerfMap::default();
        assert_eq!(names(&mut map, &text, &[0, 19_999]), format!("-|{padding}"));
        assert!(map.entries.len() * padding.len() < MAX_KEPT_BYTES);
    }
}
