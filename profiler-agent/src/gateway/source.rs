//! The fleet as a [`Source`]. It serves one request, on a thread that may block.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use profiler_store::{
    Budget, Coverage, Held, Hottest, Labels, Profile, ProfileType, QueryError, Selection, Source,
    Step, Visitor, WINDOW_NANOS, Weight,
};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::database::{Database, Parameters};
use super::plan::{self, Plan, Window};
use super::rows::{Days, SECOND, day_of, seconds, type_key, type_of};
use super::scan::{Grouping, Scan, StackSum, StepSum, Totals};
use super::spell::Speller;

/// For the calls that come with no budget.
const LOOK_LIMIT: Duration = Duration::from_secs(15);
const CHECK_EVERY: Duration = Duration::from_millis(100);
const STACKS_A_BATCH: usize = 40_000;
/// Beyond this, a profile with all labels would hold most stacks once for each host.
const MAX_HOSTS_APART: u64 = 16;
const WALL_PARTS: [ProfileType; 2] = [ProfileType::OFF_CPU, ProfileType::CPU];

type Answer<T> = Result<T, QueryError>;
type WindowLists = HashMap<(String, Range<u32>), Arc<[Window]>>;

pub struct Fleet {
    database: Database,
    runtime: Handle,
    /// What is older may be partly gone.
    oldest: u32,
    stored: Vec<ProfileType>,
    /// Read once, so that the calls for one answer agree on which windows there are.
    windows: Mutex<WindowLists>,
}

impl Fleet {
    pub async fn open(database: Database, oldest: u32) -> Result<Self> {
        let sql = format!(
            "SELECT DISTINCT type FROM series WHERE day >= {}",
            day_of(oldest)
        );
        let mut keys: Vec<String> = database.all(&sql, &Parameters::default()).await?;
        keys.sort();
        Ok(Self {
            stored: keys.iter().filter_map(|key| type_of(key)).collect(),
            runtime: Handle::current(),
            windows: Mutex::default(),
            database,
            oldest,
        })
    }

