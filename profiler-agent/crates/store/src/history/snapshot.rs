//! The store's contents at one moment, as a source for queries.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use foldhash::HashMap;

use super::part::Part;
use super::rows::{EntryRow, LEVELS};
use super::scan::{Scan, Sums};
use super::wall::Wall;
use crate::intern::{Set, intern};
use crate::selection::align;
use crate::source::Visitor;
use crate::stacks::project;
use crate::{
    Budget, Coverage, Held, Hottest, Labels, Profile, ProfileBuilder, ProfileType, QueryError,
    Selection, Source, Step, Weight,
};

type Result<T> = std::result::Result<T, QueryError>;

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Oldest first.
    parts: Vec<Part>,
}

impl Snapshot {
    pub(super) fn new(parts: Vec<Part>) -> Self {
        Self { parts }
    }

    fn parts(&self, selection: &Selection) -> impl Iterator<Item = (usize, &Part)> {
        let wanted = selection.window_range();
        self.parts.iter().enumerate().filter(move |(_, part)| {
            let range = part.range();
            let of = part.profile_type();
            (of.name() == selection.profile_type || Wall::sums(selection, of))
                && range.start < wanted.end
                && wanted.start < range.end
        })
    }

    /// Runs `read` on each part. A part is left out if it is damaged, so `read` must keep nothing of
    /// a part until it has read all that it needs.
    fn scan(
        &self,
        selection: &Selection,
        step_nanos: Option<i64>,
        budget: &Budget,
        mut read: impl FnMut(usize, &Scan, &mut Sums) -> Result<()>,
    ) -> Result<Coverage> {
        let range = selection.window_range();
        let mut types = self.profile_types()?.into_iter();
        let held = types.find(|held| held.name() == selection.profile_type);
        let mut coverage = Coverage {
            profile_type: held.unwrap_or_default(),
            range: range.clone(),
            ..Coverage::default()
        };
        let wall = Wall::of(
            selection,
            self.parts(selection).map(|(_, part)| part),
            &range,
        );
        for (number, part) in self.parts(selection) {
            budget.check(0)?;
            let mut read_part = || {
                let slots = match &wall {
                    Some(wall) if *part.profile_type() == ProfileType::CPU => {
                        wall.plan_cpu(part, step_nanos)?
                    }
                    _ => part.plan(&range, step_nanos)?,
                };
                let (scan, mut sums) =
                    (Scan::new(part, slots, selection, budget)?, Sums::default());
                read(number, &scan, &mut sums)?;
                scan.count_towards(&mut coverage, &sums);
                Ok(())
            };
            match (!part.is_damaged()).then(&mut read_part) {
                Some(Ok(())) => {}
                Some(Err(QueryError::Io(error))) if !part.blame(&error) => return Err(error.into()),
                None | Some(Err(QueryError::Io(_))) => coverage.damaged_blocks += 1,
                Some(Err(error)) => return Err(error),
            }
        }
        Ok(coverage)
    }
}

/// The samples of one fingerprint and group, and an entry that can spell them out.
struct Sum {
    weight: Weight,
    group: u32,
    part: u32,
    stack: u32,
    truncated: u32,
}

/// In the order of their parts.
fn heaviest(all: &HashMap<u64, Sum>, limit: usize) -> Vec<&Sum> {
    let mut best = BinaryHeap::new();
    for (&key, sum) in all {
        let rank = Reverse((sum.weight.nanos, key));
        if best.len() < limit {
            best.push(rank);
        } else if let Some(mut lightest) = best.peek_mut().filter(|lightest| rank < **lightest) {
            *lightest = rank;
        }
    }
    let best = best.into_sorted_vec().into_iter();
    let mut best = Vec::from_iter(best.map(|Reverse((_, key))| &all[&key]));
    best.sort_by_key(|sum| sum.part);
    best
}

impl Source for Snapshot {
    fn profile_types(&self) -> Result<Vec<ProfileType>> {
        let types: Set<_> = self.parts.iter().map(Part::profile_type).collect();
        let has_wall = Wall::PARTS.iter().all(|part| types.contains(part));
        let wall = has_wall.then_some(ProfileType::WALL);
        Ok(types.into_iter().cloned().chain(wall).collect())
    }

