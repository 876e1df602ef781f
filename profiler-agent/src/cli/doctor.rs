//! `profiler doctor`: can this host be profiled, and why does a process lack frames or names.

use std::fmt::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use profiler_store::format::printable;
use serde::Serialize;

use super::output;
use crate::doctor::{self, Finding, Status};

/// Check whether this host can be profiled
#[derive(clap::Args, Debug)]
pub struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,

    /// Accept a kernel version that is known to freeze under a profiler
    #[arg(long)]
    allow_unsafe_kernel: bool,
}

#[derive(Serialize)]
struct Report {
    can_profile: bool,
    host: Vec<Finding>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let host = doctor::examine_host(args.allow_unsafe_kernel)?;
    let report = Report {
        can_profile: host.iter().all(|found| found.status != Status::Failed),
        host,
    };
    let text = match args.json {
        true => serde_json::to_string_pretty(&report)? + "\n",
        false => report.to_string(),
    };
    output::print(text.as_bytes())?;
    Ok(ExitCode::from(u8::from(!report.can_profile)))
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write_findings(out, &self.host)?;
        writeln!(
            out,
            "\nThis host {} be profiled.",
            if self.can_profile { "can" } else { "cannot" }
        )
    }
}

fn write_findings(out: &mut impl Write, findings: &[Finding]) -> fmt::Result {
    let width = findings
        .iter()
        .map(|found| found.check.len())
        .max()
        .unwrap_or(0);
    for Finding {
        check,
        status,
        detail,
        remedy,
    } in findings
    {
        let status = format!("{status:?}").to_lowercase();
        writeln!(out, "  {status:8} {check:width$}  {}", printable(detail))?;
        if let Some(remedy) = remedy {
            writeln!(
                out,
                "  {:8} {:width$}  remedy: {}",
                "",
                "",
                printable(remedy)
            )?;
        }
    }
    Ok(())
}
