//! The layouts of everything that crosses between the kernel and the agent.

mod config;
mod frame;
mod record;
pub mod source;
pub mod table;
pub mod trace;

pub use config::{Config, Counters, KernelLayout, KernelName, PID_LIMIT, scope};
pub use frame::{Entry, FrameAddress, RuntimeFrame};
pub use record::{
    CGROUP_PATH_BYTES, CgroupRecord, MAX_KERNEL_FRAMES, MAX_STEPS, MAX_STEPS_APART,
    MAX_USER_FRAMES, MAX_USER_WORDS, RecordHeader, ResumeRecord, STACK_BLOCK_BYTES,
    STACK_COPY_BYTES, SampleRecord, Sleep, SleepRecord, StackRecord, kind,
};
