//! What a profile is: weighted stacks of named locations, with labels.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The names of the labels that the agent sets.
pub mod label {
    pub const SERVICE_NAME: &str = "service_name";
    pub const PROCESS: &str = "process";
    pub const THREAD: &str = "thread";
    pub const PID: &str = "pid";
    pub const BUILD_ID: &str = "build_id";
    pub const HOST: &str = "host";
    pub const ARCH: &str = "arch";
    pub const SYSTEMD_UNIT: &str = "systemd_unit";
    pub const CONTAINER_ID: &str = "container_id";
    pub const CONTAINER: &str = "container";
    pub const IMAGE: &str = "image";
    pub const VERSION: &str = "version";
    pub const POD: &str = "pod";
    pub const NAMESPACE: &str = "namespace";
    pub const WORKLOAD: &str = "workload";
}

/// Label values by name. A label that does not apply is absent, never empty.
pub type Labels = BTreeMap<Arc<str>, Arc<str>>;

/// What samples measure, and the unit of their weights.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProfileType {
    name: Cow<'static, str>,
    unit: Cow<'static, str>,
}

impl ProfileType {
    pub const CPU: Self = Self::known("cpu", "nanoseconds");
    /// Time that threads spent asleep or waiting for a CPU.
    pub const OFF_CPU: Self = Self::known("off-cpu", "nanoseconds");
    /// The sum of those two. It is never stored.
    pub const WALL: Self = Self::known("wall", "nanoseconds");
    pub const PAGE_FAULTS: Self = Self::known("page-faults", "bytes");
    /// Time in traced functions. A sample counts no samples, but the calls that end its stack.
    pub const TRACED: Self = Self::known("traced", "nanoseconds");
    pub const CALLS: Self = Self::known("calls", "count");

    const fn known(name: &'static str, unit: &'static str) -> Self {
        Self {
            name: Cow::Borrowed(name),
            unit: Cow::Borrowed(unit),
        }
    }

    /// Both become part of file names, so each must be 1 to 64 of `a-z`, `0-9`, `-` and `_`.
    pub fn new(name: &str, unit: &str) -> Option<Self> {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        let is_word = |text: &str| (1..=64).contains(&text.len()) && text.bytes().all(allowed);
        (is_word(name) && is_word(unit)).then(|| Self {
            name: name.to_owned().into(),
            unit: unit.to_owned().into(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn unit(&self) -> &str {
        &self.unit
    }
}

impl Default for ProfileType {
    fn default() -> Self {
        Self::CPU
    }
}

/// The samples of one stretch of time. Self-contained: every index points into this value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub profile_type: ProfileType,
    pub start_unix_nanos: i64,
    pub duration_nanos: u64,
    /// The nominal value of one count: for CPU time, the time between two samples of one CPU.
    pub period_nanos: u64,
    pub locations: Vec<Arc<Location>>,
    pub label_sets: Vec<Arc<Labels>>,
    pub samples: Vec<Sample>,
    /// What was in scope, but whose samples were dropped.
    pub lost: Weight,
    /// When each sample was taken. Empty unless the recorder was asked to keep that.
    pub ticks: Vec<Tick>,
}

impl Profile {
    /// The weight of all samples, without those that were lost.
    pub fn total(&self) -> Weight {
        self.samples.iter().map(|sample| sample.weight).sum()
    }

    /// The part of its sample's weight that a tick has.
    pub fn weight_of(&self, tick: &Tick) -> Weight {
        let count = match self.profile_type.counts_samples() {
            true => 1,
            false => (tick.nanos / self.period_nanos.max(1)).max(1),
        };
        let nanos = tick.nanos;
        Weight { count, nanos }
    }

    /// Whether a sample is of time off the CPU. Its ticks then mark where each wait begins.
    pub fn is_wait(&self, sample: &Sample) -> bool {
        let is_state = |&at: &u32| {
            let Location { space, frames, .. } = &*self.locations[at as usize];
            *space == Space::Kernel && frames.iter().any(|frame| frame.function.starts_with('['))
        };
        self.profile_type.has_waits() && sample.stack.first().is_some_and(is_state)
    }

    pub fn end_unix_nanos(&self) -> i64 {
        self.start_unix_nanos
            .saturating_add_unsigned(self.duration_nanos)
    }
}

/// Every occurrence of one stack under one set of labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// An index into [`Profile::label_sets`].
    pub labels: u32,
    /// Indexes into [`Profile::locations`], leaf first: kernel locations, then user ones.
    pub stack: Vec<u32>,
    /// Why the stack stops short of its root. `None` for a whole stack.
    pub truncated: Option<Arc<str>>,
    pub weight: Weight,
}

/// One occurrence of a [`Sample`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tick {
    /// An index into [`Profile::samples`].
    pub sample: u32,
    pub pid: u32,
    pub tid: u32,
    pub unix_nanos: i64,
    /// What it stands for, in the unit of the profile's type.
    pub nanos: u64,
}

/// What samples add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// Samples, periods, pages or events: see [`ProfileType::counted`].
    pub count: u64,
    /// The value, in the unit of the profile's type: nanoseconds, bytes or a count.
    pub nanos: u64,
}

