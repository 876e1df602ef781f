//! From a batch to requests of a bounded size. The same batch always gives the same requests.

use profiler_store::{Batch, Profile, ProfileType, Sample, Weight};
use prost::Message;
use prost::encoding::encode_varint;
use ring::digest::{Context, SHA256};

use super::dictionary::Dictionary;
use super::key;
use super::otlp::{self, any_value::Value};
use super::shape::{self, TOO_DEEP};

/// A request takes no sample once it has this size, and no stack may add more than as much again.
/// So it stays near 1 MiB, well within Pyroscope's burst of 2 MB and gRPC's 4 MiB.
const FULL_BYTES: usize = 512 << 10;
/// What a sample counts as, beside its stack.
const SAMPLE_BYTES: usize = 40;
const INDEX_BYTES: usize = 3;
/// A profile's header and attributes, beside its resource.
const PROFILE_BYTES: usize = 160;
const _: () = assert!(
    FULL_BYTES / SAMPLE_BYTES < 16_000,
    "Pyroscope's limit on samples"
);
const MILLISECOND: u64 = 1_000_000;

pub struct Piece {
    /// It has at least one resource, and each has one profile.
    pub request: otlp::ExportProfilesServiceRequest,
    /// The sum of its samples' counts.
    pub samples: u64,
    /// An estimate, from above.
    pub bytes: usize,
}

/// Encodes each piece only when it is asked for.
pub fn pieces(batch: &Batch) -> impl Iterator<Item = Piece> {
    let profile = shape::by_series(&batch.profile);
    let (mut taken, mut number) = (0, 0);
    std::iter::from_fn(move || {
        let mut writer = Writer {
            batch,
            profile: &profile,
            number,
            dictionary: Dictionary::default(),
            locations: vec![None; profile.locations.len()],
            bytes: 0,
        };
        let (mut resource_profiles, mut samples) = (Vec::new(), 0);
        while taken < profile.samples.len() && !writer.is_full() {
            let (resource, written) = writer.series(&profile.samples[taken..]);
            resource_profiles.push(resource);
            samples += written
                .iter()
                .map(|sample| sample.weight.count)
                .sum::<u64>();
            taken += written.len();
        }
        number += 1;
        (!resource_profiles.is_empty()).then(|| Piece {
            samples,
            bytes: writer.bytes + writer.dictionary.bytes(),
            request: otlp::ExportProfilesServiceRequest {
                resource_profiles,
                dictionary: Some(writer.dictionary.finish()),
            },
        })
    })
}

struct Writer<'a> {
    batch: &'a Batch,
    profile: &'a Profile,
    /// Of the piece.
    number: u64,
    dictionary: Dictionary,
    /// The index in the dictionary of each of the profile's.
    locations: Vec<Option<i32>>,
    /// Beside those of the dictionary.
    bytes: usize,
}

