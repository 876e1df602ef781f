//! What a crash, a bad disk or another release leaves in the folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use profiler_store::query::Timeline;
use profiler_store::{Budget, OpenError, Selection, Source, Store};

use crate::stores::{
    HOUR, ROOMY, WINDOW, copy, everything, files, fill, open, samples, select, window,
};

fn journal(folder: impl AsRef<Path>) -> PathBuf {
    let mut journals = files(folder);
    journals.retain(|path| path.extension().is_some_and(|end| end == "journal"));
    assert_eq!(journals.len(), 1, "{journals:?}");
    journals.remove(0)
}

#[test]
fn journal_cut_anywhere_keeps_each_whole_window_once() {
    let folder = crate::stores::scratch();
    let mut store = open(&folder, ROOMY, 0);
    let ends = [0, 1, 2].map(|number| {
        fill(&mut store, [number]);
        fs::metadata(journal(&folder)).unwrap().len()
    });
    let near_ends = ends.iter().flat_map(|end| [end - 1, *end, end + 5]);
    for length in near_ends.chain([0, 7, 40, ends[2] + 4096]) {
        let torn = copy(&folder);
        let file = fs::File::options().write(true).open(journal(&torn));
        file.unwrap().set_len(length).unwrap();
        let whole = ends.iter().filter(|&&end| end <= length).count() as u64;
        let mut store = open(&torn, ROOMY, 3);
        assert_eq!(samples(&store), whole, "{length} of {ends:?}");
        fill(&mut store, [3]);
        drop(store);
        assert_eq!(samples(&open(&torn, ROOMY, 4)), whole + 1);
    }
}

#[test]
fn crash_while_a_journal_becomes_a_block_counts_it_once() {
    let folder = crate::stores::scratch();
    fill(&mut open(&folder, ROOMY, 0), 0..5);
    let (path, bytes) = (journal(&folder), fs::read(journal(&folder)).unwrap());
    drop(open(&folder, ROOMY, 5));
    let saved = files(&folder);
    let block = saved[0].parent().unwrap();

    // After the block was given its name, and before.
    fs::write(&path, &bytes).unwrap();
    assert_eq!(samples(&open(&folder, ROOMY, 5)), 5);
    assert_eq!(files(&folder), saved);
    fs::write(&path, &bytes).unwrap();
    fs::remove_file(&saved[1]).unwrap();
    let draft = format!(".draft-{}", block.file_name().unwrap().display());
    fs::rename(block, block.with_file_name(draft)).unwrap();
    assert_eq!(samples(&open(&folder, ROOMY, 5)), 5);
    assert_eq!(files(&folder), saved);
}

#[test]
fn damage_to_any_file_costs_only_its_block_and_is_stated() {
    let folder = crate::stores::scratch();
    fill(&mut open(&folder, ROOMY, 0), [0, 1, 30, 31, HOUR, HOUR + 1]);
    drop(open(&folder, ROOMY, HOUR + 2));
    let first_block = files(&folder)[0].parent().unwrap().to_owned();
    for (number, file) in files(first_block).iter().enumerate() {
        let harmed = copy(&folder);
        let file = harmed.path().join(file.strip_prefix(&folder).unwrap());
        let mut bytes = fs::read(&file).unwrap();
        let middle = bytes.len() / 2;
        match number % 2 {
            0 => bytes.truncate(middle),
            _ => bytes[middle] ^= 1,
        }
        fs::write(&file, &bytes).unwrap();

        let store = open(&harmed, ROOMY, HOUR + 2);
        let snapshot = store.snapshot();
        let first_hour = Selection {
            range: 0..window(HOUR).start,
            ..Selection::default()
        };
        let hottest = snapshot
            .hottest(&first_hour, &[], 5, &Budget::default())
            .unwrap();
        assert_eq!(hottest.profile.total(), hottest.coverage.total, "{file:?}");
        // This reads the finer levels.
        select(&snapshot, window(1).start..window(40).end);
        let (profile, coverage) = everything(&store);
        assert_eq!(
            (profile.total().count, coverage.damaged_blocks),
            (2, 1),
            "{file:?}"
        );
        assert_eq!(coverage.observed_nanos, 2 * WINDOW as u64);
        assert_eq!(store.status().damaged_blocks, 1);
        assert_eq!(fs::read(&file).unwrap(), bytes);
    }
}

#[test]
fn folder_has_one_user_at_a_time() {
    let folder = crate::stores::scratch();
    let mut first = open(&folder, ROOMY, 0);
    fill(&mut first, 0..2);
    let before = files(&folder);
    let second = Store::open(folder.path(), ROOMY, 0);
    assert!(matches!(second, Err(OpenError::InUse(_))), "{second:?}");
    assert_eq!(files(&folder), before);
}

#[test]
fn newer_format_is_refused_and_untouched() {
    let folder = crate::stores::scratch();
    fill(&mut open(&folder, ROOMY, 0), 0..2);
    fs::write(folder.path().join("version"), "99\n").unwrap();
    fs::write(folder.path().join(".draft-of-theirs"), "").unwrap();
    let before = files(&folder);
    let refused = Store::open(folder.path(), ROOMY, 0);
    assert!(
        matches!(refused, Err(OpenError::Newer { found: 99, .. })),
        "{refused:?}"
    );
    assert_eq!(files(&folder), before);
}

#[test]
fn failed_writes_are_made_good_when_they_can_be() {
    let parent = crate::stores::scratch();
    let (folder, away) = (parent.path().join("history"), parent.path().join("away"));
    let mut store = open(&folder, ROOMY, 0);
    fill(&mut store, 0..2);
    fs::rename(&folder, &away).unwrap();
    fill(&mut store, [2, HOUR, HOUR + 1]);
    assert!(store.status().problem.unwrap().contains("cannot write to"));
    assert_eq!(samples(&store), 5);

    fs::rename(&away, &folder).unwrap();
    fill(&mut store, [HOUR + 2]);
    assert_eq!(store.status().problem, None);
    drop(store);
    assert_eq!(samples(&open(&folder, ROOMY, HOUR + 3)), 6);
}

#[test]
fn files_are_private() {
    let parent = crate::stores::scratch();
    let folder = parent.path().join("history");
    fill(&mut open(&folder, ROOMY, 0), [0, HOUR]);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert!(files(&folder).len() > 10);
    for file in files(&folder) {
        assert_eq!((mode(file.parent().unwrap()), mode(&file)), (0o700, 0o600));
    }
}

#[test]
fn block_whose_name_gives_another_time_counts_as_damaged() {
    let folder = crate::stores::scratch();
    fill(&mut open(&folder, ROOMY, 0), 0..5);
    drop(open(&folder, ROOMY, 5));
    let block = files(&folder)[0].parent().unwrap().to_owned();
    let end_of_first = window(0).end / crate::profiles::SECOND;
    fs::rename(&block, block.with_extension(end_of_first.to_string())).unwrap();

    let (snapshot, all) = (open(&folder, ROOMY, 5).snapshot(), Selection::default());
    let found = Timeline::query(&snapshot, &all, Some(WINDOW), &[], &Budget::default());
    assert_eq!(found.unwrap().1.damaged_blocks, 1);
}
