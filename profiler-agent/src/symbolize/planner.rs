//! What `profiler trace` asks of a module: its functions by name, their probes, and their callers.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;
use profiler_inspect::names::probes::{Candidate, Probe};
use profiler_store::Location;
use serde::{Deserialize, Serialize};

use super::client::{Client, Subject};
use super::restore::{NamedSite, Restorer};
use super::{DebugOptions, Question};
use crate::worker::Worker;

/// Of one module. A plan with more has been cut short.
pub const MAX_FUNCTIONS: usize = 10_000;
pub(super) const MAX_INLINED: usize = 4096;

/// The functions to trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub patterns: Vec<String>,
    pub own_code: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Each with its probes, unless it has no place for one.
    pub copies: Vec<(Candidate, Option<Vec<Probe>>)>,
    /// The names that stand only for a choice among other functions.
    pub choosers: Vec<String>,
    /// For each pattern, whether a function has matched it.
    pub matched: Vec<bool>,
    /// What the loader calls whenever it has changed the list of libraries.
    pub loader_hook: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inlined {
    /// The name of a function, and an address in a piece of an inlined copy.
    pub pieces: Vec<(String, u64)>,
    pub matched: Vec<bool>,
}

pub struct Planner {
    client: Client,
    restorer: Restorer,
}

impl Planner {
    pub fn new(options: &DebugOptions) -> Result<Self> {
        Ok(Self {
            client: Client::new(Worker::start()?, options)?,
            restorer: Restorer::default(),
        })
    }

    /// `None` if the module cannot be read.
    pub fn plan(&mut self, subject: &Subject, choice: Choice) -> Option<Plan> {
        if choice.own_code || !choice.patterns.is_empty() {
            self.client
                .fetch(&[*subject], &mut |_| ControlFlow::Continue(()));
        }
        let module = subject.key;
        self.client
            .ask(subject, &[], Question::Plan { module, choice })
    }

    pub fn inlined(&mut self, subject: &Subject, patterns: Vec<String>) -> Inlined {
        let module = subject.key;
        (self
            .client
            .ask(subject, &[], Question::Inlined { module, patterns }))
        .unwrap_or_default()
    }

    pub fn can_probe_return_to(&mut self, subject: &Subject, address: u64) -> bool {
        let module = subject.key;
        self.client
            .ask(subject, &[], Question::Landing { module, address })
            == Some(true)
    }

    /// Each address comes with whether it is in a call.
    pub fn name(&mut self, subject: &Subject, sites: &[(u64, bool)]) -> Vec<NamedSite> {
        let named = self.client.name(subject, sites).into_iter().zip(sites);
        (named.map(|(named, &(address, _))| NamedSite::new(subject.info, address, named))).collect()
    }

    /// The functions that left by tail calls on the way from a call to an entry, the last first.
    pub fn between(
        &mut self,
        call: (&NamedSite, Option<&Subject>),
        entry: (&NamedSite, Option<&Subject>),
    ) -> Vec<Arc<Location>> {
        match call.0.may_hide_calls(entry.0) {
            true => self.restorer.between(&mut self.client, call, entry),
            false => Vec::new(),
        }
    }
}
