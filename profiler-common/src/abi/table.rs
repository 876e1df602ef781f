//! The unwind tables: blocks of 64-bit words in one arena, which the agent writes and BPF reads.
//!
//! A hash map gives the first word of a block from its key, and that word repeats the key. The
//! agent clears it before reusing the space, so a reader that still finds the key afterwards has
//! read a whole block.
//!
//! A *process block* lists the mappings that a process's samples have touched, and the layout of
//! its runtime if it has one. A *chunk block* holds the rules of 64 KiB of one file:
//!
//! | words | content |
//! |---|---|
//! | 1 | the key |
//! | 33 | for each 512 bytes of code and for the end, the 16-bit number of the row in force there |
//! | half a row | 32-bit rows: an offset in the chunk, then the place of its rule in the block |
//! | two a rule | each distinct [`Rule`] once |

use bytemuck::{Pod, Zeroable};

use crate::unwind::Rule;

pub const CHUNK_BITS: u32 = 16;
pub const CHUNK_BYTES: u64 = 1 << CHUNK_BITS;
pub const BUCKET_BITS: u32 = 9;
pub const BUCKETS: usize = 1 << (CHUNK_BITS - BUCKET_BITS);
/// Where a chunk block's buckets and rows start, and how long it can be, in words.
pub const BUCKETS_AT: usize = 1;
pub const ROWS_AT: usize = BUCKETS_AT + (BUCKETS + 1).div_ceil(4);
pub const MAX_CHUNK_WORDS: usize = 1 << 16;

const MAPPING_BITS: u32 = 10;
/// The most mappings in a process block. Walks through any others are finished by the agent.
pub const MAX_MAPPINGS: usize = 1 << MAPPING_BITS;

/// The arena, or a block on its own.
pub trait Words {
    fn word(&self, index: u32) -> Option<u64>;
}

impl Words for [u64] {
    fn word(&self, index: u32) -> Option<u64> {
        self.get(index as usize).copied()
    }
}

/// A byte of code: the agent's number for a file, and an offset in that file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeKey(pub u64);

impl CodeKey {
    pub const fn new(module: u32, file_offset: u32) -> Self {
        Self((module as u64) << 32 | file_offset as u64)
    }

    /// The key of the chunk block that covers this byte.
    #[inline(always)]
    pub const fn chunk(self) -> u64 {
        self.0 >> CHUNK_BITS
    }
}

/// The key of a process's block.
#[inline(always)]
pub const fn process_key(pid: u32) -> u64 {
    1 << 63 | pid as u64
}

/// The start of a process block. Its [`MappingEntry`]s follow, ordered by address, and then the
/// [`LAYOUT_WORDS`](crate::runtime::LAYOUT_WORDS) of any runtime.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ProcessHeader {
    pub key: u64,
    /// As in the sample that the block was written for. The block holds for no other image.
    pub image: u64,
    pub placement: u64,
    pub version: u64,
    pub mappings: u64,
    /// The bit of its runtime, or zero.
    pub runtime: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MappingEntry {
    pub start: u64,
    pub end: u64,
    /// Added to an address, gives its [`CodeKey`]. Zero when `rule` covers the whole mapping.
    pub key_bias: u64,
    /// While the file stays mapped, this address holds `witness`: a piece of its build ID. That is
    /// how BPF notices a replaced library before the agent hears of it. Zero for no check.
    pub witness_address: u64,
    pub witness: u64,
    pub rule: [u64; 2],
}

const HEADER_WORDS: u32 = (size_of::<ProcessHeader>() / 8) as u32;
const ENTRY_WORDS: u32 = (size_of::<MappingEntry>() / 8) as u32;

/// The last of `count` keys from `first` on that is at most `wanted`, or else `first`.
///
/// The comparison is arithmetic, as a branch would double the verifier's paths at every round. It
/// holds for keys below 2^63.
#[inline(always)]
fn last_at_most<const ROUNDS: u32>(
    mut first: u32,
    mut count: u32,
    wanted: u64,
    key: impl Fn(u32) -> Option<u64>,
) -> Option<u32> {
    for _ in 0..ROUNDS {
        if count <= 1 {
            break;
        }
        let half = count / 2;
        let above = wanted.wrapping_sub(key(first.wrapping_add(half))?) as i64 >> 63;
        first = first.wrapping_add(half & !(core::hint::black_box(above) as u32));
        count -= half;
    }
    Some(first)
}

impl ProcessHeader {
    #[inline(always)]
    pub fn read(words: &(impl Words + ?Sized), block: u32) -> Option<Self> {
        let word = |index: u32| words.word(block.wrapping_add(index));
        Some(Self {
            key: word(0)?,
            image: word(1)?,
            placement: word(2)?,
            version: word(3)?,
            mappings: word(4)?,
            runtime: word(5)?,
        })
    }

    /// Where the layout starts, in words from the start of the block.
    #[inline(always)]
    pub const fn layout_at(&self) -> u32 {
        HEADER_WORDS.wrapping_add((self.mappings as u32).wrapping_mul(ENTRY_WORDS))
    }
}

impl MappingEntry {
    /// Sets `self` to the entry that covers `address`, among the `count` in a process block.
    #[inline(always)]
    pub fn find(
        &mut self,
        words: &(impl Words + ?Sized),
        block: u32,
        count: u32,
        address: u64,
    ) -> Option<()> {
        let word = |entry: u32, index: u32| {
            let offset = entry.wrapping_mul(ENTRY_WORDS);
            words.word(
                block
                    .wrapping_add(offset)
                    .wrapping_add(HEADER_WORDS + index),
            )
        };
        if count == 0 {
            return None;
        }
        let entry = last_at_most::<MAPPING_BITS>(0, count, address, |entry| word(entry, 0))?;
        self.start = word(entry, 0)?;
        self.end = word(entry, 1)?;
        self.key_bias = word(entry, 2)?;
        self.witness_address = word(entry, 3)?;
        self.witness = word(entry, 4)?;
        self.rule = [word(entry, 5)?, word(entry, 6)?];
        self.covers(address).then_some(())
    }

    #[inline(always)]
    pub const fn covers(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.end.wrapping_sub(self.start)
    }
}

/// The rule for `code`, from its chunk's block.
#[inline(always)]
pub fn find_rule(words: &(impl Words + ?Sized), block: u32, code: CodeKey) -> Option<Rule> {
    let word = |index: u32| words.word(block.wrapping_add(index));
    let bucket = |n: u32| Some((word(BUCKETS_AT as u32 + n / 4)? >> (n % 4 * 16)) as u16 as u32);
    let row = |n: u32| Some((word(ROWS_AT as u32 + n / 2)? >> (n % 2 * 32)) as u32);

    let offset = (code.0 % CHUNK_BYTES) as u32;
    let first = bucket(offset >> BUCKET_BITS)?;
    let last = bucket((offset >> BUCKET_BITS) + 1)?;
    let count = last.wrapping_sub(first).wrapping_add(1);
    let found = last_at_most::<{ BUCKET_BITS + 1 }>(first, count, offset.into(), |n| {
        Some((row(n)? & 0xffff).into())
    })?;
    let place = row(found)? >> 16;
    Some(Rule::from_words([word(place)?, word(place + 1)?]))
}
