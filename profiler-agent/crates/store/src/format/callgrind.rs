//! Callgrind's format, for KCachegrind and `callgrind_annotate`.
//!
//! Those take a function's inclusive cost to be the sum of the calls to it. So every stack hangs
//! from its process, and only a function's outermost call has a cost. As in Callgrind, the deeper
//! levels of a recursion are a second function, `NAME'2`. A trace keeps them in one, with the
//! number of each call, whether or not that has a cost.

use std::io::{self, Write};
use std::sync::Arc;

use super::{printable, truncation_frame};
use crate::intern::{ByCall, Map, Set, intern};
use crate::stacks::calls_at;
use crate::{Profile, ProfileType, Weight, label};

/// Callgrind's name for an unknown file.
const UNKNOWN: &str = "???";
const NO_CALLEE: u32 = u32::MAX;

/// A frame at an instruction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Site {
    function: u32,
    file: u32,
    address: u64,
    line: u32,
}

#[derive(Default)]
struct Tables {
    objects: Set<Arc<str>>,
    files: Set<Arc<str>>,
    /// By object and name: the first site, which gives the function its file.
    functions: Map<(u32, Arc<str>), Site>,
    sites: Set<Site>,
}

impl Tables {
    fn site(
        &mut self,
        (object, name): (Arc<str>, Arc<str>),
        file: Option<Arc<str>>,
        (address, line): (u64, u32),
    ) -> u32 {
        let entry = (self.functions).entry((intern(&mut self.objects, object), name));
        let site = Site {
            function: entry.index() as u32,
            file: intern(&mut self.files, file.unwrap_or_else(|| UNKNOWN.into())),
            address,
            line,
        };
        entry.or_insert(site);
        intern(&mut self.sites, site)
    }

    fn root(&mut self, name: String) -> u32 {
        self.site((UNKNOWN.into(), name.into()), None, (0, 0))
    }
}

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables::default();
    let by_location = profile.locations.iter().map(|location| {
        Vec::from_iter(calls_at(location).map(|(call, frame)| {
            let (file, line) = frame.map_or((None, 0), |frame| (frame.file.clone(), frame.line));
            let function = (call.module.path.clone(), call.name);
            tables.site(function, file, (location.address, line))
        }))
    });
    let by_location: Vec<_> = by_location.collect();
    let processes = profile.label_sets.iter().map(|labels| {
        let process = labels.get(label::PROCESS).map_or("unknown", |name| name);
        tables.root(format!("[process {process}]"))
    });
    let processes: Vec<_> = processes.collect();
    let mut truncations = Map::default();
    for reason in profile.samples.iter().flat_map(|sample| &sample.truncated) {
        (truncations.entry(reason)).or_insert_with(|| tables.root(truncation_frame(reason)));
    }

    let is_traced = profile.profile_type == ProfileType::TRACED;
    let mut calls = foldhash::HashMap::<(u32, u32, u32), u64>::default();
    // A level is twice the number of a function, plus one for `NAME'2`.
    let functions = Vec::from_iter(tables.sites.iter().map(|site| site.function));
    let mut last_seen_in = vec![usize::MAX; 2 * tables.functions.len()];
    // By the caller's level and site, and the callee's level.
    let mut costs = ByCall::<(u32, u32, u32), Weight>::new(functions.len());
    for (number, sample) in profile.samples.iter().enumerate() {
        let process = processes[sample.labels as usize];
        let mut caller = (2 * functions[process as usize], process);
        let stack = sample.stack.iter().rev();
        let sites = stack.flat_map(|&at| by_location[at as usize].iter().rev());
        let root = sample.truncated.as_ref().map(|reason| &truncations[reason]);
        let mut last_call = None;
        root.into_iter().chain(sites).for_each(|&site| {
            let mut level = 2 * functions[site as usize];
            level += u32::from(!is_traced && last_seen_in[level as usize] == number);
            let call = *last_call.insert((caller.0, caller.1, level));
            if std::mem::replace(&mut last_seen_in[level as usize], number) != number {
                *costs.entry(caller.1, call, Weight::default) += sample.weight;
            }
            caller = (level, site);
        });
        if let Some(call) = last_call.filter(|_| is_traced) {
            costs.entry(call.1, call, Weight::default);
            *calls.entry(call).or_default() += sample.weight.count;
        }
        *costs.entry(caller.1, (caller.0, caller.1, NO_CALLEE), Weight::default) += sample.weight;
    }
    let mut costs = Vec::from_iter(costs.entries);
    costs.sort_unstable_by_key(|&(key, _)| key);

    let total = profile.total();
    write_header(&profile.profile_type, total, out)?;
    let mut writer = Writer {
        tables: &tables,
        named: Default::default(),
        out,
    };
    for costs in costs.chunk_by(|a, b| a.0.0 == b.0.0) {
        let mut file = writer.function(["ob", "fl", "fn"], costs[0].0.0)?.file;
        for &(call @ (_, site, callee), weight) in costs {
            let site = tables.sites[site as usize];
            if std::mem::replace(&mut file, site.file) != site.file {
                writer.name("fi", Kind::File, site.file)?;
            }
            if callee != NO_CALLEE {
                // `callgrind_annotate` stumbles over a source file that has only calls.
                writeln!(writer.out, "{:#x} {} 0 0", site.address, site.line)?;
                let target = writer.function(["cob", "cfi", "cfn"], callee)?;
                let count = match is_traced {
                    true => calls.get(&call).copied().unwrap_or(1),
                    false => weight.count.max(1),
                };
                writeln!(
                    writer.out,
                    "calls={count} {:#x} {}",
                    target.address, target.line
                )?;
            }
            let Weight { nanos, count } = weight;
            writeln!(
                writer.out,
                "{:#x} {} {nanos} {count}",
                site.address, site.line
            )?;
        }
        writeln!(writer.out)?;
    }
    writeln!(out, "totals: {} {}", total.nanos, total.count)
}