    fn held(&self, selection: &Selection) -> Result<Option<Held>> {
        let wanted = selection.window_range();
        let parts = self.parts(selection).map(|(_, part)| {
            let (range, resolution) = (part.range(), LEVELS[part.finest()].nanos);
            let end = align(wanted.end - 1, resolution).saturating_add(resolution);
            Held {
                start_unix_nanos: range.start.max(align(wanted.start, resolution)),
                end_unix_nanos: range.end.min(end),
                resolution_nanos: resolution,
            }
        });
        Ok(parts.reduce(|a, b| Held {
            start_unix_nanos: a.start_unix_nanos.min(b.start_unix_nanos),
            end_unix_nanos: a.end_unix_nanos.max(b.end_unix_nanos),
            resolution_nanos: a.resolution_nanos.max(b.resolution_nanos),
        }))
    }

    fn samples(
        &self,
        selection: &Selection,
        budget: &Budget,
        visit: Visitor<Profile>,
    ) -> Result<Coverage> {
        self.scan(selection, None, budget, |_, scan, sums| {
            let weights: Vec<_> = scan.weights(sums)?.collect();
            let code = scan.code(weights.iter().map(|(entry, _)| *entry))?;
            let rows = weights.into_iter();
            visit(&code.profile(rows.map(|(entry, w)| (*entry, scan.labels(entry).clone(), w))))
        })
    }

    /// Sums by the stored fingerprints, and spells out only the winners.
    fn hottest(
        &self,
        selection: &Selection,
        group_by: &[&str],
        limit: usize,
        budget: &Budget,
    ) -> Result<Hottest> {
        let mut groups = Set::<Arc<Labels>>::default();
        let mut all = HashMap::<u64, Sum>::default();
        let coverage = self.scan(selection, None, budget, |part, scan, sums| {
            let mut group_of_set = vec![None; scan.keys.labels.len()];
            let weights = scan.weights(sums)?;
            all.reserve(scan.keys.entries.len().saturating_sub(all.len()));
            for (entry, weight) in weights {
                let group = *group_of_set[entry.labels as usize].get_or_insert_with(|| {
                    intern(&mut groups, project(scan.labels(entry), group_by).into())
                });
                let here = |weight| Sum {
                    weight,
                    group,
                    part: part as u32,
                    stack: entry.stack,
                    truncated: entry.truncated,
                };
                // The latest part is the cheapest to ask, and its earliest stack.
                (all.entry(entry.fingerprint.wrapping_add(group.into())))
                    .and_modify(|sum| match sum.part == part as u32 {
                        true => sum.weight += weight,
                        false => *sum = here(sum.weight + weight),
                    })
                    .or_insert_with(|| here(weight));
            }
            budget.check(all.capacity() * size_of::<(u64, Sum)>())
        })?;

        let best = heaviest(&all, limit);
        let mut builder = ProfileBuilder::new();
        for sums in best.chunk_by(|a, b| a.part == b.part) {
            budget.check(0)?;
            let rows = sums.iter().map(|sum| {
                let entry = EntryRow {
                    labels: sum.group,
                    stack: sum.stack,
                    truncated: sum.truncated,
                    ..EntryRow::default()
                };
                (entry, groups[sum.group as usize].clone(), sum.weight)
            });
            let rows: Vec<_> = rows.collect();
            let part = &self.parts[sums[0].part as usize];
            match part.code(rows.iter().map(|(entry, ..)| entry)) {
                Ok(code) => builder.add(&code.profile(rows.into_iter())),
                Err(error) if part.blame(&error) => {
                    return self.hottest(selection, group_by, limit, budget);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Hottest {
            profile: builder.build(),
            count: all.len(),
            coverage,
        })
    }

    fn totals(
        &self,
        selection: &Selection,
        step_nanos: Option<i64>,
        budget: &Budget,
        visit: Visitor<Step>,
    ) -> Result<Coverage> {
        self.scan(selection, step_nanos, budget, |_, scan, sums| {
            scan.steps(step_nanos, sums)?
                .iter()
                .try_for_each(&mut *visit)
        })
    }
}
