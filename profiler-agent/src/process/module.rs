//! Executable files, known by their content and shared by all the processes that map them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use profiler_common::unwind::{Arch, Ending, Rule, form};
use profiler_inspect::{Facts, Machine};
use rustix::fs::MemfdFlags;

use super::open::Version;
use super::{Mapping, OpenFile, Opener};
use crate::stall::{self, Cause};
use crate::worker::{Request, Worker};
use crate::{NATIVE_MACHINE, Native, sys};

/// A small file that has changed lately is copied, since a build may overwrite it before its frames
/// have been named.
const MAX_COPIED_FILE_BYTES: u64 = 2 << 20;
const LATELY: Duration = Duration::from_secs(3600);
const MAX_COPIED_BYTES_IN_WINDOW: u64 = 32 << 20;
/// Modules that no process maps are kept, with their rules and names, until there are this many.
const MAX_MODULES: usize = 4096;

pub struct Module {
    /// Never zero, and not reused until 2^32 others have come and gone.
    pub id: u32,
    pub info: Arc<profiler_store::Module>,
    pub code: Code,
}

pub enum Code {
    /// An ELF file, with rules and names of its own.
    File(Facts),
    /// Code that was generated, or whose file is of no use. One rule covers all of it.
    Opaque(Rule),
}

impl Module {
    pub fn facts(&self) -> Option<&Facts> {
        match &self.code {
            Code::File(facts) => Some(facts),
            Code::Opaque(_) => None,
        }
    }

    pub fn is_generated(&self) -> bool {
        matches!(self.code, Code::Opaque(rule) if rule.form == form::FRAME_POINTER)
    }

    /// The ELF address of a byte of code or, failing that, its offset.
    pub fn address_of(&self, file_offset: u64) -> u64 {
        let address = self.facts().and_then(|facts| facts.address_of(file_offset));
        address.unwrap_or(file_offset)
    }

    /// True also for the same file after its time has been touched, which gives it a new identity.
    fn is_build_of(&self, other: &Self) -> bool {
        let pair = self.facts().zip(other.facts());
        pair.is_some_and(|(a, b)| a.build_id == b.build_id && a.segments == b.segments)
    }

