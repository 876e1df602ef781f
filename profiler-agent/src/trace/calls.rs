//! Naming the kernel's sums: each function's callers and durations, and the profile of all calls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use foldhash::{HashMap, HashSet};
use profiler_common::abi::trace::{Bucket, Node};
use profiler_store::{
    Frame, Labels, Location, Module, Origin, Profile, ProfileBuilder, ProfileType, Sample, Weight,
    label,
};

use super::catalog::{Catalog, subject};
use super::targets::Space;
use crate::bpf::Tallies;
use crate::process;
use crate::symbolize::NamedSite;

const MAX_CHAIN: usize = 256;

pub struct Calls {
    /// Those that were called, the most time first.
    pub functions: Vec<Called>,
    /// How many were traced, called or not.
    pub traced: usize,
    /// A sample for each chain of calls, with the number of the last, and the time in it.
    pub profile: Profile,
}

pub struct Called {
    pub name: Arc<str>,
    pub module: Arc<Module>,
    pub calls: u64,
    pub callers: BTreeMap<String, u64>,
    /// The shortest first.
    pub durations: Vec<Bucket>,
    /// Outside other traced functions.
    pub self_nanos: u64,
    /// Counted once, however deep a recursion.
    pub total_nanos: u64,
}

/// A module's ID, an address in it, and whether that is in a call.
type Place = (u32, u64, bool);

/// What a node adds to a stack.
struct Piece {
    entry: Arc<Location>,
    /// The caller first, then any that it was tail-called by. The last is never restored.
    callers: Vec<Arc<Location>>,
}

impl Calls {
    pub(super) fn name(
        tallies: &Tallies,
        spaces: &[Arc<Space>],
        catalog: &mut Catalog,
        started: SystemTime,
    ) -> Self {
        let nodes = &tallies.nodes;
        let pieces = name_pieces(nodes, spaces, catalog);
        let mut functions = Vec::from_iter(catalog.functions.iter().map(|function| Called {
            name: function.name.clone(),
            module: function.module.info.clone(),
            calls: 0,
            callers: BTreeMap::new(),
            durations: Vec::new(),
            self_nanos: 0,
            total_nanos: 0,
        }));
        let mut builder = ProfileBuilder::new();
        for (&key, node) in nodes {
            let called = &mut functions[node.function as usize];
            called.calls += node.calls;
            called.self_nanos += node.nanos;
            *called
                .callers
                .entry(describe(&pieces[&key].callers[0]))
                .or_default() += node.calls;

            let outer = |key: &u64| Some(nodes[key].parent).filter(|key| nodes.contains_key(key));
            let chain = Vec::from_iter(std::iter::successors(Some(key), outer).take(MAX_CHAIN));
            for function in HashSet::from_iter(chain.iter().map(|key| nodes[key].function)) {
                functions[function as usize].total_nanos += node.nanos;
            }
            let is_whole = chain
                .last()
                .is_some_and(|last| nodes[last].parent == Node::ROOT);
            let stack = stack_of(chain.iter().map(|key| &pieces[key]));
            let process = spaces[node.space as usize].process.as_str();
            let sample = Sample {
                labels: builder
                    .intern_labels(Labels::from([(label::PROCESS.into(), process.into())]).into()),
                stack: stack
                    .map(|location| builder.intern_location(physical(location)))
                    .collect(),
                truncated: (!is_whole).then(|| "too many chains of calls".into()),
                weight: Weight {
                    count: node.calls,
                    nanos: node.nanos,
                },
            };
            builder.add_sample(sample);
        }
        for bucket in tallies.buckets.iter().filter(|bucket| bucket.count > 0) {
            functions[bucket.function as usize].durations.push(*bucket);
        }

        let traced = functions.len();
        functions.retain(|function| function.calls > 0);
        functions.sort_by_key(|function| std::cmp::Reverse((function.total_nanos, function.calls)));
        for function in &mut functions {
            function
                .durations
                .sort_by_key(|bucket| bucket.nanos / bucket.count);
        }
        let profile = Profile {
            profile_type: ProfileType::TRACED,
            start_unix_nanos: started
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos() as i64,
            duration_nanos: started.elapsed().unwrap_or_default().as_nanos() as u64,
            ..builder.build()
        };
        Self {
            functions,
            traced,
            profile,
        }
    }

    /// The same profile, with each chain weighed by its number of calls.
    pub fn by_count(&self) -> Profile {
        let mut profile = self.profile.clone();
        profile.profile_type = ProfileType::CALLS;
        for sample in &mut profile.samples {
            sample.weight.nanos = sample.weight.count;
        }
        profile
    }
}

