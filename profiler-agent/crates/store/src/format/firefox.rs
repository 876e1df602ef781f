//! The Firefox Profiler's format, which has a timeline for each thread.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CategoryHandle, CpuDelta, FrameFlags, FrameInfo,
    SamplingInterval, Timestamp, WeightType,
};

use super::text::origin_note;
use super::{printable, truncation_frame};
use crate::stacks::calls_at;
use crate::{CodeKind, Profile, Tick, label};

/// How wide the viewer draws a sample that stands for no time.
const EVENT_NANOS: i64 = 1_000_000;

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut ticks = Vec::from_iter(&profile.ticks);
    ticks.sort_unstable_by_key(|tick| (tick.pid, tick.tid, tick.unix_nanos));
    let first = ticks.iter().map(|tick| tick.unix_nanos);
    let start = first.fold(profile.start_unix_nanos, i64::min);
    let time = |nanos: i64| Timestamp::from_nanos_since_reference((nanos - start).max(0) as u64);

    let reference = UNIX_EPOCH + Duration::from_nanos(start.max(0) as u64);
    let of = &profile.profile_type;
    let period = if of.is_time() {
        profile.period_nanos as i64
    } else {
        EVENT_NANOS
    };
    let interval = SamplingInterval::from_nanos(period as u64);
    let product = format!("profiler: {}", of.title());
    let mut file = firefox::Profile::new(&product, reference.into(), interval);
    let is_bytes = of.unit() == "bytes";
    file.set_symbolicated(true);
    let frames = frames(profile, &mut file);
    // The last name wins, since `exec` and threads themselves change theirs.
    let name = |ticks: &[&Tick], key| {
        let last = ticks.iter().max_by_key(|tick| tick.unix_nanos);
        let labels = last.map(|tick| profile.samples[tick.sample as usize].labels);
        let name = labels.and_then(|set| profile.label_sets[set as usize].get(key));
        printable(name.map_or("[unknown]", |name| name))
    };

    for ticks in ticks.chunk_by(|a, b| a.pid == b.pid) {
        let process = file.add_process(&name(ticks, label::PROCESS), ticks[0].pid, time(start));
        for ticks in ticks.chunk_by(|a, b| a.tid == b.tid) {
            let &Tick { pid, tid, .. } = ticks[0];
            let thread = file.add_thread(process, tid, time(start), tid == pid);
            file.set_thread_name(thread, &name(ticks, label::THREAD));
            if is_bytes {
                file.set_thread_samples_weight_type(thread, WeightType::Bytes);
            }
            let (mut stacks, mut previous) = (HashMap::default(), start);
            for (number, tick) in ticks.iter().enumerate() {
                let sample = &profile.samples[tick.sample as usize];
                let stack = *stacks.entry(tick.sample).or_insert_with(|| {
                    let root = (sample.truncated.as_deref()).map(|reason| {
                        frame(&mut file, &truncation_frame(reason), CategoryHandle::OTHER)
                    });
                    let stack = sample.stack.iter().rev();
                    let stack = stack.flat_map(|&at| frames[at as usize].iter().rev().cloned());
                    file.intern_stack_frames(thread, root.into_iter().chain(stack))
                });
                let is_wait = profile.is_wait(sample);
                let cpu_nanos = if of.is_time() && !is_wait {
                    tick.nanos
                } else {
                    0
                };
                // The viewer spreads a sample over the time to its neighbours. Weightless ones at
                // the ends of a pause keep it empty.
                let woke = tick.unix_nanos - cpu_nanos as i64;
                if woke - previous > 2 * period {
                    for idle in [previous + period, woke] {
                        file.add_sample(thread, time(idle), None, CpuDelta::ZERO, 0);
                    }
                }
                previous = tick.unix_nanos;
                let weight = if is_bytes {
                    tick.nanos
                } else {
                    profile.weight_of(tick).count
                };
                let (cpu, weight) = (
                    CpuDelta::from_nanos(cpu_nanos),
                    weight.try_into().unwrap_or(i32::MAX),
                );
                file.add_sample(thread, time(previous), stack, cpu, weight);
                if is_wait && weight > 1 {
                    // A weightless one at its end draws the wait at its length.
                    let next = ticks
                        .get(number + 1)
                        .map_or(profile.end_unix_nanos(), |next| next.unix_nanos);
                    previous = (previous + tick.nanos as i64 - period)
                        .min(next)
                        .max(previous);
                    file.add_sample(thread, time(previous), stack, cpu, 0);
                }
            }
        }
    }
    Ok(serde_json::to_writer(out, &file)?)
}

/// The frames of each location, innermost first.
fn frames(profile: &Profile, file: &mut firefox::Profile) -> Vec<Vec<FrameInfo>> {
    let own = file.add_category("Own code", CategoryColor::Yellow);
    let library = file.add_category("Library", CategoryColor::Green);
    let runtime = file.add_category("Runtime", CategoryColor::Purple);
    let kernel = file.add_category("Kernel", CategoryColor::Blue);
    let locations = profile.locations.iter().map(|location| {
        Vec::from_iter(calls_at(location).map(|(call, at)| {
            let category = match CodeKind::of(&call, at.and_then(|at| at.file.as_deref())) {
                CodeKind::Own => own,
                CodeKind::Library => library,
                CodeKind::Runtime => runtime,
                CodeKind::Kernel => kernel,
            };
            frame(
                file,
                &format!("{}{}", call.name, origin_note(&call)),
                category,
            )
        }))
    });
    locations.collect()
}

fn frame(file: &mut firefox::Profile, name: &str, category: CategoryHandle) -> FrameInfo {
    FrameInfo {
        frame: firefox::Frame::Label(file.intern_string(&printable(name))),
        category_pair: category.into(),
        flags: FrameFlags::empty(),
    }
}
