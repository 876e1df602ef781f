//! Whether this host can be profiled, why a process lacks frames or names, and what to do.

mod endings;
mod host;
mod names;
mod package;
mod process;
mod runtime;
mod unwind;

use serde::Serialize;

pub use endings::remedy_for;
pub use host::examine_host;
pub use process::{ProcessReport, examine_process};

/// The outcome of one check. Its text may come from a profiled program.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    /// What was found, and what follows from it.
    pub detail: String,
    pub remedy: Option<String>,
    /// Where a missing file was looked for.
    pub looked_at: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// It could not be tried.
    Unknown,
    /// Profiling works, but something will be missing.
    Warning,
    /// Profiling cannot work.
    Failed,
}

impl Finding {
    fn new(check: &'static str, status: Status, detail: impl Into<String>) -> Self {
        Self {
            check,
            status,
            detail: detail.into(),
            remedy: None,
            looked_at: Vec::new(),
        }
    }

    fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self::new(check, Status::Ok, detail)
    }

    fn warning(check: &'static str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(check, Status::Warning, detail).with_remedy(remedy)
    }

    fn with_remedy(self, remedy: impl Into<String>) -> Self {
        let remedy = Some(remedy.into());
        Self { remedy, ..self }
    }
}

/// The remedy for a damaged module.
fn replace(package: Option<&str>) -> String {
    match package {
        Some(package) => format!("Run `apt reinstall {package}`, and restart the process"),
        None => "Replace the file with a sound copy or rebuild it, and restart the process".into(),
    }
}
