//! The flags of `record` and `report` that show the code behind a profile.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use profiler_store::Profile;

use super::output::{Outputs, print};
use super::progress::Downloads;
use super::record::sudo_caller;
use crate::annotate::{Annotator, MixSubject};
use crate::symbolize::{DebugOptions, Progress};
use crate::sys;

const HEADING: &str = "Source and instructions";

#[derive(clap::Args, Debug)]
pub struct CodeArgs {
    /// Show a function's source, with the time of each line (repeatable)
    #[arg(long, value_name = "FUNCTION", help_heading = HEADING)]
    source: Vec<String>,

    /// Show a function's instructions, with the time of each (repeatable)
    #[arg(long, value_name = "FUNCTION", help_heading = HEADING)]
    disassemble: Vec<String>,

    /// Show each function's share of time at scalar, vector, memory and branch instructions
    #[arg(long, help_heading = HEADING)]
    mix: bool,

    /// Show that for each line of a function, or of a range such as dot.c:10-25 (repeatable)
    #[arg(long, value_name = "FUNCTION|FILE:LINES", help_heading = HEADING)]
    mix_of: Vec<MixSubject>,

    /// A folder in which to look for source files, by the ends of their paths (repeatable)
    #[arg(
        long,
        env = "PROFILER_SOURCE_DIR",
        value_name = "DIR",
        value_delimiter = ':'
    )]
    #[arg(help_heading = HEADING)]
    source_dir: Vec<PathBuf>,
}

impl CodeArgs {
    /// The IDs of the flags that ask for a view.
    pub const VIEWS: [&str; 4] = ["source", "disassemble", "mix", "mix_of"];

    pub fn is_empty(&self) -> bool {
        self.source.is_empty() && self.disassemble.is_empty() && !self.mix && self.mix_of.is_empty()
    }

    /// Finds what can be found wrong before there is a profile.
    pub fn check(&self, outputs: &Outputs) -> Result<()> {
        ensure!(
            self.is_empty() || !outputs.uses_stdout(),
            "source and instructions go to standard output, so the profile cannot: give -o FILE"
        );
        for folder in self.source_dir.iter().filter(|_| !self.is_empty()) {
            let name = || {
                format!(
                    "cannot read the folder of --source-dir {}",
                    folder.display()
                )
            };
            folder.read_dir().with_context(name)?;
        }
        Ok(())
    }

    /// Prints each view that can be shown, and returns the first error.
    ///
    /// It gives up, for good, the rights that sudo or file capabilities have lent this thread.
    pub fn print(&self, profile: &Profile, debug: &DebugOptions) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut debug = debug.clone();
        become_user(&mut debug).context("cannot give up the rights of root to read files")?;
        let mut downloads = Downloads::default();
        let mut on_progress = |progress: Progress| {
            downloads.show(&progress);
            ControlFlow::Continue(())
        };
        let mut annotator = Annotator::new(profile, &debug, &self.source_dir, &mut on_progress)?;
        let (mut out, mut result) = (Vec::new(), Ok(()));
        for name in &self.source {
            result = result.and(annotator.source(name, &mut out));
        }
        for name in &self.disassemble {
            result = result.and(annotator.assembly(name, &mut out));
        }
        for subject in self
            .mix
            .then_some(None)
            .into_iter()
            .chain(self.mix_of.iter().map(Some))
        {
            result = result.and(annotator.mix(subject, &mut out));
        }
        drop(annotator);
        drop(downloads);
        // Each view ends with an empty line.
        out.pop();
        print(&out)?;
        result
    }
}

/// The profiled program chooses the paths that are read, and must not get root to read them.
fn become_user(debug: &mut DebugOptions) -> Result<()> {
    if let Some(caller) = sudo_caller() {
        caller.assume()?;
        // The usual one is in root's home.
        let cache =
            (caller.home).map(|home| PathBuf::from(home).join(".cache/profiler/debuginfod"));
        debug.debuginfod_cache = debug.debuginfod_cache.take().or(cache);
    }
    if !rustix::process::geteuid().is_root() {
        sys::drop_capabilities()?;
    }
    Ok(())
}
