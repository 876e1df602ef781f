//! The sums of one selection, which ClickHouse filters and adds up.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use profiler_store::{Labels, Selection, StackFilter, Weight};
use serde::Deserialize;

use super::choice;
use super::database::{Database, Parameters};
use super::plan::{Detail, Plan, TIERS};
use super::rows::{Days, LabelPairs, TRUNCATED, UNNAMED, has_bit, is_of_instance};

/// Which samples are kept apart. Each group has a key.
#[derive(Clone, Copy)]
pub enum Grouping<'a> {
    Series,
    Services,
    Names(&'a [&'a str]),
}

impl Grouping<'_> {
    fn keeps(self, label: &str) -> bool {
        match self {
            Self::Series => true,
            Self::Services => !is_of_instance(label),
            Self::Names(names) => names.contains(&label),
        }
    }
}

/// The sum of one stack in one group.
#[derive(Clone, Copy, Deserialize)]
pub struct StackSum {
    pub key: u64,
    pub stack: u64,
    pub weight: Pair,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Pair {
    count: u64,
    nanos: u64,
}

impl From<Pair> for Weight {
    fn from(Pair { count, nanos }: Pair) -> Self {
        Self { count, nanos }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Totals {
    pub all: Pair,
    pub truncated: Pair,
    pub unnamed: Pair,
}

#[derive(Deserialize)]
pub struct Winner {
    pub sum: StackSum,
    /// Of all sums, winners or not.
    pub count: u64,
    pub totals: Totals,
}

#[derive(Deserialize)]
pub struct StepSum {
    /// The step's number since the epoch.
    pub step: u64,
    pub key: u64,
    pub totals: Totals,
}

pub struct Scan<'a> {
    database: &'a Database,
    /// At least one reads something.
    plans: Vec<Plan>,
    range: Range<u32>,
    pub days: Days,
    filter: &'a StackFilter,
    parameters: Parameters,
    /// Conditions on a row of `series`.
    conditions: Vec<String>,
    /// Whether any of them looks at a label of the instance.
    picks_instances: bool,
}

impl<'a> Scan<'a> {
    pub fn new(
        database: &'a Database,
        selection: &'a Selection,
        plans: Vec<Plan>,
        range: Range<u32>,
        days: Days,
    ) -> Self {
        let mut parameters = Parameters::default();
        let mut labels = selection.selector.conditions().map(|one| one.label);
        Self {
            picks_instances: labels.any(is_of_instance),
            conditions: choice::of_series(&selection.selector, &mut parameters),
            filter: &selection.filter,
            database,
            plans,
            range,
            days,
            parameters,
        }
    }

    /// The `FROM` and `WHERE` of the selected series.
    fn series(&mut self) -> String {
        let types = Vec::from_iter(self.plans.iter().map(|plan| &plan.type_key));
        let (days, types) = (&self.days, self.parameters.texts(&types));
        let conditions = self.conditions.iter().map(|one| format!(" AND {one}"));
        let conditions = String::from_iter(conditions);
        format!("FROM series WHERE {days} AND type IN {types}{conditions}")
    }

    /// Leaves out the hosts that have no series of this type, if there are any.
    pub async fn keep_hosts_with(&mut self, type_key: &str) -> Result<()> {
        let (of_type, days) = (self.parameters.text(type_key), &self.days);
        let condition = format!(
            "labels['host'] IN (SELECT labels['host'] FROM series WHERE {days} AND type = {of_type})"
        );
        let sql = format!("SELECT count() {} AND NOT {condition}", self.series());
        if self.database.one::<u64>(&sql, &self.parameters).await? > 0 {
            self.conditions.push(condition);
            self.picks_instances = true;
        }
        Ok(())
    }

    pub async fn count_hosts(&mut self) -> Result<u64> {
        let sql = format!("SELECT uniqExact(labels['host']) {}", self.series());
        self.database.one(&sql, &self.parameters).await
    }

    /// A group's key, from a row of `series`.
    fn key(&mut self, grouping: Grouping) -> String {
        match grouping {
            Grouping::Series => "id".to_owned(),
            Grouping::Services => "service".to_owned(),
            Grouping::Names(names) => {
                let names = self.parameters.texts(names);
                format!("sipHash64(toString(arrayMap(name -> labels[name], {names})))")
            }
        }
    }

    /// The labels of each group. Ask after the sums, so that none of theirs is missing.
    pub async fn groups(&mut self, grouping: Grouping<'_>) -> Result<HashMap<u64, Arc<Labels>>> {
        let mut groups = HashMap::default();
        if matches!(grouping, Grouping::Names([])) {
            return Ok(groups);
        }
        let (key, series) = (self.key(grouping), self.series());
        let sql = format!("SELECT {key} AS key, any(labels) {series} GROUP BY key");
        let add = |(key, mut labels): (u64, LabelPairs)| {
            labels.retain(|(name, _)| grouping.keeps(name));
            groups.insert(key, Labels::from_iter(labels).into());
            Ok(())
        };
        self.database.each(&sql, &self.parameters, add).await?;
        Ok(groups)
    }

