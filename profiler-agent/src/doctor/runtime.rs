//! Whether the frames of a process's interpreter or virtual machine can be read.

use profiler_inspect::runtime::{Refusal, about};

use super::{Finding, Status};
use crate::process::{Mapping, Module};
use crate::runtime::attach_to;

const CHECK: &str = "runtime";

/// `None` for a module that holds no runtime.
pub fn judge(task: u32, mapping: &Mapping, module: &Module) -> Option<Finding> {
    let (kind, attached) = attach_to(task, mapping, module)?;
    let title = about(kind).title;
    Some(match attached {
        Ok((runtime, _)) => {
            let version = runtime.version();
            Finding::ok(CHECK, format!("{title} {version}: its frames are read"))
        }
        Err(Refusal::NotReady) => Finding::new(
            CHECK,
            Status::Unknown,
            format!("{title} has not started yet"),
        ),
        Err(Refusal::Unsupported(reason)) => Finding::warning(
            CHECK,
            format!("{title} {reason}. Only its native frames are shown"),
            "Use a supported version, or have it write a perf map",
        ),
    })
}
