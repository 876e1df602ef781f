//! The flat profile: time by function, line or module.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::builder::NAMED_BYTES;
use crate::intern::Map;
use crate::stacks::Numbered;
use crate::{
    Budget, Call, CodeKind, Coverage, Frame, Origin, Profile, ProfileType, QueryError, Selection,
    Source, Space, Weight,
};

/// With less of the time elsewhere, a list of own functions would repeat the overall one.
const NOTABLE_SHARE: f64 = 0.05;

/// What a row of a flat profile stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Function,
    /// One line of a function.
    Line,
    /// A file of code. The row's call has the module's name.
    Module,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HotFunction {
    /// Its origin is `Physical` unless every sample agrees on another.
    pub call: Call,
    /// Present when grouping by line, if the line is known.
    pub source: Option<SourceLine>,
    /// Samples in which it is the leaf.
    pub self_weight: Weight,
    /// Samples in which it appears, each counted once however deep the recursion.
    pub total_weight: Weight,
    /// Samples in which it is the innermost function of [own code](CodeKind::Own).
    pub own_weight: Weight,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HotFunctions {
    pub profile_type: ProfileType,
    /// By self time, then by total time. Where threads wait, kernel functions without self time
    /// come last, since every wait passes through the same ones.
    pub overall: Vec<HotFunction>,
    /// The program's own functions, by own time. Empty if they have nearly all self time.
    pub own: Vec<HotFunction>,
    /// The number of functions in the profile, listed or not.
    pub count: usize,
    /// The weight of the whole profile.
    pub total: Weight,
}

impl HotFunctions {
    /// Ranks the functions of `profile`, and keeps at most `limit` in each list.
    pub fn new(profile: &Profile, limit: usize) -> Self {
        let mut table = FlatTable::default();
        table.add(profile, |call, frame| Grouping::Function.row(call, frame));
        Self::rank(table.rows(), &profile.profile_type, profile.total(), limit)
    }

    pub fn query(
        source: &dyn Source,
        selection: &Selection,
        grouping: Grouping,
        limit: usize,
        budget: &Budget,
    ) -> Result<(Self, Coverage), QueryError> {
        let row = |call, frame: Option<&Frame>| grouping.row(call, frame);
        let (rows, coverage) = FlatTable::query(source, selection, budget, row)?;
        let ranked = Self::rank(rows, &coverage.profile_type, coverage.total, limit);
        Ok((ranked, coverage))
    }

    fn rank(
        mut overall: Vec<HotFunction>,
        profile_type: &ProfileType,
        total: Weight,
        limit: usize,
    ) -> Self {
        let has_waits = profile_type.has_waits();
        overall.sort_by_key(|f| {
            let is_telling = !has_waits || f.call.space == Space::User;
            Reverse((f.self_weight.nanos, is_telling, f.total_weight.nanos))
        });
        let others = overall.iter().filter(|f| f.own_weight.is_zero());
        let others: Weight = others.map(|f| f.self_weight).sum();
        let mut own = Vec::new();
        if others.share_of(total) >= NOTABLE_SHARE {
            own.extend(overall.iter().filter(|f| f.own_weight.nanos > 0).cloned());
            own.sort_by_key(|f| Reverse(f.own_weight.nanos));
        }

        let count = overall.len();
        overall.truncate(limit);
        own.truncate(limit);
        Self {
            profile_type: profile_type.clone(),
            overall,
            own,
            count,
            total,
        }
    }
}

/// What tells the rows of a table apart.
pub(super) type RowKey = (Call, Option<SourceLine>);

impl Grouping {
    pub(super) fn row(self, mut call: Call, frame: Option<&Frame>) -> RowKey {
        let mut source = None;
        match self {
            Self::Function => {}
            Self::Line => {
                source = frame.and_then(|frame| {
                    let (file, line) = (frame.file.clone()?, frame.line);
                    Some(SourceLine { file, line })
                });
            }
            Self::Module => {
                call.name = call.module.name().into();
                call.origin = Origin::Physical;
            }
        }
        (call, source)
    }
}

#[derive(Default)]
pub(super) struct FlatTable {
    pub rows: Map<RowKey, HotFunction>,
    /// For each row.
    pub kinds: Vec<CodeKind>,
}

impl FlatTable {
    pub fn query(
        source: &dyn Source,
        selection: &Selection,
        budget: &Budget,
        row: impl Fn(Call, Option<&Frame>) -> RowKey,
    ) -> Result<(Vec<HotFunction>, Coverage), QueryError> {
        let mut table = Self::default();
        let coverage = source.samples_by(selection, &[], budget, &mut |batch| {
            table.add(batch, &row);
            budget.check(table.rows.len() * NAMED_BYTES)
        })?;
        Ok((table.rows(), coverage))
    }

    /// Returns the row of each call.
    pub fn add(
        &mut self,
        profile: &Profile,
        row: impl Fn(Call, Option<&Frame>) -> RowKey,
    ) -> Numbered {
        let numbered = Numbered::new(profile, |call, frame| {
            let (call, source) = row(call, frame);
            let entry = self.rows.entry((call.clone().called(), source.clone()));
            let (number, origin) = (entry.index(), call.origin);
            if number == self.kinds.len() {
                // A module's row has code of many files.
                let frame = frame.filter(|frame| frame.function == call.name);
                let file = frame.and_then(|frame| frame.file.as_deref());
                self.kinds.push(CodeKind::of(&call, file));
            }
            let row = entry.or_insert_with(|| HotFunction {
                call,
                source,
                self_weight: Weight::default(),
                total_weight: Weight::default(),
                own_weight: Weight::default(),
            });
            if row.call.origin != origin {
                row.call.origin = Origin::Physical;
            }
            number as u32
        });

        // Apart from the rows, so that the loop over every frame stays within the cache.
        let mut totals = vec![(usize::MAX, Weight::default()); self.rows.len()];
        for (number, sample) in profile.samples.iter().enumerate() {
            let mut own = None;
            numbered.path(sample).for_each(|row| {
                let (last_seen_in, total) = &mut totals[row as usize];
                if std::mem::replace(last_seen_in, number) != number {
                    *total += sample.weight;
                }
                if own.is_none() && self.kinds[row as usize] == CodeKind::Own {
                    own = Some(row);
                }
            });
            if let Some(leaf) = numbered.path(sample).next() {
                self.rows[leaf as usize].self_weight += sample.weight;
            }
            if let Some(own) = own {
                self.rows[own as usize].own_weight += sample.weight;
            }
        }
        for (row, (_, total)) in self.rows.values_mut().zip(totals) {
            row.total_weight += total;
        }
        numbered
    }

    fn rows(self) -> Vec<HotFunction> {
        let rows = self.rows.into_values();
        rows.filter(|row| !row.total_weight.is_zero()).collect()
    }
}
