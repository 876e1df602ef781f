//! Where a module's names come from, and where more were looked for.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use profiler_inspect::Segment;
use profiler_inspect::names::SymbolTable;
use profiler_inspect::names::dwarf::Damage;
use profiler_store::Module;
use serde::{Deserialize, Serialize};

use super::DebugOptions;
use super::client::{Client, Subject};
use super::question::{Question, Verdict, Wanted};
use crate::process::OpenFile;
use crate::worker::Worker;

/// Split units are looked for by address, and so at this many places in each segment.
const PROBES: u64 = 1024;

/// What the worker makes of a module's files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Contents {
    pub is_go: bool,
    pub symbols: Vec<SymbolTable>,
    pub dwarf: DwarfState,
    pub lacks_unwind_entries: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DwarfState {
    Absent,
    Sound,
    Damaged(Damage),
    TooLarge,
    /// It cannot be inflated, or it killed a worker.
    Unreadable,
}

/// The search for one file.
#[derive(Debug)]
pub struct Lookup {
    pub wanted: Wanted,
    /// In order, each with the verdict on the ELF file that was there.
    pub tried: Vec<(PathBuf, Option<Verdict>)>,
}

impl Lookup {
    pub fn judged(&self, verdict: Verdict) -> Option<&PathBuf> {
        let mut tried = self.tried.iter();
        tried.find_map(|(path, own)| (*own == Some(verdict)).then_some(path))
    }
}

pub struct Provenance {
    /// `None` if the module kills the worker even without its DWARF.
    pub contents: Option<Contents>,
    pub lookups: Vec<Lookup>,
}

/// Finds and reads a module's files just as naming its frames would.
pub struct Examiner(Client);

impl Examiner {
    pub fn new(options: &DebugOptions) -> Result<Self> {
        Client::new(Worker::start()?, options).map(Self)
    }

    /// It waits for debuginfod.
    pub fn examine(
        &mut self,
        id: u32,
        info: &Arc<Module>,
        file: &OpenFile,
        code: &[Segment],
    ) -> Provenance {
        let subject = Subject {
            key: id.into(),
            info,
            file: Some(file),
            may_fetch: true,
        };
        let probes = code.iter().flat_map(|segment| {
            (0..PROBES).map(|n| {
                segment
                    .address
                    .wrapping_add(segment.size.div_ceil(PROBES) * n)
            })
        });
        let client = &mut self.0;
        client.fetch(&[subject], &mut |_| ControlFlow::Continue(()));
        client.finder.journal = Some(Vec::new());
        let question = Question::Contents {
            module: subject.key,
        };
        let contents = client.ask(&subject, &probes.collect::<Vec<_>>(), question);
        let lookups = client.finder.journal.take().unwrap_or_default();
        client.forget_idle(std::time::Duration::ZERO);
        Provenance { contents, lookups }
    }
}
