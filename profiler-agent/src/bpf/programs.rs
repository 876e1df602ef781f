//! The sampling programs, of which the one that knows the fewest runtimes is in use.

use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use aya::Ebpf;
use aya::programs::{PerfEvent, ProgramFd};
use profiler_common::runtime::{self, Kind, Kinds};

use super::load::{explain, program};

pub struct Programs {
    ebpf: Arc<Mutex<Ebpf>>,
    kinds: Kinds,
    /// The runtimes whose program the kernel has refused, and why. Asking again would be slow.
    refused: Vec<(Kind, String)>,
}

impl Programs {
    pub(super) fn new(ebpf: Arc<Mutex<Ebpf>>) -> Self {
        Self {
            ebpf,
            kinds: runtime::NONE,
            refused: Vec::new(),
        }
    }

    pub(super) fn load(ebpf: &mut Ebpf, knowing: &str) -> Result<ProgramFd> {
        let name = format!("sample_{knowing}");
        let sample = <&mut PerfEvent>::try_from(program(ebpf, &name)?)?;
        sample.load().map_err(explain)?;
        let loaded = sample.fd()?.try_clone()?;
        // From here on, it lasts as long as it is in use.
        sample.unload()?;
        Ok(loaded)
    }

    /// Loads a program that knows `kind` too, unless the one in use does.
    pub fn add(&mut self, kind: Kind) -> Result<Option<ProgramFd>> {
        if self.kinds & kind.bit() != 0 {
            return Ok(None);
        }
        if let Some((_, cause)) = self.refused.iter().find(|(other, _)| *other == kind) {
            return Err(anyhow!("{cause}"));
        }
        let (knowing, kinds) = match self.kinds {
            runtime::NONE => (kind.name(), kind.bit()),
            _ => ("all", runtime::ALL),
        };
        let mut ebpf = self.ebpf.lock().map_err(|_| anyhow!("naming has failed"))?;
        let loaded = Self::load(&mut ebpf, knowing)
            .inspect_err(|error| self.refused.push((kind, format!("{error:#}"))))?;
        self.kinds = kinds;
        Ok(Some(loaded))
    }
}
