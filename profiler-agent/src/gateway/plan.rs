//! Which windows there are, and which roll-ups may stand in for them.
//!
//! A roll-up is a cache. Each of its rows counts the copies of profiles that went into it, and
//! those only ever grow. So it is current exactly when its count is that of its windows. One that is
//! outdated, half written or missing is passed over for finer ones, and at last for the profiles.

use std::ops::Range;

use anyhow::Result;
use foldhash::HashMap;
use profiler_store::WINDOW_NANOS;
use serde::Deserialize;

use super::database::{Database, Parameters};
use super::rows::{DAY, SECOND};

pub const WINDOW: u32 = (WINDOW_NANOS / SECOND) as u32;
pub const HOUR: u32 = 3600;
/// Tier 0 serves only the ends of recent ranges.
pub const FINEST_KEPT_SECONDS: u32 = DAY;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// A row for each service, with its stacks.
    Stacks,
    /// A row for each series, with only its totals.
    Instances,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Tier {
    /// As it is stored.
    pub number: u8,
    pub seconds: u32,
    pub detail: Detail,
}

/// Of each detail, finest first.
pub const TIERS: [Tier; 6] = [
    Tier::new(0, WINDOW, Detail::Stacks),
    Tier::new(1, 60, Detail::Stacks),
    Tier::new(2, 600, Detail::Stacks),
    Tier::new(3, HOUR, Detail::Stacks),
    Tier::new(4, 600, Detail::Instances),
    Tier::new(5, HOUR, Detail::Instances),
];

impl Tier {
    const fn new(number: u8, seconds: u32, detail: Detail) -> Self {
        Self {
            number,
            seconds,
            detail,
        }
    }

    /// The times of the roll-up that holds `time`.
    pub fn bucket(self, time: u32) -> Range<u32> {
        let start = time - time % self.seconds;
        start..start.saturating_add(self.seconds)
    }
}

/// What the whole fleet has sent of one window.
#[derive(Clone, Copy, Deserialize)]
pub struct Window {
    pub time: u32,
    pub copies: u64,
    /// By the host that observed most of it.
    pub observed: u64,
    pub period: u64,
    pub lost_samples: u64,
    pub lost_weight: u64,
}

/// In order of time. They come from the projection, so no profile is read.
pub async fn windows(
    database: &Database,
    type_key: &str,
    range: &Range<u32>,
) -> Result<Vec<Window>> {
    let mut parameters = Parameters::default();
    let (of_type, Range { start, end }) = (parameters.text(type_key), range);
    let sql = format!(
        "WITH groupUniqArrayIf((id, lost_samples, lost_weight), lost_samples > 0) AS losses
        SELECT time, sum(copies), max(observed), max(period),
            arraySum(loss -> loss.2, losses), arraySum(loss -> loss.3, losses)
        FROM profiles WHERE type = {of_type} AND time >= {start} AND time < {end}
        GROUP BY time ORDER BY time"
    );
    database.all(&sql, &parameters).await
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Nowhere,
    Profiles,
    Rollups(Tier),
}

/// Where to read each window of one type.
pub struct Plan {
    pub type_key: String,
    /// Every window of some range, in order.
    pub windows: Vec<(Window, Place)>,
}

impl Plan {
    /// Reads the windows that are `wanted`, from the profiles.
    pub fn new(type_key: &str, windows: &[Window], wanted: impl Fn(&Window) -> bool) -> Self {
        let place = |window: &Window| match wanted(window) {
            true => (*window, Place::Profiles),
            false => (*window, Place::Nowhere),
        };
        Self {
            type_key: type_key.to_owned(),
            windows: windows.iter().map(place).collect(),
        }
    }

    /// Moves windows from the profiles to the current roll-ups of `tier` that lie within `range`.
    pub async fn prefer(
        &mut self,
        database: &Database,
        tier: Tier,
        range: &Range<u32>,
    ) -> Result<()> {
        let place = Place::Rollups(tier);
        let together = |(a, _): &(Window, Place), (b, _): &(Window, Place)| {
            tier.bucket(a.time) == tier.bucket(b.time)
        };
        for bucket in self.windows.chunk_by_mut(together) {
            let Range { start, end } = tier.bucket(bucket[0].0.time);
            let is_free = bucket.iter().all(|(_, place)| *place == Place::Profiles);
            if is_free && range.start <= start && end <= range.end {
                bucket.iter_mut().for_each(|window| window.1 = place);
            }
        }
        let Some(times) = self.times(|other| other == place) else {
            return Ok(());
        };
        let mut parameters = Parameters::default();
        let of_type = parameters.text(&self.type_key);
        let sql = format!(
            "SELECT time, sum(copies) FROM rollups FINAL
            WHERE type = {of_type} AND ({times}) GROUP BY time"
        );
        let rolled = database.all::<(u32, u64)>(&sql, &parameters).await?;
        let rolled = HashMap::from_iter(rolled);
        for bucket in self.windows.chunk_by_mut(together) {
            let copies: u64 = bucket.iter().map(|(window, _)| window.copies).sum();
            let has = rolled.get(&tier.bucket(bucket[0].0.time).start);
            if bucket[0].1 == place && has.is_none_or(|&has| has < copies) {
                (bucket.iter_mut()).for_each(|window| window.1 = Place::Profiles);
            }
        }
        Ok(())
    }

    /// The condition on the rows of the places that are `wanted`, unless there are none.
    fn times(&self, wanted: impl Fn(Place) -> bool) -> Option<String> {
        let runs = self.windows.chunk_by(|a, b| a.1 == b.1);
        let runs = runs.filter(|run| wanted(run[0].1)).map(|run| {
            let (first, last) = (run[0].0.time, run[run.len() - 1].0.time);
            match run[0].1 {
                Place::Rollups(tier) => {
                    let (number, first) = (tier.number, tier.bucket(first).start);
                    format!("tier = {number} AND time BETWEEN {first} AND {last}")
                }
                _ => format!("time BETWEEN {first} AND {last}"),
            }
        });
        Some(Vec::from_iter(runs).join(" OR ")).filter(|runs| !runs.is_empty())
    }

    /// A `SELECT` for each table. Together they give each sample once.
    pub fn selects(
        &self,
        columns: &str,
        condition: &str,
        parameters: &mut Parameters,
    ) -> Vec<String> {
        let of_type = parameters.text(&self.type_key);
        let tables = [
            ("profiles", self.times(|place| place == Place::Profiles)),
            (
                "rollups",
                self.times(|place| matches!(place, Place::Rollups(_))),
            ),
        ];
        let selects = tables.into_iter().filter_map(|(table, times)| {
            Some(format!(
                "SELECT {columns} FROM {table} FINAL
                WHERE type = {of_type} AND ({}) AND {condition}",
                times?
            ))
        });
        selects.collect()
    }
}
