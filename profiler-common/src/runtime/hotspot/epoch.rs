//! Noticing that code was replaced between a sample and the agent's walk of its stack.

use super::{BAD, Layout, Processor, Step, Walk};
use crate::runtime::{EPOCH_NOW, Heap};
use crate::unwind::Ending;

/// The number of the latest compilation, above the count of classes that have been unloaded.
#[inline(always)]
pub fn read(layout: &Layout, heap: &mut impl Heap) -> u64 {
    let compilations = heap.load(layout.compilations).unwrap_or(u32::MAX >> 1);
    u64::from(compilations) << 32 | u64::from(unloaded_classes(layout, heap))
}

#[inline(always)]
fn unloaded_classes(layout: &Layout, heap: &mut impl Heap) -> u32 {
    heap.load(layout.unloaded_classes).unwrap_or(0)
}

impl<P: Processor, W: Walk> Step<'_, P, W> {
    /// The identity that an interpreted method had at the sample, or else one that names nothing.
    #[inline(always)]
    pub(super) fn identity_at_sample(&mut self, identity: u64) -> Result<u64, Ending> {
        match self.walk.epoch_of_sample() {
            EPOCH_NOW => Ok(identity),
            epoch if epoch as u32 == unloaded_classes(self.layout, self.walk) => Ok(identity),
            0 => Err(Ending::RuntimeNotAttached),
            _ => Ok(!identity),
        }
    }

    /// Code that was compiled after the sample says nothing of the frame, not even its size.
    #[inline(always)]
    pub(super) fn require_compiled_before(&mut self, id: u32) -> Result<(), Ending> {
        match self.walk.epoch_of_sample() {
            0 => self.identity_at_sample(0).map(drop),
            epoch if id > (epoch >> 32) as u32 => Err(BAD),
            _ => Ok(()),
        }
    }
}
