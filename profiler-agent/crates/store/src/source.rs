//! The read interface of a store. A source filters and sums; every query is built on these calls.

use std::sync::Arc;

use crate::{Budget, Coverage, Labels, Profile, ProfileType, QueryError, Selection, Weight};

pub type Visitor<'a, T> = &'a mut dyn FnMut(&T) -> Result<(), QueryError>;

pub trait Source: Send + Sync {
    /// The types of which there are samples, and `wall` if there are both of its parts.
    fn profile_types(&self) -> Result<Vec<ProfileType>, QueryError>;

    /// What is held in the range of `selection`, if anything is.
    fn held(&self, selection: &Selection) -> Result<Option<Held>, QueryError>;

    /// Gives `visit` the selected samples in batches. A stack may be in several.
    fn samples(
        &self,
        selection: &Selection,
        budget: &Budget,
        visit: Visitor<Profile>,
    ) -> Result<Coverage, QueryError>;

    /// The same, for a caller that reads only the labels `names`. The source may sum over others.
    fn samples_by(
        &self,
        selection: &Selection,
        _names: &[&str],
        budget: &Budget,
        visit: Visitor<Profile>,
    ) -> Result<Coverage, QueryError> {
        self.samples(selection, budget, visit)
    }

    /// Sums the samples that agree in their functions and in the labels named by `group_by`, and
    /// returns the `limit` heaviest sums.
    fn hottest(
        &self,
        selection: &Selection,
        group_by: &[&str],
        limit: usize,
        budget: &Budget,
    ) -> Result<Hottest, QueryError>;

    /// Gives `visit` the weight of each label set in each step. Steps are aligned to the epoch, and
    /// one may come in several parts. Without a step, the whole range is one.
    fn totals(
        &self,
        selection: &Selection,
        step_nanos: Option<i64>,
        budget: &Budget,
        visit: Visitor<Step>,
    ) -> Result<Coverage, QueryError>;

    /// The same, for a caller that reads only the labels `names`. The source may sum over others.
    fn totals_by(
        &self,
        selection: &Selection,
        _names: &[&str],
        step_nanos: Option<i64>,
        budget: &Budget,
        visit: Visitor<Step>,
    ) -> Result<Coverage, QueryError> {
        self.totals(selection, step_nanos, budget, visit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    /// No selected window starts before this.
    pub start_unix_nanos: i64,
    /// No selected window ends after this.
    pub end_unix_nanos: i64,
    /// The length of a window, or of the longest roll-up that has replaced some.
    pub resolution_nanos: i64,
}

#[derive(Clone, Debug)]
pub struct Hottest {
    /// One sample for each sum. Its locations are those of any one of the stacks in the sum.
    pub profile: Profile,
    /// The number of sums, returned or not.
    pub count: usize,
    pub coverage: Coverage,
}

#[derive(Clone, Debug)]
pub struct Step {
    /// A moment in the step.
    pub unix_nanos: i64,
    pub observed_nanos: u64,
    pub lost: Weight,
    pub weights: Vec<(Arc<Labels>, Weight)>,
}
