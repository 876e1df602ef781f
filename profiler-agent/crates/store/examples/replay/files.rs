//! Saved profiles of a chosen size, for `cargo xtask bench interfaces`.

use std::fs;
use std::io::{self, BufWriter};
use std::ops::Range;

use profiler_store::format::Format;
use profiler_store::{Profile, ProfileBuilder, ProfileType, Store, Tick, WINDOW_NANOS};

use crate::host::Host;
use crate::{Result, timed};

/// So that a few minutes of the host make the largest profile.
const NEW_STACKS: f64 = 0.5;

/// A pprof file of so many distinct stacks.
pub fn write_profile(path: &str, stacks: usize, mut host: Host) -> Result<()> {
    host.new_stacks = NEW_STACKS;
    let (mut builder, mut drawn) = (ProfileBuilder::new(), 0);
    // A window holds some stacks that an earlier one had.
    while drawn < 2 * stacks {
        let window = host.window(WINDOW_NANOS, &mut Vec::new());
        drawn += window.samples.len();
        builder.add(&window);
    }
    let mut all = builder.build();
    if all.samples.len() < stacks {
        return Err("the recordings give too few distinct stacks".into());
    }
    fastrand::Rng::with_seed(1).shuffle(&mut all.samples);
    all.samples.truncate(stacks);
    // This leaves out the locations that no stack has any longer.
    let profile = all.through(|_| true);
    let mut file = Vec::new();
    Format::Pprof.write(&profile, &mut file)?;
    Ok(fs::write(path, file)?)
}

/// Stores `profile` as one window that the exporter has yet to send.
pub fn leave_backlog(mut store: Store, window: Range<i64>, mut profile: Profile) -> Result<()> {
    store.cursor("export");
    profile.start_unix_nanos = window.start;
    profile.duration_nanos = window.end.abs_diff(window.start);
    Ok(store.append(&ProfileType::CPU, &profile)?)
}

/// No file holds the times that this format needs, so each stack is given one.
pub fn time_firefox(mut profile: Profile) -> Result<()> {
    let ticks = (0..).zip(&profile.samples).map(|(number, sample)| Tick {
        sample: number,
        pid: sample.labels,
        tid: sample.labels,
        unix_nanos: profile.start_unix_nanos + i64::from(number) * profile.period_nanos as i64,
        nanos: sample.weight.nanos,
    });
    profile.ticks = ticks.collect();
    let mut nowhere = BufWriter::new(io::sink());
    let (written, time) = timed(|| Format::Firefox.write(&profile, &mut nowhere));
    println!("firefox_seconds {}", time.as_secs_f64());
    Ok(written?)
}
