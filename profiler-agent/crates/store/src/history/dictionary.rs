//! A block's one copy of its labels, symbols and stacks.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use super::rows::{EntryRow, FrameRow, LabelRow, LocationRow, StackRow};
use crate::stacks::unnamed_call;
use crate::{Frame, Labels, Location, Module, Origin, Profile, Sample, Space, Weight};

/// By their stored numbers.
pub(super) const ORIGINS: [Origin; 3] = [Origin::Physical, Origin::Inlined, Origin::Restored];

/// Strings, end to end.
#[derive(Clone, Debug, Default)]
pub(super) struct Texts {
    text: String,
    ends: Vec<usize>,
}

impl Texts {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, id: u32) -> &str {
        let start = id.checked_sub(1).map_or(0, |last| self.ends[last as usize]);
        &self.text[start..self.ends[id as usize]]
    }

    pub fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.ends.push(self.text.len());
    }

    pub fn iter_from(&self, first: usize) -> impl Iterator<Item = &str> {
        (first..self.len()).map(|id| self.get(id as u32))
    }

    fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.ends[..])
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Dictionary {
    pub keys: Keys,
    pub code: Code,
}

/// What selecting by label and summing need.
#[derive(Clone, Debug, Default)]
pub(super) struct Keys {
    pub texts: Texts,
    pub labels: Vec<LabelRow>,
    pub entries: Vec<EntryRow>,
}

/// What spelling out a stack needs.
#[derive(Clone, Debug, Default)]
pub(super) struct Code {
    pub symbols: Texts,
    pub frames: Vec<FrameRow>,
    pub locations: Vec<LocationRow>,
    pub stacks: Vec<StackRow>,
}

impl Dictionary {
    pub fn bytes(&self) -> usize {
        let Self { keys, code } = self;
        let texts = keys.texts.bytes() + code.symbols.bytes();
        let keys = size_of_val(&keys.labels[..]) + size_of_val(&keys.entries[..]);
        let symbols = size_of_val(&code.frames[..]) + size_of_val(&code.locations[..]);
        texts + keys + symbols + size_of_val(&code.stacks[..])
    }
}

/// The rows of the list that starts at `first`.
fn list<T>(rows: &[T], first: u32, next: impl Fn(&T) -> u32) -> impl Iterator<Item = &T> {
    let row = |id: u32| (id != 0).then(|| &rows[id as usize]);
    std::iter::successors(row(first), move |last| row(next(last)))
}

impl Keys {
    pub fn label_set(&self, id: u32) -> Labels {
        let text = |id| Arc::from(self.texts.get(id));
        let labels = list(&self.labels, id, |label| label.next);
        labels
            .map(|row| (text(row.name), text(row.value)))
            .collect()
    }
}

impl LocationRow {
    fn space(&self) -> Space {
        match self.kernel {
            0 => Space::User,
            _ => Space::Kernel,
        }
    }
}

impl Code {
    pub fn frames_at(&self, location: &LocationRow) -> impl Iterator<Item = &FrameRow> {
        list(&self.frames, location.frame, |frame| frame.caller)
    }

    /// What a location without frames is called.
    pub fn unnamed(&self, location: &LocationRow) -> Cow<'_, str> {
        let path = self.symbols.get(location.module);
        unnamed_call(path, location.space(), location.address)
    }

    /// Spells out stacks, each with its labels and weight.
    pub fn profile(&self, rows: impl Iterator<Item = (EntryRow, Arc<Labels>, Weight)>) -> Profile {
        let mut speller = Speller {
            code: self,
            symbols: vec![None; self.symbols.len()],
            modules: HashMap::default(),
        };
        let mut profile = Profile::default();
        let mut locations = vec![None; self.locations.len()];
        let mut label_sets = HashMap::default();
        let mut stack = Vec::new();
        for (entry, labels, weight) in rows {
            stack.clear();
            for row in list(&self.stacks, entry.stack, |row| row.caller) {
                stack.push(*locations[row.location as usize].get_or_insert_with(|| {
                    let location = speller.location(&self.locations[row.location as usize]);
                    profile.locations.push(location.into());
                    profile.locations.len() as u32 - 1
                }));
            }
            let labels = *label_sets.entry(entry.labels).or_insert_with(|| {
                profile.label_sets.push(labels);
                profile.label_sets.len() as u32 - 1
            });
            profile.samples.push(Sample {
                labels,
                stack: stack.clone(),
                truncated: speller.optional(entry.truncated),
                weight,
            });
        }
        profile
    }
}

/// Allocates each text and module once.
struct Speller<'a> {
    code: &'a Code,
    symbols: Vec<Option<Arc<str>>>,
    modules: HashMap<(u32, u32), Arc<Module>>,
}

impl Speller<'_> {
    fn text(&mut self, id: u32) -> Arc<str> {
        let make = || self.code.symbols.get(id).into();
        self.symbols[id as usize].get_or_insert_with(make).clone()
    }

    fn optional(&mut self, id: u32) -> Option<Arc<str>> {
        (id != 0).then(|| self.text(id))
    }

    fn location(&mut self, row: &LocationRow) -> Location {
        let (path, build_id) = (self.text(row.module), self.optional(row.build_id));
        let module = self.modules.entry((row.module, row.build_id));
        let module = module.or_insert_with(|| Module { path, build_id }.into());
        let module = module.clone();
        let frames = self.code.frames_at(row).map(|frame| Frame {
            function: self.text(frame.function),
            file: self.optional(frame.file),
            line: frame.line,
            start_line: frame.start_line,
            origin: ORIGINS[frame.origin as usize],
        });
        Location {
            space: row.space(),
            module,
            address: row.address,
            frames: frames.collect(),
        }
    }
}
