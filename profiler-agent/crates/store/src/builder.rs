//! Merging of profiles.

use std::sync::Arc;

use indexmap::map::Entry;

use crate::intern::{Map, Set, intern};
use crate::{Labels, Location, Profile, ProfileType, Sample, Tick, Weight};

/// A sample's entry in a table that is partly empty, and the allocation of its stack.
const SAMPLE_BYTES: usize = 128;
const LABEL_BYTES: usize = 96;
/// A location, a function or a label set, with its texts.
pub(crate) const NAMED_BYTES: usize = 400;

/// Builds a profile in which equal locations, label sets and stacks appear once.
#[derive(Debug, Default)]
pub struct ProfileBuilder {
    /// That of the profile added last.
    profile_type: ProfileType,
    /// Start and end, in nanoseconds since the epoch.
    range: Option<(i64, i64)>,
    period_nanos: u64,
    locations: Set<Arc<Location>>,
    label_sets: Set<Arc<Labels>>,
    samples: Map<SampleKey, Weight>,
    lost: Weight,
    ticks: Vec<Tick>,
    /// What the stacks and label sets hold.
    heap_bytes: usize,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SampleKey {
    labels: u32,
    stack: Vec<u32>,
    truncated: Option<Arc<str>>,
}

impl ProfileBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds every sample of `profile`, and extends the time range to hold it.
    pub fn add(&mut self, profile: &Profile) {
        self.add_header(profile);
        let mut remap = self.remap(&profile.locations, &profile.label_sets);
        let samples = Vec::from_iter(profile.samples.iter().map(|sample| remap.add(sample)));
        self.add_ticks(&profile.ticks, &samples);
    }

    /// `samples` has this builder's index for each sample that the ticks refer to.
    pub fn add_ticks(&mut self, ticks: &[Tick], samples: &[u32]) {
        self.ticks.extend(ticks.iter().map(|tick| Tick {
            sample: samples[tick.sample as usize],
            ..*tick
        }));
    }

    /// Prepares to add samples whose indexes point into these tables.
    fn remap<'a>(
        &'a mut self,
        locations: &'a [Arc<Location>],
        label_sets: &'a [Arc<Labels>],
    ) -> Remap<'a> {
        Remap {
            builder: self,
            locations,
            label_sets,
            location_ids: vec![None; locations.len()],
            label_ids: vec![None; label_sets.len()],
        }
    }

    fn add_header(&mut self, profile: &Profile) {
        let (start, end) = (profile.start_unix_nanos, profile.end_unix_nanos());
        // A profile that states no time must not stretch the range back to 1970.
        if (start, end) != (0, 0) {
            let (first, last) = self.range.unwrap_or((start, end));
            self.range = Some((first.min(start), last.max(end)));
        }
        self.period_nanos = self.period_nanos.max(profile.period_nanos);
        self.lost += profile.lost;
        self.profile_type.clone_from(&profile.profile_type);
    }

    /// The index of `location`, for [`Self::add_sample`].
    pub fn intern_location(&mut self, location: Arc<Location>) -> u32 {
        intern(&mut self.locations, location)
    }

    /// The index of `labels`, for [`Self::add_sample`].
    pub fn intern_labels(&mut self, labels: Arc<Labels>) -> u32 {
        let bytes = labels.len() * LABEL_BYTES;
        let (index, is_new) = self.label_sets.insert_full(labels);
        self.heap_bytes += if is_new { bytes } else { 0 };
        index as u32
    }

    /// Adds a sample whose indexes came from this builder, and returns its own.
    pub fn add_sample(&mut self, sample: Sample) -> u32 {
        let key = SampleKey {
            labels: sample.labels,
            stack: sample.stack,
            truncated: sample.truncated,
        };
        let entry = self.samples.entry(key);
        if let Entry::Vacant(new) = &entry {
            self.heap_bytes += size_of_val(&new.key().stack[..]);
        }
        let index = entry.index() as u32;
        *entry.or_default() += sample.weight;
        index
    }

    /// An estimate of the memory held.
    pub fn bytes(&self) -> usize {
        let named = self.locations.len() + self.label_sets.len();
        self.heap_bytes + self.samples.len() * SAMPLE_BYTES + named * NAMED_BYTES
    }

    pub fn build(self) -> Profile {
        let (start, end) = self.range.unwrap_or_default();
        let samples = self.samples.into_iter().map(|(key, weight)| Sample {
            labels: key.labels,
            stack: key.stack,
            truncated: key.truncated,
            weight,
        });
        Profile {
            profile_type: self.profile_type,
            start_unix_nanos: start,
            duration_nanos: end.abs_diff(start),
            period_nanos: self.period_nanos,
            locations: self.locations.into_iter().collect(),
            label_sets: self.label_sets.into_iter().collect(),
            samples: samples.collect(),
            lost: self.lost,
            ticks: self.ticks,
        }
    }
}

