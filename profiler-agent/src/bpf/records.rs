//! Putting a sample together from its records in the ring.

use std::ffi::CStr;

use bytemuck::{Pod, pod_collect_to_vec, try_pod_read_unaligned};
use foldhash::HashMap;
use profiler_common::abi::{
    CgroupRecord, Entry, RecordHeader, ResumeRecord, STACK_BLOCK_BYTES, SampleRecord, StackRecord,
    kind,
};
use profiler_common::unwind::Ending;

pub struct RawSample {
    pub record: SampleRecord,
    frames: Vec<u64>,
    pub resume: Option<Box<Resume>>,
    pub cgroups: Vec<CgroupPath>,
    /// For a process's first miss, what it was running when the sample was read.
    pub executable: Option<std::fs::File>,
}

/// What a walk that missed needs to go on. Stacks hold secrets: this is never printed or stored.
pub struct Resume {
    pub record: ResumeRecord,
    /// Ordered by address, with gaps where the stack was not in memory.
    stack: Vec<(u64, Box<[u8]>)>,
}

/// A process's cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CgroupPath {
    /// Zero for cgroup v2.
    pub hierarchy: u32,
    /// From the host's root, whatever the agent's cgroup namespace.
    pub path: String,
}

impl RawSample {
    pub fn kernel_frames(&self) -> &[u64] {
        &self.frames[..self.record.kernel_frames.into()]
    }

    /// What a runtime keeps apart from the machine's stack, and then that stack.
    pub fn user_entries(&self) -> [impl Iterator<Item = Entry>; 2] {
        let words = &self.frames[self.record.kernel_frames.into()..];
        let (apart, on_stack) = words.split_at(self.record.words_apart.into());
        [apart, on_stack].map(Entry::all_in)
    }

    pub fn ending(&self) -> Ending {
        Ending::from_code(self.record.ending)
    }

    /// False for a kernel thread, and for a process between programs or late in its exit.
    pub fn has_user_stack(&self) -> bool {
        self.record.user_words > 0 || self.ending() != Ending::Root
    }

    /// Roughly, the memory that it holds.
    pub fn bytes(&self) -> usize {
        let blocks = self.resume.as_ref().map_or(0, |resume| resume.stack.len());
        size_of::<Self>() + size_of_val(&*self.frames) + blocks * STACK_BLOCK_BYTES
    }
}

impl Resume {
    /// The copied word at `address`.
    pub fn read(&self, address: u64) -> Option<u64> {
        let after = self.stack.partition_point(|(start, _)| *start <= address);
        let (start, bytes) = &self.stack[after.checked_sub(1)?];
        let word = bytes
            .get(usize::try_from(address - start).ok()?..)?
            .first_chunk()?;
        Some(u64::from_ne_bytes(*word))
    }
}

/// The records that have come ahead of the next sample of each CPU and source.
#[derive(Default)]
pub struct Assembler(HashMap<(u32, u16), Parts>);

#[derive(Default)]
struct Parts {
    time_nanos: u64,
    resume: Option<Box<Resume>>,
    cgroups: Vec<CgroupPath>,
}

impl Assembler {
    /// Takes one record, and returns the sample that it completes, if any.
    pub fn add(&mut self, bytes: &[u8]) -> Option<RawSample> {
        let (header, _) = split::<RecordHeader>(bytes)?;
        let parts = self.0.entry((header.cpu, header.source)).or_default();
        // Parts of another time belong to a sample that found no room in the ring.
        if parts.time_nanos != header.time_nanos {
            *parts = Parts::default();
            parts.time_nanos = header.time_nanos;
        }
        match header.kind {
            kind::SAMPLE => {
                let (record, frames) = split::<SampleRecord>(bytes)?;
                let Parts {
                    resume, cgroups, ..
                } = std::mem::take(parts);
                let frames: Vec<u64> = pod_collect_to_vec(frames);
                let counted = usize::from(record.kernel_frames) + usize::from(record.words_apart);
                return (counted <= frames.len()).then_some(RawSample {
                    record,
                    frames,
                    resume,
                    cgroups,
                    executable: None,
                });
            }
            kind::RESUME => {
                let (record, stack) = (split(bytes)?.0, Vec::new());
                parts.resume = Some(Box::new(Resume { record, stack }));
            }
            kind::STACK => {
                let block: &StackRecord = bytemuck::try_from_bytes(bytes).ok()?;
                let stack = &mut parts.resume.as_mut()?.stack;
                let place = stack.partition_point(|(address, _)| *address < block.address);
                stack.insert(place, (block.address, block.bytes[..].into()));
            }
            _ => {
                let (record, names) = split::<CgroupRecord>(bytes)?;
                let names = names.split_inclusive(|&byte| byte == 0).rev();
                let names = names.filter_map(|name| CStr::from_bytes_with_nul(name).ok());
                parts.cgroups.push(CgroupPath {
                    hierarchy: record.hierarchy as u32,
                    path: names
                        .flat_map(|name| ["/".into(), name.to_string_lossy()])
                        .collect(),
                });
            }
        }
        None
    }
}

/// A record, and the bytes after it.
pub(super) fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (record, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((try_pod_read_unaligned(record).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use bytemuck::{Zeroable, bytes_of};

    use super::*;

    #[test]
    fn a_record_with_fewer_frames_than_it_counts_is_no_sample() {
        let mut record = SampleRecord::zeroed();
        (record.header.kind, record.kernel_frames, record.words_apart) = (kind::SAMPLE, 2, 1);
        let add = |words: usize| {
            Assembler::default().add(&[bytes_of(&record), &vec![0; 8 * words]].concat())
        };
        assert!(add(2).is_none());
        assert_eq!(add(3).unwrap().kernel_frames().len(), 2);
    }
}
