//! Checking the frames that the kernel walked, and walking on from where it missed.

use std::sync::Arc;

use bytemuck::Zeroable;
use profiler_common::abi::{Entry, FrameAddress, MAX_STEPS, RuntimeFrame, source};
use profiler_common::runtime::{self, Heap, Region, Regions, RuntimeTrace, State};
use profiler_common::unwind::{Ending, Memory, Rule, Tables, Trace};
use profiler_inspect::runtime::Target;

use super::rules::Rules;
use super::stack::Stack;
use crate::bpf::{self, RawSample};
use crate::process::{
    AddressSpace, KernelTable, Mapping, Module, Modules, Opener, Process, procfs,
};
use crate::{Native, stall, sys};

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
    process: &'a mut Process,
    modules: &'a mut Modules,
    rules: &'a mut Rules,
    stack: Stack<'a>,
    /// The mapping of the latest frame. Most callers are in the same one.
    current: Option<(Mapping, Arc<Module>)>,
    /// For a thread that a sweep found asleep, whose stack is read where it lies.
    live_stack: Option<Target>,
    /// Whether a frame was in a runtime's own file, and whether one was in generated code.
    has_met_runtime: bool,
    has_met_generated_code: bool,
}

impl<'a> Finisher<'a> {
    pub fn new(
        sample: &'a RawSample,
        opener: Opener<'a>,
        process: &'a mut Process,
        (modules, rules): (&'a mut Modules, &'a mut Rules),
        stack: Stack<'a>,
    ) -> Self {
        Self {
            sample,
            opener,
            process,
            modules,
            rules,
            stack,
            current: None,
            live_stack: None,
            has_met_runtime: false,
            has_met_generated_code: false,
        }
    }

    pub fn finish(&mut self) -> Outcome {
        self.find_runtime();
        let mut has_frames_apart = self.sample.record.runtime != 0;
        if let (source::SWEEP, Some(resume)) =
            (self.sample.record.header.source, &self.sample.resume)
        {
            self.live_stack = (procfs::memory(self.opener.tid).ok())
                .filter(|_| !stall::holds_mappings_of(self.opener.tid))
                .map(Target::new);
            if let Some((entries, ending)) = self
                .process
                .runtime
                .frames_apart(resume.record.thread_storage)
            {
                self.stack.set_apart(entries, ending);
                has_frames_apart = true;
            }
        }
        let by_kernel = self
            .take_kernel_walk()
            .err()
            .unwrap_or(self.sample.ending());
        let mut is_runtime_missed = self.sample.record.runtime == 0 && self.has_met_generated_code;
        let mut ending = by_kernel;
        if let (Ending::RulesNotLoaded, Some(resume)) = (by_kernel, &self.sample.resume) {
            self.rules.begin_walk(self.process.outgrows_copies);
            let mut registers = resume.record.registers;
            let mut state = self.process.runtime.state().unwrap_or(State::zeroed());
            let mut steps = (0..MAX_STEPS)
                .map(|_| state.step::<Native, { runtime::ALL }>(&mut registers, self));
            ending = steps
                .find_map(Result::err)
                .map_or(Ending::TooDeep, Ending::from_code);
            self.process.outgrows_copies |= ending == Ending::UnreadableStack;
            is_runtime_missed |= state.runtime == 0 && self.has_met_generated_code;
        }
        ending = self.stack.end(&mut self.process.runtime, ending);
        self.process
            .runtime
            .target()
            .into_iter()
            .for_each(Target::renew);

        if let Some(kind) = self.process.runtime.kind() {
            is_runtime_missed |=
                kind.has_frames_apart() && !has_frames_apart && self.has_met_runtime;
            if is_runtime_missed {
                ending = Ending::RuntimeNotAttached;
            }
        }
        Outcome {
            ending,
            is_from_kernel: by_kernel != Ending::RulesNotLoaded,
        }
    }

    /// The program's own file, if the process's labels lack it.
    pub fn missing_executable(&mut self) -> Option<Arc<profiler_store::Module>> {
        let space = self.process.space.as_ref();
        let mapping = space
            .filter(|_| self.process.labels.lacks_executable())?
            .executable()?;
        let module = self
            .modules
            .resolve(mapping, &self.opener, &mut self.rules.worker);
        Some(module.info.clone())
    }

