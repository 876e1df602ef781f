//! Adds profiles to a dictionary, finding what it already holds.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use twox_hash::XxHash64;

use super::dictionary::{Code, Dictionary, Keys, ORIGINS, Texts};
use super::rows::{EntryRow, FrameRow, LabelRow, LocationRow, StackRow};
use crate::{Labels, Location, Profile, Space, Weight};

/// The positions of a table's values, by their hashes. It holds no copy of them.
#[derive(Debug, Default)]
struct Positions {
    table: HashTable<u32>,
    hasher: RandomState,
}

impl Positions {
    /// Finds `value` among those that `at` gives, or else notes that it will be at `next`.
    fn find<T: Hash + Eq>(&mut self, value: T, next: usize, at: impl Fn(u32) -> T) -> u32 {
        let entry = self.table.entry(
            self.hasher.hash_one(&value),
            |&id| at(id) == value,
            |&id| self.hasher.hash_one(at(id)),
        );
        *entry.or_insert(next as u32).get()
    }

    fn row<T: Copy + Hash + Eq>(&mut self, rows: &mut Vec<T>, row: T) -> u32 {
        let id = self.find(row, rows.len(), |id| rows[id as usize]);
        if id as usize == rows.len() {
            rows.push(row);
        }
        id
    }

    fn text(&mut self, texts: &mut Texts, text: &str) -> u32 {
        let id = self.find(text, texts.len(), |id| texts.get(id));
        if id as usize == texts.len() {
            texts.push(text);
        }
        id
    }
}

/// Only a dictionary that still grows needs one.
#[derive(Debug, Default)]
pub(super) struct Index {
    label_texts: Positions,
    labels: Positions,
    entries: Positions,
    symbols: Positions,
    frames: Positions,
    locations: Positions,
    stacks: Positions,
}

impl Index {
    pub fn bytes(&self) -> usize {
        let keys = [&self.label_texts, &self.labels, &self.entries];
        let code = [&self.symbols, &self.frames, &self.locations, &self.stacks];
        let all = keys.into_iter().chain(code);
        all.map(|index| index.table.allocation_size()).sum()
    }

    /// Returns the entry and weight of each sample.
    pub fn add(&mut self, dictionary: &mut Dictionary, profile: &Profile) -> Vec<(u32, Weight)> {
        let Dictionary { keys, code } = dictionary;
        if code.stacks.is_empty() {
            self.label_texts.text(&mut keys.texts, "");
            self.symbols.text(&mut code.symbols, "");
            keys.labels.push(LabelRow::default());
            keys.entries.push(EntryRow::default());
            code.frames.push(FrameRow::default());
            code.locations.push(LocationRow::default());
            code.stacks.push(StackRow::default());
        }
        let locations = profile.locations.iter();
        let locations: Vec<u32> = locations.map(|at| self.location(code, at)).collect();
        let label_sets = profile.label_sets.iter();
        let label_sets: Vec<u32> = label_sets.map(|set| self.labels(keys, set)).collect();
        let mut calls = vec![None; locations.len()];

        let rows = profile.samples.iter().map(|sample| {
            let stack = sample.stack.iter().rev().fold(0, |caller, &at| {
                let location = locations[at as usize];
                (self.stacks).row(&mut code.stacks, StackRow { location, caller })
            });
            let reason = sample.truncated.as_deref().unwrap_or_default();
            let truncated = self.symbols.text(&mut code.symbols, reason);
            let labels = label_sets[sample.labels as usize];
            let entries = &mut keys.entries;
            let id = (self.entries).find((labels, stack, truncated), entries.len(), |id| {
                let entry = &entries[id as usize];
                (entry.labels, entry.stack, entry.truncated)
            });
            if id as usize == entries.len() {
                let (mut hasher, mut unnamed) = (XxHash64::with_seed(0), false);
                hasher.write(&hash(reason.as_bytes(), 0).to_le_bytes());
                for &at in &sample.stack {
                    let location = &code.locations[locations[at as usize] as usize];
                    let calls = &mut calls[at as usize];
                    hasher.write(calls.get_or_insert_with(|| call_hashes(code, location)));
                    unnamed |= location.frame == 0;
                }
                entries.push(EntryRow {
                    labels,
                    stack,
                    truncated,
                    unnamed: unnamed.into(),
                    fingerprint: hasher.finish(),
                });
            }
            (id, sample.weight)
        });
        rows.collect()
    }

    fn labels(&mut self, keys: &mut Keys, labels: &Labels) -> u32 {
        labels.iter().fold(0, |next, (name, value)| {
            let name = self.label_texts.text(&mut keys.texts, name);
            let value = self.label_texts.text(&mut keys.texts, value);
            (self.labels).row(&mut keys.labels, LabelRow { name, value, next })
        })
    }

    fn location(&mut self, code: &mut Code, location: &Location) -> u32 {
        let mut symbol =
            |text: Option<&str>| (self.symbols).text(&mut code.symbols, text.unwrap_or_default());
        let frame = location.frames.iter().rev().fold(0, |caller, frame| {
            let row = FrameRow {
                function: symbol(Some(&frame.function)),
                file: symbol(frame.file.as_deref()),
                line: frame.line,
                origin: ORIGINS.iter().take_while(|&&o| o != frame.origin).count() as u32,
                caller,
                start_line: frame.start_line,
            };
            self.frames.row(&mut code.frames, row)
        });
        let row = LocationRow {
            module: symbol(Some(&location.module.path)),
            build_id: symbol(location.module.build_id.as_deref()),
            kernel: (location.space == Space::Kernel).into(),
            address: location.address,
            frame,
        };
        self.locations.row(&mut code.locations, row)
    }
}

fn hash(bytes: &[u8], seed: u64) -> u64 {
    XxHash64::oneshot(seed, bytes)
}

/// A location's part of a fingerprint. Fingerprints are stored, so this must never change.
fn call_hashes(code: &Code, location: &LocationRow) -> Vec<u8> {
    let path = code.symbols.get(location.module);
    let module = hash(path.as_bytes(), location.kernel.into());
    let call =
        |name: &str, origin: u32| hash(name.as_bytes(), module ^ u64::from(origin)).to_le_bytes();
    if location.frame == 0 {
        return call(&code.unnamed(location), 0).into();
    }
    let frames = code.frames_at(location);
    let calls = frames.map(|frame| call(code.symbols.get(frame.function), frame.origin));
    calls.flatten().collect()
}
