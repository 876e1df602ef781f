//! What `record` says of the quality of its profile.

use profiler_store::{Profile, Weight};

use super::session::Runs;
use crate::collect::Health;

/// With fewer, a share of 10% is uncertain by more than three points.
const ENOUGH_SAMPLES: u64 = 100;
/// What a suggested number of runs aims for.
const GOOD_SAMPLES: u64 = 1000;
/// A smaller share of stacks is not worth blaming a module for.
const NOTABLE_SHARE: f64 = 0.01;

pub fn describe(profile: &Profile, health: &Health, runs: Option<&Runs>) -> String {
    let summary = profile.summary();
    let total = summary.total;
    let mut lines = Vec::new();
    if total.count > 0 {
        lines.push(format!(
            "{} samples, {:.2} s of CPU: {} of stacks whole, {} fully named, {} unwound in the kernel",
            total.count,
            total.nanos as f64 / 1e9,
            percent(summary.whole_share()),
            percent(summary.named_share()),
            percent(health.unwound_in_kernel as f64 / health.samples as f64),
        ));
    }

    let notable = |weight: Weight| {
        let share = weight.nanos as f64 / total.nanos as f64;
        (share >= NOTABLE_SHARE).then(|| percent(share))
    };
    for blame in &summary.truncated_in {
        let place = blame
            .module
            .as_ref()
            .map(|module| format!(" in {}", module.path.escape_debug()));
        let place = place.unwrap_or_default();
        lines.extend(
            notable(blame.weight).map(|share| format!("  {share} stop{place}: {}", blame.reason)),
        );
    }
    for (module, weight) in summary.unnamed_in.iter().take(3) {
        let path = module.path.escape_debug();
        lines
            .extend(notable(*weight).map(|share| {
                format!("  {share} lack a name in {path}: no symbol covers the code")
            }));
    }
    if profile.lost.count > 0 {
        let lost = profile.lost.count;
        lines.push(format!(
            "warning: {lost} samples were lost to overload. Lower --frequency"
        ));
    }

    if let Some(runs) = runs.filter(|runs| runs.count < runs.wanted) {
        lines.push(format!("Stopped at run {} of {}", runs.count, runs.wanted));
    }
    if total.count < ENOUGH_SAMPLES {
        let remedy = match runs {
            Some(runs) => {
                let needed = u64::from(runs.count) * GOOD_SAMPLES / total.count.max(1);
                format!("Run it more often, with --repeat {}", round_up(needed))
            }
            None => {
                "Record for longer, or while the target is busy: waiting leaves no samples".into()
            }
        };
        lines.push(format!(
            "warning: too few samples ({}) for a reliable profile. {remedy}",
            total.count
        ));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Rounded down, so that 100% means all.
fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 1000.0).floor() / 10.0)
}

/// To one significant digit.
fn round_up(number: u64) -> u64 {
    number.next_multiple_of(10u64.pow(number.ilog10()))
}
