//! `profiler diff`: what changed between two ranges, selectors or files.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::value_parser;
use profiler_store::format::{Format, origin_suffix, printable};
use profiler_store::{Origin, ProfileType, Selector, Source, Space, window_start};

use super::input::{InputArgs, checked, locally};
use super::output::{OutputArgs, Outputs, print};
use super::runtime;
use super::show::{json, show_range, write_coverage, write_more};
use super::time::{Moment, parse_moment};
use crate::answer::{self, DEFAULT_RANGE_NANOS};
use crate::api::{self, selection::Since};
use crate::history::now_unix_nanos;
use crate::server::page::write_diff;

/// Unlike those of an error (1) and of bad usage (2).
const REGRESSION: u8 = 3;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// A pprof file to compare with [default: the agent's history, as --base-* select it]
    before: Option<PathBuf>,

    /// The pprof file that may have changed [default: the agent's history]
    after: Option<PathBuf>,

    /// The labels of the samples to compare with [default: --selector]
    #[arg(long, value_name = "SELECTOR", value_parser = checked::<Selector>)]
    base_selector: Option<String>,

    /// Where the range to compare with begins [default: so that both are as long]
    #[arg(long, value_name = "TIME", value_parser = parse_moment, conflicts_with = "before")]
    base_since: Option<Moment>,

    /// Where it ends [default: so that both are as long, and no later than --since. With only
    /// --base-selector, the two ranges are the same]
    #[arg(long, value_name = "TIME", value_parser = parse_moment, conflicts_with = "before")]
    base_until: Option<Moment>,

    /// What to compare [default: amount for two files, and otherwise rate]
    #[arg(long, value_name = "MEASURE")]
    by: Option<Measure>,

    /// Exit with status 3 if the whole, or any function, rose beyond noise by more than this
    /// percentage of the whole before
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,

    /// The most functions to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    limit: u32,

    /// List the changes that noise can explain too
    #[arg(long)]
    all: bool,

    /// Print the API's answer as JSON
    #[arg(long)]
    json: bool,

    /// Also write the comparison as a web page, with flame graphs
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,

    #[command(flatten)]
    input: InputArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum Measure {
    /// The amount divided by the time observed, which for CPU time is cores
    #[value(alias = "cores")]
    Rate,
    /// The share of each side's amount, for loads that differ
    Share,
    /// Seconds, bytes or events, for two runs of the same work
    #[value(alias = "time")]
    Amount,
}

