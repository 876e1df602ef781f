//! A busy host, whose samples are drawn from recordings of real programs.

use std::sync::Arc;

use fastrand::Rng;
use foldhash::{HashMap, HashSet};
use profiler_store::{Labels, Location, Profile, Sample, WINDOW_NANOS, Weight, label};

pub const CORES: usize = 64;
const SERVICES: usize = 16;
const HERTZ: u64 = 19;
const PERIOD_NANOS: u64 = 1_000_000_000 / HERTZ;
const SAMPLES_A_WINDOW: usize = CORES / SERVICES * HERTZ as usize * 10;
const NEW_STACKS: f64 = 0.01;
/// Of each recording, so that a faster machine does not get another benchmark.
const RECORDED_SAMPLES: usize = 20_000;
/// Each hour, one service is replaced by a new process of a new build.
const WINDOWS_A_DEPLOY: usize = 360;

struct Program {
    recording: Profile,
    /// The position of each sample, as many times as it was seen.
    draws: Vec<u32>,
    /// For each location, a number for each of its functions.
    calls: Vec<Vec<u32>>,
    /// For each sample, the number of its stack of functions.
    stacks: Vec<i64>,
}

struct Service {
    program: usize,
    labels: Arc<Labels>,
    locations: Vec<Arc<Location>>,
}

/// One sample, as a database without a dictionary would be given it.
pub struct Raw {
    pub service: i64,
    /// Equal for stacks of the same functions.
    pub stack: i64,
    pub nanos: i64,
}

#[derive(Default)]
struct StackNumbers(HashMap<(Vec<u32>, Option<Arc<str>>), i64>);

impl StackNumbers {
    fn of(&mut self, calls: &[Vec<u32>], sample: &Sample) -> i64 {
        let path = sample.stack.iter().flat_map(|&at| &calls[at as usize]);
        let next = self.0.len() as i64;
        *self
            .0
            .entry((path.copied().collect(), sample.truncated.clone()))
            .or_insert(next)
    }
}

pub struct Host {
    /// The share of samples whose stack is made up, by giving a recorded one further callees.
    pub new_stacks: f64,
    rng: Rng,
    programs: Vec<Program>,
    services: Vec<Service>,
    numbers: StackNumbers,
    /// How far the recorded samples were from their period.
    jitter_nanos: Vec<i64>,
    windows: usize,
}

impl Host {
    pub fn new(recordings: Vec<Profile>) -> Self {
        let mut host = Self {
            new_stacks: NEW_STACKS,
            rng: Rng::with_seed(1),
            programs: Vec::new(),
            services: Vec::new(),
            numbers: StackNumbers::default(),
            jitter_nanos: Vec::new(),
            windows: 0,
        };
        let mut functions = HashMap::default();
        for recording in recordings {
            let calls = recording.locations.iter().map(|at| {
                let named = at
                    .frames
                    .iter()
                    .map(|f| (Some((f.function.clone(), f.origin)), 0));
                let unnamed = at.frames.is_empty().then_some((None, at.address));
                let numbers = named.chain(unnamed).map(|call| {
                    let next = functions.len() as u32;
                    *functions
                        .entry((at.module.path.clone(), call))
                        .or_insert(next)
                });
                numbers.collect()
            });
            let calls: Vec<Vec<u32>> = calls.collect();
            let samples = &recording.samples;
            let single = samples.iter().filter(|sample| sample.weight.count == 1);
            let period = recording.period_nanos as i64;
            (host.jitter_nanos).extend(single.map(|sample| sample.weight.nanos as i64 - period));
            let draws = (0..).zip(samples);
            let draws = draws.flat_map(|(at, sample)| vec![at; sample.weight.count as usize]);
            let mut draws: Vec<u32> = draws.collect();
            host.rng.shuffle(&mut draws);
            draws.truncate(RECORDED_SAMPLES);
            host.programs.push(Program {
                draws,
                stacks: samples
                    .iter()
                    .map(|sample| host.numbers.of(&calls, sample))
                    .collect(),
                calls,
                recording,
            });
        }
        host.services = (0..SERVICES).map(|number| host.deploy(number)).collect();
        host
    }

