//! The Firefox Profiler's format, which has a timeline for each thread.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CategoryHandle, CpuDelta, FrameFlags, FrameInfo,
    SamplingInterval, Timestamp,
};

use super::text::origin_note;
use super::{printable, truncation_frame};
use crate::stacks::calls_at;
use crate::{CodeKind, Profile, Tick, label};

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut ticks = Vec::from_iter(&profile.ticks);
    ticks.sort_unstable_by_key(|tick| (tick.pid, tick.tid, tick.unix_nanos));
    let first = ticks.iter().map(|tick| tick.unix_nanos);
    let start = first.fold(profile.start_unix_nanos, i64::min);
    let time = |nanos: i64| Timestamp::from_nanos_since_reference((nanos - start).max(0) as u64);

    let reference = UNIX_EPOCH + Duration::from_nanos(start.max(0) as u64);
    let interval = SamplingInterval::from_nanos(profile.period_nanos);
    let mut file = firefox::Profile::new("profiler", reference.into(), interval);
    file.set_symbolicated(true);
    let frames = frames(profile, &mut file);
    // The last name wins, since `exec` and threads themselves change theirs.
    let name = |ticks: &[&Tick], key| {
        let last = ticks.iter().max_by_key(|tick| tick.unix_nanos);
        let labels = last.map(|tick| profile.samples[tick.sample as usize].labels);
        let name = labels.and_then(|set| profile.label_sets[set as usize].get(key));
        printable(name.map_or("[unknown]", |name| name))
    };
    let period = profile.period_nanos as i64;

    for ticks in ticks.chunk_by(|a, b| a.pid == b.pid) {
        let process = file.add_process(&name(ticks, label::PROCESS), ticks[0].pid, time(start));
        for ticks in ticks.chunk_by(|a, b| a.tid == b.tid) {
            let &Tick { pid, tid, .. } = ticks[0];
            let thread = file.add_thread(process, tid, time(start), tid == pid);
            file.set_thread_name(thread, &name(ticks, label::THREAD));
            let (mut stacks, mut previous) = (HashMap::default(), start);
            for tick in ticks {
                let stack = *stacks.entry(tick.sample).or_insert_with(|| {
                    let sample = &profile.samples[tick.sample as usize];
                    let root = (sample.truncated.as_deref()).map(|reason| {
                        frame(&mut file, &truncation_frame(reason), CategoryHandle::OTHER)
                    });
                    let stack = sample.stack.iter().rev();
                    let stack = stack.flat_map(|&at| frames[at as usize].iter().rev().cloned());
                    file.intern_stack_frames(thread, root.into_iter().chain(stack))
                });
                // The viewer spreads a sample over the time to its neighbours. Weightless ones at
                // the ends of a pause keep it empty.
                let woke = tick.unix_nanos - tick.nanos as i64;
                if woke - previous > 2 * period {
                    for idle in [previous + period, woke] {
                        file.add_sample(thread, time(idle), None, CpuDelta::ZERO, 0);
                    }
                }
                previous = tick.unix_nanos;
                let cpu = CpuDelta::from_nanos(tick.nanos);
                file.add_sample(thread, time(previous), stack, cpu, 1);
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
