//! The rows that gateways write, and the hashes by which they refer to each other.
//!
//! An ID is a hash of content, so gateways agree on it without asking anybody. The hashes are
//! stored, and must never change.

use std::ops::RangeInclusive;
use std::sync::Arc;

use clickhouse::Row;
use profiler_store::{Frame, Labels, Location, Module, Origin, ProfileType, Space, Weight, label};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

pub const SECOND: i64 = 1_000_000_000;
pub const DAY: u32 = 86_400;
/// Bits of a stack's ID. They tell how it came, whatever has been named since.
pub const TRUNCATED: u64 = 1;
pub const UNNAMED: u64 = 2;
const ORIGINS: [Origin; 3] = [Origin::Physical, Origin::Inlined, Origin::Restored];

/// The condition that a stack's ID has a bit.
pub fn has_bit(column: &str, bit: u64) -> String {
    format!("bitAnd({column}, {bit}) != 0")
}

/// Tables count time in seconds since the epoch.
pub fn seconds(unix_nanos: i64) -> u32 {
    (unix_nanos / SECOND).clamp(0, u32::MAX.into()) as u32
}

pub fn now() -> u32 {
    seconds(crate::history::now_unix_nanos())
}

pub fn day_of(time: u32) -> u16 {
    (time / DAY) as u16
}

/// Some days of the dictionaries. It shows as a condition on their rows.
#[derive(Clone)]
pub struct Days(pub RangeInclusive<u16>);

impl std::fmt::Display for Days {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "day BETWEEN {} AND {}", self.0.start(), self.0.end())
    }
}

pub fn hash_text(text: &str) -> u64 {
    XxHash3_64::oneshot(text.as_bytes())
}

pub fn hash(words: &[u64]) -> u64 {
    XxHash3_64::oneshot(bytemuck::cast_slice(words))
}

/// As the column `type` holds it.
pub fn type_key(of: &ProfileType) -> String {
    format!("{}.{}", of.name(), of.unit())
}

pub fn type_of(key: &str) -> Option<ProfileType> {
    let (name, unit) = key.split_once('.')?;
    ProfileType::new(name, unit)
}

/// Whether a label tells the instances of one service apart. Roll-ups of stacks sum over those.
/// A dotted name is a collector's addition, and most of them describe a host or a pod.
pub fn is_of_instance(name: &str) -> bool {
    matches!(name, label::HOST | label::POD | label::CONTAINER_ID) || name.contains('.')
}

/// One window of one series. Its copies merge into one row, which counts them.
#[derive(Default, Row, Serialize)]
pub struct ProfileRow {
    #[serde(rename = "type")]
    pub type_key: String,
    pub time: u32,
    pub service: u64,
    pub series: u64,
    pub id: u64,
    pub observed: u64,
    pub period: u64,
    pub lost_samples: u64,
    pub lost_weight: u64,
    pub copies: u64,
    pub samples: u64,
    pub weight: u64,
    pub truncated_samples: u64,
    pub truncated_weight: u64,
    pub unnamed_samples: u64,
    pub unnamed_weight: u64,
    pub stacks: Vec<u64>,
    pub stack_samples: Vec<u64>,
    pub stack_weights: Vec<u64>,
}

impl ProfileRow {
    /// A first copy, with only its stacks and their sums.
    pub fn of(stacks: &[(u64, Weight)]) -> Self {
        let sum = |bits| {
            let with_bits = stacks.iter().filter(|(id, _)| id & bits == bits);
            with_bits.map(|(_, weight)| *weight).sum::<Weight>()
        };
        let [all, truncated, unnamed] = [0, TRUNCATED, UNNAMED].map(sum);
        Self {
            copies: 1,
            samples: all.count,
            weight: all.nanos,
            truncated_samples: truncated.count,
            truncated_weight: truncated.nanos,
            unnamed_samples: unnamed.count,
            unnamed_weight: unnamed.nanos,
            stacks: stacks.iter().map(|(id, _)| *id).collect(),
            stack_samples: stacks.iter().map(|(_, weight)| weight.count).collect(),
            stack_weights: stacks.iter().map(|(_, weight)| weight.nanos).collect(),
            ..Self::default()
        }
    }
}

pub type LabelPairs = Vec<(Arc<str>, Arc<str>)>;

#[derive(Row, Serialize)]
pub struct SeriesRow {
    pub day: u16,
    pub id: u64,
    #[serde(rename = "type")]
    pub type_key: String,
    /// The ID of its labels, less those of the instance.
    pub service: u64,
    pub labels: LabelPairs,
}

impl SeriesRow {
    pub fn new(day: u16, type_key: &str, labels: &Labels) -> Self {
        let id = |wanted: fn(&str) -> bool| {
            let pairs = labels.iter().filter(|(name, _)| wanted(name));
            let texts = pairs.flat_map(|(name, value)| [&**name, value]);
            hash(&Vec::from_iter(texts.chain([type_key]).map(hash_text)))
        };
        Self {
            day,
            id: id(|_| true),
            type_key: type_key.to_owned(),
            service: id(|name| !is_of_instance(name)),
            labels: labels.clone().into_iter().collect(),
        }
    }
}

/// What makes up the ID of a location. Texts are given by their hashes.
pub struct LocationKey(Vec<u64>);

impl LocationKey {
    pub fn new([path, build_id]: [u64; 2], space: Space, address: u64) -> Self {
        let mut words = Vec::with_capacity(24);
        words.extend([path, build_id, (space == Space::Kernel).into(), address]);
        Self(words)
    }

    pub fn push(&mut self, [function, file]: [u64; 2], [line, start]: [u32; 2], origin: Origin) {
        let origin = origin_number(origin).into();
        (self.0).extend([function, file, line.into(), start.into(), origin]);
    }

