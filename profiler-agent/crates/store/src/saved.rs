//! One profile as a source for queries. It is read as it is, since an index would be used once.

use std::borrow::{Borrow, Cow};
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use crate::intern::{Map, Set, intern};
use crate::source::Visitor;
use crate::stacks::{Numbered, project};
use crate::{
    Budget, Coverage, Held, Hottest, Profile, ProfileType, QueryError, Sample, Selection, Source,
    Step, WINDOW_NANOS, Weight,
};

type Result<T> = std::result::Result<T, QueryError>;

/// A profile, owned or borrowed. All of it is in the range of any selection.
#[derive(Debug)]
pub struct Saved<P = Profile> {
    profile: P,
    range: Range<i64>,
}

impl<P: Borrow<Profile>> Saved<P> {
    /// `range` is when it was taken.
    pub fn new(profile: P, range: Range<i64>) -> Self {
        let start = profile.borrow().start_unix_nanos.min(i64::MAX - 1);
        let range = range.start.min(start)..range.end.max(start + 1);
        Self { profile, range }
    }

    /// The selected samples, which are copied only if some are not selected.
    pub fn select(&self, selection: &Selection) -> (Cow<'_, Profile>, Coverage) {
        let profile = self.profile.borrow();
        let (kept, coverage) = self.choose(selection);
        match kept.len() == profile.samples.len() {
            true => (Cow::Borrowed(profile), coverage),
            false => (Cow::Owned(profile.with_samples(kept)), coverage),
        }
    }

    fn has_type_of(&self, selection: &Selection) -> bool {
        self.profile.borrow().profile_type.name() == selection.profile_type
    }

    fn choose(&self, selection: &Selection) -> (Vec<&Sample>, Coverage) {
        let profile = self.profile.borrow();
        let mut coverage = Coverage {
            range: self.range.clone(),
            ..Coverage::default()
        };
        if !self.has_type_of(selection) {
            return (Vec::new(), coverage);
        }
        let label_sets = profile.label_sets.iter();
        let has_labels = Vec::from_iter(label_sets.map(|set| selection.selector.matches(set)));
        let has_stack = selection.filter.on(profile);
        let kept = Vec::from_iter(profile.samples.iter().filter(|sample| {
            !sample.weight.is_zero() && has_labels[sample.labels as usize] && has_stack(sample)
        }));

        let is_unnamed = Vec::from_iter(profile.locations.iter().map(|at| at.frames.is_empty()));
        for sample in &kept {
            coverage.total += sample.weight;
            if sample.truncated.is_some() {
                coverage.truncated += sample.weight;
            }
            if sample.stack.iter().any(|&at| is_unnamed[at as usize]) {
                coverage.unnamed += sample.weight;
            }
        }
        let coverage = Coverage {
            profile_type: profile.profile_type.clone(),
            observed_nanos: profile.duration_nanos,
            period_nanos: profile.period_nanos,
            lost: profile.lost,
            ..coverage
        };
        (kept, coverage)
    }
}

impl<P: Borrow<Profile> + Send + Sync> Source for Saved<P> {
    fn profile_types(&self) -> Result<Vec<ProfileType>> {
        Ok(vec![self.profile.borrow().profile_type.clone()])
    }

    fn held(&self, selection: &Selection) -> Result<Option<Held>> {
        Ok(self.has_type_of(selection).then_some(Held {
            start_unix_nanos: self.range.start,
            end_unix_nanos: self.range.end,
            resolution_nanos: WINDOW_NANOS,
        }))
    }

    fn samples(
        &self,
        selection: &Selection,
        budget: &Budget,
        visit: Visitor<Profile>,
    ) -> Result<Coverage> {
        budget.check(0)?;
        let (selected, coverage) = self.select(selection);
        visit(&selected).map(|()| coverage)
    }

    /// Sums by a fingerprint, as the history does.
    fn hottest(
        &self,
        selection: &Selection,
        group_by: &[&str],
        limit: usize,
        budget: &Budget,
    ) -> Result<Hottest> {
        budget.check(0)?;
        let (profile, (kept, coverage)) = (self.profile.borrow(), self.choose(selection));
        let (mut calls, mut groups) = (Set::default(), Set::default());
        let numbered = Numbered::new(profile, |call, _| intern(&mut calls, call));
        let projected = profile.label_sets.iter().map(|set| project(set, group_by));
        let group_of = Vec::from_iter(projected.map(|labels| intern(&mut groups, labels)));

        let (mut sums, mut path) = (Map::<u64, (&Sample, Weight)>::default(), Vec::new());
        let hasher = foldhash::quality::RandomState::default();
        for sample in kept {
            numbered.spell(sample, &mut path);
            let group = group_of[sample.labels as usize];
            let sum = sums.entry(hasher.hash_one((group, &path, &sample.truncated)));
            sum.or_insert((sample, Weight::default())).1 += sample.weight;
        }
        let mut sums = Vec::from_iter(sums.into_values());
        sums.sort_by_key(|(_, weight)| Reverse(weight.nanos));
        let mut best = profile.with_samples(sums.iter().take(limit).map(|(sample, _)| *sample));
        for (sample, (_, weight)) in best.samples.iter_mut().zip(&sums) {
            sample.weight = *weight;
        }
        for labels in &mut best.label_sets {
            *labels = project(labels, group_by).into();
        }
        Ok(Hottest {
            profile: best,
            count: sums.len(),
            coverage,
        })
    }

    fn totals(
        &self,
        selection: &Selection,
        _step_nanos: Option<i64>,
        budget: &Budget,
        visit: Visitor<Step>,
    ) -> Result<Coverage> {
        budget.check(0)?;
        let (label_sets, (kept, coverage)) =
            (&self.profile.borrow().label_sets, self.choose(selection));
        let mut weights = vec![Weight::default(); label_sets.len()];
        for sample in kept {
            weights[sample.labels as usize] += sample.weight;
        }
        let weights = label_sets.iter().map(Arc::clone).zip(weights);
        if self.has_type_of(selection) {
            visit(&Step {
                unix_nanos: self.range.start,
                observed_nanos: coverage.observed_nanos,
                lost: coverage.lost,
                weights: weights.filter(|(_, weight)| !weight.is_zero()).collect(),
            })?;
        }
        Ok(coverage)
    }
}
