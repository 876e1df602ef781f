//! The probes of each traced process.

use std::collections::hash_map::Entry;
use std::num::NonZeroU32;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use profiler_common::abi::trace::{Cookie, TracedProcess, role};

use super::catalog::{Catalog, open};
use super::detacher::Detacher;
use crate::bpf::{Link, Probes};
use crate::process::{Mapping, Module, procfs};

const MAX_FAILURES: usize = 10;

/// The code of a process, by address, for as long as that does not change.
#[derive(Default)]
pub(super) struct Space {
    pub process: String,
    mappings: Vec<(Mapping, Arc<Module>)>,
}

impl Space {
    pub fn find(&self, address: u64) -> Option<&(Mapping, Arc<Module>)> {
        let after =
            (self.mappings).partition_point(|(mapping, _)| mapping.addresses.start <= address);
        (self.mappings[..after].last()).filter(|(mapping, _)| mapping.addresses.contains(&address))
    }
}

struct Target {
    pid: NonZeroU32,
    image: u32,
    space: Arc<Space>,
    /// Whether it can be held.
    is_followed: bool,
    /// By module.
    attached: HashMap<u32, Attachment>,
}

#[derive(Default)]
struct Attachment {
    links: Vec<Link>,
    /// The return addresses that probes were asked for.
    landings: Vec<u64>,
}

pub(super) struct Targets {
    pub probes: Probes,
    pub catalog: Catalog,
    /// All that there have been, by number.
    pub spaces: Vec<Arc<Space>>,
    /// Why some processes or libraries went untraced.
    pub failures: Vec<String>,
    /// By the process's name, and the start and module of each mapping. Children share their parents'.
    space_numbers: HashMap<(String, Vec<(u64, u32)>), u32>,
    by_pid: HashMap<u32, Target>,
    last_image: u32,
    ever_probed: HashSet<u32>,
    detacher: Detacher,
}

