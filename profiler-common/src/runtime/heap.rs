//! Reading a runtime's own structures.

use bytemuck::Pod;

/// Says that the heap is still as it was at the sample.
pub const EPOCH_NOW: u64 = u64::MAX;

/// All of a process's memory, as it is now. In the agent, that is later than the sample.
pub trait Heap {
    /// Whether what the sample's stack points to may have moved since.
    const IS_LATE: bool = false;

    fn load_bytes(&mut self, address: u64, into: &mut [u8]) -> Option<()>;

    /// The runtime's [`epoch`](super::Runtime::epoch) at the sample. Zero if it was not attached.
    #[inline(always)]
    fn epoch_of_sample(&self) -> u64 {
        EPOCH_NOW
    }

    /// In BPF, the value lands on a stack of 512 bytes: keep it small.
    #[inline(always)]
    fn load<T: Pod>(&mut self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.load_bytes(address, bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }

    #[inline(always)]
    fn field<T: Pod>(&mut self, object: u64, offset: u16) -> Option<T> {
        self.load(object.wrapping_add(offset.into()))
    }
}

/// An executable mapping.
#[derive(Clone, Copy, Default)]
pub struct Region {
    pub start: u64,
    pub bytes: u64,
    /// Whether its code is in no ELF file.
    pub is_generated: bool,
}

pub trait Regions {
    /// Empty if `address` is not known to be code.
    fn region(&mut self, address: u64) -> Region;
}
