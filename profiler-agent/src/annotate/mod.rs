//! Views of the code behind a profile: its source, its instructions, and their mix.
//!
//! Every path here comes from a profiled program, so files are opened with the user's own rights,
//! and binaries are parsed only by a worker. No agent takes part.

mod assembly;
mod function;
mod lines;
mod mix;
mod region;
mod source;
mod source_files;

use std::path::PathBuf;

use anyhow::Result;
use profiler_store::query::Cost;
use profiler_store::{Location, Profile, Space, Weight};

pub use mix::Subject as MixSubject;
pub use region::Region;

use crate::symbolize::{Binaries, DebugOptions, OnProgress};
use function::Function;
use source_files::SourceFiles;

const SKID: &str = "A timer's sample lands on the instruction that runs next, which is often the \
                    one after a slow one.";

pub struct Annotator<'a> {
    profile: &'a Profile,
    binaries: Binaries,
    sources: SourceFiles,
    on_progress: &'a mut OnProgress<'a>,
}

impl<'a> Annotator<'a> {
    pub fn new(
        profile: &'a Profile,
        debug: &DebugOptions,
        source_dirs: &[PathBuf],
        on_progress: &'a mut OnProgress<'a>,
    ) -> Result<Self> {
        Ok(Self {
            profile,
            binaries: Binaries::new(debug)?,
            sources: SourceFiles::new(source_dirs, debug.sysroot.as_deref(), profile),
            on_progress,
        })
    }

    /// The source of the function of this name, with the time of each line.
    pub fn source(&mut self, name: &str, out: &mut Vec<u8>) -> Result<()> {
        self.each_copy(name, out, Self::write_source)
    }

    /// Its instructions, with the time of each, between the lines that they came from.
    pub fn assembly(&mut self, name: &str, out: &mut Vec<u8>) -> Result<()> {
        self.each_copy(name, out, Self::write_assembly)
    }

    /// Fails only if no module or build that has the function can be shown.
    fn each_copy(
        &mut self,
        name: &str,
        out: &mut Vec<u8>,
        write: fn(&mut Self, &Function, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let copies = Function::find(self.profile, name)?;
        let mut failures = Vec::new();
        for function in &copies {
            let mut section = Vec::new();
            match write(self, function, &mut section) {
                Ok(()) => out.extend(section.into_iter().chain([b'\n'])),
                Err(error) => failures.push(error),
            }
        }
        let fatal = (failures.len() == copies.len()).then(|| failures.remove(0));
        failures.iter().for_each(|error| log::warn!("{error:#}"));
        fatal.map_or(Ok(()), Err)
    }
}

/// Whether it is in a file. The kernel's code, the vDSO and interpreted or generated code are not.
fn has_machine_code(location: &Location) -> bool {
    location.space == Space::User && !location.module.path.starts_with('[')
}

/// Blank for no time at all, so that the eye finds the rest.
fn percent(weight: Weight, of: Weight) -> String {
    match weight.is_zero() {
        true => " ".repeat(6),
        false => format!("{:5.1}%", 100.0 * weight.share_of(of)),
    }
}

/// The columns `SELF` and `TOTAL`.
fn shares(cost: Option<&Cost>, of: Weight) -> String {
    let cost = cost.copied().unwrap_or_default();
    let [own, total] = [cost.self_weight, cost.total_weight].map(|weight| percent(weight, of));
    format!("{own}  {total}")
}
