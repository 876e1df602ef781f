//! From an OTLP request to rows. A profile gives the same row however it has been batched.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use profiler_store::{Labels, ProfileType, WINDOW_NANOS, Weight, label, window_start};
use prost::encoding::decode_varint;
use twox_hash::XxHash3_64;

use super::dictionary::{Dictionary, at};
use super::known::{Key, Known};
use super::rows::{
    LocationRow, ProfileRow, Rows, SeriesRow, day_of, hash, hash_text, seconds, type_key,
};
use crate::export::otlp::{self, any_value::Value};
use crate::export::{CONVENTIONS, key};

const MAX_ATTRIBUTES: usize = 128;
/// Texts are sent once and stored with each use, so rows can outgrow their request.
const MAX_ROW_BYTES: usize = 64 << 20;
/// What other senders call our labels.
const SYNONYMS: [(&str, &str); 5] = [
    (label::HOST, "host.name"),
    (label::PROCESS, "process.executable.name"),
    (label::POD, "k8s.pod.name"),
    (label::NAMESPACE, "k8s.namespace.name"),
    (label::CONTAINER, "k8s.container.name"),
];

#[derive(Default)]
pub struct Decoded {
    pub rows: Rows,
    /// An estimate of what the rows take.
    pub bytes: usize,
    /// Profiles from outside the times that are kept.
    pub rejected: i64,
}

/// Leaves out the entries of dictionaries that are `known`.
pub fn decode(
    request: &otlp::ExportProfilesServiceRequest,
    kept: Range<u32>,
    known: &Known,
) -> Result<Decoded> {
    if request.resource_profiles.is_empty() {
        return Ok(Decoded::default());
    }
    let tables = request.dictionary.as_ref();
    let dictionary = Dictionary::new(tables.context("it has no dictionary")?)?;
    let mut decoder = Decoder {
        dictionary: &dictionary,
        kept,
        known,
        added: Default::default(),
        decoded: Decoded::default(),
    };
    for (number, resource) in request.resource_profiles.iter().enumerate() {
        (decoder.resource(resource)).with_context(|| format!("resource_profiles[{number}]"))?;
    }
    Ok(decoder.decoded)
}

struct Decoder<'a> {
    dictionary: &'a Dictionary<'a>,
    kept: Range<u32>,
    known: &'a Known,
    added: foldhash::HashSet<Key>,
    decoded: Decoded,
}

impl<'a> Decoder<'a> {
    fn is_new(&mut self, day: u16, id: u64) -> bool {
        let key = Key::new(day, id);
        !self.known.has(key) && self.added.insert(key)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.decoded.bytes += bytes;
        let limit = MAX_ROW_BYTES >> 20;
        ensure!(
            self.decoded.bytes <= MAX_ROW_BYTES,
            "its rows take over {limit} MiB"
        );
        Ok(())
    }

    fn resource(&mut self, sent: &'a otlp::ResourceProfiles) -> Result<()> {
        let pairs = (sent.resource.as_ref()).map_or(&[][..], |resource| &resource.attributes);
        ensure!(
            pairs.len() <= MAX_ATTRIBUTES,
            "it has over {MAX_ATTRIBUTES} attributes"
        );
        let (mut labels, mut sender) = (Labels::new(), 0_u64);
        for pair in pairs {
            let attribute = self.dictionary.resolve(pair)?;
            let number = match attribute.value {
                Some(Value::IntValue(number)) => *number as u64,
                _ => 0,
            };
            let words = [hash_text(attribute.key), hash_text(attribute.text), number];
            sender = sender.wrapping_add(hash(&words));
            if attribute.key.is_empty() || attribute.text.is_empty() {
                continue;
            }
            let mut names = CONVENTIONS.iter().chain(&SYNONYMS);
            let value = attribute.text.into();
            // What the agent says wins over what a collector adds.
            match names.find(|(_, theirs)| *theirs == attribute.key) {
                Some((ours, _)) => drop(labels.entry((*ours).into()).or_insert(value)),
                None => drop(labels.insert(attribute.key.into(), value)),
            }
        }
        for profile in sent.scope_profiles.iter().flat_map(|scope| &scope.profiles) {
            self.profile(profile, &labels, sender)?;
        }
        Ok(())
    }

