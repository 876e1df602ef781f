//! The names of runtimes' frames, each read from its process once.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use profiler_common::abi::RuntimeFrame;
use profiler_inspect::SourceFrame;
use profiler_inspect::runtime::about;
use profiler_store::{Frame, Location, Module, Origin, Space};

use super::Attachment;

/// The cache has two generations of this size, however much code is generated.
const BYTES_IN_GENERATION: usize = 4 << 20;
/// With the table's spare room and the allocator's.
const ENTRY_BYTES: usize = 160;
const TEXT_BYTES: usize = 48;

/// How the stand-in module ends for a frame that could not be named.
pub const CODE_GONE: &str = ": code gone]";

type Key = (u64, RuntimeFrame);

#[derive(Default)]
pub struct Names {
    young: HashMap<Key, Option<Arc<Location>>>,
    old: HashMap<Key, Option<Arc<Location>>>,
    young_bytes: usize,
    /// Many frames share a function or a file.
    texts: HashSet<Arc<str>>,
    modules: HashMap<Arc<str>, Arc<Module>>,
}

impl Names {
    pub fn locate(
        &mut self,
        attachment: &mut Attachment,
        frame: RuntimeFrame,
    ) -> Option<Arc<Location>> {
        let key = (attachment.id, frame);
        if let Some(known) = self.young.get(&key) {
            return known.clone();
        }
        let module = about(attachment.kind).module;
        let location = match self.old.remove(&key) {
            Some(known) => {
                let frames = known.iter().flat_map(|location| &location.frames);
                let texts = frames.flat_map(|frame| frame.file.iter().chain([&frame.function]));
                texts.for_each(|text| drop(self.intern(text)));
                known
            }
            None => match attachment.runtime.name(frame, &mut attachment.target) {
                Some(calls) if calls.is_empty() => None,
                Some(calls) => Some(self.location(module, &calls)),
                // It is not kept, since an object that has moved may be found at the next sample.
                None => return Some(self.location(&module.replace(']', CODE_GONE), &[])),
            },
        };
        let frames = location.as_ref().map_or(0, |known| known.frames.len());
        self.young_bytes += ENTRY_BYTES + frames * size_of::<Frame>();
        self.young.insert(key, location.clone());
        if self.young_bytes > BYTES_IN_GENERATION {
            self.old = std::mem::take(&mut self.young);
            self.texts.clear();
            self.young_bytes = 0;
        }
        location
    }

    fn location(&mut self, module: &str, calls: &[SourceFrame]) -> Arc<Location> {
        let frames = calls.iter().enumerate().map(|(n, call)| Frame {
            function: self.intern(match &*call.function {
                "" => "(anonymous)",
                name => name,
            }),
            file: (!call.file.is_empty()).then(|| self.intern(&call.file)),
            line: call.line,
            start_line: call.start_line,
            origin: match n + 1 < calls.len() {
                true => Origin::Inlined,
                false => Origin::Physical,
            },
        });
        let frames = frames.collect();
        let path = self.intern(module);
        let module = self.modules.entry(path.clone()).or_insert_with(|| {
            let build_id = None;
            Arc::new(Module { path, build_id })
        });
        Arc::new(Location {
            space: Space::User,
            module: module.clone(),
            address: 0,
            frames,
        })
    }

    fn intern(&mut self, text: &str) -> Arc<str> {
        if let Some(known) = self.texts.get(text) {
            return known.clone();
        }
        let text = Arc::<str>::from(text);
        self.young_bytes += TEXT_BYTES + text.len();
        self.texts.insert(text.clone());
        text
    }
}