impl Targets {
    pub fn new(probes: Probes, catalog: Catalog) -> Self {
        Self {
            probes,
            catalog,
            spaces: Vec::new(),
            failures: Vec::new(),
            space_numbers: HashMap::default(),
            by_pid: HashMap::default(),
            last_image: 0,
            ever_probed: HashSet::default(),
            detacher: Detacher::default(),
        }
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    /// Finds the functions of a process, and sets no probe.
    pub fn survey(&mut self, pid: u32) -> Result<()> {
        let space = self.read_space(pid, &Space::default());
        (space.mappings.iter()).try_for_each(|(_, module)| self.catalog.learn(module))
    }

    /// Starts on a process, or on its new program.
    pub fn begin(&mut self, pid: u32, is_followed: bool) -> Result<()> {
        self.last_image = (self.last_image + 1) % Cookie::IMAGES;
        let target = Target {
            pid: NonZeroU32::new(pid).context("there is no process 0")?,
            image: self.last_image,
            space: Arc::default(),
            is_followed,
            attached: HashMap::default(),
        };
        self.by_pid.insert(pid, target);
        self.update(pid)
    }

    /// Forgets a thread, and the process if it was the first.
    pub fn end(&mut self, task: u32) {
        self.probes.forget_thread(task);
        if let Some(mut target) = self.by_pid.remove(&task) {
            self.probes.dismiss(task);
            self.detach(&mut target, |_| true);
        }
    }

    /// Brings the probes in line with the process's mappings. An error costs only its own module.
    pub fn update(&mut self, pid: u32) -> Result<()> {
        let Some(mut target) = self.by_pid.remove(&pid) else {
            return Ok(());
        };
        let space = self.read_space(pid, &target.space);
        let modules = HashSet::from_iter(space.mappings.iter().map(|(_, module)| module.id));
        // The file may now be loaded again, or rewritten, and its old probes must not meet that.
        if self.detach(&mut target, |module| !modules.contains(&module)) {
            self.detacher.wait();
        }
        let mut result = Ok(());
        for (mapping, module) in &space.mappings {
            if let Entry::Vacant(new) = target.attached.entry(module.id) {
                new.insert(Attachment::default());
                result = result.and(self.attach(&mut target, mapping, module));
            }
        }

        let layout = space.mappings.iter();
        let layout = layout.map(|(mapping, module)| (mapping.addresses.start, module.id));
        let key = (space.process.clone(), layout.collect());
        target.space = Arc::new(space);
        let space = *self.space_numbers.entry(key).or_insert_with(|| {
            self.spaces.push(target.space.clone());
            self.spaces.len() as u32 - 1
        });
        let image = target.image;
        self.by_pid.insert(pid, target);
        result.and(self.probes.admit(pid, TracedProcess { image, space }))
    }

    /// Sets a probe where a call will return. If that cannot be done, its duration is missed.
    pub fn probe_return(&mut self, pid: u32, address: u64) -> Option<()> {
        let target = self.by_pid.get_mut(&pid)?;
        let (mapping, module) = target.space.find(address)?;
        let attachment = target.attached.get_mut(&module.id)?;
        attachment.landings.push(address);
        let offset = mapping.file_offset_of(address);
        self.catalog
            .can_probe_return_to(module, offset)
            .then_some(())?;
        let point = (offset, Cookie::new(target.image, 0, role::LANDING).0);
        let attached = self
            .probes
            .attach(open(pid, mapping)?.file.as_fd(), target.pid, &[point]);
        attachment.links.extend(attached.ok()?.links);
        Some(())
    }

    /// A process that has begun to run is left to go on, whatever has failed.
    pub fn note(&mut self, pid: u32, result: Result<()>) {
        if let Err(error) = result
            && self.failures.len() < MAX_FAILURES
        {
            let failure = format!("process {pid} is not fully traced: {error:#}");
            log::warn!("{failure}");
            self.failures.push(failure);
        }
    }

    /// All processes stop counting within moments of each other, long before their probes are gone.
    pub fn stop_counting(&mut self) {
        self.by_pid.keys().for_each(|&pid| self.probes.dismiss(pid));
        for (_, mut target) in std::mem::take(&mut self.by_pid) {
            self.detach(&mut target, |_| true);
        }
    }

    pub fn is_detaching(&self) -> bool {
        self.detacher.is_busy()
    }

    fn read_space(&mut self, pid: u32, earlier: &Space) -> Space {
        let mappings = procfs::executable_mappings(pid).unwrap_or_default();
        let mappings = mappings.into_iter().map(|mapping| {
            let place = |at: &Mapping| (at.addresses.clone(), at.file_offset, at.source.inode);
            let known = earlier.find(mapping.addresses.start);
            let known = known.filter(|(known, _)| place(known) == place(&mapping));
            known.cloned().unwrap_or_else(|| {
                let module = self.catalog.identify(pid, &mapping);
                (mapping, module)
            })
        });
        Space {
            mappings: mappings.collect(),
            process: procfs::name_of(pid).unwrap_or_default(),
        }
    }

    fn attach(
        &mut self,
        target: &mut Target,
        mapping: &Mapping,
        module: &Arc<Module>,
    ) -> Result<()> {
        self.catalog.learn(module)?;
        let unusable = if target.is_followed {
            0
        } else {
            role::ESCAPE | role::LOADER
        };
        let points = self.catalog.probes_of(module).iter().map(|probe| {
            let cookie = Cookie::new(target.image, probe.function, probe.roles & !unusable);
            (probe.offset, cookie.0)
        });
        let points = Vec::from_iter(points);
        if points.is_empty() {
            return Ok(());
        }
        // The kernel would take its old probes' instructions for those of a file rewritten in place.
        if self.ever_probed.insert(module.id) {
            self.detacher.wait();
        }
        let pid = target.pid.get();
        let attached = (open(pid, mapping).context("it cannot be opened"))
            .and_then(|open| Ok(self.probes.attach(open.file.as_fd(), target.pid, &points)?));
        let attached = match attached {
            Err(_) if procfs::executable_mappings(pid).is_none_or(|left| left.is_empty()) => {
                return Ok(());
            }
            attached => {
                attached.with_context(|| format!("cannot set probes in {:?}", module.info.path))?
            }
        };
        for (offset, _) in attached.refused {
            self.catalog.refuse(module, offset);
        }
        target.attached.entry(module.id).or_default().links = attached.links;
        Ok(())
    }

    /// Returns whether those modules had any probes.
    fn detach(&mut self, target: &mut Target, is_gone: impl Fn(u32) -> bool) -> bool {
        let mut links = Vec::new();
        for (_, attachment) in target.attached.extract_if(|&module, _| is_gone(module)) {
            links.extend(attachment.links);
            for address in attachment.landings {
                self.probes.forget_landing(target.image, address);
            }
        }
        let had_probes = !links.is_empty();
        self.detacher.add(links);
        had_probes
    }
}
