//! The layouts of everything that crosses between the kernel and the agent.

mod config;
mod record;
pub mod table;

pub use config::{Config, Counters, KernelLayout, KernelName, PID_LIMIT, scope};
pub use record::{
    CGROUP_PATH_BYTES, CgroupRecord, FrameAddress, MAX_KERNEL_FRAMES, MAX_USER_FRAMES,
    RecordHeader, ResumeRecord, STACK_BLOCK_BYTES, STACK_COPY_BYTES, SampleRecord, StackRecord,
    kind,
};
