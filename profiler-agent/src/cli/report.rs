//! `profiler report`: a selection of an agent's history or of a saved profile, in any format.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::input::{InputArgs, select};
use super::output::OutputArgs;
use super::runtime;
use super::show::write_coverage;
use super::top::View;

#[derive(clap::Args, Debug)]
#[command(mut_group("OutputArgs", |group| group.conflicts_with("View")))]
pub struct Args {
    /// A pprof file to read instead of an agent, or `-` for standard input
    file: Option<PathBuf>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    view: View,

    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let outputs = args.output.check(None)?;
    runtime::block_on(async {
        if outputs.is_empty() {
            return args.view.print(&args.input, args.file).await;
        }
        if args.file.is_some() {
            args.input.refuse_range()?;
        }
        let selection = args.input.selection()?;
        let loaded = args.input.load(args.file.as_deref(), &selection).await?;
        let (profile, coverage) = select(&loaded, selection)?;
        outputs.write(&profile)?;
        if args.file.is_none() {
            // The outputs are written, and matter more.
            let _ = write_coverage(coverage, Some(profile.total().into()), &mut io::stderr());
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}
