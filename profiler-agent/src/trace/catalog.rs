//! The chosen functions of each module, and where their probes go.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use profiler_common::abi::trace::{Cookie, role};
use profiler_store::format::printable;

use super::remarks;
use crate::NATIVE_MACHINE;
use crate::process::{Mapping, Module, Modules, OpenFile, Opener, Processes, procfs};
use crate::symbolize::{Choice, DebugOptions, MAX_FUNCTIONS, Planner, Subject};
use crate::sys::monotonic_nanos;
use crate::worker::Worker;

/// In one module, where the kernel takes tens of milliseconds to remove each.
const MAX_SINGLE_PROBES: usize = 1000;
/// Shells and other tools that start a program are not its own code.
const SYSTEM_PROGRAMS: [&str; 4] = ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];

/// All the code of one name in one module: overloads, instances and the compiler's clones.
pub(super) struct Function {
    pub name: Arc<str>,
    pub module: Arc<Module>,
    pub entry: u64,
    /// Of each copy, and whether that is a clone.
    pub symbols: Vec<(String, bool)>,
}

pub(super) struct Probe {
    pub offset: u64,
    pub function: u32,
    pub roles: u16,
}

pub(super) struct Entry {
    pub module: Arc<Module>,
    probes: Vec<Probe>,
    pub choosers: Vec<String>,
    /// The names of which a copy has no probe.
    pub unprobed: Vec<String>,
    /// Whether a pattern has matched a function here.
    pub has_match: bool,
    /// By function, the places where it is inlined, once they have been looked for.
    pub inlined: Option<BTreeMap<String, Vec<String>>>,
}

pub(super) struct Catalog {
    pub choice: Choice,
    pub functions: Vec<Function>,
    /// By the ID of the module.
    pub entries: BTreeMap<u32, Entry>,
    /// For each pattern, whether anything has matched it.
    pub matched: Vec<bool>,
    pub planner: Planner,
    pub modules: Modules,
    worker: Worker,
    max_probes: usize,
}

/// The very file that the process has mapped. A copy would be of no use to a probe.
pub(super) fn open(pid: u32, mapping: &Mapping) -> Option<OpenFile> {
    with_opener(pid, |opener| opener.open(mapping))
}

fn with_opener<T>(pid: u32, job: impl FnOnce(&Opener) -> T) -> T {
    job(&Opener {
        pid,
        tid: pid,
        parent: 0,
        mount_namespace: procfs::mount_namespace(pid).unwrap_or(0),
        time_nanos: monotonic_nanos(),
        executable: None,
        others: &Processes::default(),
    })
}

/// `None` if the module's file is gone, or has been overwritten.
pub(super) fn subject<'a>(modules: &'a Modules, module: &'a Module) -> Option<Subject<'a>> {
    Some(Subject {
        key: module.id.into(),
        info: &module.info,
        file: Some(modules.file(module).filter(|file| file.is_unchanged())?),
        may_fetch: true,
    })
}

impl Catalog {
    pub fn new(choice: Choice, debug: &DebugOptions, has_sets: bool) -> Result<Self> {
        let mut worker = Worker::start()?;
        Ok(Self {
            matched: vec![false; choice.patterns.len()],
            choice,
            functions: Vec::new(),
            entries: BTreeMap::new(),
            planner: Planner::new(debug)?,
            modules: Modules::new(&mut worker),
            worker,
            max_probes: if has_sets {
                usize::MAX
            } else {
                MAX_SINGLE_PROBES
            },
        })
    }

    pub fn identify(&mut self, pid: u32, mapping: &Mapping) -> Arc<Module> {
        with_opener(pid, |opener| {
            self.modules.resolve(mapping, opener, &mut self.worker)
        })
    }

    pub fn has_matches(&self) -> bool {
        self.matched.contains(&true)
    }

    pub fn probes_of(&self, module: &Module) -> &[Probe] {
        self.entries
            .get(&module.id)
            .map_or(&[], |entry| &entry.probes)
    }

