//! Choosing which of any number of events to sample, so that the cost is bounded and sums stay right.

use bytemuck::{Pod, Zeroable};

/// Rates are measured over epochs of 134 ms.
const EPOCH_BITS: u32 = 27;
/// Threads share this many bits' worth of [`Thinner`]s.
pub const THREAD_SLOT_BITS: u32 = 13;

/// One stream of events: a thread's, or a CPU's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Thinner {
    epoch: u32,
    events: u32,
    events_before: u32,
    /// An event is taken when this overflows.
    credit: u32,
}

impl Thinner {
    /// The budget of an epoch that gives about twice `frequency` samples a second.
    pub const fn budget(frequency: u32) -> u32 {
        frequency / 4 + 16
    }

    /// Returns zero, or else the number of events that this one is to stand for.
    ///
    /// That number is one over its chance of being taken, and is settled before the event, so sums
    /// are unbiased. Taken events are spread evenly, which makes a sum far more exact than
    /// independent draws would, and at random distances, so that no cycle stays in step with them.
    #[inline(always)]
    pub fn admit(&mut self, now_nanos: u64, budget: u32, random: impl FnOnce() -> u32) -> u32 {
        let epoch = (now_nanos >> EPOCH_BITS) as u32;
        if epoch != self.epoch {
            let follows = epoch == self.epoch.wrapping_add(1);
            self.events_before = if follows { self.events } else { 0 };
            (self.epoch, self.events) = (epoch, 0);
        }
        let stride = self.events.max(self.events_before) / budget.max(1) + 1;
        self.events = self.events.wrapping_add(1);
        if stride == 1 {
            return 1;
        }
        let is_taken;
        (self.credit, is_taken) = self.credit.overflowing_add(random() / stride.max(2) * 2);
        if is_taken { stride } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_stay_right_and_samples_bounded_at_any_rate() {
        let mut random = fastrand::Rng::with_seed(1);
        for nanos_apart in [100, 10_000, 1_000_000] {
            let (mut thinner, mut sums, mut samples) = (Thinner::default(), [0; 2], 0);
            let events = 4_000_000_000 / nanos_apart.max(1000);
            for n in 0..events {
                let weight = thinner.admit(n * nanos_apart, 256, || random.u32(..));
                sums[usize::from(n % 4 == 0)] += u64::from(weight);
                samples += u64::from(weight != 0);
            }
            let share = |sum: u64| sum as f64 / events as f64;
            assert!((share(sums[0] + sums[1]) - 1.0).abs() < 0.02, "{sums:?}");
            assert!((share(sums[1]) - 0.25).abs() < 0.05, "{sums:?}");
            let epochs = ((events * nanos_apart) >> EPOCH_BITS) + 1;
            assert!(samples < 256 * (epochs + 10), "{samples}");
        }
    }
}
