//! A sample on its way into the ring.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helpers;

use profiler_common::abi::{
    Entry, MAX_KERNEL_FRAMES, MAX_USER_WORDS, RuntimeFrame, SampleRecord, source,
};
use profiler_common::runtime::{Heap, RuntimeTrace};
use profiler_common::unwind::Ending;

use crate::kernel::{mix, read_user};
use crate::maps::{RECORDS, SEEN, SEEN_BITS, config};
use crate::task::Task;

#[repr(C)]
pub struct Outgoing {
    /// Non-zero if the agent should look at this sample now, and not with the next batch.
    pub is_urgent: u64,
    pub sample: SampleRecord,
    words: [u64; MAX_KERNEL_FRAMES + MAX_USER_WORDS],
}

impl Outgoing {
    #[inline(always)]
    fn length(&self) -> usize {
        usize::from(self.sample.kernel_frames) + usize::from(self.sample.user_words)
    }

    #[inline(always)]
    pub fn push<const N: usize>(&mut self, words: [u64; N]) -> Result<(), Ending> {
        let length = core::hint::black_box(self.length());
        if length > self.words.len() - N {
            return Err(Ending::TooDeep);
        }
        for (n, word) in words.into_iter().enumerate() {
            // SAFETY: the comparison above leaves room for all N words.
            unsafe { self.words.as_mut_ptr().add(length + n).write(word) };
        }
        self.sample.user_words += N as u16;
        Ok(())
    }

    #[inline(always)]
    pub fn take_kernel_frames(&mut self, context: *mut c_void) {
        let (buffer, size) = (self.words.as_mut_ptr().cast(), MAX_KERNEL_FRAMES as u32 * 8);
        // SAFETY: `words` has more than `size` bytes, and any bits are an address.
        let bytes = unsafe { helpers::bpf_get_stack(context, buffer, size, 0) };
        self.sample.kernel_frames = (bytes.max(0) / 8) as u16;
    }

    /// Only for a task that the verifier knows to be one.
    #[inline(always)]
    pub fn take_kernel_frames_of(&mut self, task: Task) {
        let (buffer, size) = (self.words.as_mut_ptr().cast(), MAX_KERNEL_FRAMES as u32 * 8);
        // SAFETY: as above.
        let bytes = unsafe { helpers::bpf_get_task_stack(task.0.0 as _, buffer, size, 0) };
        self.sample.kernel_frames = (bytes.max(0) / 8) as u16;
    }

    #[inline(always)]
    pub fn send(&self) -> Option<()> {
        let words = self.words.get(..self.length())?;
        let size = size_of::<SampleRecord>() + size_of_val(words);
        let start = (&raw const *self).cast::<u8>();
        let start = start.wrapping_add(core::mem::offset_of!(Self, sample));
        // SAFETY: `words` follows `sample` without padding, and `size` ends within it.
        let bytes = unsafe { core::slice::from_raw_parts(start, size) };
        let is_filling = RECORDS.query(BPF_RB_AVAIL_DATA.into()) > config!(ring_bytes) / 4;
        // The agent would take the CPU, and so lengthen a sleep that stands for many others.
        let must_be_quiet = self.sample.header.source == source::SWITCH && self.sample.weight > 1;
        let flags = match (self.is_urgent != 0 || is_filling) && !must_be_quiet {
            true => BPF_RB_FORCE_WAKEUP,
            false => BPF_RB_NO_WAKEUP,
        };
        RECORDS.output::<[u8]>(bytes, flags.into()).ok()
    }
}

impl RuntimeTrace for Outgoing {
    /// The agent must name a new frame before its code is freed or its process ends.
    #[inline(always)]
    fn push_runtime(&mut self, frame: RuntimeFrame) -> Result<(), Ending> {
        let words = frame.to_words();
        self.push(words)?;
        let hash = mix(mix(mix(words[0] ^ self.sample.image) ^ words[1]) ^ words[2]);
        if let Some(pair) = SEEN.get_ptr_mut((hash >> (64 - SEEN_BITS)) as u32) {
            let tag = (hash >> 16) as u32;
            // SAFETY: the pointer is to a map value, and the accesses are volatile as it is shared.
            unsafe {
                let seen = pair.read_volatile();
                if seen as u32 != tag && (seen >> 32) as u32 != tag {
                    pair.write_volatile(seen << 32 | u64::from(tag));
                    self.is_urgent = 1;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn push_stack_address(&mut self, address: u64) -> Result<(), Ending> {
        self.push([Entry::stack_address_word(address)])
    }
}

impl Heap for Outgoing {
    #[inline(always)]
    fn load_bytes(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        read_user(address, into)
    }
}
