//! perf's records of what processes do, as `perf_event_open(2)` lays them out.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use perf_event_open_sys::bindings as perf;

use profiler_common::abi::SleepRecord;

use super::records::split;
use crate::process::Mapping;

pub struct Event {
    pub time_nanos: u64,
    /// Meaningless for a change that is not one process's.
    pub pid: u32,
    pub change: Change,
}

pub enum Change {
    Forked {
        parent: u32,
    },
    Executed,
    /// Executable memory only. Unmapping leaves no record.
    Mapped(Mapping),
    /// The first thread has ended. Others may go on.
    Exited,
    /// Code that the kernel had generated, such as a BPF program, has been freed.
    Unloaded {
        addresses: Range<u64>,
        name: Arc<str>,
    },
    /// A sleep has ended, or a sweep has found it going on.
    Slept(SleepRecord),
    /// A sweep has visited every thread.
    Swept,
    /// This many records were dropped, of any processes. Zero if the count is yet to come.
    Lost(u64),
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    kind: u32,
    misc: u16,
    size: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Mmap2 {
    pid: u32,
    tid: u32,
    start: u64,
    length: u64,
    file_offset: u64,
    major: u32,
    minor: u32,
    inode: u64,
    generation: u64,
    protection: u32,
    flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct KernelSymbol {
    start: u64,
    length: u32,
    kind: u16,
    flags: u16,
}

/// The events in whole records of processes that `is_wanted`. Any others cost no allocation.
pub fn parse(mut bytes: &[u8], is_wanted: &impl Fn(u32) -> bool, events: &mut Vec<Event>) {
    while let Some((header, _)) = split::<Header>(bytes)
        && let Some(body) = bytes.get(size_of::<Header>()..header.size.into())
    {
        events.extend(parse_one(header, body, is_wanted));
        bytes = &bytes[header.size.into()..];
    }
}

fn parse_one(header: Header, body: &[u8], is_wanted: &impl Fn(u32) -> bool) -> Option<Event> {
    let (body, time) = body.split_last_chunk()?;
    let time_nanos = u64::from_ne_bytes(*time);
    let ([pid, second], _) = split::<[u32; 2]>(body)?;
    let change = match header.kind {
        perf::PERF_RECORD_LOST => Change::Lost(split::<[u64; 2]>(body)?.0[1]),
        perf::PERF_RECORD_KSYMBOL => parse_unloading(body)?,
        // Processes that the agent's PID namespace cannot see.
        _ if pid == 0 => return None,
        perf::PERF_RECORD_FORK if pid != second && (is_wanted(pid) || is_wanted(second)) => {
            Change::Forked { parent: second }
        }
        // The child of a wanted parent need not be wanted itself, and must still be forgotten.
        perf::PERF_RECORD_EXIT if split::<[u32; 3]>(body)?.0[2] == pid => Change::Exited,
        _ if !is_wanted(pid) => return None,

        perf::PERF_RECORD_COMM
            if u32::from(header.misc) & perf::PERF_RECORD_MISC_COMM_EXEC != 0 =>
        {
            Change::Executed
        }
        perf::PERF_RECORD_MMAP2 => {
            let (record, path) = split::<Mmap2>(body)?;
            Change::Mapped(Mapping::new(
                record.start..record.start.checked_add(record.length)?,
                record.file_offset,
                (record.major, record.minor, record.inode),
                path.split(|&byte| byte == 0).next()?,
                time_nanos,
            ))
        }
        _ => return None,
    };
    Some(Event {
        time_nanos,
        pid,
        change,
    })
}

/// Loading needs no event: the kernel can be asked for the name of code that it still has.
fn parse_unloading(body: &[u8]) -> Option<Change> {
    let (symbol, name) = split::<KernelSymbol>(body)?;
    if u32::from(symbol.flags) & perf::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER == 0 {
        return None;
    }
    Some(Change::Unloaded {
        addresses: symbol.start..symbol.start.checked_add(symbol.length.into())?,
        name: String::from_utf8_lossy(name.split(|&byte| byte == 0).next()?).into(),
    })
}
