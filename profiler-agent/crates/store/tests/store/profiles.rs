//! Profiles to test with, and a naive account of what they hold.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use profiler_store::format::Format;
use profiler_store::{Frame, Labels, Location, Module, Origin, Profile, Sample, Space, Weight};

pub const SECOND: i64 = 1_000_000_000;
/// The start of a window in January 2027.
pub const EPOCH: i64 = 1_799_000_000 * SECOND;
pub const PERIOD_NANOS: u64 = 10_000_000;

pub const HOSTILE_NAMES: [&str; 9] = [
    "two\nlines\r",
    "\"quote' \\",
    "semi;colon",
    "</text><script>alert(1)</script>&amp;]]>",
    "\x1b[2J\u{9b}31m\0",
    "\u{202e}desrever\u{2066}",
    "half \u{fffd}\u{ffff}",
    "worker 12",
    "<Vec<[u8; 4]> as Drop>::drop",
];

pub fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

pub fn weight(count: u64) -> Weight {
    Weight {
        count,
        nanos: count * PERIOD_NANOS,
    }
}

/// A profile from stacks written root first, as `process;function;module!function`.
///
/// A function may end in `_[i]` or `_[t]`, be an address, or be in the module `[kernel]`. A step
/// `?reason` truncates the stack. The process is also the service.
pub fn parse(stacks: &[(&str, u64)]) -> Profile {
    let mut profile = Profile {
        start_unix_nanos: EPOCH,
        duration_nanos: SECOND as u64,
        period_nanos: PERIOD_NANOS,
        ..Profile::default()
    };
    for &(text, count) in stacks {
        let mut steps = text.split(';');
        let process = steps.next().unwrap();
        let mut sample = Sample {
            labels: profile.label_sets.len() as u32,
            stack: Vec::new(),
            truncated: None,
            weight: weight(count),
        };
        let set = labels(&[("process", process), ("service_name", process)]);
        profile.label_sets.push(set.into());
        for step in steps {
            if let Some(reason) = step.strip_prefix('?') {
                sample.truncated = Some(reason.into());
            } else {
                sample.stack.insert(0, profile.locations.len() as u32);
                profile.locations.push(parse_location(step).into());
            }
        }
        profile.samples.push(sample);
    }
    profile
}

fn parse_location(step: &str) -> Location {
    let (path, name) = step.split_once('!').unwrap_or(("/srv/app", step));
    let (name, origin) = match name.split_once("_[") {
        Some((name, "i]")) => (name, Origin::Inlined),
        Some((name, _)) => (name, Origin::Restored),
        None => (name, Origin::Physical),
    };
    let address = name
        .strip_prefix("0x")
        .map(|hex| u64::from_str_radix(hex, 16).unwrap());
    let frame = Frame {
        function: name.into(),
        file: None,
        line: 0,
        start_line: 0,
        origin,
    };
    Location {
        space: if path == "[kernel]" {
            Space::Kernel
        } else {
            Space::User
        },
        module: Arc::new(Module {
            path: path.into(),
            build_id: None,
        }),
        address: address.unwrap_or(0),
        frames: address.is_none().then_some(frame).into_iter().collect(),
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn name(rng: &mut Rng) -> Arc<str> {
    match rng.bool() {
        true => pick(rng, &HOSTILE_NAMES).into(),
        false => pick(rng, &["main", "run", "parse", "hash"]).into(),
    }
}

fn random_location(rng: &mut Rng) -> Location {
    let (space, path, build_id) = pick(
        rng,
        &[
            (Space::User, "/srv/app", Some("00ff")),
            (Space::User, "/srv/app", Some("1234")),
            (Space::User, "/usr/lib/libc.so.6", None),
            (Space::User, "/tmp/<a>;\n\x1b.so", None),
            (Space::Kernel, "[kernel]", None),
        ],
    );
    let frames = (0..rng.usize(..4)).map(|_| Frame {
        function: name(rng),
        file: rng.bool().then(|| name(rng)),
        line: rng.u32(..2),
        start_line: rng.u32(..2),
        origin: pick(rng, &[Origin::Physical, Origin::Inlined, Origin::Restored]),
    });
    Location {
        space,
        module: Arc::new(Module {
            path: path.into(),
            build_id: build_id.map(Into::into),
        }),
        frames: frames.collect(),
        address: if space == Space::User {
            pick(rng, &[0, 0x1040, 1 << 40])
        } else {
            0
        },
    }
}

/// Few enough values that stacks repeat, within a profile and between profiles.
pub fn random(rng: &mut Rng) -> Profile {
    let locations =
        (0..rng.usize(1..12)).map(|_| random_location(&mut Rng::with_seed(rng.u64(..40))));
    let locations: Vec<_> = locations.map(Arc::new).collect();
    let label_sets = (0..rng.usize(1..4)).map(|_| {
        let service = pick(rng, &["api", "db", "cache"]);
        Arc::new(labels(&[
            ("service_name", service),
            ("process", &name(rng)),
        ]))
    });
    let label_sets: Vec<_> = label_sets.collect();
    let samples = (0..rng.usize(..40)).map(|_| Sample {
        labels: rng.u32(..label_sets.len() as u32),
        stack: (0..rng.usize(..5))
            .map(|_| rng.u32(..locations.len() as u32))
            .collect(),
        truncated: (rng.u8(..4) == 0).then(|| pick(rng, &["too deep", "no rule"]).into()),
        weight: Weight {
            count: rng.u64(1..100),
            nanos: rng.u64(1_000_000..100_000_000),
        },
    });
    Profile {
        profile_type: Default::default(),
        samples: samples.collect(),
        start_unix_nanos: EPOCH + rng.i64(0..100 * SECOND),
        duration_nanos: rng.u64(1..10 * SECOND as u64),
        period_nanos: PERIOD_NANOS,
        locations,
        label_sets,
        lost: weight(rng.u64(..3)),
        ticks: Vec::new(),
    }
}

pub type Contents = HashMap<(Labels, Vec<Location>, Option<Arc<str>>), Weight>;

/// The samples of `profiles`, without indexes or order.
pub fn contents<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Contents {
    let mut contents = Contents::new();
    for profile in profiles {
        for sample in &profile.samples {
            let labels = (*profile.label_sets[sample.labels as usize]).clone();
            let stack = sample
                .stack
                .iter()
                .map(|&at| (*profile.locations[at as usize]).clone());
            let key = (labels, stack.collect(), sample.truncated.clone());
            *contents.entry(key).or_default() += sample.weight;
        }
    }
    contents
}

pub fn bytes(format: Format, profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.write(profile, &mut bytes).unwrap();
    bytes
}

pub fn text(format: Format, profile: &Profile) -> String {
    String::from_utf8(bytes(format, profile)).unwrap()
}
