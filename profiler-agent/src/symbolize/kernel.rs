//! Locations in the kernel, which keep a name and never an address.

use std::sync::Arc;

use profiler_store::{Frame, Location, Module, Origin, Space};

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
    let frame = function.map(|function| Frame {
        function: function.into(),
        file: None,
        line: 0,
        start_line: 0,
        origin: Origin::Physical,
    });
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
