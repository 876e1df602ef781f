//! Names for kernel addresses, from the kernel itself.

use aya_ebpf::helpers::generated::bpf_snprintf;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::abi::KernelName;

use crate::maps::KERNEL_NAME;

static FORMAT: [u8; 4] = *b"%ps\0";

/// Leaves the name of its first argument in `KERNEL_NAME`. It is never attached: the agent runs it.
#[raw_tracepoint]
pub fn name_kernel_address(context: RawTracePointContext) -> u32 {
    let mut address: u64 = context.arg(0);
    if let Some(name) = KERNEL_NAME.get_ptr_mut(0) {
        let size = size_of::<KernelName>() as u32;
        // SAFETY: `name` has `size` bytes, and the format takes the one 8-byte argument given.
        unsafe { bpf_snprintf(name.cast(), size, FORMAT.as_ptr().cast(), &mut address, 8) };
    }
    0
}