fn parse_percent(text: &str) -> Result<f64> {
    let number = text.trim().trim_end_matches('%').trim().parse().ok();
    let number = number.filter(|number: &f64| (0.0..f64::INFINITY).contains(number));
    number.ok_or_else(|| anyhow::anyhow!("expected a percentage such as 5 or 2.5%"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let by_default = if args.after.is_some() {
        Measure::Amount
    } else {
        Measure::Rate
    };
    let measure = args.by.unwrap_or(by_default);
    let page = args.check_output()?;
    let answer = runtime::block_on(args.ask(measure, &page))?;
    let mut out = Vec::new();
    match args.json {
        true => out = json(&answer)?,
        false => measure.write(&answer, args.all, &mut out)?,
    }
    if !page.uses_stdout() {
        print(&out)?;
    }

    let rise = 100.0 * answer.largest_rise;
    match args.fail_above {
        Some(limit) if rise > limit => {
            log::error!("a rise of {rise:.1}% is above the limit of {limit}%");
            Ok(REGRESSION.into())
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

impl Args {
    /// A side without data must not read as "no change".
    fn check(&self, answer: &api::DiffResponse, measure: Measure) -> Result<()> {
        let overall = answer.overall.unwrap_or_default();
        for (side, coverage, total) in [
            ("first", &answer.before_coverage, overall.before),
            ("second", &answer.after_coverage, overall.after),
        ] {
            let coverage = coverage.clone().unwrap_or_default();
            let is_observed = coverage.observed.is_some_and(|time| api::nanos(time) > 0);
            let has_samples = !api::Weight::to_store(total).is_zero();
            ensure!(
                is_observed || has_samples,
                "the {side} side, {}, has no data",
                show_range(&coverage)
            );
            ensure!(
                is_observed || !matches!(measure, Measure::Rate),
                "the {side} side states no duration, so it has no rate: use --by amount or --by share"
            );
            // A gate must not pass because of a mistyped selector.
            ensure!(
                has_samples || self.fail_above.is_none(),
                "the {side} side has no samples, so --fail-above cannot judge"
            );
        }
        Ok(())
    }

    fn check_output(&self) -> Result<Outputs> {
        let named = self.output.as_deref().and_then(Format::from_path);
        ensure!(
            named.is_none_or(|format| format == Format::Html),
            "a comparison is written only as a web page: give -o a name that ends in .html"
        );
        let output = OutputArgs {
            output: Vec::from_iter(self.output.clone()),
            format: self.output.as_ref().map(|_| Format::Html),
        };
        output.check(None)
    }

    /// Writes the page too, if there is one to write.
    async fn ask(&self, measure: Measure, page: &Outputs) -> Result<api::DiffResponse> {
        if self.after.is_some() {
            self.input.refuse_range()?;
        }
        let [before, mut after] = self.selections()?;
        let mut request = api::DiffRequest {
            before: Some(before.clone()),
            after: Some(after.clone()),
            measure: i32::from(match measure {
                Measure::Rate => api::Measure::Unspecified,
                Measure::Share => api::Measure::Share,
                Measure::Amount => api::Measure::Amount,
            }),
            limit: self.limit,
        };
        if self.before.is_none() && !self.input.names_frames() && page.is_empty() {
            let answer = self.input.agent()?.ask(request).await?;
            return self.check(&answer, measure).map(|()| answer);
        }
        let earlier = self.input.load(self.before.as_deref(), &before).await?;
        if self.after.is_none()
            && let Some(of) = earlier.profile_types()?.first()
        {
            // A file is compared with the agent's profile of the same type.
            after.profile_type = of.name().into();
            request.after = Some(after.clone());
        }
        let later = self.input.load(self.after.as_deref(), &after).await?;
        let by = request.measure().into();
        let (answer, before, after) = locally(&later, |context| {
            Ok((
                answer::diff(request, &earlier, context)?,
                context.selection("before", Some(before))?,
                context.selection("after", Some(after))?,
            ))
        })?;
        self.check(&answer, measure)?;
        page.write_with(|_, out| write_diff([(&earlier, &before), (&later, &after)], by, out))?;
        Ok(answer)
    }

    fn selections(&self) -> Result<[api::Selection; 2]> {
        let now = now_unix_nanos();
        let at = |moment: Option<Moment>| moment.map(|moment| moment.resolve(now));
        let end = at(self.input.until).unwrap_or(now);
        let start = at(self.input.since).unwrap_or(end.saturating_sub(DEFAULT_RANGE_NANOS));
        // On a window's edge, so that adjoining ranges share none.
        let start = window_start(start);
        let length = end.saturating_sub(start);
        let adjoined = |until| {
            if window_start(until) == start {
                start
            } else {
                until
            }
        };
        let base = match (at(self.base_since), at(self.base_until).map(adjoined)) {
            (None, None) if self.base_selector.is_some() => start..end,
            (None, until) => until.unwrap_or(start).saturating_sub(length)..until.unwrap_or(start),
            (Some(since), None) if since < start => since..since.saturating_add(length).min(start),
            (Some(since), until) => since..until.unwrap_or(since.saturating_add(length)),
        };
        let selection = self.input.selection()?;
        ensure!(!base.is_empty(), "--base-since must be before --base-until");
        let mut sides = [base, start..end].map(|range| api::Selection {
            since: Some(Since::Start(api::timestamp(range.start))),
            end: Some(api::timestamp(range.end)),
            ..selection.clone()
        });
        if let Some(selector) = &self.base_selector {
            sides[0].selector.clone_from(selector);
        }
        Ok(sides)
    }
}

impl Measure {
    /// In the unit that is shown.
    fn shift(self, of: &ProfileType, change: Option<api::Change>) -> api::Shift {
        let change = change.unwrap_or_default();
        let shift = match self {
            Self::Rate => change.rate,
            Self::Share => return change.share.unwrap_or_default(),
            Self::Amount => change.amount,
        };
        let (shift, scale) = (shift.unwrap_or_default(), of.scale());
        let [before, after] = [shift.before, shift.after].map(|n| n * (scale.base / scale.size));
        api::Shift {
            before,
            after,
            ..shift
        }
    }

    fn decimals(self, of: &ProfileType) -> usize {
        match self {
            Self::Amount => of.scale().decimals,
            Self::Rate | Self::Share => 3,
        }
    }

    /// The difference, with a mark if it is beyond noise.
    fn difference(self, of: &ProfileType, change: Option<api::Change>) -> String {
        let shift = self.shift(of, change);
        let (mark, by) = (
            if shift.significant { '*' } else { ' ' },
            shift.after - shift.before,
        );
        match self {
            Self::Share => format!("{:+.1}%{mark}", 100.0 * by),
            Self::Rate | Self::Amount => format!("{by:+.*}{mark}", self.decimals(of)),
        }
    }

    fn write(self, answer: &api::DiffResponse, all: bool, out: &mut impl Write) -> io::Result<()> {
        let overall = answer.overall.unwrap_or_default();
        write!(out, "Before: ")?;
        write_coverage(answer.before_coverage.as_ref(), overall.before, out)?;
        write!(out, "After:  ")?;
        write_coverage(answer.after_coverage.as_ref(), overall.after, out)?;

        let of = &api::Coverage::type_of(answer.after_coverage.as_ref());
        // Shares are always shown, so the first columns have something else.
        let (amount, unit) = match self {
            Self::Amount => (Self::Amount, of.scale().name.into()),
            Self::Rate | Self::Share => (Self::Rate, of.rate_name()),
        };
        let difference = amount.difference(of, answer.overall);
        writeln!(out, "\nOverall: {} {unit}", difference.trim_end())?;
        let count = if all {
            answer.function_count
        } else {
            answer.significant_count
        };
        if count == 0 {
            return writeln!(out, "No function changed by more than sampling noise.");
        }
        writeln!(
            out,
            "In {unit}, of self {} but for TOTAL. A * marks a change beyond sampling noise.\n",
            of.scale().quantity
        )?;
        writeln!(
            out,
            "   BEFORE      AFTER     CHANGE     SHARE      TOTAL   FUNCTION"
        )?;
        let decimals = amount.decimals(of);
        let listed = &answer.functions[..answer.functions.len().min(count as usize)];
        for function in listed {
            let api::Shift { before, after, .. } = amount.shift(of, function.self_change);
            let space = if function.kernel {
                Space::Kernel
            } else {
                Space::User
            };
            writeln!(
                out,
                "{before:9.decimals$}  {after:9.decimals$}  {:>10} {:>9} {:>10}  {}{}",
                amount.difference(of, function.self_change),
                Self::Share.difference(of, function.self_change),
                amount.difference(of, function.total_change),
                printable(&function.function),
                origin_suffix(space, Origin::Physical),
            )?;
        }
        write_more(count, listed.len(), out)
    }
}
