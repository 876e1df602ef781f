//! Stores to test with.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use profiler_store::query::merged_profile;
use profiler_store::{Budget, Coverage, Limits, Profile, ProfileType, Selection, Source, Store};

use crate::profiles::{SECOND, parse};

pub const WINDOW: i64 = 10 * SECOND;
/// In windows.
pub const HOUR: i64 = 360;
pub const DAY: i64 = 24 * HOUR;
/// The start of an hour in January 2027.
const START: i64 = 1_798_999_200 * SECOND;

pub const ROOMY: Limits = Limits {
    age: Duration::from_secs(14 * 86_400),
    disk_bytes: 1 << 30,
    memory_bytes: 1 << 30,
    head_bytes: 1 << 30,
};

pub fn window(number: i64) -> Range<i64> {
    START + number * WINDOW..START + (number + 1) * WINDOW
}

pub fn during(range: Range<i64>, profile: Profile) -> Profile {
    Profile {
        start_unix_nanos: range.start,
        duration_nanos: range.end.abs_diff(range.start),
        ..profile
    }
}

/// Opens a store at the start of the window `now`.
pub fn open(folder: impl AsRef<Path>, limits: Limits, now: i64) -> Store {
    Store::open(folder.as_ref(), limits, window(now).start).unwrap()
}

/// Gives each window one sample.
pub fn fill(store: &mut Store, windows: impl IntoIterator<Item = i64>) {
    for number in windows {
        let profile = during(window(number), parse(&[("app;main;work", 1)]));
        store.append(&ProfileType::CPU, &profile).unwrap();
    }
}

pub fn select(source: &dyn Source, range: Range<i64>) -> (Profile, Coverage) {
    let selection = Selection {
        range,
        ..Selection::default()
    };
    merged_profile(source, &selection, &Budget::default()).unwrap()
}

pub fn everything(store: &Store) -> (Profile, Coverage) {
    select(&store.snapshot(), i64::MIN..i64::MAX)
}

pub fn samples(store: &Store) -> u64 {
    everything(store).0.total().count
}

/// Every file below `folder`, in order.
pub fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        found.extend(if path.is_dir() {
            files(path)
        } else {
            vec![path]
        });
    }
    found.sort();
    found
}

pub fn copy(from: impl AsRef<Path>) -> tempfile::TempDir {
    let to = scratch();
    for file in files(&from) {
        let target = to.path().join(file.strip_prefix(&from).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(file, target).unwrap();
    }
    to
}

/// A folder in memory. A store writes nothing to a disk that is nine tenths full, as this one may be.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}
