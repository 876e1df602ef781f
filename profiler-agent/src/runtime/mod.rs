//! Interpreters, virtual machines and other generators of code, in the processes that run them.
//!
//! What each runtime looks like is in `profiler-inspect`. This is when to attach, and what to keep.

mod names;
mod perf_map;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use profiler_common::abi::{Entry, MAX_STEPS_APART, RuntimeFrame};
use profiler_common::runtime::{self, Heap, Kind, RuntimeTrace, State, Thread};
use profiler_common::unwind::Ending;
use profiler_inspect::runtime::{Attached, Refusal, Target};
use profiler_store::Location;

pub use names::CODE_GONE;
pub use perf_map::{PerfMap, Room};
pub use tally::{RuntimeCount, Tally};

use crate::process::{Mapping, Module};
use crate::stall::GuardedMemory;
use crate::sys;
use names::Names;

/// Makes the kernel step through one more runtime.
pub type Enable = Box<dyn FnMut(Kind) -> anyhow::Result<()> + Send>;

/// What all processes' runtimes share.
pub struct Runtimes {
    enable: Enable,
    names: Names,
    attachments: u64,
    pub tally: Tally,
    pub perf_maps: Room,
}

/// One process's runtime. Of two in one process, it is the first to be found.
#[derive(Default)]
pub enum Runtime {
    #[default]
    Absent,
    /// Found in a sample of this time, and not ready then.
    Starting(Kind, u64),
    Unsupported,
    Attached(Box<Attachment>),
}

pub struct Attachment {
    kind: Kind,
    /// Never reused, unlike a PID.
    id: u64,
    runtime: Box<dyn Attached>,
    target: Target,
}

/// A runtime, and the memory of its process.
pub type Reading = (Box<dyn Attached>, Target);

/// Attaches to the runtime in a mapping of a task. `None` if the module holds none.
pub fn attach_to(
    task: u32,
    mapping: &Mapping,
    module: &Module,
) -> Option<(Kind, Result<Reading, Refusal>)> {
    let facts = module.facts()?;
    let (detection, bias) = (facts.runtime.as_ref()?, mapping.bias(facts)?);
    let memory = GuardedMemory::open(task).map_err(|error| match error.kind() {
        std::io::ErrorKind::PermissionDenied => Refusal::Unsupported(
            "cannot be read: run as root, or grant CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH".into(),
        ),
        _ => Refusal::NotReady,
    });
    let attached = memory.map(Target::new).and_then(|mut target| {
        let runtime = detection.attach(bias, &mut target)?;
        target.forget();
        Ok((runtime, target))
    });
    Some((detection.kind()?, attached))
}

impl Runtimes {
    pub fn new(perf_map_bytes: usize, enable: Enable) -> Self {
        Self {
            enable,
            names: Names::default(),
            attachments: 0,
            tally: Tally::default(),
            perf_maps: Room::new(perf_map_bytes),
        }
    }

    pub fn forget_names(&mut self) {
        self.names = Names::default();
    }

    /// Brings `runtime` forward if `module` holds one. `seen_nanos` is the time of the sample.
    pub fn look_into(
        &mut self,
        runtime: &mut Runtime,
        (task, seen_nanos): (u32, u64),
        mapping: &Mapping,
        module: &Module,
    ) {
        let Some((kind, attached)) = attach_to(task, mapping, module) else {
            return;
        };
        let first_seen_nanos = match runtime {
            Runtime::Starting(_, earlier) => *earlier,
            _ => seen_nanos,
        };
        let attached = attached.and_then(|attached| match (self.enable)(kind) {
            Ok(()) => Ok(attached),
            Err(error) => Err(Refusal::Unsupported(format!("cannot be read: {error:#}"))),
        });
        *runtime = match attached {
            Ok((runtime, target)) => {
                let taken = sys::monotonic_nanos().saturating_sub(first_seen_nanos);
                self.tally
                    .add(kind, Ok(runtime.version()), Duration::from_nanos(taken));
                self.attachments += 1;
                Runtime::Attached(Box::new(Attachment {
                    kind,
                    id: self.attachments,
                    runtime,
                    target,
                }))
            }
            Err(Refusal::NotReady) => Runtime::Starting(kind, first_seen_nanos),
            Err(Refusal::Unsupported(reason)) => {
                self.tally.add(kind, Err(reason), Duration::ZERO);
                Runtime::Unsupported
            }
        };
    }

    /// `None` for a frame that is not to be shown.
    pub fn locate(&mut self, runtime: &mut Runtime, frame: RuntimeFrame) -> Option<Arc<Location>> {
        match runtime {
            Runtime::Attached(attachment) => self.names.locate(attachment, frame),
            _ => None,
        }
    }
}

impl Runtime {
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Unsupported | Self::Attached(_))
    }

    /// The runtime whose frames a stack should have.
    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Starting(kind, _) => Some(*kind),
            Self::Attached(attachment) => Some(attachment.kind),
            Self::Absent | Self::Unsupported => None,
        }
    }

    /// What a walk starts from, once attached.
    pub fn state(&self) -> Option<State> {
        let Self::Attached(attachment) = self else {
            return None;
        };
        let mut state = State::zeroed();
        state.runtime = attachment.kind.bit().into();
        let layout = attachment.runtime.layout();
        (bytemuck::bytes_of_mut(&mut state.layout).get_mut(..layout.len())?)
            .copy_from_slice(layout);
        Some(state)
    }

    /// What a thread that is not running keeps apart from its stack, and how that walk ended.
    pub fn frames_apart(&mut self, thread_storage: u64) -> Option<(Vec<Entry>, Ending)> {
        let mut state = self
            .state()
            .filter(State::has_frames_apart::<{ runtime::ALL }>)?;
        let mut thread = Thread {
            storage: thread_storage,
            hint: 0,
        };
        let mut walk = Apart(self.target()?, Vec::new());
        let mut steps = (0..MAX_STEPS_APART)
            .map(|_| state.step_apart::<{ runtime::ALL }>(&mut thread, &mut walk));
        let ending = steps.find_map(Result::err).unwrap_or(Ending::TooDeep);
        Some((walk.1, ending))
    }

    pub fn target(&mut self) -> Option<&mut Target> {
        match self {
            Self::Attached(attachment) => Some(&mut attachment.target),
            _ => None,
        }
    }
}

struct Apart<'a>(&'a mut Target, Vec<Entry>);

impl Heap for Apart<'_> {
    fn load_bytes(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.load_bytes(address, into)
    }
}

impl RuntimeTrace for Apart<'_> {
    fn push_runtime(&mut self, frame: RuntimeFrame) -> Result<(), Ending> {
        self.1.push(Entry::Runtime(frame));
        Ok(())
    }

    fn push_stack_address(&mut self, address: u64) -> Result<(), Ending> {
        self.1.push(Entry::StackAddress(address));
        Ok(())
    }
}
