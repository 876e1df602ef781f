//! From pprof, ours or anyone's, to our model.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::io::{self, Read};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use foldhash::HashMap;
use prost::Message;
use prost::encoding::{
    DecodeContext, WireType, check_wire_type, decode_key, decode_varint, skip_field,
};

use super::{KERNEL_START, ORIGIN_MARKS, implied_origin, parse_lost_comment, wire};
use crate::format::text::truncation_reason;
use crate::{
    Frame, Labels, Location, Module, Profile, ProfileBuilder, ProfileType, Sample, Space, Weight,
};

/// The largest profile that is read, after decompression.
pub const MAX_PPROF_BYTES: usize = 128 << 20;
/// Bounds the growth of a stack when its inlined frames are spelled out.
const MAX_LINES_PER_LOCATION: usize = 1024;
/// The most that a profile may take once it is read.
const MAX_MEMORY_BYTES: usize = 512 << 20;
/// The longest encoding of one sample or location.
const MAX_ENTRY_BYTES: usize = 1 << 20;
/// Longer texts are cut.
const MAX_TEXT_BYTES: usize = 64 << 10;
/// What a location, function or mapping takes while it is read, and a line or text beside its bytes.
const ENTRY_BYTES: usize = 256;
const PART_BYTES: usize = 80;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, thiserror::Error)]
pub enum PprofError {
    #[error("its gzip data is damaged or cut short")]
    Gzip(#[source] io::Error),
    #[error("it holds more than {} MiB", MAX_PPROF_BYTES >> 20)]
    TooLarge,
    #[error("it would take more than {} MiB of memory", MAX_MEMORY_BYTES >> 20)]
    TooComplex,
    #[error("one of its samples or locations is larger than {} MiB", MAX_ENTRY_BYTES >> 20)]
    EntryTooLarge,
    #[error("it is not a pprof profile")]
    Decode(#[from] prost::DecodeError),
    #[error("it is not a profile of time, or of what it was sampled on: its values are [{0}]")]
    NotTime(String),
    #[error("it refers to {table} {id}, which it does not hold")]
    Missing { table: &'static str, id: u64 },
    #[error("it holds a negative value, as a difference of profiles does")]
    Negative,
    #[error("one of its locations has more than {MAX_LINES_PER_LOCATION} inlined frames")]
    TooManyLines,
}

type Result<T> = std::result::Result<T, PprofError>;

/// Reads a profile of time, or of the events that it was sampled on.
/// The format allows it to be gzipped or not.
pub fn read_pprof(bytes: &[u8]) -> Result<Profile> {
    let bytes = inflate(bytes)?;
    let mut allowance = Allowance(MAX_MEMORY_BYTES);
    let mut file = tables(&bytes, &mut allowance)?;
    let strings = std::mem::take(&mut file.strings).into_iter();
    let text =
        |text: Vec<u8>| String::from_utf8_lossy(&text[..text.len().min(MAX_TEXT_BYTES)]).into();
    let unmapped = wire::Mapping::default();
    let mappings = file.mappings.iter().chain([&unmapped]);
    let reader = Reader {
        strings: strings.map(text).collect(),
        mappings: mappings.map(|m| (m.id, (m, OnceCell::new()))).collect(),
        functions: file.functions.iter().map(|f| (f.id, f)).collect(),
    };
    let columns = reader.columns(&file)?;

    let mut builder = ProfileBuilder::new();
    let (mut entries, mut reasons) = (Entries::default(), Vec::<Arc<str>>::new());
    for entry in &file.locations {
        let location = reader.location(entry)?;
        let reason = match &location.frames[..] {
            [frame] if entry.address == 0 => truncation_reason(&frame.function),
            _ => None,
        };
        let frames = location.frames.len().max(1) as u32;
        let meaning = match reason {
            Some(reason) => {
                reasons.push(reason.into());
                Entry::Truncation(reasons.len() as u32 - 1)
            }
            None => Entry::Location(builder.intern_location(location.into()), frames),
        };
        entries.insert(entry.id, meaning);
    }
    // Many samples have the same labels, which are known by their encoding.
    let (mut labels, mut label_sets) = (Vec::new(), HashMap::default());
    let mut sample = wire::Sample::default();
    each_field(&bytes, |tag, mut field| {
        if tag != wire::SAMPLES {
            return Ok(());
        }
        sample.clear();
        labels.clear();
        check_wire_type(WireType::LengthDelimited, decode_key(&mut field)?.1)?;
        decode_varint(&mut field)?;
        each_field(field, |tag, part| {
            match tag {
                wire::LABELS => labels.extend_from_slice(part),
                _ => sample.merge(part)?,
            }
            Ok(())
        })?;
        let (mut stack, mut truncated) = (Vec::with_capacity(sample.location_ids.len()), None);
        let mut calls = 0;
        for &id in &sample.location_ids {
            match entries.get(id).ok_or_else(|| missing("location", id))? {
                Entry::Location(index, frames) => {
                    stack.push(*index);
                    calls += *frames as usize;
                }
                Entry::Truncation(reason) => truncated = Some(reasons[*reason as usize].clone()),
            }
        }
        let before = builder.bytes();
        let labels = match label_sets.get(&labels) {
            Some(&known) => known,
            None => {
                allowance.spend(PART_BYTES + labels.len())?;
                sample.merge(&*labels)?;
                let new = builder.intern_labels(reader.labels(&sample.labels)?.into());
                *label_sets.entry(labels.clone()).or_insert(new)
            }
        };
        builder.add_sample(Sample {
            labels,
            stack,
            truncated,
            weight: columns.weight(&sample.values)?,
        });
        // Whoever reads the profile spells out its inlined frames.
        allowance.spend((builder.bytes() - before).max(calls * size_of::<u32>()))
    })?;

    let comments = file.comments.iter().map(|&index| reader.string(index));
    let lost = comments.map(|text| Ok(parse_lost_comment(text?).unwrap_or_default()));
    Ok(Profile {
        profile_type: columns.profile_type,
        start_unix_nanos: file.time_nanos,
        duration_nanos: unsigned(file.duration_nanos)?,
        period_nanos: columns.period_nanos,
        lost: lost.sum::<Result<Weight>>()?,
        ..builder.build()
    })
}

fn inflate(file: &[u8]) -> Result<Cow<'_, [u8]>> {
    let mut bytes = Cow::Borrowed(file);
    if file.starts_with(&GZIP_MAGIC) {
        let mut gzip = MultiGzDecoder::new(file).take(MAX_PPROF_BYTES as u64 + 1);
        let mut inflated = Vec::new();
        gzip.read_to_end(&mut inflated).map_err(PprofError::Gzip)?;
        bytes = inflated.into();
    }
    if bytes.len() > MAX_PPROF_BYTES {
        return Err(PprofError::TooLarge);
    }
    Ok(bytes)
}

/// The memory that may still be taken. Two bytes of a file can stand for hundreds.
struct Allowance(usize);

impl Allowance {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.0 = self.0.checked_sub(bytes).ok_or(PprofError::TooComplex)?;
        Ok(())
    }
}

/// Gives `visit` the tag and the encoding of each field, so that it is decoded alone.
fn each_field(mut bytes: &[u8], mut visit: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
    while !bytes.is_empty() {
        let start = bytes;
        let (tag, wire_type) = decode_key(&mut bytes)?;
        skip_field(wire_type, tag, &mut bytes, DecodeContext::default())?;
        let field = &start[..start.len() - bytes.len()];
        if field.len() > MAX_ENTRY_BYTES && tag != wire::STRINGS {
            return Err(PprofError::EntryTooLarge);
        }
        visit(tag, field)?;
    }
    Ok(())
}

/// All but the samples.
fn tables(bytes: &[u8], allowance: &mut Allowance) -> Result<wire::Profile> {
    let mut file = wire::Profile::default();
    each_field(bytes, |tag, field| {
        if tag == wire::SAMPLES {
            return Ok(());
        }
        let (locations, comments) = (file.locations.len(), file.comments.len());
        file.merge(field)?;
        let lines = file.locations[locations..].iter().map(|at| at.lines.len());
        let parts = lines.sum::<usize>() + file.comments.len() - comments;
        let own = if tag == wire::STRINGS { 0 } else { ENTRY_BYTES };
        allowance.spend(own + (1 + parts) * PART_BYTES + field.len())
    })?;
    Ok(file)
}

fn missing(table: &'static str, id: u64) -> PprofError {
    PprofError::Missing { table, id }
}

fn unsigned(value: i64) -> Result<u64> {
    value.try_into().map_err(|_| PprofError::Negative)
}

/// What a location's ID stands for.
enum Entry {
    /// Its index, and its number of calls.
    Location(u32, u32),
    /// The index of its reason.
    Truncation(u32),
}

/// By ID. Writers count from 1, and the IDs that follow that order need no hashing.
#[derive(Default)]
struct Entries {
    in_order: Vec<Entry>,
    others: HashMap<u64, Entry>,
}

impl Entries {
    fn insert(&mut self, id: u64, entry: Entry) {
        match id == self.in_order.len() as u64 + 1 {
            true => self.in_order.push(entry),
            false => _ = self.others.insert(id, entry),
        }
    }

