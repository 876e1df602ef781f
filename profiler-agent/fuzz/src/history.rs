//! The store's own fixture, as something to query and to damage.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use profiler_store::query::{Timeline, merged_profile};
use profiler_store::{Budget, Limits, Profile, Selection, Snapshot, Source, Store};
use tempfile::TempDir;

pub const BLOCK: &str = "0000000001.cpu.nanoseconds.1798999200.1798999520";
pub const JOURNAL: &str = "0000000002.cpu.nanoseconds.journal";
/// Just after its last window.
pub const NOW: i64 = 1_799_002_830_000_000_000;

pub static FIXTURE: LazyLock<Snapshot> = LazyLock::new(|| {
    let folder = scratch();
    fs::copy(path(JOURNAL), folder.path().join(JOURNAL)).unwrap();
    let mut profile = everything(&open(folder.path()).snapshot()).unwrap();
    let mut store = Store::in_memory(LIMITS, None);
    // Windows in a block and in the head.
    for seconds_ago in [900, 590, 580, 20, 10] {
        profile.start_unix_nanos = NOW - seconds_ago * 1_000_000_000;
        profile.duration_nanos = 10_000_000_000;
        store.append(&profile.profile_type, &profile).unwrap();
    }
    store.snapshot()
});

const LIMITS: Limits = Limits {
    age: Duration::from_secs(86_400),
    disk_bytes: 1 << 30,
    memory_bytes: 1 << 30,
    head_bytes: 1 << 30,
};

pub fn path(name: &str) -> PathBuf {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates");
    crates.join("store/tests/fixtures/format-1").join(name)
}

/// A folder in memory.
pub fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").unwrap()
}

pub fn open(folder: &Path) -> Store {
    Store::open(folder, LIMITS, NOW).unwrap()
}

pub fn everything(source: &dyn Source) -> Option<Profile> {
    let merged = merged_profile(source, &Selection::default(), &Budget::default());
    Some(merged.ok()?.0)
}

/// Reads in each of the ways on which queries are built.
pub fn read(source: &dyn Source) {
    everything(source);
    let (mut selection, budget) = (Selection::default(), Budget::default());
    let _ = Timeline::query(source, &selection, None, &["process"], &budget);
    selection.filter.root = vec!["main".into()];
    let _ = source.hottest(&selection, &["process"], 3, &budget);
}
