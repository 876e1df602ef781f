//! The programs that take stacks. Of each, the variant that knows the fewest runtimes is in use.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use aya::Ebpf;
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{PerfEvent, ProgramFd, RawTracePoint};
use profiler_common::runtime::{self, Kind, Kinds};

use super::load::{explain, load_raw_tracepoint, program};
use crate::collect::Measure;

/// Those that run on each CPU's perf events.
pub struct PerfPrograms {
    pub(super) timer: Option<ProgramFd>,
    pub(super) counter: Option<ProgramFd>,
}

pub struct Programs {
    ebpf: Arc<Mutex<Ebpf>>,
    measures: Vec<Measure>,
    kinds: Kinds,
    /// Those that run on tracepoints, by their names without a variant.
    links: Vec<(&'static str, RawTracePointLink)>,
    /// The runtimes whose programs the kernel has refused, and why. Asking again would be slow.
    refused: Vec<(Kind, String)>,
}

impl PerfPrograms {
    pub(super) fn load(ebpf: &mut Ebpf, measures: &[Measure], variant: &str) -> Result<Self> {
        let mut load = |name: &str| -> Result<ProgramFd> {
            let name = format!("{name}_{variant}");
            let program = <&mut PerfEvent>::try_from(program(ebpf, &name)?)?;
            program.load().map_err(explain)?;
            let loaded = program.fd()?.try_clone()?;
            // From here on, it lasts as long as it is in use.
            program.unload()?;
            Ok(loaded)
        };
        let counts = measures.iter().any(|measure| measure.counter().is_some());
        Ok(Self {
            timer: (measures.contains(&Measure::Cpu).then(|| load("sample"))).transpose()?,
            counter: counts.then(|| load("counter")).transpose()?,
        })
    }
}

impl Programs {
    pub(super) fn new(ebpf: Arc<Mutex<Ebpf>>, measures: &[Measure]) -> Self {
        Self {
            ebpf,
            measures: measures.into(),
            kinds: runtime::NONE,
            links: Vec::new(),
            refused: Vec::new(),
        }
    }

    /// Starts those that run on tracepoints.
    pub fn start(&mut self) -> Result<()> {
        self.attach("native")
    }

    /// Changes to variants that know `kind` too, unless those in use do. The caller changes the
    /// ones that are returned.
    pub fn add(&mut self, kind: Kind) -> Result<Option<PerfPrograms>> {
        if self.kinds & kind.bit() != 0 {
            return Ok(None);
        }
        if let Some((_, cause)) = self.refused.iter().find(|(other, _)| *other == kind) {
            return Err(anyhow!("{cause}"));
        }
        // Only the timer's program has a variant for each runtime.
        let (variant, kinds) = match (self.kinds, &self.measures[..]) {
            (runtime::NONE, [Measure::Cpu]) => (kind.name(), kind.bit()),
            _ => ("all", runtime::ALL),
        };
        let loaded = self
            .attach(variant)
            .and_then(|()| PerfPrograms::load(&mut *lock(&self.ebpf)?, &self.measures, variant));
        let loaded = loaded.inspect_err(|error| self.refused.push((kind, format!("{error:#}"))))?;
        self.kinds = kinds;
        Ok(Some(loaded))
    }

    fn attach(&mut self, variant: &str) -> Result<()> {
        let mut ebpf = lock(&self.ebpf)?;
        for measure in &self.measures {
            let (name, tracepoint) = match (measure, measure.tracepoint()) {
                (Measure::OffCpu, _) => ("switch", "sched_switch"),
                (_, Some((tracepoint, _))) => ("tracepoint", tracepoint),
                _ => continue,
            };
            let program: &mut RawTracePoint =
                load_raw_tracepoint(&mut ebpf, &format!("{name}_{variant}"))?;
            // The old one goes first, since the two would share their scratch space.
            self.links.retain(|(other, _)| *other != name);
            let link = program.attach(tracepoint);
            let link =
                link.with_context(|| format!("this kernel has no tracepoint {tracepoint}"))?;
            self.links.push((name, program.take_link(link)?));
        }
        Ok(())
    }
}

fn lock(ebpf: &Mutex<Ebpf>) -> Result<std::sync::MutexGuard<'_, Ebpf>> {
    ebpf.lock().map_err(|_| anyhow!("naming has failed"))
}