    /// The number of samples that are drawn from, and of their distinct stacks.
    pub fn recorded(&self) -> (usize, usize) {
        let draws = || self.programs.iter().map(|program| &program.draws);
        let distinct = draws().map(|draws| HashSet::from_iter(draws).len());
        (draws().map(Vec::len).sum(), distinct.sum())
    }

    /// A process of a build of its own, which shares only the system's libraries with the others.
    fn deploy(&self, service: usize) -> Service {
        let program = service % self.programs.len();
        let recording = &self.programs[program].recording;
        let build_id: Arc<str> = format!("{:040x}", self.windows * SERVICES + service).into();
        let locations = recording.locations.iter().map(|location| {
            let mut location = Location::clone(location);
            if location.module.build_id.is_some() && !location.module.is_system() {
                Arc::make_mut(&mut location.module).build_id = Some(build_id.clone());
            }
            location.into()
        });
        let mut labels = Labels::clone(&recording.label_sets[0]);
        labels.insert(
            label::SERVICE_NAME.into(),
            format!("service-{service}").into(),
        );
        labels.insert(
            label::PID.into(),
            (1000 + self.windows + service).to_string().into(),
        );
        labels.insert(label::BUILD_ID.into(), build_id.clone());
        Service {
            program,
            labels: labels.into(),
            locations: locations.collect(),
        }
    }

    /// The next window, summed as the collector sums it. Its single samples are added to `raw`.
    pub fn window(&mut self, start_unix_nanos: i64, raw: &mut Vec<Raw>) -> Profile {
        self.windows += 1;
        if self.windows.is_multiple_of(WINDOWS_A_DEPLOY) {
            let service = self.windows / WINDOWS_A_DEPLOY % SERVICES;
            self.services[service] = self.deploy(service);
        }
        let mut profile = Profile {
            start_unix_nanos,
            duration_nanos: WINDOW_NANOS as u64,
            period_nanos: PERIOD_NANOS,
            ..Profile::default()
        };
        // The sampler changes its period about twice a window.
        let rng = &mut self.rng;
        let periods = [97, 101].map(|low| PERIOD_NANOS * low / 100 + rng.u64(..PERIOD_NANOS / 50));
        for (number, service) in (0..).zip(&self.services) {
            let program = &self.programs[service.program];
            let mut drawn = HashMap::<u32, Weight>::default();
            let mut samples = Vec::new();
            for _ in 0..SAMPLES_A_WINDOW {
                let at = program.draws[rng.usize(..program.draws.len())];
                let jitter = self.jitter_nanos[rng.usize(..self.jitter_nanos.len())];
                let nanos = periods[rng.usize(..2)].saturating_add_signed(jitter);
                let (weight, mut stack) = (Weight { count: 1, nanos }, program.stacks[at as usize]);
                if rng.f64() < self.new_stacks {
                    let mut sample = program.recording.samples[at as usize].clone();
                    let callees = [(); 3].map(|()| rng.u32(..service.locations.len() as u32));
                    sample.stack.splice(..0, callees);
                    stack = self.numbers.of(&program.calls, &sample);
                    samples.push(Sample { weight, ..sample });
                } else {
                    *drawn.entry(at).or_default() += weight;
                }
                raw.push(Raw {
                    service: number,
                    stack,
                    nanos: nanos as i64,
                });
            }
            samples.extend(drawn.into_iter().map(|(at, weight)| Sample {
                weight,
                ..program.recording.samples[at as usize].clone()
            }));
            service.add_to(&mut profile, samples);
        }
        profile
    }
}

impl Service {
    /// Gives `profile` the samples, and only the locations that they use.
    fn add_to(&self, profile: &mut Profile, samples: Vec<Sample>) {
        let mut positions = vec![None; self.locations.len()];
        for mut sample in samples {
            for at in &mut sample.stack {
                *at = *positions[*at as usize].get_or_insert_with(|| {
                    profile.locations.push(self.locations[*at as usize].clone());
                    profile.locations.len() as u32 - 1
                });
            }
            sample.labels = profile.label_sets.len() as u32;
            profile.samples.push(sample);
        }
        profile.label_sets.push(self.labels.clone());
    }
}
