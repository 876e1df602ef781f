//! `tests/fixtures/format-N` is a folder as format N was first written. None may ever change.

use profiler_store::{Budget, FORMAT_VERSION, Location, Profile, ProfileType, Selection, Source};

use crate::profiles::{contents, parse, weight};
use crate::stores::{HOUR, ROOMY, copy, during, everything, open, select, window};

/// The first four windows are in a block, and the last two in a journal.
fn windows(first: i64) -> [Profile; 6] {
    [0, 1, 30, 31, HOUR, HOUR + 1].map(|number| {
        let mut profile = parse(&[
            ("app;main;work;hash_[i]", 5 + number as u64),
            (
                "app;main;skipped_[t];/lib/libc.so.6!read;[kernel]!vfs_read",
                3,
            ),
            ("dæmon;?no rule;/lib/libz.so.1!0xffff000000001234", 2),
            (&format!("app;main;only_in_{number}"), 1),
        ]);
        let mut leaf = Location::clone(&profile.locations[2]);
        leaf.address = 0x1040;
        (leaf.frames[0].file, leaf.frames[0].line) = (Some("src/hash.h".into()), 12);
        leaf.frames.extend(profile.locations[1].frames.clone());
        std::sync::Arc::make_mut(&mut leaf.module).build_id = Some("00ff12".into());
        profile.locations[2] = leaf.into();
        profile.lost = weight(4);
        during(window(first + number), profile)
    })
}

#[test]
fn every_format_opens_whole_and_merges_with_new_data() {
    for version in 1..=FORMAT_VERSION {
        let folder = copy(format!(
            "{}/tests/fixtures/format-{version}",
            env!("CARGO_MANIFEST_DIR")
        ));
        let mut store = open(&folder, ROOMY, 2 * HOUR);
        let (expected, (found, coverage)) = (windows(0), everything(&store));
        assert_eq!(contents([&found]), contents(&expected));
        assert_eq!(found.period_nanos, expected[0].period_nanos);
        assert_eq!(
            (coverage.observed_nanos, coverage.lost),
            (60_000_000_000, weight(24))
        );
        assert_eq!(
            (coverage.truncated, coverage.unnamed),
            (weight(12), weight(12))
        );
        let (finer, _) = select(&store.snapshot(), window(1).start..window(HOUR).end);
        assert_eq!(contents([&finer]), contents(&expected[1..5]));

        // Fingerprints that had changed would double the number of stacks.
        for profile in windows(2 * HOUR) {
            store.append(&ProfileType::CPU, &profile).unwrap();
        }
        let hottest = (store.snapshot()).hottest(&Selection::default(), &[], 1, &Budget::default());
        assert_eq!(hottest.unwrap().count, 9);
    }
}
