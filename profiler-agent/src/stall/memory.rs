//! A process's memory, of which a page may have to come from a file system that has stalled.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Cause, errand, is_stalled};
use crate::process::procfs;
use crate::sys::monotonic_nanos;

/// Pages are looked up in aligned groups of this many, and the answer is trusted for this long.
const GROUP_PAGES: u64 = 64;
const TRUSTED_NANOS: u64 = 1_000_000_000;
const MAX_GROUPS: usize = 256;

/// Pages that are resident are read at once. Only the others take an errand.
pub struct GuardedMemory {
    memory: Arc<File>,
    /// A kernel can be built without it.
    page_map: Option<File>,
    cause: Option<Cause>,
    /// For each group, a bit for each resident page, and when that was seen.
    resident: RefCell<HashMap<u64, (u64, u64)>>,
}

impl GuardedMemory {
    pub fn open(task: u32) -> io::Result<Self> {
        Ok(Self {
            memory: procfs::memory(task)?.into(),
            page_map: File::open(format!("/proc/{task}/pagemap")).ok(),
            cause: Some(Cause::Memory(procfs::process_of(task).unwrap_or(task))),
            resident: RefCell::default(),
        })
    }

    fn is_resident(&self, page: u64) -> bool {
        let (group, bit) = (page / GROUP_PAGES, 1 << (page % GROUP_PAGES));
        let (mut known, now) = (self.resident.borrow_mut(), monotonic_nanos());
        let is_known = |&(bits, seen): &(u64, u64)| bits & bit != 0 && now < seen + TRUSTED_NANOS;
        if known.get(&group).is_some_and(is_known) {
            return true;
        }
        let mut entries = [0u64; GROUP_PAGES as usize];
        if let Some(map) = &self.page_map {
            // What is not read stays absent.
            let _ = map.read_at(
                bytemuck::cast_slice_mut(&mut entries),
                group * GROUP_PAGES * 8,
            );
        }
        let bits = (entries.iter().rev()).fold(0, |bits, entry| bits << 1 | entry >> 63);
        if known.len() == MAX_GROUPS {
            known.clear();
        }
        known.insert(group, (bits, now));
        bits & bit != 0
    }
}

impl FileExt for GuardedMemory {
    fn read_at(&self, into: &mut [u8], address: u64) -> io::Result<usize> {
        if is_stalled(self.cause) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let page_bytes = rustix::param::page_size() as u64;
        let end = address.saturating_add(into.len() as u64);
        if (address / page_bytes..end.div_ceil(page_bytes)).all(|page| self.is_resident(page)) {
            return self.memory.read_at(into, address);
        }
        let (memory, mut bytes) = (self.memory.clone(), vec![0; into.len()]);
        let read = move || (memory.read_at(&mut bytes, address), bytes);
        let (length, bytes) = errand(self.cause, read).ok_or(io::ErrorKind::TimedOut)?;
        into.copy_from_slice(&bytes);
        length
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
