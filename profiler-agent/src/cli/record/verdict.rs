//! What `record` says of the quality of its profile.

use profiler_common::unwind::Ending;
use profiler_store::format::printable;
use profiler_store::{Blame, Module, Profile, ProfileType, Summary, Weight};

use super::session::Runs;
use crate::collect::Health;
use crate::doctor::remedy_for;
use crate::runtime::{CODE_GONE, RuntimeCount};

/// With fewer, a share of 10% is uncertain by more than three points.
const ENOUGH_SAMPLES: u64 = 100;
/// What a suggested number of runs aims for.
const GOOD_SAMPLES: u64 = 1000;
/// A smaller share of stacks is not worth blaming a module for.
const NOTABLE_SHARE: f64 = 0.01;

/// `region` is the part that is kept, with what is said of it.
pub fn describe(
    profile: &Profile,
    region: Option<&(Profile, String)>,
    health: &Health,
    runs: Option<&Runs>,
) -> String {
    let summary = profile.summary();
    let (of, total) = (&profile.profile_type, summary.total);
    let mut lines = Vec::new();
    if total.count > 0 {
        lines.push(format!(
            "{} samples, {}: {} of stacks whole, {} fully named, {} unwound in the kernel",
            health.samples,
            of.describe(total),
            percent(summary.whole_share()),
            percent(summary.named_share()),
            percent(health.unwound_in_kernel as f64 / health.samples as f64),
        ));
    }

    lines.extend(health.runtimes.iter().map(RuntimeCount::describe));
    lines.extend(blame(&summary));
    if profile.lost.count > 0 {
        let (lost, counted) = (profile.lost.count, of.counted_when_lost());
        lines.push(format!(
            "warning: {lost} {counted} were lost to overload. Lower --frequency"
        ));
    }

    if let Some(runs) = runs.filter(|runs| runs.count < runs.wanted) {
        lines.push(format!("Stopped at run {} of {}", runs.count, runs.wanted));
    }
    let mut samples = health.samples;
    if let Some((part, note)) = region {
        lines.push(note.trim_end().into());
        samples = (samples as f64 * part.total().share_of(total)).round() as u64;
    }
    if samples < ENOUGH_SAMPLES {
        let remedy = remedy_for_few(samples, of, runs);
        lines.push(format!(
            "warning: too few samples ({samples}) for a reliable profile. {remedy}"
        ));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

fn remedy_for_few(samples: u64, of: &ProfileType, runs: Option<&Runs>) -> String {
    let action = match runs {
        Some(runs) => {
            let needed = u64::from(runs.count) * GOOD_SAMPLES / samples.max(1);
            format!("Run it more often, with --repeat {}", round_up(needed))
        }
        None => "Record for longer".into(),
    };
    match of {
        _ if of.has_waits() => {
            format!("Each wait is timed, but so few may not be typical. {action}")
        }
        _ if *of == ProfileType::CPU => format!("{action}. If it mostly waits, use --profile wall"),
        _ if *of == ProfileType::PAGE_FAULTS => {
            format!("Only memory that is touched for the first time leaves any. {action}")
        }
        _ => format!("The event was rare. {action}"),
    }
}

/// The modules in which stacks stop or lack names, each with its remedy.
fn blame(summary: &Summary) -> Vec<String> {
    let notable = |weight: Weight| {
        let share = weight.share_of(summary.total);
        (share >= NOTABLE_SHARE).then(|| percent(share))
    };
    let is_file = |module: &Module| module.path.starts_with('/');
    let (mut lines, mut is_file_to_blame) = (Vec::new(), false);
    for Blame {
        module,
        reason,
        weight,
    } in &summary.truncated_in
    {
        let ending = Ending::ALL
            .iter()
            .find(|ending| ending.reason() == &**reason);
        if let (Some(share), Some(&ending)) = (notable(*weight), ending) {
            let place = module
                .as_ref()
                .map(|module| format!(" in {}", printable(&module.path)));
            let (place, remedy) = (place.unwrap_or_default(), remedy_for(ending));
            lines.push(format!("  {share} stop{place}: {reason}. {remedy}"));
            is_file_to_blame |= module.as_deref().is_some_and(is_file)
                && matches!(
                    ending,
                    Ending::NoUnwindData | Ending::DamagedUnwindData | Ending::UnreadableFile
                );
        }
    }
    for (module, weight) in summary.unnamed_in.iter().take(3) {
        if let Some(share) = notable(*weight) {
            let cause = match module {
                _ if is_file(module) => {
                    "no symbol covers the code. Install its debug file, or pass --debug-dir or --debuginfod"
                }
                _ if module.path.ends_with(CODE_GONE) => "it was freed before it could be read",
                _ => "no symbol covers the code",
            };
            let path = printable(&module.path);
            lines.push(format!("  {share} lack a name in {path}: {cause}"));
            is_file_to_blame |= is_file(module);
        }
    }
    if is_file_to_blame {
        lines.push("While the program runs, `profiler doctor --pid PID` says exactly what each module lacks".into());
    }
    lines
}

/// Rounded down, so that 100% means all.
fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 1000.0).floor() / 10.0)
}

/// To one significant digit.
fn round_up(number: u64) -> u64 {
    number.next_multiple_of(10u64.pow(number.ilog10()))
}
