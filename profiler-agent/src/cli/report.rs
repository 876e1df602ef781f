//! `profiler report`: a selection of an agent's history or of a saved profile, in any format.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use profiler_store::Saved;
use profiler_store::format::Format;

use super::code::CodeArgs;
use super::input::{Input, InputArgs, select};
use super::output::{OutputArgs, print};
use super::runtime;
use super::show::write_coverage;
use super::top::View;
use crate::annotate::Region;

#[derive(clap::Args, Debug)]
#[command(mut_group("OutputArgs", |group| group.conflicts_with("View")))]
#[command(mut_group("View", |group| group.conflicts_with_all(CodeArgs::VIEWS)))]
pub struct Args {
    /// A pprof file to read instead of an agent, or `-` for standard input
    file: Option<PathBuf>,

    #[command(flatten)]
    output: OutputArgs,

    /// Fold the frames of the loader, libraries, runtimes and the kernel into their callers
    #[arg(long)]
    own_code: bool,

    #[command(flatten)]
    region: Region,

    #[command(flatten)]
    view: View,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    code: CodeArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let outputs = args.output.check(None)?;
    args.code.check(&outputs)?;
    ensure!(
        !outputs.has(Format::Firefox),
        "the Firefox format needs the time of each sample, which only `profiler record` has"
    );
    let is_view = outputs.is_empty() && args.code.is_empty();
    runtime::block_on(async {
        if is_view && !args.own_code && args.region.is_everything() {
            return args.view.print(&args.input, args.file).await;
        }
        if args.file.is_some() {
            args.input.refuse_range()?;
        }
        let selection = args.input.selection()?;
        let (profile, range) = args.input.fetch(args.file.as_deref(), &selection).await?;
        let loaded = Saved::new(profile, range.clone());
        let (mut profile, coverage) = select(&loaded, selection)?;
        let selected = profile.total();
        if let Some((part, note)) = args.region.cut(&profile)? {
            profile = Cow::Owned(part);
            // With standard error closed, the report still stands.
            let _ = io::stderr().write_all(note.as_bytes());
        }
        // After the selection, so that `--focus malloc` finds the own code that allocates.
        if args.own_code {
            profile = Cow::Owned(profile.own_code());
        }
        if is_view {
            let folded = Input::Local(Saved::new(profile.into_owned(), range).into());
            return Ok(print(
                &args.view.page(&folded, Default::default(), None).await?,
            )?);
        }
        outputs.write(&profile)?;
        if args.file.is_none() {
            // The outputs are written, and matter more.
            let _ = write_coverage(coverage.as_ref(), Some(selected.into()), &mut io::stderr());
        }
        args.code.print(&profile, &args.input.debug)
    })?;
    Ok(ExitCode::SUCCESS)
}