    fn get(&self, id: u64) -> Option<&Entry> {
        let in_order = self.in_order.get((id as usize).wrapping_sub(1));
        in_order.or_else(|| self.others.get(&id))
    }
}

/// Where a sample's values hold its count and its value. One may be absent.
struct Columns {
    profile_type: ProfileType,
    count: Option<usize>,
    nanos: Option<usize>,
    period_nanos: u64,
}

impl Columns {
    fn weight(&self, values: &[i64]) -> Result<Weight> {
        let value = |at: usize| unsigned(*values.get(at).ok_or(missing("value", at as u64))?);
        let count = self.count.map(value).transpose()?;
        let nanos = match self.nanos {
            Some(at) => value(at)?,
            None => count.unwrap_or(0).saturating_mul(self.period_nanos),
        };
        let count = count.unwrap_or_else(|| nanos.div_ceil(self.period_nanos.max(1)));
        Ok(Weight { count, nanos })
    }
}

struct Reader<'a> {
    strings: Vec<Arc<str>>,
    /// Each with its module, once a location has needed that.
    mappings: HashMap<u64, (&'a wire::Mapping, OnceCell<Arc<Module>>)>,
    functions: HashMap<u64, &'a wire::Function>,
}

impl Reader<'_> {
    fn string(&self, index: u64) -> Result<&Arc<str>> {
        self.strings
            .get(index as usize)
            .ok_or(missing("string", index))
    }

