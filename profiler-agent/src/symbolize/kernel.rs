//! Locations in the kernel, which keep a name and never an address.

use std::sync::Arc;

use profiler_store::{Frame, Location, Module, Space};

use crate::bpf::KernelNames;

const KERNEL: &str = "[kernel]";

/// Also returns whether the name holds for good. Modules and BPF programs come and go.
///
/// Code that has been freed goes by the name that it had, which is given as `retired`.
pub fn locate(names: &mut KernelNames, address: u64, retired: Option<&str>) -> (Location, bool) {
    let (function, module) = match retired {
        Some(name) => (Some(name.to_owned()), None),
        None => names.look_up(address).unzip(),
    };
    let module = module.flatten();
    let is_lasting = retired.is_none()
        && module.is_none()
        && function
            .as_ref()
            .is_some_and(|name| !name.starts_with("bpf_"));
    let frame = function.map(|function| Frame::named(function.into()));
    let location = Location {
        space: Space::Kernel,
        module: Arc::new(Module {
            path: module.as_deref().unwrap_or(KERNEL).into(),
            build_id: None,
        }),
        address: 0,
        frames: frame.into_iter().collect(),
    };
    (location, is_lasting)
}

/// Whether this is one of the frames between a tracepoint and the BPF program that it runs.
pub fn is_tracing(location: &Location) -> bool {
    const STARTS: [&str; 4] = ["bpf_prog_", "bpf_trace_run", "__bpf_trace_", "__traceiter_"];
    let mut names = location.frames.iter().map(|frame| &frame.function);
    location.space == Space::Kernel
        && names.any(|name| STARTS.iter().any(|start| name.starts_with(start)))
}
