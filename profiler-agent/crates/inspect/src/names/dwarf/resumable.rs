//! Reading any part of a zlib stream, without inflating all that comes before it again.

use std::io::BufRead;
use std::ops::Range;

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush};

use crate::names::ElfFile;

/// Each takes 43 KiB.
const MAX_MARKS: u64 = 64;
const MIN_MARK_DISTANCE: u64 = 512 << 10;
const STEP_BYTES: u64 = 32 << 10;

/// A place in the stream. Of the inflaters, only this one's state can be copied safely.
#[derive(Clone)]
struct Mark {
    /// What is left of the stream, as offsets in the file.
    stored: Range<u64>,
    inflated: u64,
    state: Box<InflateState>,
}

pub(super) struct Resumable {
    /// In order, from the start of the stream on.
    marks: Vec<Mark>,
    distance: u64,
    cursor: Mark,
}

impl Resumable {
    pub fn new(stored: Range<u64>, inflated_bytes: u64) -> Self {
        let start = Mark {
            stored,
            inflated: 0,
            state: InflateState::new_boxed(DataFormat::Zlib),
        };
        Self {
            marks: vec![start.clone()],
            distance: MIN_MARK_DISTANCE.max(inflated_bytes / MAX_MARKS),
            cursor: start,
        }
    }

    /// Cheapest when the ranges of successive calls rise.
    pub fn read(&mut self, file: &ElfFile, wanted: Range<u64>) -> Option<Vec<u8>> {
        let mark = self
            .marks
            .iter()
            .rfind(|mark| mark.inflated <= wanted.start)?;
        if !(mark.inflated..=wanted.start).contains(&self.cursor.inflated) {
            self.cursor = mark.clone();
        }
        let cursor = &mut self.cursor;
        let mut stored = file.reader(cursor.stored.clone());
        let (mut bytes, mut step) = (Vec::new(), vec![0; STEP_BYTES as usize]);
        while cursor.inflated < wanted.end {
            let is_skipping = cursor.inflated < wanted.start;
            let goal = if is_skipping {
                wanted.start
            } else {
                wanted.end
            };
            let step = &mut step[..(goal - cursor.inflated).min(STEP_BYTES) as usize];
            let done = inflate(
                &mut cursor.state,
                stored.fill_buf().ok()?,
                step,
                MZFlush::None,
            );
            stored.consume(done.bytes_consumed);
            cursor.stored.start += done.bytes_consumed as u64;
            cursor.inflated += done.bytes_written as u64;
            if done.bytes_consumed + done.bytes_written == 0 {
                return None;
            }
            if !is_skipping {
                bytes.extend(&step[..done.bytes_written]);
            }
            if cursor.inflated >= self.marks.last()?.inflated + self.distance {
                self.marks.push(cursor.clone());
            }
        }
        Some(bytes)
    }
}
