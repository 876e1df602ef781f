//! Loading unwind rules when a walk first needs them.

use std::os::fd::AsFd;

use foldhash::{HashMap, HashSet};
use profiler_common::abi::table::{CHUNK_BITS, CodeKey};
use profiler_common::unwind::{Ending, Rule};
use profiler_inspect::Chunk;
use serde::de::DeserializeOwned;

use crate::bpf::BlockStore;
use crate::process::{Module, OpenFile};
use crate::worker::{Request, Worker};

/// From this frequency on, a miss loads the aligned piece of so many chunks around it. At a lower
/// one, samples seldom come back for the neighbours before those have had to make way.
const READ_AHEAD_FREQUENCY: u32 = 200;
const CHUNKS_READ_AHEAD: u32 = 4;
/// Once the tables are full, a chunk takes the place of another only when this many samples have
/// missed it. Until then its rules are found one by one.
const MISSES_TO_EARN_ROOM: u8 = 4;
/// Of single rules, and of counts of misses. Each takes about 30 bytes.
const MAX_REMEMBERED: usize = 56 << 10;
const MAX_FAILED_MODULES: usize = 4096;

pub struct Rules {
    pub blocks: BlockStore,
    pub worker: Worker,
    /// The modules that the worker could not read. They are not tried again.
    failed: HashSet<u32>,
    is_frequent: bool,
    /// By chunk: how many samples have missed it, and the number of the last.
    misses: HashMap<u64, (u8, u32)>,
    singles: HashMap<CodeKey, Rule>,
    /// The number of the sample that is being walked, unless it must load all that it meets.
    patient_sample: Option<u32>,
    samples: u32,
}

impl Rules {
    pub fn new(blocks: BlockStore, worker: Worker, frequency: u32) -> Self {
        Self {
            blocks,
            worker,
            failed: HashSet::default(),
            is_frequent: frequency >= READ_AHEAD_FREQUENCY,
            misses: HashMap::default(),
            singles: HashMap::default(),
            patient_sample: None,
            samples: 0,
        }
    }

    /// `needs_tables` is for a process whose stacks only the kernel can walk to their end.
    pub fn begin_walk(&mut self, needs_tables: bool) {
        self.samples = self.samples.wrapping_add(1);
        let may_wait = self.is_full() && !self.is_frequent && !needs_tables;
        self.patient_sample = may_wait.then_some(self.samples);
    }

    pub fn find(&mut self, module: &Module, file: Option<&OpenFile>, file_offset: u64) -> Rule {
        if let Some(rule) = module.only_rule() {
            return rule;
        }
        let Ok(file_offset) = u32::try_from(file_offset) else {
            return Rule::end(Ending::UnsupportedRule);
        };
        let code = CodeKey::new(module.id, file_offset);
        if !self.blocks.has_chunk(code) {
            let must_wait = self.must_wait_for_room(code);
            if must_wait && let Some(&rule) = self.singles.get(&code) {
                return rule;
            }
            let Some(file) = file.filter(|file| file.is_unchanged()) else {
                return Rule::end(Ending::FileGone);
            };
            if must_wait && let Some(rule) = self.find_single(module, file, file_offset) {
                return rule;
            }
            self.load(module, file, file_offset >> CHUNK_BITS);
        }
        self.blocks
            .rule(code)
            .unwrap_or(Rule::end(Ending::UnreadableFile))
    }

    fn is_full(&self) -> bool {
        let [_, chunks] = self.blocks.occupancy();
        chunks.evictions > 0
    }

    /// Counts the miss.
    fn must_wait_for_room(&mut self, code: CodeKey) -> bool {
        let Some(sample) = self.patient_sample else {
            return false;
        };
        if self.misses.len() == MAX_REMEMBERED {
            self.misses.clear();
        }
        let (count, last) = self.misses.entry(code.chunk()).or_default();
        *count += u8::from(std::mem::replace(last, sample) != sample);
        let must_wait = *count < MISSES_TO_EARN_ROOM;
        if !must_wait {
            self.misses.remove(&code.chunk());
        }
        must_wait
    }

    fn find_single(&mut self, module: &Module, file: &OpenFile, file_offset: u32) -> Option<Rule> {
        let words: Option<_> = self.ask(module, file, &Request::Rule { file_offset });
        let rule = Rule::from_words(words?);
        if self.singles.len() == MAX_REMEMBERED {
            self.singles.clear();
        }
        self.singles
            .insert(CodeKey::new(module.id, file_offset), rule);
        Some(rule)
    }

    fn load(&mut self, module: &Module, file: &OpenFile, wanted: u32) {
        let key = |number: u32| CodeKey::new(module.id, number << CHUNK_BITS);
        let reads_ahead = self.is_frequent && !self.is_full();
        let count = if reads_ahead { CHUNKS_READ_AHEAD } else { 1 };
        let piece = wanted / count * count..(wanted / count + 1) * count;
        let request = Request::Rules {
            chunks: piece.clone(),
        };
        let chunks: Vec<Chunk> = self.ask(module, file, &request);
        let chunks = chunks.iter().filter(|chunk| piece.contains(&chunk.number));
        let mut blocks =
            Vec::from_iter(chunks.filter_map(|chunk| Some((chunk.number, chunk.words()?))));
        if !blocks.iter().any(|(number, _)| *number == wanted) {
            // Without a block, every sample here would be a miss.
            let ending = match self.failed.contains(&module.id) {
                true => Ending::UnreadableFile,
                false => Ending::NoUnwindData,
            };
            blocks.extend(
                Chunk::ending(wanted, ending)
                    .words()
                    .map(|words| (wanted, words)),
            );
        }
        // The wanted one goes last, where no other can push it out.
        blocks.sort_by_key(|(number, _)| *number == wanted);
        for (number, words) in blocks {
            if !self.blocks.has_chunk(key(number)) {
                self.blocks.put(key(number).chunk(), &words);
            }
        }
    }

    /// A module that the worker cannot read has the empty answer, from then on.
    fn ask<T: DeserializeOwned + Default>(
        &mut self,
        module: &Module,
        file: &OpenFile,
        request: &Request,
    ) -> T {
        if self.failed.contains(&module.id) {
            return T::default();
        }
        self.worker
            .ask(request, &[file.file.as_fd()])
            .unwrap_or_else(|error| {
                log::warn!("no unwind rules from {:?}: {error:#}", module.info.path);
                if self.failed.len() == MAX_FAILED_MODULES {
                    self.failed.clear();
                }
                self.failed.insert(module.id);
                T::default()
            })
    }
}