    fn nonempty(&self, index: u64) -> Result<Option<Arc<str>>> {
        let text = self.string(index)?;
        Ok((!text.is_empty()).then(|| text.clone()))
    }

    fn columns(&self, file: &wire::Profile) -> Result<Columns> {
        let types = file.sample_types.iter();
        let types = types.map(|t| Ok((&**self.string(t.name)?, &**self.string(t.unit)?)));
        let types = types.collect::<Result<Vec<_>>>()?;
        let period_type = match file.period_type {
            Some(t) => (&**self.string(t.name)?, &**self.string(t.unit)?),
            None => ("", ""),
        };
        let is_time = |(_, unit): &(&str, &str)| *unit == ProfileType::CPU.unit();
        let count = types.iter().position(|(_, unit)| *unit == "count");
        let nanos = (types.iter().position(is_time))
            .or_else(|| types.iter().rposition(|&column| column == period_type));
        let (name, unit) = nanos.map_or(period_type, |at| types[at]);
        let period_nanos = if unit == period_type.1 {
            unsigned(file.period)?
        } else {
            0
        };
        let has_values =
            nanos.is_some() || count.is_some() && period_nanos > 0 && is_time(&period_type);
        // A name that cannot be a type's says no more than none.
        let profile_type = ProfileType::new(&name.to_ascii_lowercase(), unit)
            .or_else(|| ProfileType::new("unnamed", unit));
        let Some(profile_type) = profile_type.filter(|_| has_values) else {
            let shown = types.iter().take(8);
            let shown = shown.map(|(name, unit)| format!("{name:.40}/{unit:.40}"));
            let shown = shown.collect::<Vec<_>>().join(", ");
            return Err(PprofError::NotTime(shown.escape_debug().to_string()));
        };
        Ok(Columns {
            profile_type,
            count,
            nanos,
            period_nanos,
        })
    }

    fn labels(&self, labels: &[wire::Label]) -> Result<Labels> {
        let mut set = Labels::new();
        for label in labels {
            let number = || (label.number != 0).then(|| label.number.to_string().into());
            if let Some(value) = self.nonempty(label.text)?.or_else(number) {
                set.insert(self.string(label.key)?.clone(), value);
            }
        }
        Ok(set)
    }

    fn location(&self, location: &wire::Location) -> Result<Location> {
        let id = location.mapping_id;
        let (mapping, module) = self.mappings.get(&id).ok_or(missing("mapping", id))?;
        let (path, build_id) = (
            self.nonempty(mapping.filename)?,
            self.nonempty(mapping.build_id)?,
        );
        let module = module.get_or_init(|| {
            let path = path.unwrap_or_else(|| "[unknown]".into());
            Module { path, build_id }.into()
        });
        // Only a position-dependent program is loaded low, and then at its ELF addresses.
        let (space, address) = match mapping.memory_start {
            KERNEL_START.. => (Space::Kernel, 0),
            ..=0xffff_ffff => (Space::User, location.address),
            start => {
                let offset = location.address.wrapping_sub(start);
                (Space::User, offset.wrapping_add(mapping.file_offset))
            }
        };
        Ok(Location {
            space,
            module: module.clone(),
            address,
            frames: self.frames(&location.lines)?,
        })
    }

    fn frames(&self, lines: &[wire::Line]) -> Result<Vec<Frame>> {
        if lines.len() > MAX_LINES_PER_LOCATION {
            return Err(PprofError::TooManyLines);
        }
        let mut frames = Vec::with_capacity(lines.len());
        for (index, line) in lines.iter().enumerate() {
            let id = line.function_id;
            let function = self.functions.get(&id).ok_or(missing("function", id))?;
            let Some(name) = self.nonempty(function.name)? else {
                continue;
            };
            let mark = self.string(function.system_name)?.strip_prefix(&*name);
            let marked = ORIGIN_MARKS.iter().find(|(_, text)| Some(*text) == mark);
            frames.push(Frame {
                function: name,
                file: self.nonempty(function.filename)?,
                line: line.line.try_into().unwrap_or(0),
                start_line: function.start_line.try_into().unwrap_or(0),
                origin: marked.map_or(implied_origin(index, lines.len()), |(origin, _)| *origin),
            });
        }
        Ok(frames)
    }
}
