//! The words and units in which each type of profile is shown.

use std::borrow::Cow;

use crate::{ProfileType, Weight};

/// How values of one unit are shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    /// What is measured, to head a column.
    pub quantity: &'static str,
    /// The unit that is shown.
    pub name: &'static str,
    /// Its short form, which a plain count lacks.
    pub symbol: &'static str,
    /// The values in a second, a byte or one event: the units of the API's fractional figures.
    pub base: f64,
    /// The values in the unit that is shown.
    pub size: f64,
    pub decimals: usize,
}

impl Scale {
    const TIME: Self = Self {
        quantity: "time",
        name: "seconds",
        symbol: "s",
        base: 1e9,
        size: 1e9,
        decimals: 3,
    };
    const BYTES: Self = Self {
        quantity: "size",
        name: "MiB",
        symbol: "MiB",
        base: 1.0,
        size: 1_048_576.0,
        decimals: 3,
    };
    const COUNT: Self = Self {
        quantity: "count",
        name: "events",
        symbol: "",
        base: 1.0,
        size: 1.0,
        decimals: 0,
    };

    /// Such as `0.030`.
    pub fn number(self, weight: Weight) -> String {
        format!("{:.*}", self.decimals, weight.nanos as f64 / self.size)
    }

    /// Such as `0.030s`, for a table.
    pub fn cell(self, weight: Weight) -> String {
        self.number(weight) + self.symbol
    }

    /// Such as `0.030 s`, for a sentence.
    pub fn amount(self, weight: Weight) -> String {
        let amount = format!("{} {}", self.number(weight), self.symbol);
        amount.trim_end().to_owned()
    }
}

impl ProfileType {
    pub fn scale(&self) -> Scale {
        match self.unit() {
            "nanoseconds" => Scale::TIME,
            "bytes" => Scale::BYTES,
            _ => Scale {
                name: self.counted(),
                ..Scale::COUNT
            },
        }
    }

    pub fn is_time(&self) -> bool {
        self.unit() == Self::CPU.unit()
    }

    /// Whether stacks may end in a thread's state, such as `[sleeping]`.
    pub fn has_waits(&self) -> bool {
        [Self::OFF_CPU, Self::WALL].contains(self)
    }

    /// Whether each count is a sample of its own. Otherwise one sample may stand for many.
    pub fn counts_samples(&self) -> bool {
        *self == Self::CPU
    }

    /// What [`Weight::count`] is a number of.
    pub fn counted(&self) -> &'static str {
        match self {
            _ if self.has_waits() => "periods",
            _ if *self == Self::PAGE_FAULTS => "pages",
            _ if [Self::CALLS, Self::TRACED].contains(self) => "calls",
            _ if self.is_time() => "samples",
            _ => "events",
        }
    }

    /// What is measured, as part of a sentence.
    pub fn title(&self) -> Cow<'_, str> {
        match self.name() {
            _ if *self == Self::TRACED => "elapsed time".into(),
            name if self.is_time() => format!("{} time", name.replace("cpu", "CPU")).into(),
            _ if *self == Self::PAGE_FAULTS => "memory touched".into(),
            _ if *self == Self::CALLS => "calls".into(),
            name => format!("{name} {}", self.counted()).into(),
        }
    }

    /// Such as `0.030 s of CPU time`, or `12 context-switches events`.
    pub fn describe(&self, weight: Weight) -> String {
        let scale = self.scale();
        let link = if scale.symbol.is_empty() { "" } else { "of " };
        format!("{} {link}{}", scale.amount(weight), self.title())
    }

    /// [`Self::describe`], after the number of samples where that is known.
    pub fn describe_with_samples(&self, weight: Weight) -> String {
        match self.counts_samples() {
            true => format!("{} samples, {}", weight.count, self.describe(weight)),
            false => self.describe(weight),
        }
    }

    /// What the count of lost weight is a number of. A lost wait has no length.
    pub fn counted_when_lost(&self) -> &'static str {
        match self.has_waits() {
            true => "samples",
            false => self.counted(),
        }
    }

    /// What a value divided by the time observed is in.
    pub fn rate_name(&self) -> Cow<'_, str> {
        match self {
            _ if *self == Self::CPU => "cores".into(),
            _ if self.is_time() => "threads".into(),
            _ => format!("{}/s", self.scale().name).into(),
        }
    }
}
