//! Selecting and summing within one block or head.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use super::dictionary::{Code, Keys};
use super::part::{Part, Slot};
use super::rows::EntryRow;
use crate::selection::align;
use crate::{Budget, Coverage, Labels, QueryError, Selection, StackFilter, Step, Weight};

pub(super) struct Scan<'a> {
    part: &'a Part,
    slots: Vec<Slot>,
    pub keys: Cow<'a, Keys>,
    /// Present if the filter needed it.
    code: Option<Cow<'a, Code>>,
    /// By the row of its first label: each set that an entry has and the selector accepts.
    label_sets: Vec<Option<Arc<Labels>>>,
    /// By entry.
    selected: Vec<bool>,
}

/// The sums of a scan, before they count towards an answer.
#[derive(Default)]
pub(super) struct Sums {
    total: Weight,
    truncated: Weight,
    unnamed: Weight,
}

impl Sums {
    fn add(&mut self, entry: &EntryRow, weight: Weight) {
        self.total += weight;
        if entry.truncated != 0 {
            self.truncated += weight;
        }
        if entry.unnamed != 0 {
            self.unnamed += weight;
        }
    }
}

impl<'a> Scan<'a> {
    pub fn new(
        part: &'a Part,
        slots: Vec<Slot>,
        selection: &Selection,
        budget: &Budget,
    ) -> Result<Self, QueryError> {
        let keys = part.keys()?;
        let mut label_sets = vec![None; keys.labels.len()];
        let mut seen = vec![false; keys.labels.len()];
        let mut selected = Vec::with_capacity(keys.entries.len());
        for entry in &keys.entries {
            let set = entry.labels as usize;
            if !std::mem::replace(&mut seen[set], true) {
                budget.check(0)?;
                let labels = keys.label_set(entry.labels);
                label_sets[set] = selection.selector.matches(&labels).then(|| labels.into());
            }
            selected.push(label_sets[set].is_some());
        }
        let mut code = None;
        if !selection.filter.keeps_all() {
            let wanted = keys.entries.iter().zip(&selected).filter(|(_, is)| **is);
            let code = code.insert(part.code(wanted.map(|(entry, _)| entry))?);
            let marks = mark_stacks(code, &selection.filter, budget)?;
            let has_root = match_root(code, &selection.filter);
            for (entry, selected) in keys.entries.iter().zip(&mut selected) {
                *selected = *selected
                    && selection.filter.keeps(marks[entry.stack as usize])
                    && has_root(entry);
            }
        }
        Ok(Self {
            part,
            slots,
            keys,
            code,
            label_sets,
            selected,
        })
    }

    /// The labels of a selected entry.
    pub fn labels(&self, entry: &EntryRow) -> &Arc<Labels> {
        let labels = self.label_sets[entry.labels as usize].as_ref();
        labels.expect("the selector has accepted the entry's labels")
    }

    /// The selected entries that have samples, with their weights.
    pub fn weights(
        &self,
        sums: &mut Sums,
    ) -> io::Result<impl Iterator<Item = (&EntryRow, Weight)>> {
        let mut weights = vec![Weight::default(); self.keys.entries.len()];
        self.part
            .sample_reader(&self.keys)
            .read(&self.slots, |rows| {
                for row in rows {
                    weights[row.entry as usize] += row.weight();
                }
            })?;
        let all = self.keys.entries.iter().zip(weights).zip(&self.selected);
        let found =
            all.filter_map(|(row, &selected)| (selected && !row.1.is_zero()).then_some(row));
        Ok(found.inspect(|(entry, weight)| sums.add(entry, *weight)))
    }