    /// The rule for all of the module, unless it has a table of them.
    pub fn only_rule(&self) -> Option<Rule> {
        match &self.code {
            Code::File(facts) if facts.machine == NATIVE_MACHINE => None,
            Code::File(facts) if facts.machine == Machine::Any32Bit => {
                Some(Rule::end(Ending::Process32Bit))
            }
            Code::File(_) => Some(Rule::end(Ending::UnreadableFile)),
            Code::Opaque(rule) => Some(*rule),
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// Without a build ID, only for one inode.
    Content(u128, Option<(u64, u64)>),
    Opaque(Rule),
}

/// The modules, and descriptors for those in use.
///
/// A descriptor keeps a mount busy, so none outlives the window after its last use, and each window
/// reopens the file through a process that still runs it.
#[derive(Default)]
pub struct Modules {
    known: HashMap<(Identity, Arc<str>), Arc<Module>>,
    by_version: HashMap<(Version, Box<Path>), Weak<Module>>,
    last_id: u32,
    files: HashMap<u32, Option<Arc<OpenFile>>>,
    previous_files: HashMap<u32, Option<Arc<OpenFile>>>,
    copied_bytes: u64,
    vdso: Option<(Arc<Module>, Arc<OpenFile>)>,
}

impl Modules {
    pub fn new(worker: &mut Worker) -> Self {
        let mut modules = Self::default();
        // A kernel can be booted without one.
        if let Ok(file) = sys::own_vdso().and_then(copy_to_memory) {
            modules.vdso = Some((
                modules.identify(&file, Path::new("[vdso]"), worker),
                Arc::new(file),
            ));
        }
        modules
    }

    /// The module behind a mapping. Afterwards, [`Self::file`] has its file if that can be had.
    pub fn resolve(
        &mut self,
        mapping: &Mapping,
        opener: &Opener,
        worker: &mut Worker,
    ) -> Arc<Module> {
        let source = &*mapping.source;
        if !source.is_file() {
            return source.module.get_or_init(|| self.special(mapping)).clone();
        }
        if let Some(module) = source.module.get()
            && (module.facts().is_none() || self.files.contains_key(&module.id))
        {
            return module.clone();
        }

        let opened = opener
            .open(mapping)
            .map(|file| (self.identify(&file, &source.path, worker), file));
        let module = match (&opened, source.module.get()) {
            (_, Some(known)) => known.clone(),
            (Some((module, _)), None) => source.module.get_or_init(|| module.clone()).clone(),
            // This is not remembered, as the next sample's thread may still be there to ask.
            (None, None) => {
                let ending = match stall::is_stalled(Cause::of_device(source.inode)) {
                    true => Ending::UnreadableFile,
                    false => Ending::FileGone,
                };
                return self.opaque(Rule::end(ending), &source.path);
            }
        };
        if module.facts().is_some() && self.files.get(&module.id).is_none_or(Option::is_none) {
            let file = opened
                .filter(|(found, _)| found.is_build_of(&module))
                .map(|(_, file)| self.keep(&module, file));
            let file = file.or(self.previous_files.remove(&module.id).flatten());
            self.files.insert(module.id, file);
        }
        module
    }

    pub fn file(&self, module: &Module) -> Option<&Arc<OpenFile>> {
        match &self.vdso {
            Some((vdso, file)) if vdso.id == module.id => Some(file),
            _ => self.files.get(&module.id)?.as_ref(),
        }
    }

    /// Keeps the file of a module that no sample of this window has been in.
    pub fn keep_open(&mut self, module: &Module) {
        if let Some(file) = self.previous_files.remove(&module.id) {
            self.files.entry(module.id).or_insert(file);
        }
    }

    /// Lets go of what the window that is ending did not use.
    pub fn end_window(&mut self) {
        self.previous_files = std::mem::take(&mut self.files);
        self.copied_bytes = 0;
        if self.known.len().max(self.by_version.len()) > MAX_MODULES {
            self.forget_unused();
        }
    }

    /// Forgets the modules that no process maps, and so their rules.
    pub fn forget_unused(&mut self) {
        self.known.retain(|_, module| {
            Arc::strong_count(module) > 1 || self.previous_files.contains_key(&module.id)
        });
        self.by_version.clear();
    }

    fn special(&mut self, mapping: &Mapping) -> Arc<Module> {
        let path = &*mapping.source.path;
        match (path.to_str(), &self.vdso) {
            (Some("[vdso]"), _) if mapping.addresses.end <= 1 << 32 => {
                self.opaque(Rule::end(Ending::Process32Bit), path)
            }
            (Some("[uprobes]"), _) => self.opaque(Rule::end(Ending::InProbe), path),
            (Some("[vdso]"), Some((vdso, _))) => vdso.clone(),
            _ => self.opaque(Rule::frame_pointer(Native::FP), Path::new("[anon]")),
        }
    }

    fn identify(&mut self, open: &OpenFile, path: &Path, worker: &mut Worker) -> Arc<Module> {
        let version = (open.version, path.into());
        if let Some(module) = self.by_version.get(&version).and_then(Weak::upgrade) {
            return module;
        }
        let mut magic = [0; 4];
        let magic = (open.file).with(move |file| file.read_exact_at(&mut magic, 0).map(|()| magic));
        if stall::is_stalled(open.cause) {
            return self.opaque(Rule::end(Ending::UnreadableFile), path);
        }
        let module = if magic.is_ok_and(|magic| magic != *b"\x7fELF") {
            // Some compilers map their output from a file, to keep it from being writable.
            self.opaque(Rule::frame_pointer(Native::FP), path)
        } else {
            let stamp = open.version.modified_nanos as u64;
            match worker.ask::<Facts>(&Request::Describe { stamp }, &[open.file.as_fd()]) {
                Ok(facts) => {
                    let inode = facts.build_id.is_none().then_some(open.version.inode);
                    self.intern(
                        Identity::Content(facts.identity, inode),
                        path,
                        Code::File(facts),
                    )
                }
                Err(error) => {
                    log::debug!("cannot read {path:?}: {error:#}");
                    self.opaque(Rule::end(Ending::UnreadableFile), path)
                }
            }
        };
        self.by_version.insert(version, Arc::downgrade(&module));
        module
    }

    fn opaque(&mut self, rule: Rule, path: &Path) -> Arc<Module> {
        self.intern(Identity::Opaque(rule), path, Code::Opaque(rule))
    }

    fn intern(&mut self, identity: Identity, path: &Path, code: Code) -> Arc<Module> {
        let path: Arc<str> = path.to_string_lossy().into();
        let module = self
            .known
            .entry((identity, path.clone()))
            .or_insert_with(|| {
                self.last_id = self.last_id.wrapping_add(1).max(1);
                let build_id = match &code {
                    Code::File(facts) => facts
                        .build_id
                        .as_ref()
                        .map(|id| hex::encode(&id.bytes).into()),
                    Code::Opaque(_) => None,
                };
                let info = Arc::new(profiler_store::Module { path, build_id });
                Arc::new(Module {
                    id: self.last_id,
                    info,
                    code,
                })
            });
        module.clone()
    }

    fn keep(&mut self, module: &Module, open: OpenFile) -> Arc<OpenFile> {
        let size = open.version.size;
        if size > MAX_COPIED_FILE_BYTES
            || !open.version.has_changed_within(LATELY)
            || self.copied_bytes >= MAX_COPIED_BYTES_IN_WINDOW
        {
            return Arc::new(open);
        }
        self.copied_bytes += size;
        let root_mount = |file: &OpenFile| file.mounts()[1];
        if let Some(Some(copy)) = self.previous_files.get(&module.id)
            && copy.original == Some(open.version)
            && root_mount(copy) == root_mount(&open)
        {
            return copy.clone();
        }
        match open.file.with(move |file| copy_to_memory(file.take(size))) {
            Ok(copy) if open.is_unchanged() => Arc::new(OpenFile {
                root: open.root,
                cause: open.cause,
                original: Some(open.version),
                ..copy
            }),
            _ => Arc::new(open),
        }
    }
}

fn copy_to_memory(mut content: impl Read) -> io::Result<OpenFile> {
    let mut file = File::from(rustix::fs::memfd_create("module", MemfdFlags::CLOEXEC)?);
    io::copy(&mut content, &mut file)?;
    OpenFile::new(file, None)
}
