//! After a miss: sending the agent what it needs to finish the walk.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP};
use profiler_common::abi::{
    RecordHeader, ResumeRecord, STACK_BLOCK_BYTES, STACK_COPY_BYTES, SampleRecord, StackRecord,
    kind,
};
use profiler_common::unwind::Arch;

use crate::Native;
use crate::kernel::{Loop, read_user};
use crate::maps::{RECORDS, config};
use crate::task::Task;

/// A function may keep data this far below the stack pointer.
const RED_ZONE_BYTES: u64 = 128;
const BLOCK: u64 = STACK_BLOCK_BYTES as u64;
/// A top further above the stack pointer than this belongs to another stack.
const MAX_STACK_BYTES: u64 = 8 << 20;
/// How much is copied of a stack with no known top. A goroutine's is small, and the heap follows it.
const TOPLESS_BYTES: u64 = 64 << 10;
/// How much of the top of its own stack is copied too, for a thread that is on another.
const OWN_STACK_BLOCKS: u64 = 8;

/// Sends the registers in `record`, unless the ring is filling: its last quarter is kept for plain
/// samples.
#[inline(always)]
pub fn send_registers(task: Task, sample: &SampleRecord, record: &mut ResumeRecord) -> bool {
    record.header = RecordHeader {
        kind: kind::RESUME,
        ..sample.header
    };
    record.start_stack = task.start_stack();
    record.mount_namespace = task.mount_namespace().into();
    record.thread_storage = task.thread_storage();
    has_room() && (RECORDS.output::<ResumeRecord>(&*record, BPF_RB_NO_WAKEUP.into())).is_ok()
}

/// Sends a copy of the current task's stack, above the registers in `record`.
#[inline(always)]
pub fn send_stack(sample: &SampleRecord, record: &ResumeRecord) {
    let header = &sample.header;
    // The first thread's stack ends at `start_stack`. C libraries put any other thread's local
    // storage just above its stack. Other stacks end where memory does.
    let sp = record.registers.values[usize::from(Native::SP)];
    let storage = record.thread_storage;
    let to_top = u64::min(
        record.start_stack.wrapping_sub(sp),
        storage.wrapping_sub(sp),
    );
    let first = sp.wrapping_sub(RED_ZONE_BYTES) & !(BLOCK - 1);
    let has_top = to_top < MAX_STACK_BYTES;
    let wanted = if has_top { to_top } else { TOPLESS_BYTES };
    let bytes = wanted.min(STACK_COPY_BYTES as u64) + sp.wrapping_sub(first);
    let mut copy = CopyStack {
        header,
        first,
        // Untouched pages in a large frame are absent, so a fault ends only a copy without a top.
        ends_at_fault_from: if has_top { u64::MAX } else { sp },
    };
    copy.repeat((bytes / BLOCK) as u32 + 1);

    // A signal handler on an alternate stack returns to the thread's own.
    let own_top = if sample.tid == sample.pid {
        record.start_stack
    } else {
        storage
    };
    if own_top.wrapping_sub(sp) >= MAX_STACK_BYTES {
        copy.first = (own_top & !(BLOCK - 1)).wrapping_sub((OWN_STACK_BLOCKS - 1) * BLOCK);
        copy.ends_at_fault_from = u64::MAX;
        copy.repeat(OWN_STACK_BLOCKS as u32);
    }
}

#[inline(always)]
fn has_room() -> bool {
    RECORDS.query(BPF_RB_AVAIL_DATA.into()) < config!(ring_bytes) / 4 * 3
}

struct CopyStack<'a> {
    header: &'a RecordHeader,
    first: u64,
    ends_at_fault_from: u64,
}

impl Loop for CopyStack<'_> {
    #[inline(always)]
    fn round(&mut self, index: u32) -> Option<()> {
        if !has_room() {
            return None;
        }
        let address = self.first.wrapping_add(u64::from(index) * BLOCK);
        let mut entry = RECORDS.reserve::<StackRecord>(0)?;
        // SAFETY: the reserved bytes are initialized ring memory, and any bytes are a record.
        let record = unsafe { entry.assume_init_mut() };
        record.header = RecordHeader {
            kind: kind::STACK,
            ..*self.header
        };
        record.address = address;
        if read_user(address, &mut record.bytes).is_some() {
            entry.submit(BPF_RB_NO_WAKEUP.into());
            return Some(());
        }
        entry.discard(BPF_RB_NO_WAKEUP.into());
        (address < self.ends_at_fault_from).then_some(())
    }
}
