//! Wall time, which is read as the sum of CPU time and off-CPU time.

use std::io;
use std::ops::Range;

use super::part::{Part, Slot};
use crate::{ProfileType, Selection, WINDOW_NANOS};

/// The stretches in which off-CPU time was collected. Elsewhere, CPU time alone is no wall time.
pub(super) struct Wall(Vec<Range<i64>>);

impl Wall {
    pub const PARTS: [ProfileType; 2] = [ProfileType::CPU, ProfileType::OFF_CPU];

    /// Whether `selection` is of wall time, and `stored` a part of that.
    pub fn sums(selection: &Selection, stored: &ProfileType) -> bool {
        selection.profile_type == ProfileType::WALL.name() && Self::PARTS.contains(stored)
    }

    /// `None` unless `selection` is of wall time.
    pub fn of<'a>(
        selection: &Selection,
        parts: impl Iterator<Item = &'a Part>,
        range: &Range<i64>,
    ) -> Option<Self> {
        if !Self::sums(selection, &ProfileType::OFF_CPU) {
            return None;
        }
        let parts = parts.filter(|part| *part.profile_type() == ProfileType::OFF_CPU);
        // The scan meets the error of a part that cannot be read, and accounts for it.
        let slots = parts.flat_map(|part| part.plan(range, Some(WINDOW_NANOS)).unwrap_or_default());
        let mut stretches = Vec::from_iter(slots.map(|slot| slot.row.start..slot.row.end));
        stretches.sort_by_key(|stretch| stretch.start);
        stretches.dedup_by(|next, kept| {
            let adjoins = next.start <= kept.end;
            if adjoins {
                kept.end = kept.end.max(next.end);
            }
            adjoins
        });
        Some(Self(stretches))
    }

    /// The slots of a part of CPU time that count. Their time is observed by the off-CPU parts.
    pub fn plan_cpu(&self, part: &Part, step_nanos: Option<i64>) -> io::Result<Vec<Slot>> {
        let (held, mut slots) = (part.range(), Vec::new());
        for stretch in &self.0 {
            if stretch.start < held.end && held.start < stretch.end {
                slots.extend(part.plan(stretch, step_nanos)?);
            }
        }
        // A roll-up may touch two stretches.
        slots.dedup_by_key(|slot| slot.row.start);
        slots.iter_mut().for_each(|slot| slot.row.observed = 0);
        Ok(slots)
    }
}
