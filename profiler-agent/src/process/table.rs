//! What BPF has been told of one process's mappings.

use std::collections::VecDeque;
use std::ops::Range;

use profiler_common::abi::SampleRecord;
use profiler_common::abi::table::{
    CodeKey, MAX_MAPPINGS, MappingEntry, ProcessHeader, process_key,
};
use profiler_common::runtime::State;

use super::{Mapping, Module};
use crate::bpf::BlockStore;

/// Only the mappings that samples have touched, ordered by address.
#[derive(Default)]
pub struct KernelTable {
    /// Each with the first version of the table that had it, or [`UNWRITTEN`].
    entries: Vec<(MappingEntry, u32)>,
    /// The latest entries to have been removed, each with the versions that had it. The kernel may
    /// rightly have used one, for a library that came back while the agent was behind.
    removed: VecDeque<(MappingEntry, Range<u32>)>,
    /// The version that was written last.
    version: u32,
    /// The image and placement that the kernel's copy is for. `None` when that is out of date.
    written: Option<(u64, u32)>,
    runtime: Option<Box<State>>,
}

const UNWRITTEN: u32 = 0;
const MAX_REMOVED: usize = 32;
const SETTLING_NANOS: u64 = 1_000_000_000;

impl KernelTable {
    /// Whether to keep a library from the kernel for now. Without a build ID, BPF cannot see that
    /// it has been replaced, and one that has only just been loaded is the likeliest to be.
    pub fn is_premature(library: &Mapping, module: &Module, now_nanos: u64) -> bool {
        module.facts().is_some_and(|facts| facts.build_id.is_none())
            && now_nanos < library.source.time_nanos + SETTLING_NANOS
    }

    /// Makes sure that the table has this mapping. Returns whether the kernel's `version` did, at
    /// `address`: if not, a step that the kernel took there used the rules of another file.
    pub fn admit(
        &mut self,
        mapping: &Mapping,
        module: &Module,
        address: u64,
        version: u32,
    ) -> bool {
        let entry = entry_for(mapping, module);
        let is_it = |known: &MappingEntry| {
            known.covers(address) && (known.key_bias, known.rule) == (entry.key_bias, entry.rule)
        };
        let first = self
            .entries
            .partition_point(|(known, _)| known.end <= address);
        match self.entries.get(first).filter(|(known, _)| is_it(known)) {
            Some(&(_, since)) if since != UNWRITTEN && version.wrapping_sub(since) as i32 >= 0 => {
                return true;
            }
            Some(_) => {}
            None => self.add(entry),
        }
        self.removed
            .iter()
            .any(|(known, versions)| is_it(known) && versions.contains(&version))
    }

    fn add(&mut self, entry: MappingEntry) {
        let first = self
            .entries
            .partition_point(|(known, _)| known.end <= entry.start);
        let mut gone = first
            ..self
                .entries
                .partition_point(|(known, _)| known.start < entry.end)
                .max(first);
        if gone.is_empty() && self.entries.len() == MAX_MAPPINGS {
            let any = fastrand::usize(..MAX_MAPPINGS);
            gone = any..any + 1;
        }
        let written = self
            .entries
            .drain(gone)
            .filter(|(_, since)| *since != UNWRITTEN);
        self.removed
            .extend(written.map(|(known, since)| (known, since..self.version.saturating_add(1))));
        self.removed
            .drain(..self.removed.len().saturating_sub(MAX_REMOVED));
        let place = self
            .entries
            .partition_point(|(known, _)| known.start < entry.start);
        self.entries.insert(place, (entry, UNWRITTEN));
        self.written = None;
    }

    pub fn set_runtime(&mut self, state: Option<State>) {
        if self.runtime.as_ref().map(|known| &known.layout) != state.as_ref().map(|new| &new.layout)
        {
            self.runtime = state.map(Box::new);
            self.written = None;
        }
    }

    /// Brings the kernel's copy up to date for the process of `sample`. `versions` counts tables
    /// of all processes, so that one's is never mistaken for another's with the same PID.
    pub fn write(
        &mut self,
        sample: &SampleRecord,
        placement: u32,
        versions: &mut u32,
        blocks: &mut BlockStore,
    ) {
        let wanted = Some((sample.image, placement));
        if self.written == wanted && blocks.has_process(sample.pid) {
            return;
        }
        self.written = wanted;
        *versions = versions.wrapping_add(1).max(1);
        self.version = *versions;
        let header = ProcessHeader {
            key: process_key(sample.pid),
            image: sample.image,
            placement: placement.into(),
            version: (*versions).into(),
            mappings: self.entries.len() as u64,
            runtime: self.runtime.as_ref().map_or(0, |state| state.runtime),
        };
        let mut block = bytemuck::cast_slice(&[header]).to_vec();
        for (entry, since) in &mut self.entries {
            block.extend(bytemuck::cast_slice::<_, u64>(&[*entry]));
            if *since == UNWRITTEN {
                *since = *versions;
            }
        }
        block.extend(self.runtime.iter().flat_map(|state| state.layout));
        blocks.put(header.key, &block);
    }
}

fn entry_for(mapping: &Mapping, module: &Module) -> MappingEntry {
    let start = mapping.addresses.start;
    let mut entry = MappingEntry {
        start,
        end: mapping.addresses.end,
        ..bytemuck::Zeroable::zeroed()
    };
    if let Some(rule) = module.only_rule() {
        entry.rule = rule.to_words();
        return entry;
    }
    // Keys beyond a file's first 4 GiB would be another module's.
    entry.end = entry
        .end
        .min(start.saturating_add((1u64 << 32).saturating_sub(mapping.file_offset)));
    entry.key_bias = CodeKey::new(module.id, mapping.file_offset as u32)
        .0
        .wrapping_sub(start);
    (entry.witness_address, entry.witness) = witness(mapping, module).unwrap_or_default();
    entry
}

/// Where the process has the module's build ID, and the first word of it.
fn witness(mapping: &Mapping, module: &Module) -> Option<(u64, u64)> {
    let facts = module.facts()?;
    let build_id = facts.build_id.as_ref()?;
    let address = mapping.bias(facts)?.wrapping_add(build_id.address);
    Some((address, u64::from_ne_bytes(*build_id.bytes.first_chunk()?)))
}