fn write_header(
    of: &ProfileType,
    Weight { nanos, count }: Weight,
    out: &mut dyn Write,
) -> io::Result<()> {
    let [quantity, counted] =
        [of.scale().quantity, of.counted()].map(|word| word[..1].to_uppercase() + &word[1..]);
    let (title, unit) = (of.title(), of.unit().replace("nanoseconds", "ns"));
    let note = match *of == ProfileType::TRACED {
        true => "a call to a function that was not traced is given as one".into(),
        false => format!(
            "calls are not counted. Their numbers are those of the {} under them",
            of.counted()
        ),
    };
    writeln!(
        out,
        "# callgrind format
version: 1
creator: profiler
desc: Note: {note}.
positions: instr line
event: {quantity} : {title} ({unit})
event: {counted} : {counted}
events: {quantity} {counted}
summary: {nanos} {count}
"
    )
}

#[derive(Clone, Copy)]
enum Kind {
    Object,
    File,
    Level,
}

struct Writer<'a> {
    tables: &'a Tables,
    /// By kind, the numbers whose names have been written.
    named: [foldhash::HashSet<u32>; 3],
    out: &'a mut dyn Write,
}

impl Writer<'_> {
    /// Writes the object, file and name of a level, and returns its first site.
    fn function(&mut self, keys: [&str; 3], level: u32) -> io::Result<Site> {
        let (&(object, _), &site) = self.entry(level);
        self.name(keys[0], Kind::Object, object)?;
        self.name(keys[1], Kind::File, site.file)?;
        self.name(keys[2], Kind::Level, level)?;
        Ok(site)
    }

    fn entry(&self, level: u32) -> (&(u32, Arc<str>), &Site) {
        let entry = self.tables.functions.get_index(level as usize / 2);
        entry.expect("levels are made from the numbers of functions")
    }

    fn name(&mut self, key: &str, kind: Kind, number: u32) -> io::Result<()> {
        write!(self.out, "{key}=({})", number + 1)?;
        if !self.named[kind as usize].insert(number) {
            return writeln!(self.out);
        }
        let (name, suffix) = match kind {
            Kind::Object => (self.tables.objects[number as usize].clone(), ""),
            Kind::File => (self.tables.files[number as usize].clone(), ""),
            Kind::Level => (
                self.entry(number).0.1.clone(),
                ["", "'2"][number as usize % 2],
            ),
        };
        // Readers take a number with only blanks after it for a reference.
        let name = Some(name.trim()).filter(|name| !name.is_empty());
        writeln!(self.out, " {}{suffix}", printable(name.unwrap_or(UNKNOWN)))
    }
}
