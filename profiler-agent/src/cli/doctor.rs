//! `profiler doctor`: can this host be profiled, and why does a process lack frames or names.

use std::fmt::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use profiler_store::format::printable;
use serde::Serialize;

use super::output;
use crate::doctor::{self, Finding, ProcessReport, Status};
use crate::symbolize::DebugOptions;

/// Check whether this host can be profiled, and why a process lacks frames or names
#[derive(clap::Args, Debug)]
pub struct Args {
    /// Also examine each module of this process
    #[arg(short, long)]
    pid: Option<u32>,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,

    /// Accept a kernel version that is known to freeze under a profiler
    #[arg(long)]
    allow_unsafe_kernel: bool,

    #[command(flatten)]
    debug: DebugOptions,
}

#[derive(Serialize)]
struct Report {
    can_profile: bool,
    host: Vec<Finding>,
    process: Option<ProcessReport>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let process = args
        .pid
        .map(|pid| doctor::examine_process(pid, &args.debug))
        .transpose()?;
    let host = doctor::examine_host(args.allow_unsafe_kernel)?;
    let report = Report {
        can_profile: host.iter().all(|found| found.status != Status::Failed),
        host,
        process,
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
        writeln!(out, "Host")?;
        write_findings(out, &self.host, false)?;
        let modules = self.process.iter().flat_map(|process| &process.modules);
        for module in modules.clone() {
            writeln!(out, "\n{}", printable(&module.path))?;
            // A debug package puts its files in the right place by itself.
            write_findings(out, &module.findings, module.package.is_none())?;
        }

        match self.can_profile {
            true => writeln!(out, "\nThis host can be profiled.")?,
            false => writeln!(
                out,
                "\nProfiling cannot work here until what failed is mended."
            )?,
        }
        if let Some(ProcessReport { pid, .. }) = self.process {
            let lacking = modules.filter(|module| module.status == Status::Warning);
            let names: Vec<_> = lacking
                .filter_map(|module| module.path.rsplit('/').next())
                .collect();
            match names.is_empty() {
                true => writeln!(out, "Process {pid} lacks nothing.")?,
                false => writeln!(
                    out,
                    "Process {pid} lacks something in: {}",
                    printable(&names.join(", "))
                )?,
            }
        }
        Ok(())
    }
}

fn write_findings(out: &mut impl Write, findings: &[Finding], shows_places: bool) -> fmt::Result {
    let width = findings
        .iter()
        .map(|found| found.check.len())
        .max()
        .unwrap_or(0);
    for (n, found) in findings.iter().enumerate() {
        let status = format!("{:?}", found.status).to_lowercase();
        writeln!(
            out,
            "  {status:8} {:width$}  {}",
            found.check,
            printable(&found.detail)
        )?;
        let is_shared = findings
            .get(n + 1)
            .is_some_and(|next| next.remedy == found.remedy);
        let remedy = found.remedy.iter().filter(|_| !is_shared);
        let places = found.looked_at.iter().filter(|_| shows_places);
        for (title, text) in remedy
            .map(|text| ("remedy", text))
            .chain(places.map(|text| ("looked at", text)))
        {
            writeln!(
                out,
                "  {:8} {:width$}  {title}: {}",
                "",
                "",
                printable(text)
            )?;
        }
    }
    Ok(())
}
