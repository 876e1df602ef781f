//! The samples between two drains, summed by stack and not yet named.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use profiler_common::unwind::Ending;
use profiler_store::{Labels, Location, Profile, ProfileBuilder, Sample, Tick, Weight};

use super::Measure;
use super::settings::Measures;
use crate::history::now_unix_nanos;
use crate::process::{Module, Modules, OpenFile};
use crate::symbolize::{NamedSites, is_tracing};

/// An instruction that was on some stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// This address must not leave the process.
    Kernel(u64),
    User {
        module: u32,
        /// As in [`profiler_store::Location::address`].
        address: u64,
        /// False for an instruction that was interrupted.
        is_call: bool,
    },
    /// One that was named as it was sampled, by its key in [`Window::named`].
    Named(usize),
}

/// All that a stack is counted under, besides its sites.
pub(super) struct Owner {
    pub measure: usize,
    pub labels: Arc<Labels>,
    pub ending: Ending,
    pub pid: u32,
    pub tid: u32,
}

/// A stack that belongs to no window, with all that its sites refer to.
pub(super) struct HeldStack {
    sites: Vec<Site>,
    modules: Vec<Arc<Module>>,
    named: Vec<Arc<Location>>,
}

impl HeldStack {
    pub fn modules(&self) -> impl Iterator<Item = &Arc<Module>> {
        self.modules.iter()
    }

    pub fn keep_only_kernel(&mut self) {
        self.sites.retain(|site| matches!(site, Site::Kernel(_)));
    }
}

pub struct Window {
    started: Instant,
    start_unix_nanos: i64,
    duration_nanos: u64,
    /// By measure.
    lost: Vec<Weight>,
    /// What turns a sample's time into Unix time, if times are kept.
    clock_offset: Option<i64>,
    pub sites: Vec<Site>,
    site_numbers: HashMap<Site, u32>,
    /// By number, the names of kernel sites whose code has since been freed.
    pub retired: HashMap<u32, Arc<str>>,
    /// The modules of the sites, each with its file if that could be opened.
    pub modules: HashMap<u32, (Arc<Module>, Option<Arc<OpenFile>>)>,
    /// By address, which cannot be reused while this holds the value.
    pub named: HashMap<usize, Arc<Location>>,
    label_sets: Vec<Arc<Labels>>,
    /// By address, which cannot be reused while `label_sets` holds the value.
    label_numbers: HashMap<usize, u32>,
    /// Keyed by the numbers of the sites, leaf first, then of the labels, the ending and the measure.
    stacks: HashMap<Box<[u32]>, Weight>,
    /// By the same keys. Empty unless times are kept.
    ticks: HashMap<Box<[u32]>, Vec<Tick>>,
    /// The key being built.
    key: Vec<u32>,
    /// How many sites there were before it.
    counted_sites: usize,
}

impl Window {
    pub(super) fn starting_now(keeps_times: bool) -> Self {
        let offset = || now_unix_nanos() - crate::sys::monotonic_nanos() as i64;
        Self::with_clock_offset(keeps_times.then(offset))
    }

    fn with_clock_offset(clock_offset: Option<i64>) -> Self {
        Self {
            started: Instant::now(),
            start_unix_nanos: now_unix_nanos(),
            duration_nanos: 0,
            lost: Vec::new(),
            clock_offset,
            sites: Vec::new(),
            site_numbers: HashMap::default(),
            retired: HashMap::default(),
            modules: HashMap::default(),
            named: HashMap::default(),
            label_sets: Vec::new(),
            label_numbers: HashMap::default(),
            stacks: HashMap::default(),
            ticks: HashMap::default(),
            key: Vec::new(),
            counted_sites: 0,
        }
    }

    pub(super) fn add_module(&mut self, module: &Arc<Module>) {
        self.modules
            .entry(module.id)
            .or_insert_with(|| (module.clone(), None));
    }

    pub(super) fn add_named(&mut self, location: Arc<Location>) -> Site {
        let key = Arc::as_ptr(&location).addr();
        self.named.entry(key).or_insert(location);
        Site::Named(key)
    }

    /// Adds a caller to the stack being built.
    pub(super) fn push(&mut self, site: Site) {
        self.key
            .push(*self.site_numbers.entry(site).or_insert_with(|| {
                self.sites.push(site);
                self.sites.len() as u32 - 1
            }));
    }

    /// Settles the name of the sites so far at these addresses, which other code may take next.
    pub(super) fn retire_kernel_code(&mut self, addresses: &Range<u64>, name: &Arc<str>) {
        let is_freed =
            |site: &Site| matches!(site, Site::Kernel(address) if addresses.contains(address));
        let freed = self.site_numbers.extract_if(|site, _| is_freed(site));
        self.retired
            .extend(freed.map(|(_, number)| (number, name.clone())));
    }

