//! What a session of `record` gathers.

use std::ops::ControlFlow;

use anyhow::Result;
use profiler_store::{Profile, ProfileBuilder, ProfileType};

use super::session::{Gatherer, Signals};
use crate::bpf::Members;
use crate::cli::progress::Downloads;
use crate::collect::Collector;

pub struct Samples<'a> {
    collector: &'a Collector,
    profile: ProfileBuilder,
}

impl<'a> Samples<'a> {
    pub fn new(collector: &'a Collector) -> Self {
        let profile = ProfileBuilder::new();
        Self { collector, profile }
    }

    /// A signal ends the wait for debuginfod, and leaves the names that there are.
    pub fn finish(mut self, mut signals: Signals, awaits_debuginfod: bool) -> Result<Profile> {
        self.drain()?;
        let profile = self.profile.build();
        if !awaits_debuginfod {
            return Ok(profile);
        }
        let mut downloads = Downloads::default();
        self.collector.finish_names(&profile, &mut |progress| {
            downloads.show(&progress);
            match signals.pending().next() {
                Some(_) => ControlFlow::Break(()),
                None => ControlFlow::Continue(()),
            }
        })
    }
}

impl Gatherer for Samples<'_> {
    const DOING: &'static str = "Recording";
    const RESULT: &'static str = "profile";

    fn members(&self) -> Option<&Members> {
        self.collector.members()
    }

    fn progress(&self) -> String {
        format!(", {} samples", self.collector.samples())
    }

    fn drain(&mut self) -> Result<()> {
        let profiles = self.collector.drain()?;
        let is_sum = profiles.len() > 1;
        for mut profile in profiles {
            if is_sum {
                profile.profile_type = ProfileType::WALL;
            }
            self.profile.add(&profile);
        }
        Ok(())
    }
}
