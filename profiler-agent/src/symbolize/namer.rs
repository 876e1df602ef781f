//! Turning a window's sites into locations, with each address resolved once.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use profiler_store::Profile;

use super::client::{Client, Subject};
use super::restore::{NamedSite, NamedSites, Restorer};
use super::{DebugOptions, OnProgress, kernel, saved};
use crate::bpf::KernelNames;
use crate::collect::{Site, Window};
use crate::worker::Worker;

/// The cache has two generations of this many sites, at about 300 bytes each.
const SITES_IN_GENERATION: usize = 24 << 10;

pub struct Namer {
    client: Client,
    restorer: Restorer,
    kernel: KernelNames,
    young: HashMap<Site, Arc<NamedSite>>,
    old: HashMap<Site, Arc<NamedSite>>,
}

impl Namer {
    pub fn new(worker: Worker, kernel: KernelNames, options: &DebugOptions) -> Result<Self> {
        Ok(Self {
            client: Client::new(worker, options)?,
            restorer: Restorer::default(),
            kernel,
            young: HashMap::default(),
            old: HashMap::default(),
        })
    }

    pub fn name(&mut self, window: &Window) -> NamedSites {
        let subjects = window.modules.iter().filter_map(|(&id, (module, file))| {
            // The names of a file that has been overwritten would be another program's.
            let file = file.as_deref().filter(|file| file.is_unchanged())?;
            let subject = Subject {
                key: id.into(),
                info: &module.info,
                file: Some(file),
                may_fetch: true,
            };
            Some((id, subject))
        });
        let subjects: HashMap<_, _> = subjects.collect();
        for (&id, subject) in &subjects {
            self.client.keep(subject);
            if self.client.has_improved(subject) {
                self.forget(id);
            }
        }

        let sites = self.name_sites(window, &subjects);
        let with_module = |n: u32| {
            let module = module_of(&window.sites[n as usize]);
            (&*sites[n as usize], module.and_then(|id| subjects.get(&id)))
        };
        let mut named = NamedSites::default();
        for &[next, caller] in window.stacks().flat_map(|stack| stack.array_windows()) {
            // The native frame that an interpreter's frames replace was no tail call.
            let is_native = !matches!(window.sites[next as usize], Site::Named(_));
            if is_native && sites[caller as usize].may_hide_calls(&sites[next as usize]) {
                named.restored.entry([next, caller]).or_insert_with(|| {
                    self.restorer
                        .between(&mut self.client, with_module(caller), with_module(next))
                });
            }
        }
        named.locations = sites.iter().map(|site| site.location.clone()).collect();

        if self.young.len() >= SITES_IN_GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.client.tidy();
        named
    }

    /// Without lines, what has been named keeps its own. With them, all is named afresh.
    pub fn read_lines(&mut self, reads_lines: bool) {
        self.client.read_lines(reads_lines);
        if reads_lines {
            self.empty_caches();
        }
    }

    pub fn empty_caches(&mut self) {
        (self.young, self.old, self.restorer) = Default::default();
        self.client.stop();
        self.client.tidy();
    }

    /// As [`name_profile`](super::name_profile), with the downloads that are already under way.
    pub fn name_again(&mut self, profile: &Profile, on_progress: &mut OnProgress) -> Profile {
        saved::name_with(&mut self.client, profile, on_progress)
    }

    fn name_sites(
        &mut self,
        window: &Window,
        subjects: &HashMap<u32, Subject>,
    ) -> Vec<Arc<NamedSite>> {
        let mut sites: Vec<_> = window.sites.iter().map(|site| self.cached(site)).collect();
        let mut wanted: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for (n, &site) in window.sites.iter().enumerate() {
            match site {
                _ if sites[n].is_some() => {}
                Site::User {
                    module,
                    address,
                    is_call,
                } => wanted
                    .entry(module)
                    .or_default()
                    .push(((address, is_call), n)),
                Site::Named(key) => {
                    sites[n] = Some(NamedSite::opaque(window.named[&key].clone()).into());
                }
                Site::Kernel(address) => {
                    let retired = window.retired.get(&(n as u32)).map(|name| &**name);
                    let (location, is_lasting) = kernel::locate(&mut self.kernel, address, retired);
                    sites[n] =
                        Some(self.keep(site, NamedSite::opaque(location.into()), is_lasting));
                }
            }
        }

        for (id, mut wanted) in wanted {
            wanted.sort_unstable();
            let addresses: Vec<_> = wanted.iter().map(|&(address, _)| address).collect();
            let named = subjects.get(&id).and_then(|subject| {
                let named = self.client.name(subject, &addresses);
                subject.file?.is_unchanged().then_some(named)
            });
            let is_lasting = named.is_some();
            let mut named = named.into_iter().flatten();
            for ((address, _), n) in wanted {
                let site = NamedSite::new(
                    &window.modules[&id].0.info,
                    address,
                    named.next().unwrap_or_default(),
                );
                sites[n] = Some(self.keep(window.sites[n], site, is_lasting));
            }
        }
        sites.into_iter().flatten().collect()
    }

    fn forget(&mut self, module: u32) {
        for generation in [&mut self.young, &mut self.old] {
            generation.retain(|site, _| module_of(site) != Some(module));
        }
        self.restorer.forget(module.into());
    }

    fn cached(&mut self, site: &Site) -> Option<Arc<NamedSite>> {
        if let Some(named) = self.young.get(site) {
            return Some(named.clone());
        }
        let named = self.old.remove(site)?;
        self.young.insert(*site, named.clone());
        Some(named)
    }

    fn keep(&mut self, site: Site, named: NamedSite, is_lasting: bool) -> Arc<NamedSite> {
        let named = Arc::new(named);
        if is_lasting {
            self.young.insert(site, named.clone());
        }
        named
    }
}

fn module_of(site: &Site) -> Option<u32> {
    match *site {
        Site::User { module, .. } => Some(module),
        _ => None,
    }
}
