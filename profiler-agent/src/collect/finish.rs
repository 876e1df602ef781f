//! Checking the frames that the kernel walked, and walking on from where it missed.

use std::sync::Arc;

use profiler_common::abi::{FrameAddress, MAX_USER_FRAMES};
use profiler_common::unwind::{self, Ending, Memory, Rule, Tables, Trace};

use super::rules::Rules;
use super::{Site, Window};
use crate::bpf::{self, RawSample};
use crate::process::{AddressSpace, KernelTable, Mapping, Module, Modules, Opener};
use crate::{Native, sys};

/// How often an address outside every known mapping may cause a process's to be read again.
const REREAD_NANOS: u64 = 1_000_000_000;

pub struct Outcome {
    pub ending: Ending,
    pub is_from_kernel: bool,
}

/// Puts the user frames of one sample into the window, and has the kernel learn from each miss.
pub struct Finisher<'a> {
    sample: &'a RawSample,
    opener: Opener<'a>,
    space: &'a mut Option<Arc<AddressSpace>>,
    table: &'a mut KernelTable,
    modules: &'a mut Modules,
    rules: &'a mut Rules,
    window: &'a mut Window,
    /// The mapping of the latest frame. Most callers are in the same one.
    current: Option<(Mapping, Arc<Module>)>,
    frames: usize,
}

impl<'a> Finisher<'a> {
    pub fn new(
        sample: &'a RawSample,
        opener: Opener<'a>,
        (space, table): (&'a mut Option<Arc<AddressSpace>>, &'a mut KernelTable),
        (modules, rules, window): (&'a mut Modules, &'a mut Rules, &'a mut Window),
    ) -> Self {
        Self {
            sample,
            opener,
            space,
            table,
            modules,
            rules,
            window,
            current: None,
            frames: 0,
        }
    }

    pub fn finish(&mut self) -> Outcome {
        let by_kernel = self
            .take_kernel_walk()
            .err()
            .unwrap_or(self.sample.ending());
        let (Ending::RulesNotLoaded, Some(resume)) = (by_kernel, &self.sample.resume) else {
            let is_from_kernel = by_kernel != Ending::RulesNotLoaded;
            return Outcome {
                ending: by_kernel,
                is_from_kernel,
            };
        };
        let mut registers = resume.record.registers;
        let ending = loop {
            if let Err(code) = unwind::step::<Native>(&mut registers, self) {
                break Ending::from_code(code);
            }
        };
        Outcome {
            ending,
            is_from_kernel: false,
        }
    }

    /// The program's own file.
    pub fn executable(&mut self) -> Option<Arc<profiler_store::Module>> {
        let mapping = self.space.as_ref()?.executable()?;
        let module = self
            .modules
            .resolve(mapping, &self.opener, &mut self.rules.worker);
        Some(module.info.clone())
    }

    /// Keeps the kernel's frames up to the first that it left by another file's rules.
    fn take_kernel_walk(&mut self) -> Result<(), Ending> {
        for &frame in self.sample.user_frames() {
            let was_known = self.enter(frame.address())?;
            self.push(frame)?;
            if !was_known {
                return Err(Ending::StaleMapping);
            }
        }
        Ok(())
    }

    /// Makes `current` the mapping of `address`, and returns whether the kernel knew it so.
    fn enter(&mut self, address: u64) -> Result<bool, Ending> {
        let (mapping, module) = match self.current.take() {
            Some(current) if current.0.addresses.contains(&address) => current,
            _ => {
                let mapping = self.find_mapping(address)?;
                let module = self
                    .modules
                    .resolve(&mapping, &self.opener, &mut self.rules.worker);
                (mapping, module)
            }
        };
        let record = &self.sample.record;
        let was_known = self.is_settled(&mapping, &module)
            && self
                .table
                .admit(&mapping, &module, address, record.table_version);
        self.current = Some((mapping, module));
        Ok(was_known)
    }

    /// Whether the kernel may walk through a mapping by itself.
    fn is_settled(&self, mapping: &Mapping, module: &Module) -> bool {
        let executable = self.space.as_ref().and_then(|space| space.executable());
        let is_library = !executable.is_some_and(|own| Arc::ptr_eq(&own.source, &mapping.source));
        let now_nanos = self.sample.record.header.time_nanos;
        // A file that could not be opened may be found at the next miss.
        mapping.source.module.get().is_some()
            && !(is_library && KernelTable::is_premature(mapping, module, now_nanos))
    }

    fn find_mapping(&mut self, address: u64) -> Result<Mapping, Ending> {
        let space = self.space.as_mut().ok_or(Ending::ProcessGone)?;
        if let Some(mapping) = space.find(address) {
            return Ok(mapping.clone());
        }
        // `mremap` moves code without a record.
        let now = sys::monotonic_nanos();
        if let Some(resume) = &self.sample.resume
            && now >= space.next_reread_nanos
        {
            let space = Arc::make_mut(space);
            space.next_reread_nanos = now + REREAD_NANOS;
            let current = AddressSpace::read(self.opener.tid, Some(resume.record.start_stack));
            if let Some(mapping) = current.as_ref().and_then(|current| current.find(address)) {
                space.map(mapping.clone());
                return Ok(mapping.clone());
            }
        }
        Err(Ending::BadReturnAddress)
    }
}

impl Memory for Finisher<'_> {
    const FOLLOWS_SPARES: bool = true;

    fn read(&mut self, address: u64) -> Option<u64> {
        self.sample.resume.as_ref()?.read(address)
    }

    fn address_mask(&self) -> u64 {
        bpf::address_mask()
    }
}

impl Tables for Finisher<'_> {
    fn rule(&mut self, address: u64) -> Result<Rule, Ending> {
        self.enter(address)?;
        let (mapping, module) = self.current.as_ref().ok_or(Ending::BadReturnAddress)?;
        let file = self.modules.file(module).map(Arc::as_ref);
        Ok(self
            .rules
            .find(module, file, mapping.file_offset_of(address)))
    }
}

impl Trace for Finisher<'_> {
    fn push(&mut self, frame: FrameAddress) -> Result<(), Ending> {
        self.frames += 1;
        if self.frames > MAX_USER_FRAMES {
            return Err(Ending::TooDeep);
        }
        let (mapping, module) = self.current.as_ref().ok_or(Ending::BadReturnAddress)?;
        let address = match mapping.source.is_file() || module.facts().is_some() {
            true => module.address_of(mapping.file_offset_of(frame.address())),
            false => frame.address(),
        };
        self.window.add_module(module);
        self.window.push(Site::User {
            module: module.id,
            address,
            is_call: frame.is_call(),
        });
        Ok(())
    }
}