    /// Runs `work` until it ends or the budget does.
    fn within<T>(&self, budget: &Budget, work: impl Future<Output = Result<T>>) -> Answer<T> {
        let watch = async {
            loop {
                if let Err(error) = budget.check(0) {
                    return error;
                }
                tokio::time::sleep(CHECK_EVERY).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                done = work => done.map_err(|error| {
                    error.downcast().unwrap_or_else(|error| io::Error::other(error).into())
                }),
                error = watch => Err(error),
            }
        })
    }

    /// The stored types that make up a selection. The first says which windows count.
    fn parts(&self, selection: &Selection) -> Vec<ProfileType> {
        let name = &selection.profile_type;
        match self.stored.iter().find(|of| of.name() == name) {
            Some(found) => vec![found.clone()],
            None if name == ProfileType::WALL.name() => WALL_PARTS.into(),
            None => Vec::new(),
        }
    }

    fn range(&self, selection: &Selection) -> Range<u32> {
        let Range { start, end } = selection.window_range();
        seconds(start).max(self.oldest)..seconds(end)
    }

    async fn windows(&self, of: &ProfileType, range: Range<u32>) -> Result<Arc<[Window]>> {
        let (key, mut lists) = ((type_key(of), range), self.windows.lock().await);
        if !lists.contains_key(&key) {
            let list = plan::windows(&self.database, &key.0, &key.1).await?;
            lists.insert(key.clone(), list.into());
        }
        Ok(lists[&key].clone())
    }

    /// A selection's windows, its coverage without the totals, and a scan unless it is empty.
    async fn survey<'a>(
        &'a self,
        selection: &'a Selection,
    ) -> Result<(Vec<Window>, Coverage, Option<Scan<'a>>)> {
        let (parts, range) = (self.parts(selection), self.range(selection));
        let (mut plans, mut windows) = (Vec::new(), Vec::<Window>::new());
        for (number, part) in parts.iter().enumerate() {
            let all = self.windows(part, range.clone()).await?;
            if number == 0 {
                windows = all.to_vec();
            }
            let position = |windows: &[Window], window: &Window| {
                windows.binary_search_by_key(&window.time, |other| other.time)
            };
            let counts = |window: &Window| position(&windows, window).is_ok();
            plans.push(Plan::new(&type_key(part), &all, counts));
            for window in all.iter().filter(|_| number > 0) {
                if let Ok(at) = position(&windows, window) {
                    windows[at].period = windows[at].period.max(window.period);
                    windows[at].lost_samples += window.lost_samples;
                    windows[at].lost_weight += window.lost_weight;
                }
            }
        }
        let coverage = Coverage {
            profile_type: match &parts[..] {
                [] => ProfileType::default(),
                [only] => only.clone(),
                _ => ProfileType::WALL,
            },
            range: selection.window_range(),
            observed_nanos: windows.iter().map(|window| window.observed).sum(),
            period_nanos: windows
                .iter()
                .map(|window| window.period)
                .max()
                .unwrap_or(0),
            lost: windows.iter().map(lost).sum(),
            ..Coverage::default()
        };
        let Some((first, last)) = windows.first().zip(windows.last()) else {
            return Ok((windows, coverage, None));
        };
        let days = Days(day_of(first.time)..=day_of(last.time));
        let mut scan = Scan::new(&self.database, selection, plans, range, days);
        if parts.len() > 1 {
            scan.keep_hosts_with(&type_key(&parts[0])).await?;
        }
        Ok((windows, coverage, Some(scan)))
    }

    /// Without `names`, it keeps as many labels as it can.
    async fn read_samples(
        &self,
        selection: &Selection,
        names: Option<&[&str]>,
        budget: &Budget,
        visit: Visitor<'_, Profile>,
    ) -> Result<Coverage> {
        let (_, mut coverage, scan) = self.survey(selection).await?;
        let Some(mut scan) = scan else {
            return Ok(coverage);
        };
        let grouping = match names {
            Some(names) => Grouping::Names(names),
            None if scan.count_hosts().await? <= MAX_HOSTS_APART => Grouping::Series,
            None => Grouping::Services,
        };
        let mut sums = Vec::new();
        let add = |sum| {
            sums.push(sum);
            Ok(budget.check(size_of_val(&sums[..]))?)
        };
        scan.stack_sums(grouping, add).await?;
        sums.sort_unstable_by_key(|sum: &StackSum| (sum.stack, sum.key));
        let groups = Groups::new(scan.groups(grouping).await?);
        let mut speller = Speller::new(&self.database, scan.days);
        for batch in sums.chunks(STACKS_A_BATCH) {
            let mut profile = speller.profile(&groups.label(batch)).await?;
            profile.profile_type = coverage.profile_type.clone();
            budget.check(size_of_val(&sums[..]) + speller.bytes)?;
            for sample in &profile.samples {
                let is_unnamed = |&at: &u32| profile.locations[at as usize].frames.is_empty();
                coverage.total += sample.weight;
                if sample.truncated.is_some() {
                    coverage.truncated += sample.weight;
                }
                if sample.stack.iter().any(is_unnamed) {
                    coverage.unnamed += sample.weight;
                }
            }
            visit(&profile)?;
        }
        Ok(coverage)
    }

    async fn read_hottest(
        &self,
        selection: &Selection,
        names: &[&str],
        limit: usize,
    ) -> Result<Hottest> {
        let (_, mut coverage, scan) = self.survey(selection).await?;
        let (mut profile, mut count) = (Profile::default(), 0);
        if let Some(mut scan) = scan {
            let grouping = Grouping::Names(names);
            let winners = scan.winners(grouping, limit).await?;
            if let Some(first) = winners.first() {
                count = first.count as usize;
                add(&mut coverage, first.totals);
            }
            let sums = Vec::from_iter(winners.iter().take(limit).map(|winner| winner.sum));
            let sums = Groups::new(scan.groups(grouping).await?).label(&sums);
            profile = Speller::new(&self.database, scan.days)
                .profile(&sums)
                .await?;
        }
        Ok(Hottest {
            profile,
            count,
            coverage,
        })
    }

    async fn read_totals(
        &self,
        selection: &Selection,
        grouping: Grouping<'_>,
        step_nanos: Option<i64>,
        budget: &Budget,
        visit: Visitor<'_, Step>,
    ) -> Result<Coverage> {
        let (windows, mut coverage, scan) = self.survey(selection).await?;
        let Some(mut scan) = scan else {
            return Ok(coverage);
        };
        let length = step_nanos.map(|nanos| (nanos / SECOND).max(1) as u64);
        let mut sums = Vec::new();
        let keep = |sum| {
            sums.push(sum);
            Ok(budget.check(size_of_val(&sums[..]))?)
        };
        scan.step_sums(grouping, length, keep).await?;
        sums.iter()
            .for_each(|sum: &StepSum| add(&mut coverage, sum.totals));
        let groups = Groups::new(scan.groups(grouping).await?);

        let step_of = |window: &Window| length.map_or(0, |length| u64::from(window.time) / length);
        for windows in windows.chunk_by(|a, b| step_of(a) == step_of(b)) {
            let step = step_of(&windows[0]);
            let later = &sums[sums.partition_point(|sum| sum.step < step)..];
            let its = later.iter().take_while(|sum| sum.step == step);
            visit(&Step {
                unix_nanos: i64::from(windows[0].time) * SECOND,
                observed_nanos: windows.iter().map(|window| window.observed).sum(),
                lost: windows.iter().map(lost).sum(),
                weights: (its.map(|sum| (groups.get(sum.key), sum.totals.all.into()))).collect(),
            })?;
        }
        Ok(coverage)
    }
}

