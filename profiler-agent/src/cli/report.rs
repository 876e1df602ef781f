//! `profiler report`: a saved profile, in any format and with better names.

use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use profiler_store::Profile;
use profiler_store::format::{Format, MAX_PPROF_BYTES, read_pprof};

use super::output::OutputArgs;
use super::progress::Downloads;
use crate::symbolize::{DebugOptions, name_profile};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// A pprof file, or `-` for standard input
    file: PathBuf,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    debug: DebugOptions,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.output.output.is_empty() {
        args.output.format.get_or_insert(Format::Table);
    }
    let outputs = args.output.check(None)?;
    let profile =
        read(&args.file).with_context(|| format!("cannot read {}", args.file.display()))?;
    let mut downloads = Downloads::default();
    let profile = name_profile(profile, &args.debug, &mut move |progress| {
        downloads.show(&progress);
        ControlFlow::Continue(())
    })?;
    outputs.write(&profile)?;
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> Result<Profile> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    source
        .take(MAX_PPROF_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(read_pprof(&bytes)?)
}