    /// What follows `FROM`: rows with a `key` and a `time`, and either their totals, or else one
    /// row for each selected `stack` with its `samples` and `weight`.
    async fn rows(
        &mut self,
        grouping: Grouping<'_>,
        by_stack: bool,
        step: Option<u64>,
    ) -> Result<String> {
        let by_instance = self.picks_instances
            || match grouping {
                Grouping::Series => true,
                Grouping::Services => false,
                Grouping::Names(names) => names.iter().any(|name| is_of_instance(name)),
            };
        let detail = match (by_instance, by_stack) {
            (false, _) => Some(Detail::Stacks),
            (true, false) => Some(Detail::Instances),
            (true, true) => None,
        };
        for tier in TIERS.into_iter().rev() {
            let fits = step.is_none_or(|step| step.is_multiple_of(tier.seconds.into()));
            if Some(tier.detail) == detail && fits {
                for plan in &mut self.plans {
                    plan.prefer(self.database, tier, &self.range).await?;
                }
            }
        }

        let series = self.series();
        let mut condition = match self.conditions.is_empty() {
            true => "1".to_owned(),
            false => format!("service IN (SELECT service {series})"),
        };
        if self.picks_instances {
            condition += &format!(" AND series IN (SELECT id {series})");
        }
        let (own, known) = match by_instance {
            true => ("series", "id"),
            false => ("service", "service"),
        };
        let (identity, join) = match grouping {
            Grouping::Series => ("series AS key".to_owned(), String::new()),
            Grouping::Services => ("service AS key".to_owned(), String::new()),
            Grouping::Names([]) => ("toUInt64(0) AS key".to_owned(), String::new()),
            Grouping::Names(_) => {
                let key = self.key(grouping);
                let keys = format!("SELECT DISTINCT {known} AS known, {key} AS key {series}");
                let join = format!("ANY LEFT JOIN ({keys}) AS keys ON own = known");
                (format!("{own} AS own"), join)
            }
        };
        let (sums, unfold) = match by_stack {
            true => (
                "stacks, stack_samples, stack_weights",
                format!(
                    "ARRAY JOIN stacks AS stack, stack_samples AS samples, stack_weights AS weight
                    WHERE {}",
                    choice::of_stack(self.filter, &self.days, &mut self.parameters)
                ),
            ),
            false => (
                "samples, weight, truncated_samples, truncated_weight, unnamed_samples, unnamed_weight",
                String::new(),
            ),
        };
        let columns = format!("time, {identity}, {sums}");
        let plans = self.plans.iter();
        let selects =
            plans.flat_map(|plan| plan.selects(&columns, &condition, &mut self.parameters));
        let selects = Vec::from_iter(selects).join(" UNION ALL ");
        Ok(format!("({selects}) AS chosen {join} {unfold}"))
    }

    async fn stack_sums_sql(&mut self, grouping: Grouping<'_>) -> Result<String> {
        let rows = self.rows(grouping, true, None).await?;
        Ok(format!(
            "SELECT key, stack, sum(samples) AS all_samples, sum(weight) AS all_weight
            FROM {rows} GROUP BY key, stack"
        ))
    }

    pub async fn stack_sums(
        &mut self,
        grouping: Grouping<'_>,
        visit: impl FnMut(StackSum) -> Result<()>,
    ) -> Result<()> {
        let sql = self.stack_sums_sql(grouping).await?;
        self.database.each(&sql, &self.parameters, visit).await
    }

    /// The heaviest sums of stacks that agree in their functions. There is one even for a `limit`
    /// of zero, since it carries the totals.
    pub async fn winners(&mut self, grouping: Grouping<'_>, limit: usize) -> Result<Vec<Winner>> {
        let sums = self.stack_sums_sql(grouping).await?;
        let (days, limit) = (&self.days, limit.max(1));
        let totals = ["1", &has_bit("one", TRUNCATED), "is_unnamed"].map(|condition| {
            format!(
                "sumIf(its_samples, {condition}) OVER (), sumIf(its_weight, {condition}) OVER ()"
            )
        });
        let totals = totals.join(", ");
        let sql = format!(
            "SELECT key, one, its_samples, its_weight, count() OVER (), {totals} FROM (
                SELECT key, min(stack) AS one, max(latest.2) AS is_unnamed,
                    sum(stack_samples) AS its_samples, sum(stack_weight) AS its_weight
                FROM (
                    SELECT key, stack, any(all_samples) AS stack_samples, any(all_weight) AS stack_weight,
                        argMax((fingerprint, unnamed), revision) AS latest
                    FROM (SELECT id, fingerprint, unnamed, revision FROM stacks WHERE {days}) AS known
                    RIGHT JOIN ({sums}) AS sums ON id = stack
                    GROUP BY key, stack
                ) GROUP BY key, latest.1
            ) ORDER BY its_weight DESC, one, key LIMIT {limit}"
        );
        self.database.all(&sql, &self.parameters).await
    }

    /// In order of their steps, which are `step` seconds long. Without that, all are in step 0.
    pub async fn step_sums(
        &mut self,
        grouping: Grouping<'_>,
        step: Option<u64>,
        visit: impl FnMut(StepSum) -> Result<()>,
    ) -> Result<()> {
        let by_stack = !self.filter.keeps_all();
        let rows = self.rows(grouping, by_stack, step).await?;
        let parts = [("truncated", TRUNCATED), ("unnamed", UNNAMED)].map(|(name, bit)| {
            let has_bit = has_bit("stack", bit);
            match by_stack {
                true => format!("sumIf(samples, {has_bit}), sumIf(weight, {has_bit})"),
                false => format!("sum({name}_samples), sum({name}_weight)"),
            }
        });
        let (parts, step) = (parts.join(", "), step.unwrap_or(u64::MAX));
        let sql = format!(
            "SELECT intDiv(toUInt64(time), {step}) AS step, key, sum(samples), sum(weight), {parts}
            FROM {rows} GROUP BY step, key HAVING sum(samples) > 0 OR sum(weight) > 0 ORDER BY step"
        );
        self.database.each(&sql, &self.parameters, visit).await
    }
}
