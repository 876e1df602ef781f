//! The modules of a running process, opened as the collector opens them and parsed by workers.

use std::fs;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use profiler_common::unwind::{Ending, Rule};
use serde::Serialize;

use super::package::Packages;
use super::{Finding, Status, names, remedy_for, runtime, unwind};
use crate::process::{Mapping, Module, Modules, Opener, Processes, procfs};
use crate::symbolize::{DebugOptions, Examiner};
use crate::sys;
use crate::worker::{Request, Worker};

#[derive(Serialize)]
pub struct ProcessReport {
    pub pid: u32,
    pub modules: Vec<ModuleReport>,
}

#[derive(Serialize)]
pub struct ModuleReport {
    pub path: Arc<str>,
    pub build_id: Option<Arc<str>>,
    /// The Debian package that installed it.
    pub package: Option<String>,
    /// The worst of its findings.
    pub status: Status,
    pub findings: Vec<Finding>,
}

/// Any thread's ID stands for its process.
pub fn examine_process(id: u32, options: &DebugOptions) -> Result<ProcessReport> {
    let pid = procfs::process_of(id).with_context(|| format!("there is no process {id}"))?;
    let (tid, mappings) = mappings_of(pid)?;
    let opener = Opener {
        pid,
        tid,
        time_nanos: sys::monotonic_nanos(),
        parent: 0,
        mount_namespace: procfs::mount_namespace(tid).unwrap_or(0),
        executable: None,
        others: &Processes::default(),
    };
    let (mut worker, mut examiner) = (Worker::start()?, Examiner::new(options)?);
    let mut known = Modules::new(&mut worker);
    let mut modules: Vec<(Arc<Module>, Option<Finding>)> = Vec::new();
    for mapping in &mappings {
        let module = known.resolve(mapping, &opener, &mut worker);
        if modules.iter().all(|(other, _)| other.id != module.id) {
            let runtime = runtime::judge(tid, mapping, &module);
            modules.push((module, runtime));
        }
    }
    let paths = modules.iter().map(|(module, _)| &*module.info.path);
    let packages = Packages::owning(Path::new(&format!("/proc/{tid}/root")), paths);

    let is_attached =
        (modules.iter().flat_map(|(_, runtime)| runtime)).any(|found| found.status == Status::Ok);
    let reports = modules.into_iter().map(|(module, runtime)| {
        let (info, package) = (&module.info, packages.of(&module.info.path));
        let mut findings = Vec::from_iter(module.only_rule().map(without_rules));
        if is_attached && module.is_generated() {
            findings = vec![Finding::ok(
                unwind::CHECK,
                "generated code is followed by its runtime",
            )];
        }
        if let (Some(facts), Some(file)) = (module.facts(), known.file(&module)) {
            let provenance = examiner.examine(module.id, info, file, &facts.segments);
            if findings.is_empty() {
                let survey = worker.ask(&Request::Survey, &[file.file.as_fd()]);
                findings.push(unwind::judge(survey, provenance.contents.as_ref(), package));
            }
            findings.extend(names::judge(&provenance, info, package));
        }
        findings.extend(runtime);
        if &*info.path == "[vdso]" {
            findings.iter_mut().for_each(excuse_kernel);
        }
        ModuleReport {
            path: info.path.clone(),
            build_id: info.build_id.clone(),
            package: package.map(String::from),
            status: findings
                .iter()
                .map(|found| found.status)
                .max()
                .unwrap_or(Status::Unknown),
            findings,
        }
    });
    Ok(ProcessReport {
        pid,
        modules: reports.collect(),
    })
}

/// Through a thread that still runs, which the first need not.
fn mappings_of(pid: u32) -> Result<(u32, Vec<Mapping>)> {
    for entry in fs::read_dir(format!("/proc/{pid}/task"))? {
        let tid = entry?.file_name().to_string_lossy().parse()?;
        let mut mappings = procfs::executable_mappings(tid).with_context(|| {
            format!(
                "cannot read the mappings of process {pid}. Run as root, or grant CAP_SYS_PTRACE"
            )
        })?;
        // The kernel's own pages, in which no program spends time.
        mappings.retain(|mapping| {
            !matches!(
                mapping.source.path.to_str(),
                Some("[vsyscall]" | "[uprobes]")
            )
        });
        if !mappings.is_empty() {
            return Ok((tid, mappings));
        }
    }
    bail!("process {pid} has no program: it is a kernel thread, or has ended")
}

/// For a module that has one rule for all of its code.
fn without_rules(rule: Rule) -> Finding {
    let (status, detail, remedy) = if rule == Rule::end(Ending::FileGone) {
        let remedy =
            "Run as root. If that is not enough, restart the process from files that exist";
        (
            Status::Warning,
            "its file cannot be opened, so stacks stop here, unnamed",
            remedy,
        )
    } else if rule == Rule::end(Ending::Process32Bit) {
        (
            Status::Warning,
            "32-bit code is not unwound",
            remedy_for(Ending::Process32Bit),
        )
    } else if rule == Rule::end(Ending::UnreadableFile) {
        let detail = "its file is damaged or of another architecture, so stacks stop here";
        (Status::Warning, detail, remedy_for(Ending::UnreadableFile))
    } else {
        let detail =
            "generated code is named only by a perf map, and followed only by its frame pointer";
        (Status::Unknown, detail, remedy_for(Ending::NoFramePointer))
    };
    Finding::new(unwind::CHECK, status, detail).with_remedy(remedy)
}

/// The vDSO is as the kernel made it: there is nothing to install or rebuild.
fn excuse_kernel(finding: &mut Finding) {
    if finding.status == Status::Warning {
        *finding = Finding::ok(finding.check, "as much as the kernel provides");
    }
}
