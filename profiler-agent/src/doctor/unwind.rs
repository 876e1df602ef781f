//! What to say of a module's unwind rules.

use anyhow::Result;
use profiler_inspect::{Source, Survey};

use super::{Finding, replace};
use crate::symbolize::Contents;

pub const CHECK: &str = "unwind";

/// Start-up stubs, and data among the instructions, leave a little of most files without a table.
const NOTABLE_SHARE: f64 = 0.1;
const MOST: f64 = 0.75;
const NOTABLE_BYTES: u64 = 1024;

pub fn judge(
    survey: Result<Survey>,
    contents: Option<&Contents>,
    package: Option<&str>,
) -> Finding {
    let survey = match survey {
        Ok(survey) => survey,
        Err(error) => {
            return Finding::warning(
                CHECK,
                format!("its rules cannot be read: {error:#}"),
                replace(package),
            );
        }
    };
    let percent = |bytes| format!("{:.1}%", survey.share(bytes) * 100.0);
    let used = survey
        .sources
        .iter()
        .filter(|found| found.covered_bytes > 0);
    let mut shares: Vec<_> = used
        .map(|found| format!("{} {}", name(found.source), percent(found.covered_bytes)))
        .collect();
    if survey.uncovered_bytes > 0 {
        shares.push(format!("no rule {}", percent(survey.uncovered_bytes)));
    }
    let shares = shares.join(", ");

    let is_notable = |bytes, share| bytes >= NOTABLE_BYTES && survey.share(bytes) >= share;
    let derived = survey
        .source(Source::MachineCode)
        .map_or(0, |found| found.covered_bytes);
    let without_table = derived + survey.uncovered_bytes;
    let has_other_table = [Source::GoTable, Source::DebugFrame]
        .iter()
        .any(|&source| survey.source(source).is_some());
    let lacks_table = is_notable(without_table, MOST)
        || !has_other_table && contents.is_some_and(|contents| contents.lacks_unwind_entries);
    let rebuild = "Build it with -fasynchronous-unwind-tables, give its assembly .cfi directives, \
                   and strip neither .eh_frame nor .eh_frame_hdr";
    match survey.sources.iter().find(|found| found.is_damaged) {
        Some(damaged) => {
            let index = if damaged.source == Source::EhFrame {
                " or its index"
            } else {
                ""
            };
            let detail = format!(
                "{}{index} is damaged. Its rules come from: {shares}",
                name(damaged.source)
            );
            Finding::warning(CHECK, detail, replace(package))
        }
        None if lacks_table => {
            let detail = format!("much of it has no unwind table. Its rules come from: {shares}");
            Finding::warning(CHECK, detail, rebuild)
        }
        None if is_notable(survey.uncovered_bytes, NOTABLE_SHARE) => Finding::warning(
            CHECK,
            format!("stacks stop in code that has no rule: {shares}"),
            rebuild,
        ),
        None => Finding::ok(CHECK, shares),
    }
}

fn name(source: Source) -> &'static str {
    match source {
        Source::GoTable => "Go's function table",
        Source::EhFrame => ".eh_frame",
        Source::DebugFrame => ".debug_frame",
        Source::MachineCode => "machine code",
    }
}