impl Writer<'_> {
    fn is_full(&self) -> bool {
        self.bytes + self.dictionary.bytes() >= FULL_BYTES
    }

    /// Writes the first sample, and as many more of its series as fit. Returns those too.
    fn series<'s>(&mut self, samples: &'s [Sample]) -> (otlp::ResourceProfiles, &'s [Sample]) {
        let series = samples[0].labels;
        let resource = shape::resource(&self.profile.label_sets[series as usize]);
        let is_first = self.number == 0 && self.bytes == 0;
        self.bytes += resource.encoded_len() + PROFILE_BYTES;
        let mut written = Vec::new();
        for sample in samples.iter().take_while(|sample| sample.labels == series) {
            written.push(self.sample(sample));
            if self.is_full() {
                break;
            }
        }
        let samples = &samples[..written.len()];
        let total = samples.iter().map(|sample| sample.weight).sum();
        let profile = otlp::Profile {
            samples: written,
            profile_id: self.id(&resource, samples),
            attribute_indices: self.attributes(samples, total, is_first),
            ..self.header(total)
        };
        let scope = otlp::ScopeProfiles {
            scope: Some(otlp::InstrumentationScope {
                name: "profiler".to_owned(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
            }),
            profiles: vec![profile],
        };
        let resource = otlp::ResourceProfiles {
            resource: Some(resource),
            scope_profiles: vec![scope],
        };
        (resource, samples)
    }

    fn sample(&mut self, sample: &Sample) -> otlp::Sample {
        let limit = self.dictionary.bytes() + FULL_BYTES;
        let mut stack = Vec::with_capacity(sample.stack.len() + 1);
        let mut truncated = sample.truncated.as_deref();
        for &at in &sample.stack {
            if self.dictionary.bytes() > limit {
                truncated = truncated.or(Some(TOO_DEEP));
                break;
            }
            let add = || {
                self.dictionary
                    .location(&self.profile.locations[at as usize])
            };
            stack.push(*self.locations[at as usize].get_or_insert_with(add));
        }
        stack.extend(truncated.map(|reason| self.dictionary.truncation(reason)));
        self.bytes += SAMPLE_BYTES + stack.len() * INDEX_BYTES;
        let Weight { count, nanos } = sample.weight;
        otlp::Sample {
            stack_index: self.dictionary.stack(stack),
            values: vec![signed(if self.is_cpu() { count } else { nanos })],
            ..Default::default()
        }
    }

    fn is_cpu(&self) -> bool {
        self.profile.profile_type == ProfileType::CPU
    }

    fn header(&mut self, total: Weight) -> otlp::Profile {
        let (is_cpu, dictionary) = (self.is_cpu(), &mut self.dictionary);
        let stored = &self.profile.profile_type;
        let own = dictionary.value_type(&shape::type_name(stored), stored.unit());
        let (sample_type, period_type, period) = match stored {
            // Back ends multiply counts by the period, so it is the true mean and not the nominal.
            _ if is_cpu => {
                let mean = (total.nanos + total.count / 2) / total.count.max(1);
                (
                    dictionary.value_type("samples", "count"),
                    Some(own),
                    mean.max(1),
                )
            }
            _ if *stored == ProfileType::OFF_CPU => (own, None, 0),
            // Pyroscope names any other type after its period's.
            _ => (own, Some(own), 1),
        };
        otlp::Profile {
            sample_type: Some(sample_type),
            // A back end may know a profile by its labels and its time, so pieces differ in that.
            time_unix_nano: self.batch.range.start.max(1) as u64 + self.number * MILLISECOND,
            duration_nano: self.batch.profile.duration_nanos.max(1),
            period_type,
            period: signed(period),
            ..Default::default()
        }
    }

    /// What OTLP has no field for. The first profile of a batch tells of its lost samples.
    fn attributes(&mut self, samples: &[Sample], total: Weight, is_first: bool) -> Vec<i32> {
        let whole = &self.batch.profile;
        let mut numbers = vec![
            (key::SAMPLES, total.count),
            (key::WEIGHT, total.nanos),
            (key::PERIOD, whole.period_nanos),
        ];
        if is_first && !whole.lost.is_zero() {
            numbers.push((key::LOST_SAMPLES, whole.lost.count));
            numbers.push((key::LOST_WEIGHT, whole.lost.nanos));
        }
        let (key, unsent): (_, fn(Weight) -> u64) = match self.is_cpu() {
            true => (key::SAMPLE_WEIGHTS, |weight| weight.nanos),
            false => (key::SAMPLE_COUNTS, |weight| weight.count),
        };
        let mut packed = Vec::new();
        (samples.iter()).for_each(|sample| encode_varint(unsent(sample.weight), &mut packed));
        let numbers = (numbers.into_iter()).map(|(key, sum)| (key, Value::IntValue(signed(sum))));
        let all = numbers.chain([(key, Value::BytesValue(packed))]);
        all.map(|(key, value)| self.dictionary.attribute(key, value))
            .collect()
    }

    /// From its place in the history and its contents, since hosts may share a name, and a history
    /// in memory numbers its heads anew at each start.
    fn id(&self, resource: &otlp::Resource, samples: &[Sample]) -> Vec<u8> {
        let Batch {
            number,
            range,
            profile,
            ..
        } = self.batch;
        let mut hash = Context::new(&SHA256);
        hash.update(profile.profile_type.name().as_bytes());
        hash.update(&resource.encode_length_delimited_to_vec());
        let place = [*number, range.start as u64, range.end as u64, self.number];
        let contents = samples.iter().flat_map(|sample| {
            let leaf =
                (sample.stack.first()).map(|&at| self.profile.locations[at as usize].address);
            [sample.weight.count, sample.weight.nanos, leaf.unwrap_or(0)]
        });
        for word in (place.into_iter().chain([profile.duration_nanos])).chain(contents) {
            hash.update(&word.to_le_bytes());
        }
        hash.finish().as_ref()[..16].to_vec()
    }
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
