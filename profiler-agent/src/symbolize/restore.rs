//! Putting back the frames that tail calls took off the stack.
//!
//! What a call names is known for each site. Nearly always that is the function of the next frame,
//! and no more need be asked.

use std::sync::Arc;

use foldhash::HashMap;
use profiler_inspect::names::{Callee, Goal, Import};
use profiler_store::{Frame, Location, Module, Origin, ProfileBuilder, Space};

use super::client::{Client, Subject};
use super::question::{ModuleKey, Named, Within};

const MAX_CHAINS: usize = 16 << 10;

/// A site, with what it takes to judge the calls from it and to it.
pub struct NamedSite {
    pub location: Arc<Location>,
    within: Within,
    callee: Option<Callee>,
}

impl NamedSite {
    pub fn new(module: &Arc<Module>, address: u64, named: Named) -> Self {
        Self {
            location: user_location(module, address, named.frames),
            within: named.within,
            callee: named.callee,
        }
    }

    /// Nothing is restored next to it.
    pub fn opaque(location: Arc<Location>) -> Self {
        Self {
            location,
            within: Within::Unknown,
            callee: None,
        }
    }

    /// Whether the call here may have led to `next` by way of other functions.
    pub fn may_hide_calls(&self, next: &Self) -> bool {
        match (&self.callee, &next.within) {
            (None, _) | (Some(Callee::Import(_)), Within::Unknown | Within::Linkage) => false,
            (Some(Callee::Local(called)), Within::Function { entry, .. }) => {
                called != entry || self.location.module != next.location.module
            }
            (Some(Callee::Import(import)), Within::Function { exports, .. }) => {
                !exports.contains(&import.id)
            }
            _ => true,
        }
    }
}

/// The functions that left, the one that was called first, and the import that the last jumped to.
type Chain = (Vec<Arc<Location>>, Option<Import>);

#[derive(Default)]
pub struct Restorer {
    /// `None` for an import that the module does not export.
    chains: HashMap<(ModuleKey, Callee, Option<Goal>), Option<Chain>>,
}

impl Restorer {
    /// The locations between two frames, leaf first. Each comes with its module, if that can be read.
    pub fn between(
        &mut self,
        client: &mut Client,
        (caller, caller_module): (&NamedSite, Option<&Subject>),
        (next, next_module): (&NamedSite, Option<&Subject>),
    ) -> Vec<Arc<Location>> {
        let entry = match next.within {
            Within::Function { entry, .. } => Some(Goal::Local(entry)),
            _ => None,
        };
        let is_elsewhere = caller.location.module != next.location.module
            || matches!(next.within, Within::Linkage);
        let goal = if is_elsewhere {
            Some(Goal::Elsewhere)
        } else {
            entry
        };
        let (mut restored, import) = match (caller.callee.clone(), caller_module) {
            (Some(Callee::Import(import)), _) => (Vec::new(), Some(import)),
            (Some(local), Some(module)) if goal.is_some() => {
                self.chain(client, module, local, goal).unwrap_or_default()
            }
            _ => return Vec::new(),
        };

        if let Some((import, module)) = import.zip(next_module)
            && has_run_before(&import, next)
        {
            let name = client.intern(&import.name);
            match self.chain(client, module, Callee::Import(import), entry) {
                Some((chain, _)) => restored.extend(chain),
                // It is in a third module, of which the call tells only the name.
                None => {
                    let call = restored.last().unwrap_or(&caller.location);
                    let frame = Frame {
                        function: name,
                        file: None,
                        line: 0,
                        start_line: 0,
                        origin: Origin::Restored,
                    };
                    restored.push(user_location(&call.module, call.address, vec![frame]));
                }
            }
        }
        restored.reverse();
        restored
    }

    pub fn forget(&mut self, module: ModuleKey) {
        self.chains.retain(|(key, ..), _| *key != module);
    }

    fn chain(
        &mut self,
        client: &mut Client,
        module: &Subject,
        from: Callee,
        to: Option<Goal>,
    ) -> Option<Chain> {
        if self.chains.len() >= MAX_CHAINS {
            self.chains.clear();
        }
        let chain = self
            .chains
            .entry((module.key, from, to))
            .or_insert_with_key(|(_, from, _)| {
                let calls = client.tail_calls(module, from.clone(), to)?;
                let jumps = calls
                    .jumps
                    .into_iter()
                    .filter(|(_, frames)| !frames.is_empty());
                let jumps =
                    jumps.map(|(address, frames)| user_location(module.info, address, frames));
                Some((jumps.collect(), calls.onward))
            });
        chain.clone()
    }
}

/// Whether a call to `import` must have run a function other than that of `next`.
fn has_run_before(import: &Import, next: &NamedSite) -> bool {
    let is_other = match &next.within {
        Within::Function { exports, .. } => !exports.contains(&import.id),
        Within::Unnamed => true,
        Within::Unknown | Within::Linkage => false,
    };
    let is_namesake = next
        .location
        .frames
        .last()
        .is_some_and(|frame| *frame.function == import.name);
    // glibc's loader runs first if the import is not yet bound, and its ifuncs choose from the vDSO.
    let module = next.location.module.name();
    let is_loader =
        module == "ld.so" || module.starts_with("ld-") && !module.starts_with("ld-musl");
    is_other && !is_namesake && !is_loader && module != "[vdso]" && !import.name.is_empty()
}

fn user_location(module: &Arc<Module>, address: u64, frames: Vec<Frame>) -> Arc<Location> {
    Arc::new(Location {
        space: Space::User,
        module: module.clone(),
        address,
        frames,
    })
}

/// A location for each site, and those that were restored between a site and its caller.
#[derive(Default)]
pub struct NamedSites {
    pub(super) locations: Vec<Arc<Location>>,
    pub(super) restored: HashMap<[u32; 2], Vec<Arc<Location>>>,
}

impl NamedSites {
    /// Returns the function that turns a stack of sites into one of `builder`'s locations, without
    /// those that are `is_hidden`.
    pub fn intern(
        &self,
        builder: &mut ProfileBuilder,
        is_hidden: fn(&Location) -> bool,
    ) -> impl Fn(&[u32]) -> Vec<u32> + use<> {
        let mut intern = |locations: &[Arc<Location>]| -> Vec<Option<u32>> {
            let shown = locations
                .iter()
                .map(|location| (!is_hidden(location)).then_some(location));
            shown
                .map(|location| Some(builder.intern_location(location?.clone())))
                .collect()
        };
        let locations = intern(&self.locations);
        let restored = self
            .restored
            .iter()
            .filter(|(_, locations)| !locations.is_empty());
        let restored: HashMap<_, _> = restored
            .map(|(&pair, locations)| (pair, intern(locations)))
            .collect();
        move |sites| {
            let mut stack = Vec::with_capacity(sites.len());
            for (n, &site) in sites.iter().enumerate() {
                stack.extend(locations[site as usize]);
                let between = sites
                    .get(n + 1)
                    .and_then(|&caller| restored.get(&[site, caller]));
                stack.extend(between.into_iter().flatten().flatten());
            }
            stack
        }
    }
}