impl Weight {
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub fn seconds(self) -> f64 {
        self.nanos as f64 / 1e9
    }

    /// This value as a fraction of `total`'s, and zero if that has none.
    pub fn share_of(self, total: Self) -> f64 {
        self.nanos as f64 / total.nanos.max(1) as f64
    }
}

impl Add for Weight {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

impl Sub for Weight {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_sub(other.count),
            nanos: self.nanos.saturating_sub(other.nanos),
        }
    }
}

impl Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut total = Self::default();
        weights.for_each(|weight| total += weight);
        total
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.nanos = self.nanos.saturating_add(other.nanos);
    }
}

/// One instruction, and the source-level calls that were active at it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub space: Space,
    pub module: Arc<Module>,
    /// The address in the module's ELF file, as `addr2line` takes it. For a caller it lies inside
    /// the call instruction. Zero in the kernel, whose addresses are never kept.
    pub address: u64,
    /// Innermost first. Empty when the location has no name.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    User,
    Kernel,
}

/// An executable file, or a stand-in such as `[vdso]`, `[anon]` or `[kernel]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// The path as the profiled process saw it.
    pub path: Arc<str>,
    /// The GNU build ID in lower-case hexadecimal.
    pub build_id: Option<Arc<str>>,
}

impl Module {
    /// The last component of the path.
    pub fn name(&self) -> &str {
        Self::name_of(&self.path)
    }

    /// The last component of any path.
    pub fn name_of(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether this is the loader, the vDSO or a shared library of the distribution.
    pub fn is_system(&self) -> bool {
        const FOLDERS: [&str; 4] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];
        let name = self.name();
        // Programs live in those folders too: /usr/lib/postgresql/15/bin/postgres.
        let installed = FOLDERS.iter().any(|folder| self.path.starts_with(folder));
        let library = name.contains(".so") && (installed || name.starts_with("ld-"));
        library || name == "[vdso]"
    }
}

/// One source-level call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Demangled, and never empty.
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    /// Zero when unknown.
    pub line: u32,
    /// The line on which the function begins, which Go's compiler needs. Zero when unknown.
    pub start_line: u32,
    pub origin: Origin,
}

impl Frame {
    /// A frame of which nothing but the name is known.
    pub fn named(function: Arc<str>) -> Self {
        Self {
            function,
            file: None,
            line: 0,
            start_line: 0,
            origin: Origin::Physical,
        }
    }
}

/// How a frame came to be in a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    /// It was on the machine's stack.
    Physical,
    /// The compiler inlined it into the next frame.
    Inlined,
    /// It left the stack by a tail call, which its binary proves.
    Restored,
}
