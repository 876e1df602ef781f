//! `profiler top`: the hottest functions or stacks of an agent or a file.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use profiler_store::format::write_table;

use super::duration::parse_duration;
use super::input::{Input, InputArgs};
use super::output::print;
use super::runtime::{self, StopSignals};
use super::screen::Screen;
use super::show::{json, write_calls, write_coverage, write_stacks};
use crate::api;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// A pprof file to read instead of an agent, or `-` for standard input
    file: Option<PathBuf>,

    #[command(flatten)]
    view: View,

    /// The time between updates on a terminal
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    interval: Duration,

    /// Print once and exit, even on a terminal
    #[arg(long)]
    once: bool,

    #[command(flatten)]
    input: InputArgs,
}

#[derive(clap::Args, Debug)]
pub struct View {
    /// What to rank [default: function]
    #[arg(long, value_name = "WHAT", conflicts_with_all = ["stacks", "function"])]
    by: Option<Rows>,

    /// List whole stacks instead of functions
    #[arg(long, conflicts_with = "function")]
    stacks: bool,

    /// List the callers and callees of the function with exactly this name
    #[arg(long, value_name = "NAME")]
    function: Option<String>,

    /// The most entries to list [default: 20, or a screenful]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    limit: Option<u32>,

    /// Print the API's answer as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum Rows {
    Function,
    Line,
    Module,
}

pub fn run(args: Args) -> Result<ExitCode> {
    runtime::block_on(async {
        // These would give the same page again, or take long to give the next.
        let is_fixed =
            args.file.is_some() || args.input.until.is_some() || args.input.names_frames();
        if args.once || is_fixed || args.view.json || !io::stdout().is_terminal() {
            args.view.print(&args.input, args.file).await?;
        } else {
            args.watch(&args.input.agent()?).await?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

impl Args {
    async fn watch(&self, agent: &Input) -> Result<()> {
        let next_page = async || {
            let page = self
                .view
                .page(agent, self.input.selection()?, Screen::rows());
            anyhow::Ok(String::from_utf8(page.await?)?)
        };
        // A failure at the start is an error. Later it is shown, since the agent may come back.
        let mut page = next_page().await?;
        let mut stop = StopSignals::catch()?;
        let screen = Screen::enter()?;
        let redraw = async {
            loop {
                screen.draw(&page)?;
                tokio::time::sleep(self.interval).await;
                page = (next_page().await).unwrap_or_else(|error| format!("error: {error:#}"));
            }
        };
        tokio::select! {
            failed = redraw => failed,
            () = stop.received() => Ok(()),
            () = screen.quit_key() => Ok(()),
        }
    }
}

impl View {
    pub async fn print(&self, args: &InputArgs, file: Option<PathBuf>) -> Result<()> {
        if file.is_some() {
            args.refuse_range()?;
        }
        let selection = args.selection()?;
        let input = args.open(file.as_deref(), &selection).await?;
        Ok(print(&self.page(&input, selection, None).await?)?)
    }

    pub async fn page(
        &self,
        input: &Input,
        selection: api::Selection,
        rows: Option<u16>,
    ) -> Result<Vec<u8>> {
        let selection = Some(selection);
        let limit = self
            .limit
            .or(rows.map(|rows| rows.min(1000).into()))
            .unwrap_or_default();
        let mut out = Vec::new();
        macro_rules! ask {
            ($request:expr) => {{
                let answer = input.ask($request).await?;
                if self.json {
                    return json(&answer);
                }
                write_coverage(answer.coverage.as_ref(), answer.total, &mut out)?;
                out.push(b'\n');
                answer
            }};
        }
        if let Some(name) = &self.function {
            let function = name.clone();
            let answer = ask!(api::CallsRequest {
                selection,
                function,
                limit
            });
            write_calls(name, answer, &mut out)?;
        } else if self.stacks {
            let answer = ask!(api::HotStacksRequest { selection, limit });
            write_stacks(answer, &mut out)?;
        } else {
            let grouping = i32::from(match self.by {
                None | Some(Rows::Function) => api::Grouping::Unspecified,
                Some(Rows::Line) => api::Grouping::Line,
                Some(Rows::Module) => api::Grouping::Module,
            });
            let answer = ask!(api::HotFunctionsRequest {
                selection,
                limit,
                grouping
            });
            write_table(&answer.into(), &mut out)?;
        }
        Ok(out)
    }
}