impl Profile {
    /// The samples whose stacks pass through a location that is `wanted`.
    pub fn through(&self, wanted: impl Fn(&Location) -> bool) -> Self {
        let is_wanted = Vec::from_iter(self.locations.iter().map(|at| wanted(at)));
        let passes = |sample: &Sample| sample.stack.iter().any(|&at| is_wanted[at as usize]);
        let kept = Vec::from_iter((0..self.samples.len()).filter(|&at| passes(&self.samples[at])));
        let ticks = self.ticks.iter().filter_map(|tick| {
            let sample = kept.binary_search(&(tick.sample as usize)).ok()? as u32;
            Some(Tick { sample, ..*tick })
        });
        Self {
            ticks: ticks.collect(),
            ..self.with_samples(kept.iter().map(|&at| &self.samples[at]))
        }
    }

    /// Only these samples, with the locations and labels that they use, and no ticks.
    pub fn with_samples<'a>(&self, samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let (mut locations, mut label_sets) =
            (Used::of(&self.locations), Used::of(&self.label_sets));
        let samples = samples.into_iter().map(|sample| Sample {
            labels: label_sets.index(sample.labels),
            stack: sample.stack.iter().map(|&at| locations.index(at)).collect(),
            truncated: sample.truncated.clone(),
            weight: sample.weight,
        });
        Self {
            profile_type: self.profile_type.clone(),
            samples: samples.collect(),
            locations: locations.used,
            label_sets: label_sets.used,
            ticks: Vec::new(),
            ..*self
        }
    }
}

/// The entries of a table that are asked for, in that order.
struct Used<'a, T> {
    all: &'a [Arc<T>],
    indexes: Vec<Option<u32>>,
    used: Vec<Arc<T>>,
}

impl<'a, T> Used<'a, T> {
    fn of(all: &'a [Arc<T>]) -> Self {
        Self {
            all,
            indexes: vec![None; all.len()],
            used: Vec::new(),
        }
    }

    fn index(&mut self, old: u32) -> u32 {
        *self.indexes[old as usize].get_or_insert_with(|| {
            self.used.push(self.all[old as usize].clone());
            self.used.len() as u32 - 1
        })
    }
}

/// Hashes each location and label set once, and only if a sample uses it.
struct Remap<'a> {
    builder: &'a mut ProfileBuilder,
    locations: &'a [Arc<Location>],
    label_sets: &'a [Arc<Labels>],
    location_ids: Vec<Option<u32>>,
    label_ids: Vec<Option<u32>>,
}

impl Remap<'_> {
    pub fn add(&mut self, sample: &Sample) -> u32 {
        let set = sample.labels as usize;
        let labels = *self.label_ids[set]
            .get_or_insert_with(|| self.builder.intern_labels(self.label_sets[set].clone()));
        let stack = sample.stack.iter().map(|&at| at as usize).map(|at| {
            *self.location_ids[at]
                .get_or_insert_with(|| self.builder.intern_location(self.locations[at].clone()))
        });
        let stack = stack.collect();
        self.builder.add_sample(Sample {
            labels,
            stack,
            truncated: sample.truncated.clone(),
            weight: sample.weight,
        })
    }
}
