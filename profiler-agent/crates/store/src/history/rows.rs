//! The rows of a block's tables. Their names and columns are the stored format: see docs/storage.md.
//!
//! A row is referred to by its position. Row 0 of each dictionary table means "none", and a row
//! refers only to earlier rows of its own table. A new column goes last, and is zero in older files.

use crate::Weight;

/// A row of integers.
pub(super) trait Row: Copy + Default {
    const COLUMNS: &[&str];

    fn get(&self, column: usize) -> i64;

    /// Sets one column of each row.
    fn fill(rows: &mut [Self], column: usize, values: &[i64]);
}

macro_rules! rows {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub(super) struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Row for $name {
            const COLUMNS: &[&str] = &[$(stringify!($field)),*];

            fn get(&self, column: usize) -> i64 {
                [$(self.$field as i64),*][column]
            }

            fn fill(rows: &mut [Self], column: usize, values: &[i64]) {
                $(if Self::COLUMNS[column] == stringify!($field) {
                    for (row, &value) in rows.iter_mut().zip(values) {
                        row.$field = value as $type;
                    }
                })*
            }
        }
    )*};
}

rows! {
    /// One label of a set, which is the list that starts here. Texts are in `label_texts`.
    LabelRow {
        name: u32,
        value: u32,
        next: u32,
    }

    /// One source-level call. Texts are in `symbols`.
    FrameRow {
        function: u32,
        file: u32,
        line: u32,
        /// A position in `ORIGINS`.
        origin: u32,
        /// The next frame outwards at the same instruction.
        caller: u32,
        start_line: u32,
    }

    /// One instruction. Texts are in `symbols`.
    LocationRow {
        module: u32,
        build_id: u32,
        kernel: u32,
        address: u64,
        /// The innermost frame.
        frame: u32,
    }

    /// A stack, as its leaf and the stack of that leaf's caller.
    StackRow {
        location: u32,
        caller: u32,
    }

    /// A stack under a set of labels: what samples are counted by.
    EntryRow {
        labels: u32,
        stack: u32,
        /// The reason, in `symbols`.
        truncated: u32,
        /// 1 if a location of the stack has no name.
        unnamed: u32,
        /// Equal, also between blocks, for stacks with the same functions.
        fingerprint: u64,
    }

    /// A window, or a roll-up of windows. Its samples follow those of the level's previous slot.
    SlotRow {
        /// A position in `LEVELS`.
        level: u32,
        start: i64,
        end: i64,
        observed: u64,
        period: u64,
        lost_count: u64,
        lost_value: u64,
        rows: u32,
    }

    /// The samples of one entry in one slot.
    SampleRow {
        /// The start of the slot.
        time: i64,
        entry: u32,
        count: u64,
        /// In the unit of the block's profile type.
        value: u64,
    }
}

impl SlotRow {
    pub fn lost(&self) -> Weight {
        Weight {
            count: self.lost_count,
            nanos: self.lost_value,
        }
    }

    /// Grows to hold `other`.
    pub fn absorb(&mut self, other: &Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        self.observed = self.observed.saturating_add(other.observed);
        self.period = self.period.max(other.period);
        self.lost_count = self.lost_count.saturating_add(other.lost_count);
        self.lost_value = self.lost_value.saturating_add(other.lost_value);
    }
}

impl SampleRow {
    pub fn weight(&self) -> Weight {
        Weight {
            count: self.count,
            nanos: self.value,
        }
    }

    pub fn new(time: i64, entry: u32, weight: Weight) -> Self {
        Self {
            time,
            entry,
            count: weight.count,
            value: weight.nanos,
        }
    }
}

/// A resolution at which a block holds its samples.
pub(super) struct Level {
    pub table: &'static str,
    pub nanos: i64,
}

/// Finest first. A block lies within one slot of the last.
pub(super) const LEVELS: [Level; 3] = [
    Level {
        table: "samples_10s",
        nanos: crate::WINDOW_NANOS,
    },
    Level {
        table: "samples_5m",
        nanos: 30 * crate::WINDOW_NANOS,
    },
    Level {
        table: "samples_1h",
        nanos: 360 * crate::WINDOW_NANOS,
    },
];

/// The names of the other tables.
pub(super) mod table {
    pub const LABEL_TEXTS: &str = "label_texts";
    pub const LABELS: &str = "labels";
    pub const SYMBOLS: &str = "symbols";
    pub const FRAMES: &str = "frames";
    pub const LOCATIONS: &str = "locations";
    pub const STACKS: &str = "stacks";
    pub const ENTRIES: &str = "entries";
    pub const SLOTS: &str = "slots";
}
