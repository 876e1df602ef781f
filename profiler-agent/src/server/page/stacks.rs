//! A call tree as the page reads it. `ui/src/wire.js` describes each field.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use profiler_common::unwind::Ending;
use profiler_store::query::{CallTree, Change, Diff, Measure, Side, TreeFunction};
use profiler_store::{Budget, CodeKind, Coverage, Labels, Origin, QueryError};
use serde::Serialize;

use crate::doctor::remedy_for;

#[derive(Default, Serialize)]
pub struct Stacks {
    sides: Vec<Totals>,
    modules: Vec<Arc<str>>,
    files: Vec<Arc<str>>,
    functions: Vec<(Arc<str>, usize, usize, Kind, bool)>,
    remedies: BTreeMap<usize, &'static str>,
    groups: Vec<(usize, Labels)>,
    nodes: Vec<u32>,
    ends: Vec<u64>,
    flat: Option<Vec<Vec<[u64; 2]>>>,
    pruned: bool,
    significant: Option<BTreeMap<usize, [Vec<&'static str>; 2]>>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Truncated,
    #[serde(untagged)]
    Code(CodeKind),
}

#[derive(Serialize)]
struct Totals {
    start: i64,
    end: i64,
    observed: u64,
    lost: u64,
    truncated: u64,
    unnamed: u64,
    damaged: u32,
}

impl Stacks {
    /// Adds what the page cannot work out from the paths of a tree that has the shape `Down`.
    pub fn with_figures(
        mut self,
        tree: &CallTree,
        sides: &[Side],
        budget: &Budget,
    ) -> Result<Self, QueryError> {
        if self.pruned {
            let flat = sides.iter().map(|&side| {
                let weights = tree.flat(side, budget)?.into_iter();
                Ok(weights
                    .map(|pair| pair.map(|weight| weight.nanos))
                    .collect())
            });
            self.flat = Some(flat.collect::<Result<_, QueryError>>()?);
        }
        if let &[before, after] = sides {
            let diff = Diff::query([before, after], Measure::default(), budget)?;
            self.significant = Some(significant(tree, &diff));
        }
        Ok(self)
    }

    pub fn of(tree: &CallTree) -> Self {
        let mut stacks = Self {
            sides: tree.coverage.iter().map(Totals::from).collect(),
            pruned: tree.ends().any(|(end, _)| end.is_cut),
            groups: tree.groups().cloned().collect(),
            ..Self::default()
        };
        let (mut modules, mut files) = (Texts::default(), Texts::default());
        for (number, function) in tree.functions().enumerate() {
            let mut kind = Kind::Code(function.kind);
            if let Some(reason) = &function.truncation {
                kind = Kind::Truncated;
                let ending = Ending::ALL.iter().find(|known| *known.reason() == **reason);
                (stacks.remedies).extend(ending.map(|&ending| (number, remedy_for(ending))));
            }
            stacks.functions.push((
                function.name.clone(),
                modules.number(function.module.path.clone()),
                files.number(function.file.clone().unwrap_or_default()),
                kind,
                function.is_named,
            ));
        }
        (stacks.modules, stacks.files) = (modules.list, files.list);
        for (number, node) in (1..).zip(tree.nodes()) {
            let origin = match node.origin {
                Origin::Physical => 0,
                Origin::Inlined => 1,
                Origin::Restored => 2,
            };
            (stacks.nodes).extend([number - node.parent, 3 * node.function + origin]);
        }
        for (end, weight) in tree.ends() {
            let place = [end.node, end.is_cut.into(), end.group].map(u64::from);
            stacks.ends.extend(place);
            stacks.ends.extend([weight.count, weight.nanos]);
        }
        stacks
    }
}

/// The measures in which each function's self weight, and its total, changed beyond noise.
fn significant(tree: &CallTree, diff: &Diff) -> BTreeMap<usize, [Vec<&'static str>; 2]> {
    let measures = |change: Change| {
        let all = [Measure::Rate, Measure::Share, Measure::Amount].into_iter();
        let found = all.filter(|&measure| change.shift(measure).significant);
        Vec::from_iter(found.map(measure_name))
    };
    let changes = diff.functions.iter().map(|f| ((&f.name, f.kernel), f));
    let changes: HashMap<_, _> = changes.collect();
    let of = |(number, function): (usize, &TreeFunction)| {
        let change = changes.get(&(&function.name, function.kind == CodeKind::Kernel))?;
        let both = [change.self_change, change.total_change].map(measures);
        (both.iter().any(|found| !found.is_empty())).then_some((number, both))
    };
    tree.functions().enumerate().filter_map(of).collect()
}

pub fn measure_name(measure: Measure) -> &'static str {
    match measure {
        Measure::Rate => "rate",
        Measure::Share => "share",
        Measure::Amount => "amount",
    }
}

pub fn millis(nanos: i64) -> i64 {
    nanos.div_euclid(1_000_000)
}

impl From<&Coverage> for Totals {
    fn from(coverage: &Coverage) -> Self {
        Self {
            start: millis(coverage.range.start),
            end: millis(coverage.range.end),
            observed: coverage.observed_nanos,
            lost: coverage.lost.count,
            truncated: coverage.truncated.nanos,
            unnamed: coverage.unnamed.nanos,
            damaged: coverage.damaged_blocks,
        }
    }
}

/// Texts that many functions share.
#[derive(Default)]
struct Texts {
    list: Vec<Arc<str>>,
    numbers: HashMap<Arc<str>, usize>,
}

impl Texts {
    fn number(&mut self, text: Arc<str>) -> usize {
        *self.numbers.entry(text).or_insert_with_key(|text| {
            self.list.push(text.clone());
            self.list.len() - 1
        })
    }
}