    /// Takes out the stack that has been built, and starts the next.
    pub(super) fn hold_stack(&mut self) -> HeldStack {
        let sites = Vec::from_iter(self.key.iter().map(|&number| self.sites[number as usize]));
        let (mut modules, mut named) = (Vec::<Arc<Module>>::new(), Vec::new());
        for site in &sites {
            match site {
                Site::User { module, .. } if modules.iter().all(|known| known.id != *module) => {
                    modules.push(self.modules[module].0.clone());
                }
                Site::Named(key) => named.push(self.named[key].clone()),
                _ => {}
            }
        }
        self.discard_stack();
        HeldStack {
            sites,
            modules,
            named,
        }
    }

    pub(super) fn push_held(&mut self, stack: &HeldStack) {
        stack.modules().for_each(|module| self.add_module(module));
        for location in &stack.named {
            self.add_named(location.clone());
        }
        stack.sites.iter().for_each(|&site| self.push(site));
    }

    /// Counts the stack that has been built, and starts the next.
    pub(super) fn add_stack(&mut self, owner: &Owner, weight: Weight, time_nanos: u64) {
        let labels = *self
            .label_numbers
            .entry(Arc::as_ptr(&owner.labels).addr())
            .or_insert_with(|| {
                self.label_sets.push(owner.labels.clone());
                self.label_sets.len() as u32 - 1
            });
        self.key
            .extend([labels, owner.ending as u32, owner.measure as u32]);
        match self.stacks.get_mut(&self.key[..]) {
            Some(sum) => *sum += weight,
            None => drop(self.stacks.insert(self.key[..].into(), weight)),
        }
        if let Some(offset) = self.clock_offset {
            let tick = Tick {
                sample: 0,
                pid: owner.pid,
                tid: owner.tid,
                unix_nanos: offset + time_nanos as i64,
                nanos: weight.nanos,
            };
            self.ticks
                .entry(self.key[..].into())
                .or_default()
                .push(tick);
        }
        self.key.clear();
        self.counted_sites = self.sites.len();
    }

    /// Leaves no site of the stack that has been built, and starts the next.
    pub(super) fn discard_stack(&mut self) {
        for site in self.sites.drain(self.counted_sites..) {
            self.site_numbers.remove(&site);
        }
        self.key.clear();
    }

    /// Returns what has been gathered, and starts afresh.
    pub(super) fn end(&mut self, lost: Vec<Weight>, modules: &Modules) -> Self {
        let mut ended = std::mem::replace(self, Self::with_clock_offset(self.clock_offset));
        ended.duration_nanos = (self.started - ended.started).as_nanos() as u64;
        ended.lost = lost;
        for (module, file) in ended.modules.values_mut() {
            *file = modules.file(module).cloned();
        }
        ended
    }

    /// The numbers of the sites in each distinct stack, leaf first.
    pub fn stacks(&self) -> impl Iterator<Item = &[u32]> {
        self.stacks.keys().map(|key| &key[..key.len() - 3])
    }

    /// One for each measure.
    pub(super) fn into_profiles(self, sites: &NamedSites, measures: &Measures) -> Vec<Profile> {
        let all = measures.all.iter().enumerate();
        all.map(|(number, measure)| Profile {
            profile_type: measure.profile_type(),
            start_unix_nanos: self.start_unix_nanos,
            duration_nanos: self.duration_nanos,
            period_nanos: measure.period(measures.period_nanos),
            lost: self.lost[number],
            ..self.samples_of(number, measure, sites)
        })
        .collect()
    }

    fn samples_of(&self, number: usize, measure: &Measure, sites: &NamedSites) -> Profile {
        // Kernel sites in one function become one location, so their stacks are summed again.
        let mut builder = ProfileBuilder::new();
        let locate = match measure {
            Measure::Cpu => sites.intern(&mut builder, |_| false),
            _ => sites.intern(&mut builder, is_tracing),
        };
        let labels = self.label_sets.iter().cloned();
        let labels = Vec::from_iter(labels.map(|labels| builder.intern_labels(labels)));
        let reasons: Vec<Option<Arc<str>>> = (Ending::ALL.iter())
            .map(|&ending| (ending != Ending::Root).then(|| ending.reason().into()))
            .collect();
        for (key, &weight) in &self.stacks {
            if let [sites @ .., label_set, ending, measure] = &**key
                && *measure as usize == number
            {
                let sample = builder.add_sample(Sample {
                    labels: labels[*label_set as usize],
                    stack: locate(sites),
                    truncated: reasons[*ending as usize].clone(),
                    weight,
                });
                if let Some(ticks) = self.ticks.get(key) {
                    builder.add_ticks(ticks, &[sample]);
                }
            }
        }
        builder.build()
    }
}