fn name_pieces(
    nodes: &HashMap<u64, Node>,
    spaces: &[Arc<Space>],
    catalog: &mut Catalog,
) -> HashMap<u64, Piece> {
    let Catalog {
        functions,
        modules,
        planner,
        ..
    } = catalog;
    let entry_of = |function: u64| {
        let function = &functions[function as usize];
        (&function.module, function.entry, false)
    };
    let site_of = |node: &Node| match node.site ^ Node::JUMPED {
        // A return address that is garbage can have that bit too.
        function if function < functions.len() as u64 => Some(entry_of(function)),
        _ => {
            let inside = node.site.wrapping_sub(1);
            let (mapping, module) = spaces[node.space as usize].find(inside)?;
            Some((
                module,
                module.address_of(mapping.file_offset_of(inside)),
                true,
            ))
        }
    };

    let mut wanted = BTreeMap::<u32, (&process::Module, Vec<_>)>::new();
    let places = nodes
        .values()
        .flat_map(|node| [Some(entry_of(node.function.into())), site_of(node)]);
    for (module, address, is_call) in places.flatten() {
        wanted
            .entry(module.id)
            .or_insert((module, Vec::new()))
            .1
            .push((address, is_call));
    }
    let mut sites = HashMap::<Place, NamedSite>::default();
    for (id, (module, mut wanted)) in wanted {
        wanted.sort_unstable();
        wanted.dedup();
        let named = subject(modules, module).map(|subject| planner.name(&subject, &wanted));
        let mut named = named.into_iter().flatten();
        for (address, is_call) in wanted {
            let nameless = || NamedSite::new(&module.info, address, Default::default());
            sites.insert(
                (id, address, is_call),
                named.next().unwrap_or_else(nameless),
            );
        }
    }

    let look_up = |(module, address, is_call): (_, u64, bool)| {
        let module: &Arc<process::Module> = module;
        (
            &sites[&(module.id, address, is_call)],
            subject(modules, module),
        )
    };
    let pieces = nodes.iter().map(|(&key, node)| {
        let (entry, callee) = look_up(entry_of(node.function.into()));
        let callers = match site_of(node).map(look_up) {
            Some((call, caller)) => {
                let mut callers =
                    planner.between((call, caller.as_ref()), (entry, callee.as_ref()));
                callers.push(match node.site & Node::JUMPED {
                    0 => call.location.clone(),
                    _ => physical(&call.location),
                });
                callers
            }
            None => vec![unknown()],
        };
        let mut entry = Location::clone(&physical(&entry.location));
        // The name is known even if the file has since been overwritten.
        let name = &functions[node.function as usize].name;
        entry
            .frames
            .extend(entry.frames.is_empty().then(|| frame(name.clone())));
        (
            key,
            Piece {
                entry: entry.into(),
                callers,
            },
        )
    });
    pieces.collect()
}

/// Leaf first. A traced function appears at its entry, unless the next call was made right from it.
fn stack_of<'a>(chain: impl Iterator<Item = &'a Piece>) -> impl Iterator<Item = &'a Arc<Location>> {
    let function = |at: &Location| {
        (
            at.module.clone(),
            at.frames.last().map(|frame| frame.function.clone()),
        )
    };
    let mut stack: Vec<&Arc<Location>> = Vec::new();
    for piece in chain {
        if stack
            .last()
            .is_none_or(|call| function(call) != function(&piece.entry))
        {
            stack.push(&piece.entry);
        }
        stack.extend(&piece.callers);
    }
    stack.into_iter()
}

/// Inlined calls are not counted, so they have no place in a graph of counts.
fn physical(location: &Arc<Location>) -> Arc<Location> {
    match &location.frames[..] {
        [_, .., outermost] => Arc::new(Location {
            frames: vec![outermost.clone()],
            ..Location::clone(location)
        }),
        _ => location.clone(),
    }
}

fn describe(call: &Location) -> String {
    match &call.frames[..] {
        [] => format!("{}+{:#x}", call.module.name(), call.address),
        [only] => only.function.to_string(),
        [inner, .., outer] => format!("{} (inlined in {})", inner.function, outer.function),
    }
}

fn frame(function: Arc<str>) -> Frame {
    Frame {
        function,
        file: None,
        line: 0,
        start_line: 0,
        origin: Origin::Physical,
    }
}

/// The caller of a thread's first function, or code that the process generated.
fn unknown() -> Arc<Location> {
    let name = Arc::<str>::from("[unknown]");
    Arc::new(Location {
        space: profiler_store::Space::User,
        module: Arc::new(Module {
            path: name.clone(),
            build_id: None,
        }),
        address: 0,
        frames: vec![frame(name)],
    })
}
