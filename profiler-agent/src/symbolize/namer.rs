//! Turning a window's sites into locations, with each address resolved once.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use profiler_store::{Location, Space};

use super::client::Client;
use super::kernel;
use crate::bpf::KernelNames;
use crate::collect::{Site, Window};
use crate::worker::Worker;

/// The cache has two generations of this many sites, at about 200 bytes each.
const SITES_IN_GENERATION: usize = 32 << 10;

pub struct Namer {
    client: Client,
    kernel: KernelNames,
    young: HashMap<Site, Arc<Location>>,
    old: HashMap<Site, Arc<Location>>,
}

impl Namer {
    pub fn new(worker: Worker, kernel: KernelNames) -> Self {
        Self {
            client: Client::new(worker),
            kernel,
            young: HashMap::default(),
            old: HashMap::default(),
        }
    }

    /// A location for each of the window's sites.
    pub fn name(&mut self, window: &Window) -> Vec<Arc<Location>> {
        let mut locations: Vec<_> = window.sites.iter().map(|site| self.cached(site)).collect();
        let mut wanted: BTreeMap<u32, Vec<(u64, usize)>> = BTreeMap::new();
        for (n, &site) in window.sites.iter().enumerate() {
            match site {
                _ if locations[n].is_some() => {}
                Site::User {
                    module, address, ..
                } => wanted.entry(module).or_default().push((address, n)),
                Site::Kernel(address) => {
                    let (location, is_lasting) = kernel::locate(&mut self.kernel, address);
                    locations[n] = Some(self.keep(site, location, is_lasting));
                }
            }
        }

        for (module, mut sites) in wanted {
            sites.sort_unstable();
            let (module, file) = &window.modules[&module];
            let addresses: Vec<_> = sites.iter().map(|&(address, _)| address).collect();
            // The names of a file that has been overwritten would be another program's.
            let named = file.as_ref().and_then(|file| {
                let frames = file
                    .is_unchanged()
                    .then(|| self.client.frames(module, file, &addresses));
                frames.filter(|_| file.is_unchanged())
            });
            let is_lasting = named.is_some();
            let mut named = named.into_iter().flatten();
            for (address, n) in sites {
                let location = Location {
                    space: Space::User,
                    module: module.info.clone(),
                    address,
                    frames: named.next().unwrap_or_default(),
                };
                locations[n] = Some(self.keep(window.sites[n], location, is_lasting));
            }
        }

        if self.young.len() >= SITES_IN_GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.client.tidy();
        locations.into_iter().flatten().collect()
    }

    fn cached(&mut self, site: &Site) -> Option<Arc<Location>> {
        if let Some(location) = self.young.get(site) {
            return Some(location.clone());
        }
        let location = self.old.remove(site)?;
        self.young.insert(*site, location.clone());
        Some(location)
    }

    fn keep(&mut self, site: Site, location: Location, is_lasting: bool) -> Arc<Location> {
        let location = Arc::new(location);
        if is_lasting {
            self.young.insert(site, location.clone());
        }
        location
    }
}
