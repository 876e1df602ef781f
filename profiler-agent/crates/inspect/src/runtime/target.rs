//! The memory of a process, read only and within a budget.

use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use profiler_common::runtime::Heap;

/// A system call costs as much as copying this, and a structure's fields lie together.
const BLOCK_BYTES: u64 = 1024;
/// What may be read between two calls of [`Target::renew`]. A hostile process's lists are endless.
const MAX_BYTES: usize = 32 << 20;
const MAX_KEPT_BLOCKS: usize = 512;

pub struct Target {
    memory: Box<dyn FileExt + Send>,
    blocks: HashMap<u64, Option<Box<[u8; BLOCK_BYTES as usize]>>>,
    bytes_left: usize,
}

impl Target {
    /// `memory` is a process's `/proc/PID/mem`.
    pub fn new(memory: impl FileExt + Send + 'static) -> Self {
        Self {
            memory: Box::new(memory),
            blocks: HashMap::default(),
            bytes_left: MAX_BYTES,
        }
    }

    /// Forgets what has been read, and restores the budget.
    pub fn renew(&mut self) {
        self.forget();
        self.bytes_left = MAX_BYTES;
    }

    /// Makes the next reads see memory as it is then, and not as it was at the first of them.
    pub fn forget(&mut self) {
        self.blocks = HashMap::default();
    }

    /// `None` also if `length` is beyond the budget.
    pub fn bytes(&mut self, address: u64, length: u64) -> Option<Vec<u8>> {
        let length = usize::try_from(length).ok()?;
        let mut bytes = (length <= self.bytes_left).then(|| vec![0; length])?;
        self.load_bytes(address, &mut bytes)?;
        Some(bytes)
    }

    /// A string that a zero byte ends within `limit` bytes.
    pub fn c_string(&mut self, address: u64, limit: u64) -> Option<String> {
        let mut bytes = Vec::new();
        for offset in 0..limit {
            match self.load(address.checked_add(offset)?)? {
                0 => return Some(String::from_utf8_lossy(&bytes).into_owned()),
                byte => bytes.push(byte),
            }
        }
        None
    }
}

impl Heap for Target {
    fn load_bytes(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        self.bytes_left = self.bytes_left.checked_sub(into.len().max(8))?;
        let (start, skip) = (address / BLOCK_BYTES * BLOCK_BYTES, address % BLOCK_BYTES);
        let wanted = skip as usize..skip as usize + into.len();
        if wanted.end > BLOCK_BYTES as usize {
            return self.memory.read_exact_at(into, address).ok();
        }
        if self.blocks.len() == MAX_KEPT_BLOCKS {
            self.blocks.clear();
        }
        let block = self.blocks.entry(start).or_insert_with(|| {
            self.bytes_left = self.bytes_left.saturating_sub(BLOCK_BYTES as usize);
            let mut block = Box::new([0; BLOCK_BYTES as usize]);
            let read = self.memory.read_exact_at(&mut *block, start);
            read.ok().map(|()| block)
        });
        into.copy_from_slice(&block.as_ref()?[wanted]);
        Some(())
    }
}
