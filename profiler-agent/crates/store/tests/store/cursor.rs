//! A cursor gives each closed window once, and counts what it cannot give.

use std::fs;
use std::time::Duration;

use profiler_store::{Cursor, Limits, ProfileType, Store};

use crate::profiles::parse;
use crate::stores::{HOUR, ROOMY, WINDOW, during, files, fill, open, window};

/// Finishes up to `most` batches, and gives the first window and the samples of each.
fn read(cursor: &mut Cursor, store: &Store, most: usize) -> Vec<(i64, u64)> {
    let batches = std::iter::from_fn(|| {
        let batch = cursor.next(&store.closed()).unwrap()?;
        cursor.finish(&batch);
        let number = (batch.range.start - window(0).start) / WINDOW;
        Some((number, batch.profile.total().count))
    });
    batches.take(most).collect()
}

fn rest(cursor: &mut Cursor, store: &Store) -> (Vec<(i64, u64)>, u64) {
    let batches = read(cursor, store, usize::MAX);
    (batches, cursor.take_missed(&store.closed()))
}

fn singles(windows: impl IntoIterator<Item = i64>) -> Vec<(i64, u64)> {
    windows.into_iter().map(|number| (number, 1)).collect()
}

#[test]
fn windows_come_once_through_crashes_and_jumps_of_the_clock() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = crate::stores::scratch();
        let mut store = open(&folder, ROOMY, 0);
        let mut cursor = store.cursor("test");
        let (mut now, mut written, mut seen) = (0, Vec::new(), Vec::new());
        for _ in 0..60 {
            match random.u8(0..10) {
                0 => {
                    drop(store);
                    store = open(&folder, ROOMY, now);
                    cursor = store.cursor("test");
                }
                1 => now += random.i64(-HOUR..HOUR),
                2 => now -= 1,
                3 => seen.extend(read(&mut cursor, &store, random.usize(1..8))),
                _ => {
                    fill(&mut store, [now]);
                    written.push(now);
                    now += 1;
                }
            }
        }
        let (batches, missed) = rest(&mut cursor, &store);
        seen.extend(batches);
        assert_eq!((seen, missed), (singles(written), 0), "seed {seed}");
    }
}

#[test]
fn open_window_waits_and_every_type_is_read() {
    let mut store = Store::in_memory(ROOMY, None);
    let mut cursor = store.cursor("test");
    let waits = during(window(1), parse(&[("app;sleep", 5)]));
    store.append(&ProfileType::OFF_CPU, &waits).unwrap();
    fill(&mut store, [0]);
    let early = window(1).start..window(1).start + 1;
    let begun = during(early, parse(&[("app;main", 3)]));
    store.append(&ProfileType::CPU, &begun).unwrap();
    assert_eq!(rest(&mut cursor, &store), (vec![(0, 1), (1, 5)], 0));
    store.close_windows().unwrap();
    assert_eq!(rest(&mut cursor, &store), (vec![(1, 3)], 0));
}

#[test]
fn half_read_window_is_the_same_after_its_head_became_a_block() {
    let folder = crate::stores::scratch();
    let mut store = open(&folder, ROOMY, 0);
    let mut cursor = store.cursor("test");
    let stacks = [("b;main;x", 2), ("a;main;y;z", 7), ("b;other", 1)];
    let profile = during(window(0), parse(&stacks));
    store.append(&ProfileType::CPU, &profile).unwrap();
    let before = cursor.next(&store.closed()).unwrap().unwrap();
    cursor.note(&before, 2);
    fill(&mut store, 1..3);
    drop(store);

    let mut store = open(&folder, ROOMY, 3);
    let after = store.cursor("test").next(&store.closed()).unwrap().unwrap();
    assert_eq!((after.number, after.pieces_done), (before.number, 2));
    assert_eq!(after.profile, before.profile);
}

#[test]
fn new_cursor_skips_the_past_and_a_damaged_one_loses_nothing() {
    let folder = crate::stores::scratch();
    fill(&mut open(&folder, ROOMY, 0), 0..2);
    let mut store = open(&folder, ROOMY, 2);
    let mut cursor = store.cursor("test");
    fill(&mut store, [2]);
    assert_eq!(rest(&mut cursor, &store), (singles([2]), 0));
    drop(store);

    fs::write(folder.path().join("test.cursor"), [0; 500]).unwrap();
    for unread in [0..3, 0..0] {
        let mut store = open(&folder, ROOMY, 3);
        let mut cursor = store.cursor("test");
        assert_eq!(rest(&mut cursor, &store), (singles(unread), 0));
    }
}

#[test]
fn history_that_was_deleted_does_not_hide_what_follows() {
    let folder = crate::stores::scratch();
    let mut store = open(&folder, ROOMY, 0);
    let mut cursor = store.cursor("test");
    fill(&mut store, [9]);
    assert_eq!(rest(&mut cursor, &store), (singles([9]), 0));
    drop(store);
    fs::remove_file(folder.path().join("0000000001.cpu.nanoseconds.journal")).unwrap();

    let mut store = open(&folder, ROOMY, 0);
    let mut cursor = store.cursor("test");
    fill(&mut store, [0]);
    assert_eq!(rest(&mut cursor, &store), (singles([0]), 0));
}

#[test]
fn what_retention_takes_first_is_counted() {
    let age = Duration::from_secs(60);
    let mut store = Store::in_memory(Limits { age, ..ROOMY }, None);
    let mut cursor = store.cursor("test");
    fill(&mut store, 0..30);
    let (batches, missed) = rest(&mut cursor, &store);
    assert!(missed >= 20);
    assert_eq!(batches, singles(missed as i64..30));
    assert_eq!(rest(&mut cursor, &store), (vec![], 0));
}

#[test]
fn roll_ups_stand_in_for_windows_and_nothing_counts_twice() {
    let folder = crate::stores::scratch();
    let mut store = open(&folder, ROOMY, 0);
    let mut cursor = store.cursor("test");
    fill(&mut store, 0..90);
    assert_eq!(read(&mut cursor, &store, 7), singles(0..7));
    drop(store);
    drop(open(&folder, ROOMY, 90));
    // As retention does it.
    let mut all = files(&folder).into_iter();
    fs::remove_file(all.find(|f| f.ends_with("samples_10s.parquet")).unwrap()).unwrap();

    let mut store = open(&folder, ROOMY, 90);
    let mut cursor = store.cursor("test");
    let (batches, missed) = rest(&mut cursor, &store);
    // How much of the first roll-up had been read is no longer known.
    assert_eq!((batches, missed), (vec![(30, 30), (60, 30)], 30));
}