fn lost(window: &Window) -> Weight {
    Weight {
        count: window.lost_samples,
        nanos: window.lost_weight,
    }
}

fn add(coverage: &mut Coverage, totals: Totals) {
    coverage.total += totals.all.into();
    coverage.truncated += totals.truncated.into();
    coverage.unnamed += totals.unnamed.into();
}

/// Labels by key. A key that is not here has none.
struct Groups(HashMap<u64, Arc<Labels>>, Arc<Labels>);

impl Groups {
    fn new(labels: HashMap<u64, Arc<Labels>>) -> Self {
        Self(labels, Arc::default())
    }

    fn get(&self, key: u64) -> Arc<Labels> {
        self.0.get(&key).unwrap_or(&self.1).clone()
    }

    fn label(&self, sums: &[StackSum]) -> Vec<(u64, Arc<Labels>, Weight)> {
        let labelled = |sum: &StackSum| (sum.stack, self.get(sum.key), sum.weight.into());
        sums.iter().map(labelled).collect()
    }
}

impl Source for Fleet {
    fn profile_types(&self) -> Answer<Vec<ProfileType>> {
        let has = |of: &ProfileType| self.stored.contains(of);
        let wall = WALL_PARTS.iter().all(has).then_some(ProfileType::WALL);
        let wall = wall.filter(|wall| !has(wall));
        Ok(self.stored.iter().cloned().chain(wall).collect())
    }

    fn held(&self, selection: &Selection) -> Answer<Option<Held>> {
        let Some(of) = self.parts(selection).into_iter().next() else {
            return Ok(None);
        };
        let budget = Budget {
            deadline: Some(Instant::now() + LOOK_LIMIT),
            ..Budget::default()
        };
        let windows = self.within(&budget, self.windows(&of, self.range(selection)))?;
        let ends = windows.first().zip(windows.last());
        Ok(ends.map(|(first, last)| Held {
            start_unix_nanos: i64::from(first.time) * SECOND,
            end_unix_nanos: i64::from(last.time) * SECOND + WINDOW_NANOS,
            resolution_nanos: WINDOW_NANOS,
        }))
    }

    fn samples(
        &self,
        selection: &Selection,
        budget: &Budget,
        visit: Visitor<Profile>,
    ) -> Answer<Coverage> {
        self.within(budget, self.read_samples(selection, None, budget, visit))
    }

    fn samples_by(
        &self,
        selection: &Selection,
        names: &[&str],
        budget: &Budget,
        visit: Visitor<Profile>,
    ) -> Answer<Coverage> {
        self.within(
            budget,
            self.read_samples(selection, Some(names), budget, visit),
        )
    }

    fn hottest(
        &self,
        selection: &Selection,
        group_by: &[&str],
        limit: usize,
        budget: &Budget,
    ) -> Answer<Hottest> {
        self.within(budget, self.read_hottest(selection, group_by, limit))
    }

    fn totals(
        &self,
        selection: &Selection,
        step_nanos: Option<i64>,
        budget: &Budget,
        visit: Visitor<Step>,
    ) -> Answer<Coverage> {
        let read = self.read_totals(selection, Grouping::Series, step_nanos, budget, visit);
        self.within(budget, read)
    }

    fn totals_by(
        &self,
        selection: &Selection,
        names: &[&str],
        step_nanos: Option<i64>,
        budget: &Budget,
        visit: Visitor<Step>,
    ) -> Answer<Coverage> {
        let read = self.read_totals(selection, Grouping::Names(names), step_nanos, budget, visit);
        self.within(budget, read)
    }
}
