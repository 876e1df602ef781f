//! Running totals by the value of a label, in a bounded number of series.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::intern::Map;
use crate::{Profile, Weight};

/// How long a series must be idle before a newcomer may take its place.
const IDLE_NANOS: i64 = 3600 * 1_000_000_000;

/// Every sample is counted in exactly one series, and time never moves between series: that
/// would show as a spike in `rate()`.
#[derive(Clone, Debug)]
pub struct CappedSeries {
    label: &'static str,
    /// The most series, besides the remainder.
    capacity: usize,
    series: Map<Arc<str>, Series>,
    other: Weight,
}

#[derive(Clone, Debug, Default)]
struct Series {
    weight: Weight,
    last_seen_unix_nanos: i64,
}

impl CappedSeries {
    /// The name of the series that holds the remainder.
    pub const OTHER: &str = "other";

    /// Totals by `label`, in at most `max_series` series, of which the remainder is one.
    pub fn new(label: &'static str, max_series: usize) -> Self {
        Self {
            label,
            capacity: max_series.saturating_sub(1),
            series: Map::default(),
            other: Weight::default(),
        }
    }

    pub fn add(&mut self, profile: &Profile) {
        let now = profile.end_unix_nanos();
        let mut newcomers = Map::<&Arc<str>, Weight>::default();
        for sample in &profile.samples {
            let value = profile.label_sets[sample.labels as usize].get(self.label);
            let Some(value) = value.filter(|value| ***value != *Self::OTHER) else {
                self.other += sample.weight;
                continue;
            };
            match self.series.get_mut(value) {
                Some(series) => {
                    series.weight += sample.weight;
                    series.last_seen_unix_nanos = now;
                }
                None => *newcomers.entry(value).or_default() += sample.weight,
            }
        }

        if self.series.len() + newcomers.len() > self.capacity {
            let horizon = now.saturating_sub(IDLE_NANOS);
            (self.series).retain(|_, series| series.last_seen_unix_nanos > horizon);
            newcomers.sort_by_key(|_, weight| Reverse(weight.nanos));
        }
        for (value, weight) in newcomers {
            if self.series.len() < self.capacity {
                let series = Series {
                    weight,
                    last_seen_unix_nanos: now,
                };
                self.series.insert(value.clone(), series);
            } else {
                self.other += weight;
            }
        }
    }

    /// Every series, the remainder last.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Weight)> {
        let named = self.series.iter();
        let named = named.map(|(value, series)| (&**value, series.weight));
        named.chain([(Self::OTHER, self.other)])
    }
}
