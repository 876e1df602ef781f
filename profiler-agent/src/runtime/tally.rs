//! Which runtimes have been found, and what came of attaching to them.

use std::time::Duration;

use profiler_common::runtime::Kind;
use profiler_inspect::runtime::about;
use profiler_store::format::printable;

/// Versions come from the processes. Beyond this many, each runtime's are counted together.
const MAX_DISTINCT: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Tally(pub Vec<RuntimeCount>);

#[derive(Clone, Debug)]
pub struct RuntimeCount {
    pub kind: Kind,
    /// The version, or why it is not supported.
    pub outcome: Result<String, String>,
    pub processes: u64,
    /// From each process's first sample with the runtime until it was attached, summed.
    pub time_to_attach: Duration,
}

impl Tally {
    pub(super) fn add(&mut self, kind: Kind, outcome: Result<String, String>, taken: Duration) {
        let is_full = self.0.len() >= MAX_DISTINCT;
        let is_alike = |count: &&mut RuntimeCount| match is_full {
            true => count.outcome.is_ok() == outcome.is_ok(),
            false => count.outcome == outcome,
        };
        let mut counts = self.0.iter_mut().filter(|count| count.kind == kind);
        if let Some(count) = counts.find(is_alike) {
            count.processes += 1;
            count.time_to_attach += taken;
            return;
        }
        self.0.push(RuntimeCount {
            kind,
            outcome,
            processes: 1,
            time_to_attach: taken,
        });
    }
}

impl RuntimeCount {
    pub fn describe(&self) -> String {
        let title = about(self.kind).title;
        let each = self.time_to_attach.as_secs_f64() / self.processes as f64;
        let line = match (&self.outcome, self.processes) {
            (Err(reason), _) => format!("{title} {reason}. Only its native frames are shown"),
            (Ok(version), 1) => format!("Attached to {title} {version} in {:.0} ms", each * 1e3),
            (Ok(version), many) => format!(
                "Attached to {many} processes of {title} {version}, in {:.0} ms on average",
                each * 1e3
            ),
        };
        printable(&line).into()
    }
}
