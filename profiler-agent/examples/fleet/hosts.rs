//! Busy hosts, whose samples are drawn from recordings of real programs.

use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;
use profiler_store::{Labels, Location, Profile, Sample, WINDOW_NANOS, Weight, label};

const SERVICES: usize = 16;
const SERVICES_A_HOST: usize = 4;
const CORES_A_SERVICE: usize = 4;
const HERTZ: usize = 19;
const PERIOD_NANOS: u64 = 1_000_000_000 / HERTZ as u64;
/// Of each recording, so that a faster machine does not get another benchmark.
const RECORDED_SAMPLES: usize = 20_000;

/// A build of its own, which shares only the system's libraries with the others.
struct Service {
    recording: Profile,
    /// The position of each sample, as many times as it was seen.
    draws: Vec<u32>,
    labels: Labels,
}

pub struct Hosts(Vec<Service>);

impl Hosts {
    pub fn new(recordings: &[Profile]) -> Self {
        let service = |(number, mut recording): (usize, Profile)| {
            let build_id: Arc<str> = format!("{number:040x}").into();
            for location in &mut recording.locations {
                if location.module.build_id.is_some() && !location.module.is_system() {
                    let Location { module, .. } = Arc::make_mut(location);
                    Arc::make_mut(module).build_id = Some(build_id.clone());
                }
            }
            let samples = (0..).zip(&recording.samples);
            let draws = samples.flat_map(|(at, sample)| vec![at; sample.weight.count as usize]);
            let mut draws = Vec::from_iter(draws);
            Rng::with_seed(number as u64).shuffle(&mut draws);
            draws.truncate(RECORDED_SAMPLES);
            let mut labels = Labels::clone(&recording.label_sets[0]);
            labels.insert(
                label::SERVICE_NAME.into(),
                format!("service-{number}").into(),
            );
            labels.insert(label::BUILD_ID.into(), build_id);
            Service {
                recording,
                draws,
                labels,
            }
        };
        let recordings = recordings.iter().cycle().take(SERVICES).cloned();
        Self(recordings.enumerate().map(service).collect())
    }

    /// One window of a host, summed as its collector would sum it.
    pub fn window(&self, host: usize) -> Profile {
        let mut rng = Rng::with_seed(host as u64);
        let mut profile = Profile {
            duration_nanos: WINDOW_NANOS as u64,
            period_nanos: PERIOD_NANOS,
            ..Profile::default()
        };
        let first = host * SERVICES_A_HOST % SERVICES;
        for (number, service) in (0..).zip(&self.0[first..first + SERVICES_A_HOST]) {
            let mut drawn = HashMap::<u32, Weight>::default();
            for _ in 0..CORES_A_SERVICE * HERTZ * 10 {
                // The sampler's period is up to 3% off the nominal one.
                let nanos = rng.u64(PERIOD_NANOS * 97 / 100..PERIOD_NANOS * 103 / 100);
                let at = service.draws[rng.usize(..service.draws.len())];
                *drawn.entry(at).or_default() += Weight { count: 1, nanos };
            }
            let Profile {
                locations, samples, ..
            } = &service.recording;
            let mut positions = vec![None; locations.len()];
            for (at, weight) in drawn {
                let recorded = &samples[at as usize];
                let stack = recorded.stack.iter().map(|&at| {
                    *positions[at as usize].get_or_insert_with(|| {
                        profile.locations.push(locations[at as usize].clone());
                        profile.locations.len() as u32 - 1
                    })
                });
                profile.samples.push(Sample {
                    labels: number,
                    stack: stack.collect(),
                    truncated: recorded.truncated.clone(),
                    weight,
                });
            }
            let mut labels = service.labels.clone();
            labels.insert(label::HOST.into(), format!("host-{host}").into());
            labels.insert(label::POD.into(), format!("pod-{host}-{number}").into());
            profile.label_sets.push(labels.into());
        }
        profile
    }
}
