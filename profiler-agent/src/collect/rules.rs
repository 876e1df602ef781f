//! Loading unwind rules when a walk first needs them.

use std::os::fd::AsFd;

use foldhash::HashSet;
use profiler_common::abi::table::{CHUNK_BITS, CodeKey};
use profiler_common::unwind::{Ending, Rule};
use profiler_inspect::Chunk;

use crate::bpf::BlockStore;
use crate::process::{Module, OpenFile};
use crate::worker::{Request, Worker};

/// A miss loads the aligned piece of this many chunks around it. A miss costs about as much as
/// compiling one chunk, and neighbouring code tends to run together.
const CHUNKS_IN_PIECE: u32 = 4;
const MAX_FAILED_MODULES: usize = 4096;

pub struct Rules {
    pub blocks: BlockStore,
    pub worker: Worker,
    /// The modules that the worker could not read. They are not tried again.
    failed: HashSet<u32>,
}

impl Rules {
    pub fn new(blocks: BlockStore, worker: Worker) -> Self {
        let failed = HashSet::default();
        Self {
            blocks,
            worker,
            failed,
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
        let first = wanted / CHUNKS_IN_PIECE * CHUNKS_IN_PIECE;
        let piece = first..first + CHUNKS_IN_PIECE;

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
        chunks.retain(|chunk| piece.contains(&chunk.number) && chunk.words().is_some());
        if !chunks.iter().any(|chunk| chunk.number == wanted) {
            // Without a block, every sample here would be a miss.
            chunks.push(Chunk::ending(
                wanted,
                match self.failed.contains(&module.id) {
                    true => Ending::UnreadableFile,
                    false => Ending::NoUnwindData,
                },
            ));
        }
        // The wanted one goes last, where no other can push it out.
        chunks.sort_by_key(|chunk| chunk.number == wanted);
        for chunk in chunks {
            if !self.blocks.has_chunk(key(chunk.number)) {
                self.blocks.put(
                    key(chunk.number).chunk(),
                    &chunk.words().unwrap_or_default(),
                );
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
