//! From our model to pprof.

use std::borrow::Cow;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use prost::encoding::{bytes, int64, message, uint64};

use super::{KERNEL_START, ORIGIN_MARKS, implied_origin, lost_comment, wire};
use crate::format::truncation_frame;
use crate::intern::{Map, Set, intern};
use crate::{Frame, Labels, Location, Module, Origin, Profile, Space, Weight};

/// Compressing is most of the work, and the slower default would save only a ninth of the bytes.
const GZIP_LEVEL: Compression = Compression::new(2);

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, GZIP_LEVEL);
    gzip.write_all(&encode_pprof(profile))?;
    gzip.finish().map(drop)
}

/// The message that a pprof file holds compressed.
pub fn encode_pprof(profile: &Profile) -> Vec<u8> {
    let mut tables = Tables::default();
    tables.string("");
    let of = &profile.profile_type;
    // pprof refuses two types of one name.
    let counted = Some(of.counted()).filter(|&counted| counted != of.name());
    let count_type = tables.value_type(counted.unwrap_or("samples"), "count");
    let value_type = tables.value_type(of.name(), of.unit());
    // Readers take the first mapping for the program.
    if let Some(location) = main_location(profile) {
        tables.mapping(location);
    }
    for location in &profile.locations {
        tables.add_location(location);
    }
    let label_sets = profile.label_sets.iter();
    let label_sets: Vec<_> = label_sets.map(|set| tables.labels(set)).collect();

    // Fields may come in any order, so each sample is encoded at once.
    let (mut file, mut entry, mut ids) = (Vec::new(), Vec::new(), Vec::new());
    for sample in &profile.samples {
        let root = (sample.truncated.as_ref()).map(|reason| tables.truncation(reason));
        ids.clear();
        ids.extend(sample.stack.iter().map(|&at| u64::from(at) + 1).chain(root));
        let values = [sample.weight.count, sample.weight.nanos].map(signed);
        entry.clear();
        uint64::encode_packed(wire::LOCATION_IDS, &ids, &mut entry);
        int64::encode_packed(wire::VALUES, &values, &mut entry);
        entry.extend(&label_sets[sample.labels as usize]);
        bytes::encode(wire::SAMPLES, &entry, &mut file);
    }
    let lost = (profile.lost != Weight::default()).then(|| lost_comment(of, profile.lost));
    let comments = lost.map(|text| tables.string(text)).into_iter().collect();

    let functions = (1..).zip(tables.functions);
    let functions = functions.map(
        |(id, ([name, system_name, filename], start))| wire::Function {
            id,
            name,
            system_name,
            filename,
            start_line: start.into(),
        },
    );
    let strings = tables.strings.into_iter();
    let rest = wire::Profile {
        sample_types: vec![count_type, value_type],
        samples: Vec::new(),
        mappings: tables.mappings.into_values().collect(),
        locations: tables.locations,
        functions: functions.collect(),
        strings: strings.map(|text| text.into_owned().into_bytes()).collect(),
        time_nanos: profile.start_unix_nanos,
        duration_nanos: signed(profile.duration_nanos),
        period_type: Some(value_type),
        period: signed(profile.period_nanos),
        comments,
    };
    file.extend(rest.encode_to_vec());
    file
}

/// The outermost location of the heaviest stack that is not the system's.
fn main_location(profile: &Profile) -> Option<&Location> {
    let heaviest = (profile.samples.iter()).max_by_key(|sample| sample.weight.nanos)?;
    let stack = heaviest.stack.iter().rev();
    let mut stack = stack.map(|&index| &*profile.locations[index as usize]);
    stack.find(|location| location.space == Space::User && !location.module.is_system())
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// pprof's tables. The ID of an entry is its index plus one.
#[derive(Default)]
struct Tables<'a> {
    strings: Set<Cow<'a, str>>,
    mappings: Map<(&'a Module, Space), wire::Mapping>,
    /// Name, system name and file, and the start line.
    functions: Set<([u64; 3], u32)>,
    locations: Vec<wire::Location>,
    truncations: Map<&'a str, u64>,
}

impl<'a> Tables<'a> {
    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        intern(&mut self.strings, text.into()).into()
    }

    fn value_type(&mut self, name: &'a str, unit: &'a str) -> wire::ValueType {
        wire::ValueType {
            name: self.string(name),
            unit: self.string(unit),
        }
    }

    /// As the fields of a sample.
    fn labels(&mut self, labels: &'a Labels) -> Vec<u8> {
        let mut fields = Vec::new();
        for (name, value) in labels {
            let label = wire::Label {
                key: self.string(&**name),
                text: self.string(&**value),
                number: 0,
            };
            message::encode(wire::LABELS, &label, &mut fields);
        }
        fields
    }

    fn mapping(&mut self, location: &'a Location) -> u64 {
        let key = (&*location.module, location.space);
        if let Some(mapping) = self.mappings.get(&key) {
            return mapping.id;
        }
        let id = self.mappings.len() as u64 + 1;
        let (memory_start, memory_limit) = match location.space {
            Space::User => (0, KERNEL_START),
            Space::Kernel => (KERNEL_START, KERNEL_START + 1),
        };
        // The four flags keep readers from looking for the binary.
        let mapping = wire::Mapping {
            id,
            memory_start,
            memory_limit,
            file_offset: 0,
            filename: self.string(&*location.module.path),
            build_id: self.string(location.module.build_id.as_deref().unwrap_or_default()),
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        self.mappings.insert(key, mapping);
        id
    }

    fn add_location(&mut self, location: &'a Location) {
        let frames = location.frames.iter().enumerate();
        let lines = frames
            .map(|(index, frame)| self.line(frame, implied_origin(index, location.frames.len())))
            .collect();
        let mapping_id = self.mapping(location);
        self.push_location(mapping_id, location.address, lines);
    }

    fn line(&mut self, frame: &'a Frame, implied: Origin) -> wire::Line {
        // pprof shortens a name that equals its system name as if it were C++, which ruins Rust's.
        let mut system_name = 0;
        if let Some((_, mark)) =
            (ORIGIN_MARKS.iter()).find(|(origin, _)| *origin == frame.origin && *origin != implied)
        {
            system_name = self.string(format!("{}{mark}", frame.function));
        }
        let name = self.string(&*frame.function);
        let file = self.string(frame.file.as_deref().unwrap_or_default());
        wire::Line {
            function_id: self.function([name, system_name, file], frame.start_line),
            line: frame.line.into(),
        }
    }

    fn function(&mut self, strings: [u64; 3], start_line: u32) -> u64 {
        u64::from(intern(&mut self.functions, (strings, start_line))) + 1
    }

    fn truncation(&mut self, reason: &'a str) -> u64 {
        if let Some(&id) = self.truncations.get(reason) {
            return id;
        }
        let name = self.string(truncation_frame(reason));
        let line = wire::Line {
            function_id: self.function([name, 0, 0], 0),
            line: 0,
        };
        let id = self.push_location(0, 0, vec![line]);
        self.truncations.insert(reason, id);
        id
    }

    fn push_location(&mut self, mapping_id: u64, address: u64, lines: Vec<wire::Line>) -> u64 {
        let id = self.locations.len() as u64 + 1;
        self.locations.push(wire::Location {
            id,
            mapping_id,
            address,
            lines,
        });
        id
    }
}
