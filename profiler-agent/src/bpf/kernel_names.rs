//! Names for kernel addresses.
//!
//! The kernel is asked for each one. That takes microseconds, where reading `/proc/kallsyms` takes
//! 50 ms and 5 MB. It is right for modules and BPF programs however lately they were loaded, and
//! `kptr_restrict` does not hide it.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{Array, Map, MapData};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use profiler_common::abi::KernelName;

use crate::sys::Plain;

/// It also keeps the programs loaded and attached.
pub struct KernelNames {
    ebpf: Arc<Mutex<Ebpf>>,
    name: Array<MapData, Plain<KernelName>>,
}

impl KernelNames {
    pub(super) const PROGRAM: &str = "name_kernel_address";

    pub(super) fn new(ebpf: Arc<Mutex<Ebpf>>, name: Map) -> Result<Self> {
        let name = name.try_into()?;
        Ok(Self { ebpf, name })
    }

    /// The function at `address`, and its module unless it is in the kernel proper.
    pub fn look_up(&mut self, address: u64) -> Option<(String, Option<String>)> {
        let ebpf = self.ebpf.lock().ok()?;
        let program = <&RawTracePoint>::try_from(ebpf.program(Self::PROGRAM)?).ok()?;
        let mut options = RawTracePointRunOptions::new();
        options.args[0] = address;
        program.test_run(options).ok()?;
        let Plain(bytes) = self.name.get(&0, 0).ok()?;
        let text = std::ffi::CStr::from_bytes_until_nul(&bytes)
            .ok()?
            .to_str()
            .ok()?;
        // An address without a name comes back as itself, which must go no further.
        if text.is_empty() || text.starts_with("0x") {
            return None;
        }
        Some(match text.split_once(' ') {
            Some((function, module)) => (function.to_owned(), Some(module.to_owned())),
            None => (text.to_owned(), None),
        })
    }
}