    /// Enough to spell out some selected entries.
    pub fn code<'e>(
        &self,
        entries: impl Iterator<Item = &'e EntryRow>,
    ) -> io::Result<Cow<'_, Code>> {
        match &self.code {
            Some(code) => Ok(Cow::Borrowed(code)),
            None => self.part.code(entries),
        }
    }

    pub fn steps(&self, step_nanos: Option<i64>, sums: &mut Sums) -> io::Result<Vec<Step>> {
        let step_of = |slot: &Slot| step_nanos.map(|step| align(slot.row.start, step));
        let mut reader = self.part.sample_reader(&self.keys);
        let mut by_set = vec![Weight::default(); self.label_sets.len()];
        let runs = self.slots.chunk_by(|a, b| step_of(a) == step_of(b));
        let steps = runs.map(|slots| {
            reader.read(slots, |rows| {
                for row in rows.iter().filter(|row| self.selected[row.entry as usize]) {
                    let entry = &self.keys.entries[row.entry as usize];
                    by_set[entry.labels as usize] += row.weight();
                    sums.add(entry, row.weight());
                }
            })?;
            let weights = self.label_sets.iter().zip(&mut by_set);
            let weights = weights.filter(|(_, weight)| !weight.is_zero());
            let weights = weights.filter_map(|(set, w)| Some((set.clone()?, std::mem::take(w))));
            Ok(Step {
                unix_nanos: slots[0].row.start,
                observed_nanos: (slots.iter())
                    .fold(0, |sum, slot| slot.row.observed.saturating_add(sum)),
                lost: slots.iter().map(|slot| slot.row.lost()).sum(),
                weights: weights.collect(),
            })
        });
        steps.collect()
    }

    pub fn count_towards(&self, coverage: &mut Coverage, sums: &Sums) {
        for Slot { row, .. } in &self.slots {
            coverage.range = coverage.range.start.min(row.start)..coverage.range.end.max(row.end);
            coverage.observed_nanos = coverage.observed_nanos.saturating_add(row.observed);
            coverage.period_nanos = coverage.period_nanos.max(row.period);
            coverage.lost += row.lost();
        }
        coverage.total += sums.total;
        coverage.truncated += sums.truncated;
        coverage.unnamed += sums.unnamed;
    }
}

/// The filter's marks for each stack. Each name is matched once.
fn mark_stacks(code: &Code, filter: &StackFilter, budget: &Budget) -> Result<Vec<u8>, QueryError> {
    let mut of_symbols = vec![None; code.symbols.len()];
    let mut of_locations = vec![0];
    for location in code.locations.iter().skip(1) {
        budget.check(0)?;
        let frames = code.frames_at(location).map(|frame| {
            let find = || filter.marks(code.symbols.get(frame.function));
            *of_symbols[frame.function as usize].get_or_insert_with(find)
        });
        let marks = frames.reduce(|a, b| a | b);
        of_locations.push(marks.unwrap_or_else(|| filter.marks(&code.unnamed(location))));
    }
    let mut of_stacks = vec![0];
    for stack in code.stacks.iter().skip(1) {
        of_stacks.push(of_locations[stack.location as usize] | of_stacks[stack.caller as usize]);
    }
    Ok(of_stacks)
}

/// Tells whether an entry's stack begins with the filter's root.
fn match_root(code: &Code, filter: &StackFilter) -> impl Fn(&EntryRow) -> bool {
    let (names, (reason, calls)) = (&filter.root, filter.split_root());
    // For each stack, the names that have yet to come, or `None` after a wrong one.
    let mut left = vec![Some(calls)];
    for stack in code.stacks.iter().skip(1).take_while(|_| !names.is_empty()) {
        left.push(left[stack.caller as usize].and_then(|wanted| {
            if wanted.is_empty() {
                return Some(wanted);
            }
            let location = &code.locations[stack.location as usize];
            let frames = code.frames_at(location);
            let mut found = Vec::from_iter(frames.map(|f| code.symbols.get(f.function).into()));
            if found.is_empty() {
                found.push(code.unnamed(location));
            }
            let agree = found.iter().rev().zip(wanted).all(|(a, b)| a == b);
            agree.then(|| wanted.get(found.len()..).unwrap_or_default())
        }));
    }
    move |entry| {
        names.is_empty()
            || code.symbols.get(entry.truncated) == reason.unwrap_or_default()
                && left[entry.stack as usize].is_some_and(<[_]>::is_empty)
    }
}
