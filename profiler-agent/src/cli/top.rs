//! `profiler top`: an agent's hottest functions or stacks.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use profiler_store::format::{origin_suffix, printable, truncation_frame, write_table};
use profiler_store::{Call, Selector, Weight, label};

use super::client::{Client, ClientArgs};
use super::duration::parse_duration;
use super::output::print;
use super::runtime::{self, StopSignals};
use super::screen::Screen;
use crate::api;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Only the samples with these labels, as in '{service_name="api"}'
    #[arg(long, value_parser = parse_selector)]
    selector: Option<String>,

    /// How far back to look
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    since: Duration,

    /// List whole stacks instead of functions
    #[arg(long)]
    stacks: bool,

    /// The most entries to list [default: 20, or a screenful]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    limit: Option<u32>,

    /// The time between updates on a terminal
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    interval: Duration,

    /// Print once and exit, even on a terminal
    #[arg(long)]
    once: bool,

    #[command(flatten)]
    client: ClientArgs,
}

fn parse_selector(text: &str) -> Result<String> {
    text.parse::<Selector>()?;
    Ok(text.to_owned())
}

pub fn run(args: Args) -> Result<ExitCode> {
    runtime::block_on(async {
        let client = args.client.client()?;
        if args.once || !io::stdout().is_terminal() {
            print(args.page(&client, None).await?.as_bytes())?;
        } else {
            args.watch(&client).await?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

impl Args {
    async fn watch(&self, client: &Client) -> Result<()> {
        // A failure at the start is an error. Later it is shown, since the agent may come back.
        let mut page = self.page(client, Screen::rows()).await?;
        let mut stop = StopSignals::catch()?;
        let screen = Screen::enter()?;
        let redraw = async {
            loop {
                screen.draw(&page)?;
                tokio::time::sleep(self.interval).await;
                let next = self.page(client, Screen::rows()).await;
                page = next.unwrap_or_else(|error| format!("error: {error:#}"));
            }
        };
        tokio::select! {
            failed = redraw => failed,
            () = stop.received() => Ok(()),
            () = screen.quit_key() => Ok(()),
        }
    }

    async fn page(&self, client: &Client, rows: Option<u16>) -> Result<String> {
        let selection = Some(api::Selection {
            since: Some(api::selection::Since::Last(self.since.try_into()?)),
            end: None,
            selector: self.selector.clone().unwrap_or_default(),
        });
        let limit = self.limit.or(rows.map(u32::from)).unwrap_or_default();
        let mut out = Vec::new();
        if self.stacks {
            let request = api::HotStacksRequest { selection, limit };
            let response = client
                .call(request, async |stub, r| stub.hot_stacks(r).await)
                .await?;
            write_coverage(response.coverage, response.total, &mut out)?;
            write_stacks(response, &mut out)?;
        } else {
            let request = api::HotFunctionsRequest { selection, limit };
            let response = client
                .call(request, async |stub, r| stub.hot_functions(r).await)
                .await?;
            write_coverage(response.coverage, response.total, &mut out)?;
            write_table(&response.into(), &mut out)?;
        }
        Ok(String::from_utf8(out)?)
    }
}

fn write_coverage(
    coverage: Option<api::Coverage>,
    total: Option<api::Weight>,
    out: &mut impl Write,
) -> Result<()> {
    let (coverage, total) = (coverage.unwrap_or_default(), api::Weight::to_store(total));
    let time = |time: Option<prost_types::Timestamp>| {
        let seconds = time.unwrap_or_default().seconds;
        prost_types::Timestamp { seconds, nanos: 0 }
    };
    let observed = Duration::try_from(coverage.observed.unwrap_or_default())?.as_secs_f64();
    let (start, end) = (time(coverage.start), time(coverage.end));
    writeln!(out, "{start} to {end}, {observed:.0} s of it observed")?;
    if total.count > 0 {
        let percent = |part| 100.0 * api::Weight::to_store(part).share_of(total);
        writeln!(
            out,
            "{} samples, {:.2} cores; stacks {:.1}% whole, {:.1}% fully named",
            total.count,
            total.seconds() / observed,
            100.0 - percent(coverage.truncated),
            100.0 - percent(coverage.unnamed),
        )?;
    }
    let lost = api::Weight::to_store(coverage.lost);
    if lost != Weight::default() {
        writeln!(
            out,
            "{} samples ({:.2} s) were lost",
            lost.count,
            lost.seconds()
        )?;
    }
    Ok(writeln!(out)?)
}

fn write_stacks(response: api::HotStacksResponse, out: &mut impl Write) -> io::Result<()> {
    if response.stacks.is_empty() {
        return writeln!(out, "No samples.");
    }
    let more = response
        .stack_count
        .saturating_sub(response.stacks.len() as u64);
    for stack in response.stacks {
        let label = |name| printable(stack.labels.get(name).map_or("", String::as_str));
        writeln!(
            out,
            "{:5.1}%  {:.3}s  {} (service {})",
            100.0 * stack.share,
            api::Weight::to_store(stack.weight).seconds(),
            label(label::PROCESS),
            label(label::SERVICE_NAME),
        )?;
        for call in stack.frames.into_iter().map(Call::from) {
            let suffix = origin_suffix(call.space, call.origin);
            writeln!(out, "        {}{suffix}", printable(&call.name))?;
        }
        if !stack.truncated.is_empty() {
            writeln!(
                out,
                "        {}",
                printable(&truncation_frame(&stack.truncated))
            )?;
        }
    }
    match more {
        0 => Ok(()),
        more => writeln!(out, "and {more} more"),
    }
}
