//! Running totals of CPU time by service and by function, in a bounded number of series.
//!
//! Every sample is counted once by service and once by function. Time never moves from one series
//! to another, since that would show as a spike in `rate()`.

mod roster;

use std::sync::Arc;

use crate::intern::Map;
use crate::{Location, Profile, Weight, label};
use roster::Roster;

/// The name of a series that holds a remainder.
const OTHER: &str = "other";
const MAX_FUNCTION_BYTES: usize = 256;

pub struct CpuSeries {
    other: Arc<str>,
    services: Roster<Arc<str>>,
    other_services: Weight,
    /// By service and function.
    functions: Roster<(Arc<str>, Arc<str>)>,
    /// By service, the time that no function's series has.
    other_functions: Map<Arc<str>, Weight>,
}

impl CpuSeries {
    /// The remainder is one of `max_services`. The remainders of functions, one for each service,
    /// come on top of `max_functions`.
    pub fn new(max_services: usize, max_functions: usize) -> Self {
        Self {
            other: OTHER.into(),
            services: Roster::new(max_services.saturating_sub(1), 0.0),
            other_services: Weight::default(),
            functions: Roster::new(max_functions, roster::HOT),
            other_functions: Map::default(),
        }
    }

    pub fn add(&mut self, profile: &Profile) {
        let sets = profile.label_sets.iter();
        let names = Vec::from_iter(sets.map(|labels| labels.get(label::SERVICE_NAME)));
        let mut batch = Map::<Arc<str>, Weight>::default();
        for sample in &profile.samples {
            match names[sample.labels as usize].filter(|name| ***name != *OTHER) {
                Some(name) => *batch.entry(name.clone()).or_default() += sample.weight,
                None => self.other_services += sample.weight,
            }
        }
        let rest = self.services.add(profile.end_unix_nanos(), batch);
        self.other_services += rest.into_values().sum();

        if self.functions.capacity() > 0 {
            let counted_as =
                |name: Option<_>| name.map_or(&self.other, |name| self.counted_as(name));
            let services = Vec::from_iter(names.into_iter().map(counted_as).cloned());
            self.add_functions(profile, &services);
        }
    }

    /// `services` has the series of each label set.
    fn add_functions(&mut self, profile: &Profile, services: &[Arc<str>]) {
        let has_series = |service: &Arc<str>| **service == *OTHER || self.services.has(service);
        self.functions.retain(|(service, _)| has_series(service));
        self.other_functions
            .retain(|service, _| has_series(service));

        let mut batch = Map::<_, Weight>::default();
        for sample in &profile.samples {
            let service = services[sample.labels as usize].clone();
            let leaf = sample.stack.first();
            let function = leaf.map(|&at| function_at(&profile.locations[at as usize]));
            match function.filter(|name| **name != *OTHER && *service != *OTHER) {
                Some(function) => *batch.entry((service, function)).or_default() += sample.weight,
                None => *self.other_functions.entry(service).or_default() += sample.weight,
            }
        }
        for ((service, _), weight) in self.functions.add(profile.end_unix_nanos(), batch) {
            *self.other_functions.entry(service).or_default() += weight;
        }
    }

    /// Call this with each scrape. While there are scrapes, a new series waits at zero for one.
    pub fn mark_scraped(&mut self) {
        self.services.mark_scraped();
        self.functions.mark_scraped();
    }

    /// The series that the time of `service` now goes to.
    pub fn counted_as<'a>(&'a self, service: &'a Arc<str>) -> &'a Arc<str> {
        match self.services.counts(service) {
            true => service,
            false => &self.other,
        }
    }

    /// Every service's series, the remainder last.
    pub fn services(&self) -> impl Iterator<Item = (&Arc<str>, Weight)> {
        (self.services.iter()).chain([(&self.other, self.other_services)])
    }

    /// Self time by service and function, the remainders last.
    pub fn functions(&self) -> impl Iterator<Item = ([&Arc<str>; 2], Weight)> {
        let named = self.functions.iter();
        let named = named.map(|((service, function), weight)| ([service, function], weight));
        let services = self.services().filter(|_| self.functions.capacity() > 0);
        named.chain(services.map(|(service, _)| {
            let rest = self.other_functions.get(service).copied();
            ([service, &self.other], rest.unwrap_or_default())
        }))
    }
}

/// Addresses would change with each build, so the nameless code of a file counts as one function.
fn function_at(location: &Location) -> Arc<str> {
    let name = match location.frames.first() {
        Some(frame) => frame.function.clone(),
        None => format!("[unnamed in {}]", location.module.name()).into(),
    };
    match name.len() > MAX_FUNCTION_BYTES {
        true => format!("{}…", &name[..name.floor_char_boundary(MAX_FUNCTION_BYTES)]).into(),
        false => name,
    }
}