    pub fn id(&self) -> u64 {
        hash(&self.0)
    }
}

fn origin_number(origin: Origin) -> u8 {
    ORIGINS.iter().take_while(|&&other| other != origin).count() as u8
}

fn or_empty(text: &Option<Arc<str>>) -> Arc<str> {
    text.clone().unwrap_or_default()
}

pub fn unless_empty(text: Arc<str>) -> Option<Arc<str>> {
    (!text.is_empty()).then_some(text)
}

/// A location, with what each stack through it needs to know.
pub struct Site {
    pub id: u64,
    location: Arc<Location>,
    /// A hash for each of its calls.
    calls: Vec<u64>,
}

impl Site {
    pub fn new(location: Arc<Location>) -> Self {
        let Location {
            space,
            module,
            address,
            frames,
        } = &*location;
        let hashes = |a: &str, b| [hash_text(a), hash_text(&or_empty(b))];
        let file = hashes(&module.path, &module.build_id);
        let mut key = LocationKey::new(file, *space, *address);
        for frame in frames {
            let lines = [frame.line, frame.start_line];
            key.push(hashes(&frame.function, &frame.file), lines, frame.origin);
        }
        let calls = location.calls().map(|call| {
            let (kernel, origin) = (call.space == Space::Kernel, origin_number(call.origin));
            hash(&[hash_text(&call.name), file[0], kernel.into(), origin.into()])
        });
        Self {
            id: key.id(),
            calls: calls.collect(),
            location,
        }
    }

    /// What it adds to the work on a stack.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.calls[..])
    }
}

#[derive(Row, Serialize, Deserialize)]
pub struct LocationRow {
    pub day: u16,
    pub id: u64,
    module: Arc<str>,
    build_id: Arc<str>,
    kernel: bool,
    address: u64,
    named: bool,
    /// If it is not named, the one name that is made up for it.
    functions: Vec<Arc<str>>,
    files: Vec<Arc<str>>,
    lines: Vec<u32>,
    start_lines: Vec<u32>,
    origins: Vec<u8>,
}

impl LocationRow {
    pub fn new(day: u16, Site { id, location, .. }: &Site) -> Self {
        let frames = || location.frames.iter();
        Self {
            day,
            id: *id,
            module: location.module.path.clone(),
            build_id: or_empty(&location.module.build_id),
            kernel: location.space == Space::Kernel,
            address: location.address,
            named: !location.frames.is_empty(),
            functions: location.calls().map(|call| call.name).collect(),
            files: frames().map(|frame| or_empty(&frame.file)).collect(),
            lines: frames().map(|frame| frame.line).collect(),
            start_lines: frames().map(|frame| frame.start_line).collect(),
            origins: frames().map(|frame| origin_number(frame.origin)).collect(),
        }
    }

    /// All columns, in the order of the fields.
    pub fn columns() -> String {
        Self::COLUMN_NAMES.join(", ")
    }

    pub fn bytes(&self) -> usize {
        let texts = self.functions.iter().chain(&self.files);
        let texts = texts.chain([&self.module, &self.build_id]);
        size_of::<Self>() + texts.map(|text| text.len() + 32).sum::<usize>()
    }

    pub fn into_location(self) -> Location {
        let names = self.functions.into_iter().zip(self.files);
        let lines = self.lines.into_iter().zip(self.start_lines);
        let frames = names.zip(lines).zip(self.origins);
        let frames = frames.map(|(((function, file), (line, start_line)), origin)| Frame {
            function,
            file: unless_empty(file),
            line,
            start_line,
            origin: ORIGINS[usize::from(origin) % ORIGINS.len()],
        });
        Location {
            space: if self.kernel {
                Space::Kernel
            } else {
                Space::User
            },
            module: Arc::new(Module {
                path: self.module,
                build_id: unless_empty(self.build_id),
            }),
            address: self.address,
            frames: frames.collect(),
        }
    }
}

/// Its ID is a hash of the stack as it came. Naming gives it other locations, in a later revision.
#[derive(Row, Serialize)]
pub struct StackRow {
    pub day: u16,
    pub id: u64,
    pub revision: u32,
    /// Equal for stacks of the same functions.
    fingerprint: u64,
    truncated: String,
    unnamed: bool,
    /// The build IDs whose debug files may name more of it.
    pub lacks: Vec<Arc<str>>,
    pub locations: Vec<u64>,
}

impl StackRow {
    pub fn new(day: u16, id: u64, sites: &[&Site], truncated: &str) -> Self {
        let calls = sites.iter().flat_map(|site| &site.calls).copied();
        let locations = sites.iter().map(|site| &site.location);
        let unnamed = Vec::from_iter(locations.filter(|at| at.frames.is_empty()));
        let of_files = unnamed.iter().filter(|at| at.space == Space::User);
        let mut lacks = Vec::from_iter(of_files.filter_map(|at| at.module.build_id.clone()));
        lacks.sort();
        lacks.dedup();
        Self {
            day,
            id,
            revision: 0,
            fingerprint: hash(&Vec::from_iter(calls.chain([hash_text(truncated)]))),
            truncated: truncated.to_owned(),
            unnamed: !unnamed.is_empty(),
            lacks,
            locations: sites.iter().map(|site| site.id).collect(),
        }
    }

    pub fn bytes(&self) -> usize {
        let texts = self.lacks.iter().map(|id| id.len()).sum::<usize>() + self.truncated.len();
        size_of::<Self>() + size_of_val(&self.locations[..]) + texts
    }
}

/// What one export adds, or several.
#[derive(Default)]
pub struct Rows {
    pub profiles: Vec<ProfileRow>,
    pub series: Vec<SeriesRow>,
    pub stacks: Vec<StackRow>,
    pub locations: Vec<LocationRow>,
}
