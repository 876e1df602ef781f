//! Loading unwind rules when a walk first needs them.

use std::os::fd::AsFd;

use foldhash::HashSet;
use profiler_common::abi::table::{CHUNK_BITS, CodeKey};
use profiler_common::unwind::{Ending, Rule};
use profiler_inspect::Chunk;

use crate::bpf::BlockStore;
use crate::process::{Module, OpenFile};
use crate::worker::{Request, Worker};

/// From this frequency on, a miss loads the aligned piece of so many chunks around it. At a lower
/// one, samples seldom come back for the neighbours before those have had to make way.
const READ_AHEAD_FREQUENCY: u32 = 200;
const CHUNKS_READ_AHEAD: u32 = 4;
const MAX_FAILED_MODULES: usize = 4096;

pub struct Rules {
    pub blocks: BlockStore,
    pub worker: Worker,
    /// The modules that the worker could not read. They are not tried again.
    failed: HashSet<u32>,
    chunks_in_piece: u32,
}

impl Rules {
    pub fn new(blocks: BlockStore, worker: Worker, frequency: u32) -> Self {
        Self {
            blocks,
            worker,
            failed: HashSet::default(),
            chunks_in_piece: match frequency {
                READ_AHEAD_FREQUENCY.. => CHUNKS_READ_AHEAD,
                _ => 1,
            },
        }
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
            match file.filter(|file| file.is_unchanged()) {
                Some(file) => self.load(module, file, file_offset >> CHUNK_BITS),
                None => return Rule::end(Ending::FileGone),
            }
        }
        self.blocks
            .rule(code)
            .unwrap_or(Rule::end(Ending::UnreadableFile))
    }

    fn load(&mut self, module: &Module, file: &OpenFile, wanted: u32) {
        let key = |number: u32| CodeKey::new(module.id, number << CHUNK_BITS);
        let first = wanted / self.chunks_in_piece * self.chunks_in_piece;
        let piece = first..first + self.chunks_in_piece;

        let mut chunks: Vec<Chunk> = Vec::new();
        if !self.failed.contains(&module.id) {
            let request = Request::Rules {
                chunks: piece.clone(),
            };
            match self.worker.ask(&request, &[file.file.as_fd()]) {
                Ok(compiled) => chunks = compiled,
                Err(error) => self.give_up_on(module, &error),
            }
        }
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

    fn give_up_on(&mut self, module: &Module, error: &anyhow::Error) {
        log::warn!("no unwind rules from {:?}: {error:#}", module.info.path);
        if self.failed.len() == MAX_FAILED_MODULES {
            self.failed.clear();
        }
        self.failed.insert(module.id);
    }
}
