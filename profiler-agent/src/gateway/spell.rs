//! From the IDs of stacks to a profile.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use profiler_store::{Labels, Location, Profile, Sample, Weight};

use super::database::{Database, Parameters};
use super::rows::{Days, LocationRow, unless_empty};

/// They are sorted, so each request reads its own part of a table.
const IDS_A_REQUEST: usize = 100_000;
/// A replica may have a sample before it has the sample's stack.
const MISSING: &str = "not yet replicated";

pub struct Speller<'a> {
    database: &'a Database,
    days: Days,
    locations: HashMap<u64, Arc<Location>>,
    /// What the locations take.
    pub bytes: usize,
    /// Whether some stack has been cut short because a row was missing.
    pub has_missed: bool,
}

impl<'a> Speller<'a> {
    pub fn new(database: &'a Database, days: Days) -> Self {
        Self {
            database,
            days,
            locations: HashMap::default(),
            bytes: 0,
            has_missed: false,
        }
    }

    /// A profile with one sample for each of `sums`, in their order.
    pub async fn profile(&mut self, sums: &[(u64, Arc<Labels>, Weight)]) -> Result<Profile> {
        let stacks = self
            .stacks(sums.iter().map(|(id, ..)| *id).collect())
            .await?;
        let mut positions = HashMap::<u64, Option<u32>>::default();
        let used = stacks.values().flat_map(|(_, locations)| locations);
        used.for_each(|&id| _ = positions.entry(id).or_default());
        let new = positions
            .keys()
            .filter(|id| !self.locations.contains_key(id));
        self.fetch_locations(new.copied().collect()).await?;

        let mut profile = Profile::default();
        for (id, position) in &mut positions {
            if let Some(location) = self.locations.get(id) {
                *position = Some(profile.locations.len() as u32);
                profile.locations.push(location.clone());
            }
        }
        let mut sets = HashMap::default();
        for (id, labels, weight) in sums {
            let labels = *sets.entry(Arc::as_ptr(labels).addr()).or_insert_with(|| {
                profile.label_sets.push(labels.clone());
                profile.label_sets.len() as u32 - 1
            });
            let found = stacks.get(id);
            let ids = found.map_or(&[][..], |(_, locations)| locations);
            let stack = Vec::from_iter(ids.iter().map_while(|id| positions[id]));
            let found = found.filter(|_| stack.len() == ids.len());
            self.has_missed |= found.is_none();
            profile.samples.push(Sample {
                labels,
                stack,
                truncated: unless_empty(
                    found.map_or_else(|| MISSING.into(), |found| found.0.clone()),
                ),
                weight: *weight,
            });
        }
        Ok(profile)
    }

    /// The reason for its truncation and the locations of each, in its latest revision.
    async fn stacks(&self, ids: Vec<u64>) -> Result<HashMap<u64, (Arc<str>, Vec<u64>)>> {
        let mut stacks = HashMap::default();
        for (is_wanted, parameters) in requests(ids) {
            let sql = format!(
                "SELECT id, any(truncated), argMax(locations, revision) FROM stacks
                WHERE {} AND {is_wanted} GROUP BY id",
                self.days
            );
            let add = |(id, truncated, locations): (u64, Arc<str>, Vec<u64>)| {
                stacks.insert(id, (truncated, locations));
                Ok(())
            };
            self.database.each(&sql, &parameters, add).await?;
        }
        Ok(stacks)
    }

    async fn fetch_locations(&mut self, ids: Vec<u64>) -> Result<()> {
        for (is_wanted, parameters) in requests(ids) {
            let (columns, days) = (LocationRow::columns(), &self.days);
            let sql = format!(
                "SELECT {columns} FROM locations WHERE {days} AND {is_wanted} LIMIT 1 BY id"
            );
            let add = |row: LocationRow| {
                self.bytes += row.bytes();
                self.locations.insert(row.id, row.into_location().into());
                Ok(())
            };
            self.database.each(&sql, &parameters, add).await?;
        }
        Ok(())
    }
}

/// For each request, its condition.
fn requests(mut ids: Vec<u64>) -> Vec<(String, Parameters)> {
    ids.sort_unstable();
    ids.dedup();
    let requests = ids.chunks(IDS_A_REQUEST).map(|ids| {
        let mut parameters = Parameters::default();
        (parameters.among(ids), parameters)
    });
    requests.collect()
}