    /// `sender` is a hash of all attributes of its resource.
    fn profile(&mut self, sent: &otlp::Profile, labels: &Labels, sender: u64) -> Result<()> {
        let (profile_type, weights) = self.weights(sent)?;
        let time = seconds(window_start(
            sent.time_unix_nano.try_into().unwrap_or(i64::MAX),
        ));
        if !self.kept.contains(&time) {
            self.decoded.rejected += 1;
            return Ok(());
        }
        let (day, dictionary) = (day_of(time), self.dictionary);
        let mut stacks = Vec::with_capacity(weights.len());
        for (sample, weight) in sent.samples.iter().zip(weights) {
            let stack = at(&dictionary.stacks, sample.stack_index, "stack_table")?;
            if weight.is_zero() {
                continue;
            }
            stacks.push((stack.id, weight));
            if self.is_new(day, stack.id) {
                let row = dictionary.spell(day, stack, |site| {
                    if self.is_new(day, site.id) {
                        let row = LocationRow::new(day, site);
                        self.spend(row.bytes())?;
                        self.decoded.rows.locations.push(row);
                    }
                    self.spend(site.bytes())
                })?;
                self.spend(row.bytes())?;
                self.decoded.rows.stacks.push(row);
            }
        }
        stacks.sort_unstable_by_key(|(id, weight)| (*id, weight.count, weight.nanos));

        let series = SeriesRow::new(day, &type_key(&profile_type), labels);
        let stated = |key| self.number(sent, key);
        let mut row = ProfileRow {
            type_key: series.type_key.clone(),
            time,
            service: series.service,
            series: series.id,
            // Other senders' profiles are not aligned to windows.
            observed: (stated(key::SAMPLES)?.map_or(u64::MAX, |_| sent.duration_nano))
                .min(WINDOW_NANOS as u64),
            period: stated(key::PERIOD)?.unwrap_or(sent.period.max(0) as u64),
            lost_samples: stated(key::LOST_SAMPLES)?.unwrap_or_default(),
            lost_weight: stated(key::LOST_WEIGHT)?.unwrap_or_default(),
            ..ProfileRow::of(&stacks)
        };
        // With the contents, since a collector that splits a profile gives each part its ID.
        let contents = [&row.stacks, &row.stack_samples].map(|words| hash(words));
        row.id = match sent.profile_id.iter().any(|&byte| byte != 0) {
            true => hash(&[XxHash3_64::oneshot(&sent.profile_id), contents[0]]),
            false => hash(&[
                sender,
                sent.time_unix_nano,
                contents[0],
                contents[1],
                row.weight,
            ]),
        };
        let label_bytes = labels
            .iter()
            .map(|(name, value)| name.len() + value.len() + 32);
        self.spend(size_of_val(&row) + size_of_val(&stacks[..]) + label_bytes.sum::<usize>())?;
        self.decoded.rows.profiles.push(row);
        if self.is_new(day, series.id) {
            self.decoded.rows.series.push(series);
        }
        Ok(())
    }

    fn attribute(&self, sent: &otlp::Profile, key: &str) -> Result<Option<&'a Value>> {
        let found = self.dictionary.find(&sent.attribute_indices, key)?;
        Ok(found.and_then(|attribute| attribute.value))
    }

    fn number(&self, sent: &otlp::Profile, key: &str) -> Result<Option<u64>> {
        Ok(match self.attribute(sent, key)? {
            Some(Value::IntValue(number)) => (*number).try_into().ok(),
            _ => None,
        })
    }

    /// The type of a profile, and the weight of each sample.
    fn weights(&self, sent: &otlp::Profile) -> Result<(ProfileType, Vec<Weight>)> {
        let words = |of: &otlp::ValueType| -> Result<_> {
            let text = |index| self.dictionary.text(index);
            Ok((text(of.type_strindex)?, text(of.unit_strindex)?))
        };
        let sample_type = sent.sample_type.as_ref();
        let sample_type = words(sample_type.context("a profile has no sample type")?)?;
        let period_type = sent.period_type.as_ref().map(words).transpose()?;
        let period = sent.period.max(1) as u64;
        let of_period = period_type.filter(|(name, _)| !name.is_empty());
        let counted = of_period.filter(|_| sample_type == ("samples", "count"));
        let (name, unit) = counted.unwrap_or(sample_type);
        let profile_type = ProfileType::new(&name.replace('_', "-"), unit).with_context(|| {
            format!("the type {name:?} or its unit {unit:?} is not 1 to 64 of a-z, 0-9, - and _")
        })?;

        let values = sent.samples.iter().map(|sample| {
            if sample.values.is_empty() {
                // Each timestamp is then worth one.
                return Ok(sample.timestamps_unix_nano.len() as u64);
            }
            let mut values = sample.values.iter().map(|&value| u64::try_from(value).ok());
            let sum = values.try_fold(0_u64, |sum, value| sum.checked_add(value?));
            sum.context("a sample's value is negative or too large")
        });
        let values: Vec<u64> = values.collect::<Result<_>>()?;
        let weights = |others: Vec<u64>| {
            let pairs = values.iter().zip(others);
            Vec::from_iter(pairs.map(|(&value, other)| match counted {
                Some(_) => Weight {
                    count: value,
                    nanos: other,
                },
                None => Weight {
                    count: other,
                    nanos: value,
                },
            }))
        };

        // The agent sends the other half of each weight too. A processor may have outdated that.
        let key = counted.map_or(key::SAMPLE_COUNTS, |_| key::SAMPLE_WEIGHTS);
        if let Some(Value::BytesValue(packed)) = self.attribute(sent, key)? {
            let mut packed = &packed[..];
            let others = values.iter().map_while(|_| decode_varint(&mut packed).ok());
            let exact = weights(others.collect());
            let Weight { count, nanos } = exact.iter().copied().sum();
            let stated = [key::SAMPLES, key::WEIGHT].map(|key| self.number(sent, key).ok()?);
            if exact.len() == values.len() && stated == [Some(count), Some(nanos)] {
                return Ok((profile_type, exact));
            }
        }
        let others = values
            .iter()
            .zip(&sent.samples)
            .map(|(&value, sample)| match counted {
                Some(_) => value.saturating_mul(period),
                None if period_type == Some(sample_type) => value.div_ceil(period),
                None => {
                    value.min(sample.values.len().max(sample.timestamps_unix_nano.len()) as u64)
                }
            });
        Ok((profile_type, weights(others.collect())))
    }
}