    /// Finds the chosen functions of a module that is new. After an error, it has none.
    pub fn learn(&mut self, module: &Arc<Module>) -> Result<()> {
        let is_file = module.info.path.starts_with('/');
        let facts = module
            .facts()
            .filter(|facts| is_file && facts.machine == NATIVE_MACHINE);
        let Some(facts) = facts.filter(|_| !self.entries.contains_key(&module.id)) else {
            return Ok(());
        };
        let entry = self.entries.entry(module.id).or_insert(Entry {
            module: module.clone(),
            probes: Vec::new(),
            choosers: Vec::new(),
            unprobed: Vec::new(),
            has_match: false,
            inlined: None,
        });
        let is_own = is_own(module);
        let choice = Choice {
            patterns: self.choice.patterns.clone(),
            own_code: self.choice.own_code && is_own,
        };
        let file = printable(module.info.name());
        let plan = subject(&self.modules, module).and_then(|it| self.planner.plan(&it, choice));
        let plan = plan.with_context(|| format!("cannot read the functions of {file}"))?;
        let count: usize = plan
            .copies
            .iter()
            .flat_map(|(_, probes)| probes)
            .map(Vec::len)
            .sum();
        ensure!(
            plan.copies.len() <= MAX_FUNCTIONS
                && self.functions.len() + plan.copies.len() < Cookie::FUNCTIONS as usize,
            "more than {MAX_FUNCTIONS} functions of {file} are chosen. Name fewer with --function"
        );
        ensure!(
            count <= self.max_probes,
            "the {} chosen functions of {file} need {count} probes, and before Linux 6.10 the limit \
             is {MAX_SINGLE_PROBES}. Name fewer with --function",
            plan.copies.len()
        );

        entry.has_match = plan.matched.contains(&true);
        entry.choosers = plan.choosers;
        (self.matched.iter_mut().zip(plan.matched)).for_each(|(any, here)| *any |= here);
        // The worker's answer may put a probe only in the code of this file.
        let mut add = |address, function, roles| {
            let offset = facts.offset_of(address);
            (entry.probes).extend(offset.map(|offset| Probe {
                offset,
                function,
                roles,
            }));
        };
        plan.loader_hook
            .inspect(|&address| add(address, 0, role::LOADER));
        let mut numbers = HashMap::default();
        for (copy, probes) in plan.copies {
            let Some(probes) = probes else {
                entry.unprobed.push(copy.name);
                continue;
            };
            let number = *numbers.entry(copy.name.clone()).or_insert_with(|| {
                self.functions.push(Function {
                    name: copy.name.as_str().into(),
                    module: module.clone(),
                    entry: copy.code.start,
                    symbols: Vec::new(),
                });
                self.functions.len() - 1
            });
            self.functions[number]
                .symbols
                .push((copy.symbol.clone(), copy.is_clone()));
            probes
                .iter()
                .for_each(|probe| add(probe.address, number as u32, probe.roles));
        }
        if is_own && !entry.has_match {
            remarks::warn_of_inlining(self, module.id);
        }
        Ok(())
    }

    /// Leaves out a probe that the kernel would not set.
    pub fn refuse(&mut self, module: &Module, offset: u64) {
        if let Some(entry) = self.entries.get_mut(&module.id) {
            let refused = entry.probes.extract_if(.., |probe| probe.offset == offset);
            let entries = refused.filter(|probe| probe.roles & role::ENTRY != 0);
            let names =
                entries.map(|probe| self.functions[probe.function as usize].name.to_string());
            entry.unprobed.extend(names);
        }
    }

    pub fn can_probe_return_to(&mut self, module: &Module, offset: u64) -> bool {
        let subject =
            subject(&self.modules, module).filter(|_| self.entries.contains_key(&module.id));
        subject.is_some_and(|it| {
            self.planner
                .can_probe_return_to(&it, module.address_of(offset))
        })
    }
}

pub(super) fn is_own(module: &Module) -> bool {
    let path = &module.info.path;
    !module.info.is_system()
        && !SYSTEM_PROGRAMS
            .iter()
            .any(|folder| path.starts_with(folder))
}
