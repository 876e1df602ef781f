//! Names the frames of stripped programs, once for the fleet.
//!
//! Samples refer to a stack by an ID that stays, so a new revision of its row names its whole history.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use profiler_store::{Labels, Location, Profile, Sample, Weight};
use tokio::time::{sleep, timeout};

use super::Shared;
use super::database::Parameters;
use super::rows::{DAY, Days, LocationRow, Site, StackRow, day_of, now};
use super::spell::Speller;
use crate::symbolize::{DebugOptions, name_profile};

const MIN_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// So often, missing files are looked for again, and days before yesterday are looked at.
const RETRY_AFTER: Duration = Duration::from_secs(5 * 60);
/// Ends a wait for a server that has vanished. What has been done by then stays.
const PASS_LIMIT: Duration = Duration::from_secs(3600);
const PROBED_LOCATIONS: usize = 10_000;
const STACKS_A_PAGE: usize = 50_000;

struct Namer {
    shared: Arc<Shared>,
    options: DebugOptions,
    /// Build IDs and days for which no file was of use, and since when.
    absent: HashMap<(String, u16), Instant>,
    last_full_pass: Option<Instant>,
}

pub async fn keep_naming(shared: Arc<Shared>, options: DebugOptions) {
    let mut duties = shared.duties.subscribe();
    let mut namer = Namer {
        shared,
        options,
        absent: HashMap::default(),
        last_full_pass: None,
    };
    while duties.wait_for(|duties| duties.names).await.is_ok() {
        let started = Instant::now();
        let passed = timeout(PASS_LIMIT, namer.pass()).await;
        if let Err(error) = passed.context("it takes too long").flatten() {
            namer.shared.complain("cannot name frames", &error);
        }
        // Each pass parses its files anew, so a long one earns a longer rest.
        sleep((4 * started.elapsed()).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}

impl Namer {
    async fn pass(&mut self) -> Result<()> {
        self.absent.retain(|_, since| since.elapsed() < RETRY_AFTER);
        let is_full = (self.last_full_pass).is_none_or(|last| last.elapsed() >= RETRY_AFTER);
        let oldest = if is_full {
            self.shared.oldest()
        } else {
            now() - DAY
        };
        let sql = format!(
            "SELECT DISTINCT toString(arrayJoin(lacks)), day FROM stacks FINAL
            WHERE day >= {} ORDER BY day DESC",
            day_of(oldest)
        );
        let none = Parameters::default();
        for wanted in self
            .shared
            .database
            .all::<(String, u16)>(&sql, &none)
            .await?
        {
            let (build_id, day) = &wanted;
            if self.absent.contains_key(&wanted) {
                continue;
            }
            if !self.has_file(build_id, *day).await? {
                self.absent.insert(wanted, Instant::now());
                continue;
            }
            let mut from = Some(0);
            while let Some(first) = from {
                from = self.name_page(build_id, *day, first).await?;
            }
        }
        if is_full {
            self.last_full_pass = Some(Instant::now());
        }
        Ok(())
    }

    async fn name(&self, profile: Profile) -> Result<Profile> {
        let options = self.options.clone();
        let name = move || name_profile(profile, &options, &mut |_| ControlFlow::Continue(()));
        tokio::task::spawn_blocking(name).await?
    }

    /// Whether any of a build's nameless locations can be named.
    async fn has_file(&self, build_id: &str, day: u16) -> Result<bool> {
        let mut parameters = Parameters::default();
        let (columns, build_id) = (LocationRow::columns(), parameters.text(build_id));
        let sql = format!(
            "SELECT {columns} FROM locations
            WHERE day = {day} AND build_id = {build_id} AND NOT named LIMIT {PROBED_LOCATIONS}"
        );
        let rows: Vec<LocationRow> = self.shared.database.all(&sql, &parameters).await?;
        let alone = |at| Sample {
            labels: 0,
            stack: vec![at],
            truncated: None,
            weight: Weight::default(),
        };
        let probe = Profile {
            samples: (0..rows.len() as u32).map(alone).collect(),
            locations: rows
                .into_iter()
                .map(|row| row.into_location().into())
                .collect(),
            label_sets: vec![Arc::default()],
            ..Profile::default()
        };
        let is_named = |at: &Arc<Location>| !at.frames.is_empty();
        Ok(self.name(probe).await?.locations.iter().any(is_named))
    }

    /// Names some stacks that lack a build's names, from the ID `first`. Returns where to go on.
    async fn name_page(&self, build_id: &str, day: u16, first: u64) -> Result<Option<u64>> {
        let (database, mut parameters) = (&self.shared.database, Parameters::default());
        let sql = format!(
            "SELECT id, revision, lacks FROM stacks FINAL
            WHERE day = {day} AND id >= {first} AND has(lacks, {}) ORDER BY id LIMIT {STACKS_A_PAGE}",
            parameters.text(build_id)
        );
        let page: Vec<(u64, u32, Vec<Arc<str>>)> = database.all(&sql, &parameters).await?;
        // A label of its own keeps each from merging with another, and so in its place.
        let apart = page.iter().map(|(id, ..)| {
            let labels = Labels::from([("id".into(), id.to_string().into())]);
            (*id, Arc::new(labels), Weight::default())
        });
        let mut speller = Speller::new(database, Days(day..=day));
        let profile = speller.profile(&Vec::from_iter(apart)).await?;
        ensure!(!speller.has_missed, "a replica is behind");
        let named = self.name(profile).await?;

        let sites = Vec::from_iter(named.locations.into_iter().map(Site::new));
        let stacks = page.iter().zip(&named.samples);
        let stacks = stacks.map(|((id, revision, lacked), sample)| {
            let sites = Vec::from_iter(sample.stack.iter().map(|&at| &sites[at as usize]));
            let truncated = sample.truncated.as_deref().unwrap_or_default();
            let mut row = StackRow::new(day, *id, &sites, truncated);
            row.revision = revision + 1;
            (row.lacks).retain(|other| **other != *build_id && lacked.contains(other));
            row
        });
        let stacks = Vec::from_iter(stacks);
        let locations = Vec::from_iter(sites.iter().map(|site| LocationRow::new(day, site)));
        database.insert("locations", &locations).await?;
        database.insert("stacks", &stacks).await?;
        (self.shared.metrics.named_stacks).inc_by(stacks.len() as u64);
        let last = page.get(STACKS_A_PAGE - 1);
        Ok(last.and_then(|(id, ..)| id.checked_add(1)))
    }
}