    /// New code always starts with a miss, so other samples need not look.
    fn find_runtime(&mut self) {
        let runtime = &mut self.process.runtime;
        if runtime.is_settled() || self.sample.resume.is_none() && runtime.kind().is_none() {
            return;
        }
        let seen = (self.opener.tid, self.sample.record.header.time_nanos);
        let candidates = self
            .process
            .space
            .iter()
            .flat_map(|space| space.runtime_candidates());
        for mapping in candidates.flatten() {
            let known = mapping.source.module.get().cloned();
            let module = known.unwrap_or_else(|| {
                self.modules
                    .resolve(&mapping, &self.opener, &mut self.rules.worker)
            });
            self.stack
                .runtimes
                .look_into(runtime, seen, &mapping, &module);
            if runtime.is_settled() {
                return;
            }
        }
    }

    /// Keeps the kernel's frames up to the first that it left by another file's rules.
    fn take_kernel_walk(&mut self) -> Result<(), Ending> {
        let [_, on_stack] = self.sample.user_entries();
        for entry in on_stack {
            match entry {
                Entry::Native(frame) => {
                    let was_known = self.enter(frame.address())?;
                    self.push(frame)?;
                    if !was_known {
                        return Err(Ending::StaleMapping);
                    }
                }
                Entry::Runtime(frame) => self.push_runtime(frame)?,
                Entry::StackAddress(address) => self.push_stack_address(address)?,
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
                .process
                .table
                .admit(&mapping, &module, address, record.table_version);
        self.current = Some((mapping, module));
        Ok(was_known)
    }

    /// Whether the kernel may walk through a mapping by itself.
    fn is_settled(&self, mapping: &Mapping, module: &Module) -> bool {
        let executable = self
            .process
            .space
            .as_ref()
            .and_then(|space| space.executable());
        let is_library = !executable.is_some_and(|own| Arc::ptr_eq(&own.source, &mapping.source));
        let now_nanos = self.sample.record.header.time_nanos;
        // A file that could not be opened may be found at the next miss.
        mapping.source.module.get().is_some()
            && !(is_library && KernelTable::is_premature(mapping, module, now_nanos))
    }

    fn find_mapping(&mut self, address: u64) -> Result<Mapping, Ending> {
        let space = self.process.space.as_mut().ok_or(Ending::ProcessGone)?;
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
        match &mut self.live_stack {
            Some(stack) => stack.load(address),
            None => self.sample.resume.as_ref()?.read(address),
        }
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
        let address = frame.address();
        // A runtime's step asks for no rule.
        if !(self.current.as_ref()).is_some_and(|(mapping, _)| mapping.addresses.contains(&address))
        {
            self.enter(address)?;
        }
        let (mapping, module) = self.current.as_ref().ok_or(Ending::BadReturnAddress)?;
        self.has_met_runtime |= module.facts().is_some_and(|facts| facts.runtime.is_some());
        if module.is_generated() {
            let perf_map = self.process.perf_map.get_or_insert_default();
            if !std::mem::replace(&mut self.has_met_generated_code, true) {
                let room = &self.stack.runtimes.perf_maps;
                perf_map.refresh(self.opener.tid, self.sample.record.header.time_nanos, room);
            }
            if let Some(location) = perf_map.locate(address) {
                return self.stack.push_named(location);
            }
        }
        let address = match mapping.source.is_file() || module.facts().is_some() {
            true => module.address_of(mapping.file_offset_of(address)),
            false => address,
        };
        self.stack.push_native(module, address, frame.is_call())
    }
}

impl RuntimeTrace for Finisher<'_> {
    fn push_runtime(&mut self, frame: RuntimeFrame) -> Result<(), Ending> {
        self.stack.push_runtime(&mut self.process.runtime, frame)
    }

    fn push_stack_address(&mut self, address: u64) -> Result<(), Ending> {
        self.stack
            .end_native_frame(&mut self.process.runtime, address)
    }
}

impl Regions for Finisher<'_> {
    fn region(&mut self, address: u64) -> Region {
        let entered = self.enter(address).ok().and(self.current.as_ref());
        entered.map_or_else(Region::default, |(mapping, module)| Region {
            start: mapping.addresses.start,
            bytes: mapping.addresses.end - mapping.addresses.start,
            is_generated: module.is_generated(),
        })
    }
}

impl Heap for Finisher<'_> {
    const IS_LATE: bool = true;

    fn load_bytes(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        self.process.runtime.target()?.load_bytes(address, into)
    }

    fn epoch_of_sample(&self) -> u64 {
        (self.sample.resume.as_ref()).map_or(0, |resume| resume.record.epoch)
    }
}
